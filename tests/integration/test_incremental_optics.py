"""Incremental OPTICS against scikit-learn's, after every insertion and deletion."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.cluster import DBSCAN, compute_optics_graph
from sklearn.metrics import adjusted_rand_score

from offnominal.models.optics import NOISE_LABEL, Optics

SEEDS = st.integers(0, 1000)
MIN_SAMPLES = st.integers(2, 6)
SIZE_CHANGES = st.lists(st.integers(-12, 20).filter(bool), min_size=1, max_size=8)
RADIUS = 1.5


def compute_reference_graph(points, min_samples):
    options = {"max_eps": np.inf, "metric": "minkowski", "p": 2, "metric_params": None, "leaf_size": 30}
    ordering, core_distances, reachability, _ = compute_optics_graph(
        points, min_samples=min_samples, algorithm="kd_tree", n_jobs=None, **options
    )
    return ordering, core_distances, reachability


def apply_size_changes(min_samples, size_changes, rng, draw_points):
    """Insert or delete points for each change, and yield the `Optics` with the points that it should hold."""
    optics = Optics(2, min_samples)
    points = np.zeros((0, 2))
    for change in size_changes:
        if change > 0:
            points = np.vstack([points, draw_points(change)])
            optics.insert_points(points[-change:])
        else:
            indices = rng.permutation(len(points))[: abs(change)]
            points = np.delete(points, indices, axis=0)
            optics.delete_points(indices)
        np.testing.assert_array_equal(optics.points, points)
        if len(points) >= min_samples:
            yield optics, points
        else:
            assert optics.extract_clusters(1e9).tolist() == [NOISE_LABEL] * len(points)


@given(seed=SEEDS, min_samples=MIN_SAMPLES, size_changes=SIZE_CHANGES)
def test_points_in_general_position_give_the_reference_ordering(seed, min_samples, size_changes):
    rng = np.random.default_rng(seed)

    def draw_blobs(count):
        return rng.normal(size=(count, 2)) + 6 * rng.integers(0, 2, (count, 2))

    for optics, points in apply_size_changes(min_samples, size_changes, rng, draw_blobs):
        ordering, core_distances, reachability = compute_reference_graph(points, min_samples)
        actual = optics.compute_ordering()
        np.testing.assert_array_equal(actual.ordering, ordering)
        np.testing.assert_allclose(actual.reachability, reachability)
        np.testing.assert_allclose(optics.core_distances, core_distances)


@given(seed=SEEDS, min_samples=MIN_SAMPLES, size_changes=SIZE_CHANGES, grid_size=st.integers(1, 12))
def test_ties_and_duplicates_give_a_valid_ordering(seed, min_samples, size_changes, grid_size):
    """scikit-learn breaks ties by index, so it must leave points that are in a valid ordering in that order."""
    rng = np.random.default_rng(seed)

    def draw_grid_points(count):
        return rng.integers(0, grid_size, (count, 2))

    for optics, points in apply_size_changes(min_samples, size_changes, rng, draw_grid_points):
        actual = optics.compute_ordering()
        ordering, core_distances, reachability = compute_reference_graph(points[actual.ordering], min_samples)
        np.testing.assert_array_equal(ordering, np.arange(len(points)))
        np.testing.assert_allclose(actual.reachability[actual.ordering], reachability)
        np.testing.assert_allclose(optics.core_distances[actual.ordering], core_distances)

        is_core = optics.core_distances <= RADIUS
        expected_labels = DBSCAN(RADIUS, min_samples=min_samples).fit_predict(points)
        assert adjusted_rand_score(optics.extract_clusters(RADIUS)[is_core], expected_labels[is_core]) == 1
