"""The max-norm relaxation on short vectors. A sweep costs the rank times the known entries.

It maximises `⟨W, V Vᵀ⟩` over unit rows V, a row at a time. With more than two labels, K ≥ -1 puts
a floor under the inner products, which multipliers enforce on the known entries.
"""

import numpy as np
from scipy import sparse

from alsh.kernels.fitting.agreement import (
    LANES,
    Edges,
    Floor,
    edge_products,
    turn_vectors,
    update_multipliers,
)
from alsh.learn.cluster.certificate import Relaxed
from alsh.learn.cluster.graph import Graph, edges_of
from alsh.support.checks import Array

MAX_RANK = 64
MAX_NUMBERS = 1 << 25  # in V, unless the rank is at its least
STIFFNESS = 0.3  # from 0.1 to 1 does about as well
ROUND = 10  # sweeps between tests for convergence


def solve_low_rank(
    graph: Graph, t: float, tol: float, sweeps: int, rng: np.random.Generator
) -> tuple[Relaxed, int]:
    """The answer once a round of sweeps changes little, and the number of sweeps that took."""
    W, edges = graph.W, graph.edges
    rank = min(MAX_RANK, int(np.sqrt(2 * graph.size)) + LANES, MAX_NUMBERS // graph.size)
    vectors = rng.standard_normal((graph.size, max(1, rank // LANES) * LANES), np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors))[:, None]
    floor = Floor(1 - 2 / t, STIFFNESS if t > 1 else 0.0, np.zeros(W.nnz))
    enough = tol * np.abs(W.data).sum()
    taken = _ascend(edges, floor, vectors, enough, sweeps)
    C, dual = W, vectors
    if floor.stiffness:
        # The bound is far closer if y is the best for these multipliers, converged or not.
        C = sparse.csr_array((W.data + floor.multipliers, W.indices, W.indptr), W.shape)
        C, dual = (C + C.T) / 2, vectors.copy()
        _ascend(edges_of(C), floor._replace(stiffness=0.0), dual, enough / 100, sweeps)
    pulls = C.data * edge_products(edges_of(C), dual)
    y = sparse.csr_array((pulls, C.indices, C.indptr), C.shape).sum(axis=1)
    return Relaxed(vectors, C, y), taken


def _ascend(edges: Edges, floor: Floor, vectors: Array, enough: float, sweeps: int) -> int:
    before = np.inf
    for sweep in range(1, sweeps + 1):
        turn_vectors(edges, floor, vectors)
        if floor.stiffness:
            update_multipliers(edges, floor, vectors)
        if sweep % ROUND == 0:
            products = edge_products(edges, vectors)
            value = edges.weights @ products
            breach = np.abs(edges.weights) @ np.maximum(floor.level - products, 0)
            if abs(value - before) + (breach if floor.stiffness else 0) <= enough:
                break
            before = value
    return sweep
