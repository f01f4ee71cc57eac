"""Ascent on the dual of the max-norm, whatever form the matrix has.

Weights p on the rows and q on the columns give a lower bound, the nuclear norm of
`diag(√p) Z diag(√q)`, and a factorization `Z = U Vᵀ`, which gives an upper bound. The gradient of
the first is the squared row lengths of the second, so weight moves to the longest rows.

Multiplying each weight by a power of its row's length converges, but slowly. Two things speed it
up: L-BFGS on the logarithms of the weights, and a logarithmic barrier that shrinks with the gap.
The barrier keeps weight on rows that are nearly longest, so they can respond when they overtake.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from alsh.support.checks import Array
from alsh.support.lazy import cached_property

MAX_STEPS = 1000
PATIENCE = 80  # steps without progress after which rounding error is taken to have won
MEMORY = 6  # past steps that shape the next one
LONGEST_MOVE = 2.0  # in the logarithm of a weight
BARRIER = 0.04  # its total weight, as a share of the gap


@dataclass(frozen=True, eq=False)
class Point:
    """What one pair of weights proves."""

    p: Array
    q: Array
    lower: float
    row_squares: Array
    column_squares: Array
    factors: Any  # whatever the evaluator needs to rebuild U and V

    @cached_property
    def upper(self) -> float:
        return float(np.sqrt(self.row_squares.max() * self.column_squares.max()))


Evaluator = Callable[[Array, Array], Point]


def uniform(count: int) -> Array:
    return np.full(count, 1 / count)


def ascend(
    evaluate: Evaluator, p: Array, q: Array, *, tol: float, max_steps: int
) -> tuple[Point, Point]:
    """The points with the best lower and the best upper bound, once those are within `tol`.

    It starts from the positive weights p and q, and calls `evaluate` at most `max_steps` times.
    """
    below = above = evaluate(p / p.sum(), q / q.sum())
    climber = _Climber(below)
    best_gap, best_step = np.inf, 0
    for step in range(1, max_steps):
        gap = 1 - below.lower / above.upper
        if gap < 0.99 * best_gap:
            best_gap, best_step = gap, step
        if gap <= tol or step > best_step + PATIENCE:
            break
        point = climber.advance(evaluate, max(BARRIER * best_gap, tol / 2, 1e-11))
        below = point if point.lower > below.lower else below
        above = point if point.upper < above.upper else above
    return below, above


class _Place(NamedTuple):
    """A point as the climber sees it, rows and columns in one vector."""

    logs: Array
    value: float  # the logarithm of the lower bound
    lengths: Array  # squared, over their weighted mean: at the optimum none is above 1

    @classmethod
    def of(cls, point: Point) -> "_Place":
        rows, columns = point.row_squares, point.column_squares
        lengths = np.concatenate([rows / (point.p @ rows), columns / (point.q @ columns)])
        return cls(np.log(np.concatenate([point.p, point.q])), np.log(point.lower), lengths)

    def height(self, barrier: Array) -> float:
        return self.value + barrier @ self.logs / 2


class _Climber:
    """L-BFGS with backtracking, one evaluation at a time."""

    def __init__(self, start: Point) -> None:
        self.rows = len(start.p)
        self.even = np.concatenate([uniform(len(start.p)), uniform(len(start.q))])
        self.path = deque([_Place.of(start)], maxlen=MEMORY + 1)
        self.failures = 0

    def advance(self, evaluate: Evaluator, barrier_weight: float) -> Point:
        barrier = barrier_weight * self.even
        here = self.path[-1]
        move = self._direction(barrier).clip(-LONGEST_MOVE, LONGEST_MOVE) / 3**self.failures
        weights = np.exp(here.logs + move)
        p, q = weights[: self.rows], weights[self.rows :]
        point = evaluate(p / p.sum(), q / q.sum())
        there = _Place.of(point)
        if there.height(barrier) >= here.height(barrier) - barrier_weight / 100:
            self.failures = 0
            self.path.append(there)
        elif self.failures < 3:
            self.failures += 1
        else:
            self.failures = 0
            self.path = deque([there], maxlen=MEMORY + 1)
        return point

    def _direction(self, barrier: Array) -> Array:
        """The two-loop recursion, in the inner product in which the Jacobian is symmetric."""
        logs = np.array([place.logs for place in self.path])
        weights = np.exp(logs)
        # The plain iteration would take these, normalised, as its next weights.
        targets = weights * [place.lengths for place in self.path] + barrier
        slopes = np.log(targets / (1 + barrier.sum() / 2)) - logs
        metric, moves = targets[-1], logs[1:] - logs[:-1]
        direction, stride = slopes[-1], 2.0
        pairs: list[tuple[Array, Array, float, float]] = []
        for move, fall in zip(moves[::-1], (slopes[:-1] - slopes[1:])[::-1], strict=True):
            weighted = metric * move
            curvature = weighted @ fall
            if curvature > 1e-6 * (weighted @ move):
                if not pairs:
                    stride = min(max(curvature / ((metric * fall) @ fall), 0.5), 30)
                share = weighted @ direction / curvature
                direction = direction - share * fall
                pairs.append((move, fall, curvature, share))
        direction = direction / (1 / stride + barrier / metric)  # the barrier's curvature is known
        for move, fall, curvature, share in reversed(pairs):
            direction += (share - (metric * fall) @ direction / curvature) * move
        return direction
