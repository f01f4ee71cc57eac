"""Every way to cluster a few things, and the cheapest mixture of clusterings."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import linprog, nnls

from alsh.support.checks import Array, as_integer
from alsh.support.threads import serial_blas

MAX_LABELLINGS = 120_000  # 17 things in two clusters, or 10 in any number
PRECISION = 1e-9
# The lengths of the steps on the prices. The first few nearly always reach the optimum, and much
# longer ones would be lost in rounding.
STEPS = 1, 10, 100, 1e3, 1e3, 1e4, 1e4

Offer = Callable[[Array], tuple[Array, Array]]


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


@serial_blas()
def cheapest_mixture(
    target: Array,
    offer: Offer,
    *,
    cost: float,
    shortfall_cost: float,
    shift: bool = False,
) -> Mixture:
    """Solve a linear programme over all clusterings, taking in only those that can help.

    `offer(prices)` returns some labellings and their patterns, among them the one with the
    largest `pattern @ prices`. Each unit of weight costs `cost`, and each unit by which an entry
    misses the target costs `shortfall_cost`.

    A structured matrix has many optimal prices. The simplex method returns extreme ones, which
    some pattern not yet taken in nearly always refutes, so it can stall. Here the prices instead
    step along the target and are projected back to where no pattern is worth more than it costs
    (the proximal point method). The simplex method gives the weights, and has the last word.
    """
    programme = _Programme(target, offer, cost, shortfall_cost, shift)
    prices = np.zeros(len(target))
    for step in STEPS:
        prices = programme.project(prices + step * target)
        mixture, total = programme.solve()
        if programme.admits(prices) and total <= prices @ target + PRECISION:
            return mixture._replace(prices=prices)
    while programme.take_in(mixture.prices):
        mixture, _ = programme.solve()
    return mixture


class _Programme:
    """The linear programme over the patterns taken in so far, and a shortfall for each entry."""

    def __init__(
        self, target: Array, offer: Offer, cost: float, shortfall_cost: float, shift: bool
    ) -> None:
        self.target, self.offer, self.shift = target, offer, shift
        self.cost, self.shortfall_cost = cost, shortfall_cost
        self.labels, self.patterns = offer(target)

    def _columns(self) -> tuple[Array, Array]:
        """The patterns and the shortfalls as rows, and their costs."""
        each = np.eye(len(self.target))
        costs = np.repeat([self.cost, self.shortfall_cost], [len(self.labels), 2 * len(each)])
        return np.vstack([self.patterns, each, -each]), costs

    def admits(self, prices: Array) -> bool:
        """Whether nothing at all is worth more than it costs, so that these prices are a proof."""
        pattern, shortfall = (self.offer(prices)[1] @ prices).max(), np.abs(prices).max()
        return max(pattern - self.cost, shortfall - self.shortfall_cost) <= PRECISION

    def take_in(self, prices: Array) -> bool:
        """Add new patterns that are worth more than they cost. Returns whether there were any."""
        labels, patterns = self.offer(prices)
        known = {row.tobytes() for row in self.labels}
        useful = patterns @ prices > self.cost + PRECISION
        useful &= np.array([row.tobytes() not in known for row in labels])
        self.labels = np.vstack([self.labels, labels[useful]])
        self.patterns = np.vstack([self.patterns, patterns[useful]])
        return bool(useful.any())

    def project(self, point: Array) -> Array:
        """The nearest prices at which nothing is worth more than it costs."""
        point, last = point - point.mean() * self.shift, 0.0
        size = float(np.linalg.norm(point)) + 1
        while True:
            columns, costs = self._columns()
            columns -= columns.mean(axis=1, keepdims=True) * self.shift
            # Lawson and Hanson's reduction of a least distance to non-negative least squares.
            system = np.vstack([-columns.T, (columns @ point - costs) / size])
            goal = np.append(np.zeros(len(point)), 1)
            miss = system @ nnls(system, goal, maxiter=30 * len(costs))[0] - goal
            prices = point - size * miss[:-1] / miss[-1]
            distance = float(np.linalg.norm(prices - point))
            if distance > last + 1e-6:  # dropping patterns only after progress cannot cycle
                kept = best_few(self.patterns @ prices, 3 * len(point))
                self.labels, self.patterns, last = self.labels[kept], self.patterns[kept], distance
            if not self.take_in(prices):
                return prices

    def solve(self) -> tuple[Mixture, float]:
        """The best mixture of the patterns at hand, and its cost."""
        columns, costs = self._columns()
        # The shift is one free column. As two opposite ones, rounding can make them look unbounded.
        result = linprog(
            np.append(costs, 0),
            A_eq=sparse.csc_array(np.vstack([columns, -np.ones(len(self.target))]).T),
            b_eq=self.target,
            bounds=[(0, None)] * len(costs) + [(None, None) if self.shift else (0, 0)],
            method="highs-ds",
            options={
                "presolve": False,
                "primal_feasibility_tolerance": PRECISION / 10,
                "dual_feasibility_tolerance": PRECISION / 10,
            },
        )
        if not result.success:
            raise RuntimeError(f"the linear programme was not solved: {result.message}")
        used = np.flatnonzero(result.x[: len(self.labels)] > PRECISION / 1000)
        found = result.x[used], self.labels[used], self.patterns[used]
        return Mixture(*found, float(result.x[-1]), result.eqlin.marginals), result.fun
