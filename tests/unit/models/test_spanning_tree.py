"""The kernels of incremental OPTICS against SciPy."""

import numpy as np
import pytest
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from offnominal.models.spanning_tree import NO_POINT, find_neighbours, traverse_graph

POINT_COUNT = 37
POINTS = np.random.default_rng(0).normal(size=(POINT_COUNT, 3))


def compute_neighbours(points, neighbour_count):
    neighbours = np.zeros((len(points), neighbour_count), np.int64)
    core_distances = np.zeros(len(points))
    find_neighbours(points, np.arange(len(points)), neighbours, core_distances)
    return neighbours, core_distances


def test_neighbours_match_a_kd_tree():
    neighbours, core_distances = compute_neighbours(POINTS, 4)
    expected_distances, expected_neighbours = KDTree(POINTS).query(POINTS, 4)
    np.testing.assert_array_equal(neighbours, expected_neighbours)
    np.testing.assert_allclose(core_distances, expected_distances[:, -1])


def test_core_distance_is_infinite_with_too_few_points():
    neighbours, core_distances = compute_neighbours(POINTS[:2], 3)
    assert neighbours.tolist() == [[0, 1, 0], [1, 0, 1]]
    assert np.isinf(core_distances).all()


@pytest.mark.parametrize("fully_connected_count", [0, 3, POINT_COUNT])
def test_mutual_traversal_finds_a_minimum_spanning_tree(fully_connected_count):
    _, core_distances = compute_neighbours(POINTS, 4)
    path_edges = np.column_stack([np.arange(POINT_COUNT - 1), np.arange(1, POINT_COUNT)])
    edges = np.vstack([path_edges, np.random.default_rng(1).integers(POINT_COUNT, size=(60, 2))])
    is_fully_connected = np.arange(POINT_COUNT) < fully_connected_count

    result = traverse_graph(POINTS, core_distances, edges, is_fully_connected, mutual=True)

    is_adjacent = np.logical_or.outer(is_fully_connected, is_fully_connected)
    is_adjacent[*edges.T] = True
    costs = np.maximum(cdist(POINTS, POINTS), np.maximum.outer(core_distances, core_distances))
    children = np.flatnonzero(result.predecessor != NO_POINT)
    assert len(children) == POINT_COUNT - 1
    np.testing.assert_allclose(result.reachability[children], costs[children, result.predecessor[children]])
    assert result.reachability[children].sum() == pytest.approx(minimum_spanning_tree(costs * is_adjacent).sum())


def test_each_disconnected_component_starts_at_its_lowest_index():
    edges = np.array([[3, 0], [2, 1]])
    result = traverse_graph(POINTS[:4], np.zeros(4), edges, np.zeros(4, bool), mutual=False)
    assert result.ordering.tolist() == [0, 3, 1, 2]
    assert result.predecessor.tolist() == [NO_POINT, NO_POINT, 1, 0]
