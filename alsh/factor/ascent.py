"""Ascent on the dual of the max-norm, whatever form the matrix has.

Weights p on the rows and q on the columns give a lower bound, the nuclear norm of
`diag(√p) Z diag(√q)`, and a factorization `Z = U Vᵀ`, which gives an upper bound. The gradient of
the first is the squared row lengths of the second, so weight moves to the longest rows.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from alsh.support.checks import Array

MEMORY = 8  # past steps that shape the next one
LONGEST_MOVE = 3.0  # in the logarithm of a weight


@dataclass(frozen=True, eq=False)
class Point:
    """What one pair of weights proves."""

    p: Array
    q: Array
    lower: float
    row_squares: Array
    column_squares: Array
    factors: Any  # whatever the evaluator needs to rebuild U and V

    @property
    def upper(self) -> float:
        return float(np.sqrt(self.row_squares.max() * self.column_squares.max()))


Evaluator = Callable[[Array, Array], Point]


def uniform(count: int) -> Array:
    return np.full(count, 1 / count)


def squares(rows: Array) -> Array:
    """The squared length of each row."""
    return np.einsum("ij,ij->i", rows, rows).astype(np.float64, copy=False)


def ascend(
    evaluate: Evaluator, p: Array, q: Array, *, tol: float, max_steps: int
) -> tuple[Point, Point]:
    """The points with the best lower and the best upper bound, once those are within `tol`."""
    points = islice(_climb(evaluate, p, q, tol / 8), max(1, max_steps))
    below = above = next(points)
    while below.lower < (1 - tol) * above.upper and (point := next(points, None)):
        below = point if point.lower > below.lower else below
        above = point if point.upper < above.upper else above
    return below, above


def _climb(evaluate: Evaluator, p: Array, q: Array, floor_mass: float) -> Iterator[Point]:
    """L-BFGS on the logarithms of the weights, in the inner product that the weights define."""
    sides = (slice(0, len(p)), slice(len(p), None))
    floor = np.log(floor_mass * np.concatenate([uniform(len(p)), uniform(len(q))]))

    def visit(logs: Array) -> tuple[Array, Point, Array]:
        logs = np.maximum(logs, floor)
        for side in sides:
            logs[side] -= np.log(np.exp(logs[side]).sum())
        point = evaluate(*(np.exp(logs[side]) for side in sides))
        excess = [
            point.row_squares / (point.p @ point.row_squares),
            point.column_squares / (point.q @ point.column_squares),
        ]
        return logs, point, np.log(np.maximum(np.concatenate(excess), 1e-3))

    history: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)
    logs, point, slope = visit(np.log(np.maximum(np.concatenate([p, q]), 1e-300)))
    yield point
    while True:
        free = (logs > floor + 0.1) | (slope > 0)
        move = np.where(free, _direction(slope, history, np.exp(logs) * free), slope)
        move = move.clip(-LONGEST_MOVE, LONGEST_MOVE)
        for _ in range(6):
            new_logs, new_point, new_slope = visit(logs + move)
            yield new_point
            if new_point.lower >= point.lower * (1 - floor_mass / 10):
                break
            move = slope / 2 if history else move / 3
            history.clear()
        history.append((new_logs - logs, slope - new_slope))
        logs, point, slope = new_logs, new_point, new_slope


def _direction(slope: Array, history: deque[tuple[Array, Array]], weights: Array) -> Array:
    """The two-loop recursion over pairs of a move and the fall in slope that it caused."""
    direction = slope.copy()
    pairs = []
    for move, fall in reversed(history):
        curvature = (weights * move) @ fall
        if curvature > 1e-4 * ((weights * move) @ move):
            share = (weights * move) @ direction / curvature
            direction -= share * fall
            pairs.append((move, fall, curvature, share))
    direction *= 1.5
    for move, fall, curvature, share in reversed(pairs):
        direction += (share - (weights * fall) @ direction / curvature) * move
    return direction
