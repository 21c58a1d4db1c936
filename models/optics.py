"""Incremental OPTICS: the exact cluster ordering of a set of points, maintained under insertion and deletion.

The algorithm is that of M. Ankerst, M. M. Breunig, H.-P. Kriegel and J. Sander, "OPTICS: Ordering Points To
Identify the Clustering Structure", SIGMOD 1999, with no limit on distance. It is tested against scikit-learn's.

OPTICS always steps from a visited p to the unvisited q with the least max(core(p), d(p, q)). Such a step is either
shorter than the core distance of p or q, and so joins nearest neighbours, or it can be replaced by an edge of the
minimum spanning tree under the mutual reachability distance max(core(p), core(q), d(p, q)). Therefore only the
neighbour lists and that tree are stored. Both change locally, and a traversal of their edges gives the ordering.
"""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from sklearn.cluster import cluster_optics_dbscan

from offnominal.models.arrays import Array
from offnominal.models.spanning_tree import NO_POINT, OpticsOrdering, find_neighbours, traverse_graph

NOISE_LABEL = -1
DISTANCE_TOLERANCE = 1e-9  # relative; KDTree and `find_neighbours` may round a distance differently


class Optics:
    """An initially empty set of points, and its OPTICS ordering.

    Args:
        dimension_count: The number of coordinates of a point.
        min_samples: The size of the neighbourhood that defines a point's core distance, including the point itself.

    Attributes:
        points: `(n, dimension_count)`, in the order of insertion.
        core_distances: `(n,)`; infinite while there are fewer than `min_samples` points.

    Example:
        >>> optics = Optics(dimension_count=1, min_samples=2)
        >>> optics.insert_points(np.array([[0.0], [1.0], [5.0], [6.0], [3.0]]))
        >>> optics.extract_clusters(radius=2).tolist()
        [0, 0, 0, 0, 0]
        >>> optics.delete_points([4])
        >>> optics.extract_clusters(radius=2).tolist()
        [0, 0, 1, 1]
    """

    def __init__(self, dimension_count: int, min_samples: int) -> None:
        self.points = np.zeros((0, dimension_count))
        self.core_distances = np.zeros(0)
        self._neighbours = np.zeros((0, min_samples), np.int64)
        self._tree_edges = np.zeros((0, 2), np.int64)

    def insert_points(self, points: Array) -> None:
        """Append `points` `(n_new, dimension_count)`."""
        old_count = len(self.points)
        new_count = len(points)
        distances_to_new, _ = KDTree(points).query(self.points)
        # These points gain a neighbour. Among old edges, only those to their former neighbours can get cheaper.
        affected = np.flatnonzero(distances_to_new < self.core_distances * (1 + DISTANCE_TOLERANCE))
        candidate_edges = np.vstack([self._tree_edges, self._get_neighbour_edges(affected)])

        self.points = np.vstack([self.points, points])
        self.core_distances = np.pad(self.core_distances, (0, new_count))
        self._neighbours = np.pad(self._neighbours, ((0, new_count), (0, 0)))
        is_new = np.arange(len(self.points)) >= old_count
        stale = np.append(affected, np.flatnonzero(is_new))
        find_neighbours(self.points, stale, self._neighbours, self.core_distances)
        self._rebuild_tree(candidate_edges, is_fully_connected=is_new)

    def delete_points(self, indices: list[int] | Array) -> None:
        """Remove the points at `indices`. The others keep their order, so the indices of later ones decrease."""
        is_kept = np.ones(len(self.points), bool)
        is_kept[indices] = False
        new_indices = np.cumsum(is_kept) - 1
        edges = new_indices[self._tree_edges[is_kept[self._tree_edges].all(1)]]
        stale = np.flatnonzero(~is_kept[self._neighbours[is_kept]].all(1))
        self.points = self.points[is_kept]
        self.core_distances = self.core_distances[is_kept]
        self._neighbours = new_indices[self._neighbours[is_kept]]

        # A tree edge stays unless the new core distances raise its cost.
        sources, targets = edges.T
        lengths = np.linalg.norm(self.points[sources] - self.points[targets], axis=1)
        old_costs = np.maximum(lengths, self.core_distances[edges].max(1))
        find_neighbours(self.points, stale, self._neighbours, self.core_distances)
        edges = edges[self.core_distances[edges].max(1) <= old_costs]

        # Every edge that reconnects the tree has an endpoint outside its largest component.
        point_count = len(self.points)
        graph = coo_array((np.ones(len(edges)), edges.T), (point_count, point_count))
        _, components = connected_components(graph, directed=False)
        largest_component = np.bincount(components, minlength=1).argmax()
        self._rebuild_tree(edges, is_fully_connected=components != largest_component)

    def compute_ordering(self) -> OpticsOrdering:
        """Return the cluster ordering, with each point's reachability distance."""
        point_count = len(self.points)
        edges = np.vstack([self._tree_edges, self._get_neighbour_edges(np.arange(point_count))])
        return traverse_graph(self.points, self.core_distances, edges, np.zeros(point_count, bool), mutual=False)

    def extract_clusters(self, radius: float) -> Array:
        """Cut the reachability plot at `radius`, and return the cluster labels `(n,)`; `NOISE_LABEL` is no cluster."""
        if not len(self.points):
            return np.zeros(0, np.int64)
        result = self.compute_ordering()
        labels = cluster_optics_dbscan(
            reachability=result.reachability, core_distances=self.core_distances, ordering=result.ordering, eps=radius
        )
        return np.asarray(labels)

    def _get_neighbour_edges(self, indices: Array) -> Array:
        return np.column_stack([indices.repeat(self._neighbours.shape[1]), self._neighbours[indices].ravel()])

    def _rebuild_tree(self, edges: Array, is_fully_connected: Array) -> None:
        result = traverse_graph(self.points, self.core_distances, edges, is_fully_connected, mutual=True)
        tree_edges = np.column_stack([np.arange(len(self.points)), result.predecessor])
        self._tree_edges = tree_edges[result.predecessor != NO_POINT]
