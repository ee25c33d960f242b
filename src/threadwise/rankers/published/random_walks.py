"""Random walks on a graph, which NeRank and UserEmb use as skip-gram sentences."""

import numpy as np

from threadwise.routing.arrays import Indices


class Graph:
    """An undirected multigraph. An edge that is listed twice is followed twice as often.

    Attributes:
        source_nodes: The start node of each edge, in both directions, in ascending order.
    """

    def __init__(self, edges: Indices) -> None:
        """`edges` holds node indices, with shape (edges, 2)."""
        directed_edges = np.concatenate([edges, edges[:, ::-1]])
        sorted_edges = directed_edges[np.argsort(directed_edges[:, 0], kind="stable")]
        self.source_nodes = sorted_edges[:, 0]
        self._target_nodes = sorted_edges[:, 1]
        self._degrees = np.bincount(self.source_nodes)
        self._edge_offsets = self._degrees.cumsum() - self._degrees

    def sample_walks(self, start_nodes: Indices, length: int, rng: np.random.Generator) -> Indices:
        """Return one walk per start node, with shape (walks, `length`). Each must have an edge."""
        nodes_by_step = [start_nodes]
        for _ in range(length - 1):
            nodes = nodes_by_step[-1]
            edge_indices = self._edge_offsets[nodes] + rng.integers(self._degrees[nodes])
            nodes_by_step.append(self._target_nodes[edge_indices])
        return np.stack(nodes_by_step, axis=1)
