"""Clustering and co-clustering from end to end."""

import math
import warnings
from typing import Any, NamedTuple

import numpy as np

from alsh.factor.conic import has_cvxpy
from alsh.factor.records import ConvergenceWarning
from alsh.learn.cluster.certificate import Relaxed, certify
from alsh.learn.cluster.convex import MAX_NODES, solve_convex
from alsh.learn.cluster.graph import Graph, Known
from alsh.learn.cluster.lowrank import solve_low_rank
from alsh.learn.cluster.rounding import best_labels
from alsh.learn.inputs import generator
from alsh.support.checks import Array, as_choice, as_fraction, as_integer, optional
from alsh.support.threads import serial_blas

RELAXATIONS = ("max-norm", "absolute", "squared", "trace-norm")
SOLVERS = ("auto", "cvxpy", "low-rank")
SMALL = 30  # nodes up to which "auto" means cvxpy, if it is installed
TOL, MAX_ITER = 1e-4, 300


class Solution(NamedTuple):
    row_labels: Array
    column_labels: Array
    n_clusters: int
    objective: float
    bound: float
    n_iter: int


def solve(
    known: Known,
    n_clusters: int | None,
    *,
    tied: bool,
    relaxation: str = "max-norm",
    solver: str = "auto",
    tol: float = TOL,
    max_iter: int = MAX_ITER,
    random_state: Any = None,
) -> Solution:
    """Maximise `Σ sim·K`. If `tied`, row i and column i are one thing, with one label."""
    if tied and known.shape[0] != known.shape[1]:
        raise ValueError(
            f"sim has shape {known.shape}; expected a square matrix (co-clustering takes any shape)"
        )
    graph = Graph(known, 0 if tied else known.shape[0])
    # Further labels are of no use: one for each row, and one for the columns that join no row.
    limit = graph.size if tied else min(known.shape) + 1
    if n_clusters is not None:
        limit = min(limit, as_integer(n_clusters, "n_clusters"))
    convex = _needs_cvxpy(graph.size, as_choice(relaxation, "relaxation", RELAXATIONS), solver)
    tol, max_iter = as_fraction(tol, "tol"), as_integer(max_iter, "max_iter")
    rng, t = generator(random_state), 2 - 2 / limit
    if limit == 1 or not graph.W.nnz:
        labels = np.zeros(graph.size, np.int64)
        return _solution(known, graph, labels, math.fsum(known.values), 1)
    with serial_blas():
        relaxed, n_iter = _relax(graph, t, relaxation, convex, tol, max_iter, rng)
        labels = best_labels(graph, relaxed.vectors, limit, rng)
        bound = graph.diagonal + certify(graph.W, relaxed, t, rng)
    bound = math.ldexp(bound + 4 * math.ulp(abs(bound) + abs(graph.diagonal)), graph.exponent)
    return _solution(known, graph, labels, min(bound, math.fsum(np.abs(known.values))), n_iter)


def _needs_cvxpy(nodes: int, relaxation: str, solver: str) -> bool:
    if as_choice(solver, "solver", SOLVERS) == "low-rank":
        if relaxation != "max-norm":
            raise ValueError(f"relaxation is {relaxation!r}; solver='low-rank' needs 'max-norm'")
        return False
    if solver == "auto" and relaxation == "max-norm":
        return nodes <= SMALL and has_cvxpy()
    if nodes > MAX_NODES:
        raise ValueError(
            f"sim has {nodes:,} rows and columns to label; solver='cvxpy' and the relaxations "
            f"other than 'max-norm' take at most {MAX_NODES}"
        )
    optional("cvxpy", "cvxpy")
    return True


def _relax(
    graph: Graph,
    t: float,
    relaxation: str,
    convex: bool,
    tol: float,
    max_iter: int,
    rng: np.random.Generator,
) -> tuple[Relaxed, int]:
    if convex:
        if (relaxed := solve_convex(graph, t, relaxation, tol)) is not None:
            return relaxed, 1
        message = "cvxpy failed, so the low-rank max-norm relaxation was solved instead"
        warnings.warn(message, ConvergenceWarning, stacklevel=5)
    return solve_low_rank(graph, t, tol, max_iter, rng)


def _solution(known: Known, graph: Graph, labels: Array, bound: float, n_iter: int) -> Solution:
    """Put the nodes without weight in the largest cluster, and number clusters as they appear."""
    linked = np.diff(graph.W.indptr) > 0
    labels[~linked] = np.bincount(labels[linked], minlength=1).argmax()
    _, firsts, labels = np.unique(labels, return_index=True, return_inverse=True)
    labels = np.argsort(np.argsort(firsts))[labels]
    rows, columns = labels[: known.shape[0]], labels[graph.offset :]
    return Solution(rows, columns, len(firsts), known.agreement(rows, columns), bound, n_iter)
