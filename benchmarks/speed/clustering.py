"""Updating an OPTICS ordering by ten points and extracting its clusters, against a scikit-learn refit."""

import time

import numpy as np
from sklearn.cluster import OPTICS
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from benchmarks.speed.harness import format_range
from offnominal.models.optics import Optics

DIMENSION_COUNT = 8
MIN_SAMPLES = 5
RADIUS = 3.0
UPDATE_SIZE = 10
REPEAT_COUNT = 9
MAX_REFIT_POINTS = 20_000  # A refit takes quadratic time.


def time_update(optics, update, argument):
    """Return the milliseconds that `update(argument)` and the cluster extraction take."""
    start = time.perf_counter()
    update(argument)
    optics.extract_clusters(RADIUS)
    return 1e3 * (time.perf_counter() - start)


def measure_updates(point_count):
    sample_count = point_count + UPDATE_SIZE * REPEAT_COUNT
    points, _ = make_blobs(sample_count, n_features=DIMENSION_COUNT, centers=18, random_state=0)
    optics = Optics(DIMENSION_COUNT, MIN_SAMPLES)
    optics.insert_points(points[:point_count])
    insert_ms = []
    delete_ms = []
    for repeat, new_points in enumerate(np.split(points[point_count:], REPEAT_COUNT)):
        deleted_indices = np.random.default_rng(repeat).permutation(point_count)[:UPDATE_SIZE]
        delete_ms.append(time_update(optics, optics.delete_points, deleted_indices))
        insert_ms.append(time_update(optics, optics.insert_points, new_points))
    yield f"{point_count:,} points: insert {format_range(insert_ms)} ms; delete {format_range(delete_ms)} ms"

    if point_count <= MAX_REFIT_POINTS:
        start = time.perf_counter()
        expected = OPTICS(min_samples=MIN_SAMPLES, cluster_method="dbscan", eps=RADIUS).fit_predict(optics.points)
        refit_ms = 1e3 * (time.perf_counter() - start)
        ratio = refit_ms / np.median(insert_ms)
        rand_index = adjusted_rand_score(optics.extract_clusters(RADIUS), expected)
        yield f"a refit: {refit_ms:,.0f} ms, {ratio:,.0f} times an insert; adjusted Rand index {rand_index:.3f}"


def compare_with_refit():
    for point_count in (1000, 10_000, 100_000):
        yield from measure_updates(point_count)
