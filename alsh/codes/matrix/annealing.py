"""Fit codes to a matrix: start with soft bits in [-1, 1], harden them slowly, then flip bits.

Flipping alone stops in the first poor local optimum. Soft bits can pass through zero together.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from alsh.kernels.fitting.relaxation import LANES, relax_known, relax_rows, relax_shared
from alsh.support.checks import Array

BLOCK = 128  # bits that are refined together, against what the others leave unexplained
EFFORT = 1e10  # multiplications, very roughly, to spend on sweeps
SWEEPS = 60, 400  # the least and the most in one run
MAX_RUNS = 4
MOMENTUM = 0.9
SHRINKAGE = 3.0  # holds alpha down while bits are soft, which drives them towards ±1
SOFTEST = 0.02


class Fit(NamedTuple):
    """Codes as rows of ±1, for the estimate `alpha * rows @ columns.T / bits - theta`."""

    rows: Array
    columns: Array
    alpha: float
    theta: float


def anneal(
    Z: Array, known: Array, bits: int, symmetric: bool, generator: np.random.Generator
) -> Fit:
    """The best of a few runs, for a matrix with entries of at most 1, of which some are `known`."""
    weights = None if known.all() else known.astype(np.float32)
    # Shared codes estimate a symmetric matrix, so the rest of Z adds the same error to all.
    if symmetric and weights is None:
        Z = (Z + Z.T) / 2
    elif symmetric and weights is not None:
        Z = (Z * weights + (Z * weights).T) / np.maximum(weights + weights.T, 1)
        weights = (weights + weights.T) / 2
    Z = Z.astype(np.float32)
    mirrored = np.array_equal(Z, Z.T) and (weights is None or np.array_equal(weights, weights.T))
    if Z.min() == Z.max():
        rows, columns = (np.ones((count, bits), np.float32) for count in Z.shape)
        return Fit(rows, columns, 0.0, -float(Z[0, 0]))
    affordable = int(EFFORT / ((Z.size + 4 * min(bits, BLOCK) * sum(Z.shape)) * (bits + 32)))
    sweeps = min(max(affordable, SWEEPS[0]), SWEEPS[1])
    runs = min(max(affordable // sweeps, 1), MAX_RUNS)

    def best_run(shared: bool) -> _Codes:
        shape = len(Z) if shared else sum(Z.shape), bits
        starts = (generator.uniform(-0.5, 0.5, shape).astype(np.float32) for _ in range(runs))
        return min((_Codes(Z, weights, start).run(sweeps) for start in starts), key=_Codes.error)

    best = best_run(shared=mirrored)
    if best.shared and not symmetric:
        # Shared codes are a special case, so going on from them keeps the result at least as good.
        best = min(best.untied().settle(), best_run(shared=False), key=_Codes.error)
    return Fit(best.rows, best.columns, best.unit * bits, best.theta)


def hardening(codes: Array, sweeps: int) -> Iterator[float]:
    """The hardness for each sweep. Before each, the codes move on in the direction of the last."""
    before = codes.copy()
    for hardness in SOFTEST + (1 - SOFTEST) * np.linspace(0, 1, sweeps) ** 2:
        before, velocity = codes.copy(), codes - before
        np.clip(codes + MOMENTUM * velocity, -1, 1, out=codes)
        yield float(hardness)


class _Codes:
    """Soft codes for the estimate `unit * rows @ columns.T - theta`.

    `codes` holds those of the rows, and then those of the columns unless they are the same.
    `weights` say how much each entry counts, and are None if all count alike.
    """

    def __init__(self, Z: Array, weights: Array | None, codes: Array) -> None:
        self.weights = weights
        self.Z, self.codes, self.bits = Z, codes, codes.shape[1]
        self.shared = len(codes) == len(Z)
        self.rows, self.columns = codes[: len(Z)], codes[-Z.shape[1] :]
        self.mean = self._mean(Z)
        self.unit, self.theta = 2 / self.bits, -self.mean

    def untied(self) -> "_Codes":
        free = _Codes(self.Z, self.weights, np.vstack([self.rows, self.columns]))
        free.unit, free.theta = self.unit or free.unit, self.theta
        return free

    def run(self, sweeps: int) -> "_Codes":
        for hardness in hardening(self.codes, sweeps):
            self._sweep(hardness)
        return self.settle()

    def settle(self) -> "_Codes":
        """Flip single bits for as long as that helps."""
        for _ in range(SWEEPS[0]):
            if not self._sweep(1.0):
                break
        self._refit(self._product(), 0.0, least=0.0)
        return self

    def error(self) -> float:
        return self._mean((self.unit * self._product() - self.theta - self.Z) ** 2)

    def _sum(self, values: Array) -> float:
        return float((values if self.weights is None else values * self.weights).sum(dtype=float))

    def _mean(self, values: Array) -> float:
        count = values.size if self.weights is None else float(self.weights.sum(dtype=float))
        return self._sum(values) / count

    def _product(self) -> Array:
        product = self.rows @ self.columns.T
        if self.shared:
            np.fill_diagonal(product, self.bits)
        return product

    def _sweep(self, hardness: float) -> int:
        """Visit every bit once, then refit the unit and the shift. Returns how many bits moved."""
        goal = (self.Z + self.theta) / self.unit
        if self.weights is None:
            moves, product, softness = self._relax_all(goal, hardness)
        else:
            moves, product, softness = self._relax_known(goal, self.weights, hardness)
        self._refit(product, SHRINKAGE * hardness * softness, least=1e-3 / self.bits)
        return moves

    def _relax_known(
        self, goal: Array, weights: Array, hardness: float
    ) -> tuple[int, Array, float]:
        """As `_relax_all`. Each row meets other columns here, so no Gram matrix serves them all."""
        sides = [
            (self.rows, self.columns, goal, weights),
            (self.columns, self.rows, goal.T, weights.T),
        ]
        moves = 0
        for codes, others, goals, counted in sides[: 1 if self.shared else 2]:
            others, goals, counted = map(_padded, (others.T, goals, counted))
            if self.shared:
                np.fill_diagonal(counted, 0)
            moves += relax_known(codes, others, goals, counted, hardness, self.shared)
        return moves, self._product(), self._sum(self.bits - self.rows**2 @ self.columns.T**2)

    def _relax_all(self, goal: Array, hardness: float) -> tuple[int, Array, float]:
        """The bits moved, the new product, and how far its terms' squares fall short of 1."""
        residual = goal - self._product()
        moves = 0
        for start in range(0, self.bits, BLOCK):
            R, C = self.rows[:, start : start + BLOCK], self.columns[:, start : start + BLOCK]
            relax = _relax_shared if self.shared else _relax_both
            moves += relax(R, C, residual, hardness)
        product = goal - residual
        if self.shared:
            np.fill_diagonal(product, self.bits)
        firmness = [np.square(side, dtype=np.float64).sum(0) for side in (self.rows, self.columns)]
        return moves, product, self.Z.size * self.bits - firmness[0] @ firmness[1]

    def _refit(self, product: Array, ridge: float, least: float) -> None:
        """Regress Z on the product."""
        mean = self._mean(product)
        product -= mean
        spread = self._sum(np.square(product)) + float(ridge)
        together = self._sum(product * self.Z)
        self.unit = max(together / spread if spread > 0 else 0.0, least)
        self.theta = self.unit * mean - self.mean


def _padded(matrix: Array) -> Array:
    padded = np.zeros((len(matrix), -(-matrix.shape[1] // LANES) * LANES), np.float32)
    padded[:, : matrix.shape[1]] = matrix
    return padded


def _relax_both(R: Array, C: Array, residual: Array, hardness: float) -> int:
    """Sweep one block of bits, rows and then columns. All three arrays are updated."""
    new_rows, new_columns = R.copy(), C.copy()
    moves = relax_rows(new_rows, residual @ C, C.T @ C, hardness)
    forces = residual.T @ new_rows - C @ ((new_rows - R).T @ new_rows)
    moves += relax_rows(new_columns, forces, new_rows.T @ new_rows, hardness)
    residual += np.hstack([R, -new_rows]) @ np.hstack([C, new_columns]).T
    R[:], C[:] = new_rows, new_columns
    return moves


def _relax_shared(R: Array, C: Array, residual: Array, hardness: float) -> int:
    """The same when R is C. The diagonal of `residual` is left meaningless."""
    residual += R @ C.T
    np.fill_diagonal(residual, 0)
    codes = R.copy()
    moves = relax_shared(codes, R.T @ residual, R.T @ R, hardness, residual)
    residual -= codes @ codes.T
    R[:] = codes
    return moves
