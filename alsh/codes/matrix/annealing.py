"""Fit codes to a matrix: start with soft bits in [-1, 1], harden them slowly, then flip bits.

Flipping alone stops in the first poor local optimum. Soft bits can pass through zero together.
"""

from typing import NamedTuple

import numpy as np

from alsh.kernels.fitting.relaxation import relax_rows, relax_shared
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


def anneal(Z: Array, bits: int, symmetric: bool, generator: np.random.Generator) -> Fit:
    """The best of a few runs, for a matrix with entries of at most 1."""
    # Shared codes estimate a symmetric matrix, so the rest of Z adds the same error to all.
    Z = ((Z + Z.T) / 2 if symmetric else Z).astype(np.float32)
    if Z.min() == Z.max():
        rows, columns = (np.ones((count, bits), np.float32) for count in Z.shape)
        return Fit(rows, columns, 0.0, -float(Z[0, 0]))
    affordable = int(EFFORT / ((Z.size + 4 * min(bits, BLOCK) * sum(Z.shape)) * (bits + 32)))
    sweeps = min(max(affordable, SWEEPS[0]), SWEEPS[1])
    runs = min(max(affordable // sweeps, 1), MAX_RUNS)

    def best_run(shared: bool) -> _Codes:
        shape = len(Z) if shared else sum(Z.shape), bits
        starts = (generator.uniform(-0.5, 0.5, shape).astype(np.float32) for _ in range(runs))
        return min((_Codes(Z, start).run(sweeps) for start in starts), key=_Codes.error)

    best = best_run(shared=np.array_equal(Z, Z.T))
    if best.shared and not symmetric:
        # Shared codes are a special case, so going on from them keeps the result at least as good.
        best = min(best.untied().settle(), best_run(shared=False), key=_Codes.error)
    return Fit(best.rows, best.columns, best.unit * bits, best.theta)


class _Codes:
    """Soft codes for the estimate `unit * rows @ columns.T - theta`.

    `codes` holds those of the rows, and then those of the columns unless they are the same.
    """

    def __init__(self, Z: Array, codes: Array) -> None:
        self.Z, self.codes, self.bits = Z, codes, codes.shape[1]
        self.shared = len(codes) == len(Z)
        self.rows, self.columns = codes[: len(Z)], codes[-Z.shape[1] :]
        self.mean = float(Z.mean(dtype=np.float64))
        self.unit, self.theta = 2 / self.bits, -self.mean

    def untied(self) -> "_Codes":
        free = _Codes(self.Z, np.vstack([self.rows, self.columns]))
        free.unit, free.theta = self.unit or free.unit, self.theta
        return free

    def run(self, sweeps: int) -> "_Codes":
        before = self.codes.copy()
        for hardness in SOFTEST + (1 - SOFTEST) * np.linspace(0, 1, sweeps) ** 2:
            before, velocity = self.codes.copy(), self.codes - before
            np.clip(self.codes + MOMENTUM * velocity, -1, 1, out=self.codes)
            self._sweep(float(hardness))
        return self.settle()

    def settle(self) -> "_Codes":
        """Flip single bits for as long as that helps."""
        for _ in range(SWEEPS[0]):
            if not self._sweep(1.0):
                break
        self._refit(self._product(), 0.0, least=0.0)
        return self

    def error(self) -> float:
        return float(np.mean((self.unit * self._product() - self.theta - self.Z) ** 2))

    def _product(self) -> Array:
        product = self.rows @ self.columns.T
        if self.shared:
            np.fill_diagonal(product, self.bits)
        return product

    def _sweep(self, hardness: float) -> int:
        """Visit every bit once, then refit the unit and the shift. Returns how many bits moved."""
        goal = (self.Z + self.theta) / self.unit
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
        softness = self.Z.size * self.bits - firmness[0] @ firmness[1]
        self._refit(product, SHRINKAGE * hardness * softness, least=1e-3 / self.bits)
        return moves

    def _refit(self, product: Array, ridge: float, least: float) -> None:
        """Regress Z on the product."""
        mean = float(product.mean(dtype=np.float64))
        product -= mean
        spread = float(np.square(product).sum(dtype=np.float64) + ridge)
        together = float((product * self.Z).sum(dtype=np.float64))
        self.unit = max(together / spread if spread > 0 else 0.0, least)
        self.theta = self.unit * mean - self.mean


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
