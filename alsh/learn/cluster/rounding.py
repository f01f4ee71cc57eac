"""From a relaxation's vectors to labels: round many times, polish each, and keep the best."""

import numpy as np
from scipy import sparse

from alsh.kernels.fitting.agreement import Edges, move_labels
from alsh.learn.cluster.graph import Graph, edges_of
from alsh.support.checks import Array

LEAST_TRIALS, MAX_TRIALS = 8, 200
TRIAL_WORK = 10_000_000  # edges and nodes, over all trials
MAX_CENTRES = 64  # local moves open any further clusters
FINALISTS = 3
SPAN = 1 << 16


def best_labels(graph: Graph, vectors: Array, limit: int, rng: np.random.Generator) -> Array:
    """Labels below `limit` that no move of one node and no merger of two clusters improves."""
    trials = int(np.clip(TRIAL_WORK // (graph.W.nnz + graph.size), LEAST_TRIALS, MAX_TRIALS))
    finalists: list[tuple[float, Array]] = []
    for trial in range(trials):
        labels = _round(vectors, min(limit, MAX_CENTRES), trial, rng)
        inside = _settle(graph.edges, labels, limit)
        if all(inside != other for other, _ in finalists):
            finalists = sorted([*finalists, (inside, labels)], key=lambda f: -f[0])[:FINALISTS]
    return max((_merge(graph, *finalist, limit) for finalist in finalists), key=lambda f: f[0])[1]


def _round(vectors: Array, most: int, trial: int, rng: np.random.Generator) -> Array:
    """Each node takes the nearest of some centres: random directions, or random nodes.

    The best labelling may leave labels unused, so half of the trials take fewer centres.
    """
    count = most if trial % 4 < 2 else round(2 * (most / 2) ** rng.random())
    if trial % 2:
        centres = vectors[rng.choice(len(vectors), count, replace=False)]
    else:
        centres = rng.standard_normal((count, vectors.shape[1]), np.float32)
    spans = (vectors[start : start + SPAN] for start in range(0, len(vectors), SPAN))
    return np.concatenate([(span @ centres.T).argmax(axis=1) for span in spans])


def _settle(edges: Edges, labels: Array, limit: int) -> float:
    """Move nodes until none gains. Returns the weight within clusters."""
    moves = 1
    while moves:
        moves, inside = move_labels(edges, labels, limit)
    return inside


def _merge(graph: Graph, inside: float, labels: Array, limit: int) -> tuple[float, Array]:
    """Alternate moves of whole clusters with moves of nodes, while that gains."""
    while True:
        members = sparse.csr_array((np.ones(graph.size), (np.arange(graph.size), labels)))
        between = sparse.triu(members.T @ graph.W @ members, 1, "csr")
        joined = np.arange(members.shape[1])
        _settle(edges_of(between + between.T), joined, limit)
        merged = joined[labels]
        gained = _settle(graph.edges, merged, limit)
        if gained <= inside:
            break
        inside, labels = gained, merged
    return inside, labels
