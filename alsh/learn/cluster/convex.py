"""Every relaxation as a semidefinite programme in cvxpy, for small input."""

from typing import Any

import numpy as np

from alsh.factor.conic import attempt
from alsh.factor.sdp import INTERIOR_POINT_LINES
from alsh.learn.cluster.certificate import Relaxed
from alsh.learn.cluster.graph import Graph, symmetric

MAX_NODES = 200


def solve_convex(graph: Graph, t: float, relaxation: str, tol: float) -> Relaxed | None:
    """Optimise over `K = t·G - (t - 1)` in [-1, 1], with `G ⪰ 0`. None if the solver fails.

    The max-norm fixes each diagonal entry of G at 1; the trace norm fixes only their sum on each
    side. The errors are measured on `sim` scaled into [-1, 1], where they rank labellings as the
    agreement does.
    """
    import cvxpy as cp

    size, offset = graph.size, graph.offset
    if offset:
        firsts, seconds = np.mgrid[:offset, offset:size].reshape(2, -1)
    else:
        firsts, seconds = np.triu_indices(size, 1)
    places = np.zeros((size, size), np.int64)
    places[firsts, seconds] = places[seconds, firsts] = np.arange(len(firsts))
    apart = graph.firsts != graph.seconds
    largest = np.abs(graph.values[apart]).max()
    G, K = cp.Variable((size, size), PSD=True), cp.Variable(len(firsts))
    known = K[places[graph.firsts[apart], graph.seconds[apart]]]
    groups = np.eye(size)
    if relaxation == "trace-norm":
        groups = np.eye(2)[:, (np.arange(size) < offset).astype(int)][: 2 if offset else 1]
    diagonal = groups @ cp.diag(G) == groups.sum(axis=1)
    link = K - t * G[firsts, seconds] == 1 - t
    loss = _loss(relaxation, graph.values[apart] / largest, known)
    problem = cp.Problem(cp.Minimize(loss), [diagonal, link, K >= -1, K <= 1])
    if size <= INTERIOR_POINT_LINES:
        attempt(problem, "CLARABEL", tol_gap_abs=1e-8, tol_gap_rel=1e-8, tol_feas=1e-8)
    else:
        attempt(problem, "SCS", eps_abs=tol, eps_rel=tol, max_iters=5000)
    answers = G.value, link.dual_value, diagonal.dual_value
    if any(answer is None or not np.isfinite(answer).all() for answer in answers):
        return None
    values, vectors = np.linalg.eigh(G.value)
    C = symmetric(firsts, seconds, largest * np.ravel(link.dual_value), size)
    y = largest / t * np.ravel(diagonal.dual_value) @ groups
    return Relaxed((vectors * np.sqrt(values.clip(0))).astype(np.float32), C, y)


def _loss(relaxation: str, sim: Any, K: Any) -> Any:
    """Each is `-Σ sim·K` plus a constant wherever K is ±1."""
    import cvxpy as cp

    if relaxation == "absolute":
        return cp.norm1(sim - K)
    if relaxation == "squared":
        return cp.sum_squares(sim - K) / 2
    return -sim @ K
