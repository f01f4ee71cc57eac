"""Every way to cluster a few things, and the cheapest mixture of clusterings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from alsh.support.checks import Array, as_integer

MAX_LABELLINGS = 120_000  # 17 things in two clusters, or 10 in any number
PRECISION = 1e-9


def as_cluster_count(n_clusters: Any) -> int | None:
    return None if n_clusters is None else as_integer(n_clusters, "n_clusters", least=2)


def most_things(n_clusters: int | None) -> int:
    """How many things can be clustered in all ways, without going over MAX_LABELLINGS."""
    ways, things = [1], 0  # ways[k]: how many labellings use exactly k labels
    while sum(ways[: (n_clusters or things) + 1]) <= MAX_LABELLINGS:
        ways = [
            k * same + fewer
            for k, (same, fewer) in enumerate(zip([*ways, 0], [0, *ways], strict=True))
        ]
        things += 1
    return things - 1


def labellings(things: int, n_clusters: int | None) -> Array:
    """One int8 row for each partition, its labels numbered in order of first appearance."""
    labels = np.zeros((1, 1), np.int8)
    for count in range(1, things):
        highest = labels.max(axis=1)
        labels = np.vstack(
            [
                np.insert(labels[highest >= label - 1], count, label, axis=1)
                for label in range(min(count + 1, n_clusters or things))
            ]
        )
    return labels


def distinct_rows(matrix: Array) -> tuple[Array, Array]:
    """The first row of each kind, and the kind of each row. Equal rows can share their labels."""
    kinds: dict[bytes, int] = {}
    kind = np.array([kinds.setdefault((row + 0.0).tobytes(), len(kinds)) for row in matrix])
    return np.unique(kind, return_index=True)[1], kind


def best_few(scores: Array, count: int) -> Array:
    return (
        np.argpartition(-scores, count)[:count] if len(scores) > count else np.arange(len(scores))
    )


class Mixture(NamedTuple):
    """`weights @ patterns - shift` meets the target, but for what was paid for as a shortfall."""

    weights: Array
    labels: Array
    patterns: Array
    shift: float
    prices: Array  # the dual solution: no pattern is worth more than it costs


def cheapest_mixture(
    target: Array,
    offer: Callable[[Array], tuple[Array, Array]],
    *,
    cost: float,
    shortfall_cost: float,
    shift: bool = False,
) -> Mixture:
    """Solve a linear programme over all clusterings, taking in only those that can help.

    `offer(prices)` returns some labellings and their patterns, among them the one with the
    largest `pattern @ prices`. Each unit of weight costs `cost`, and each unit by which an entry
    misses the target costs `shortfall_cost`.
    """
    size = len(target)
    fixed = sparse.hstack(
        [sparse.eye(size), -sparse.eye(size), np.outer(np.ones(size), [-1, 1]) * shift]
    )
    fixed_costs = np.concatenate([np.full(2 * size, shortfall_cost), [0, 0]])
    labels, patterns = offer(target)
    last_cost = np.inf
    while True:
        result = linprog(
            np.concatenate([np.full(len(labels), cost), fixed_costs]),
            A_eq=sparse.hstack([sparse.csc_array(patterns.T), fixed]),
            b_eq=target,
            method="highs-ds",
            options={
                "presolve": False,
                "primal_feasibility_tolerance": PRECISION / 10,
                "dual_feasibility_tolerance": PRECISION / 10,
            },
        )
        if not result.success:
            raise RuntimeError(f"the linear programme was not solved: {result.message}")
        weights, prices = result.x[: len(labels)], result.eqlin.marginals
        new_labels, new_patterns = offer(prices)
        known = {row.tobytes() for row in labels}
        useful = new_patterns @ prices > cost + PRECISION
        useful &= np.array([row.tobytes() not in known for row in new_labels])
        if not useful.any():
            used = weights > PRECISION / 1000
            theta = float(result.x[-2] - result.x[-1]) * shift
            return Mixture(weights[used], labels[used], patterns[used], theta, prices)
        if result.fun < last_cost - 1e-6:  # dropping patterns only after progress cannot cycle
            kept = best_few(patterns @ prices + weights, 3 * size)
            labels, patterns, last_cost = labels[kept], patterns[kept], result.fun
        labels = np.vstack([labels, new_labels[useful]])
        patterns = np.vstack([patterns, new_patterns[useful]])
