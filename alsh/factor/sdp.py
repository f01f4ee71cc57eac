"""The max-norm as a semidefinite programme in cvxpy: slow, and independent of the ascent."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from alsh.factor.algebra import squares
from alsh.factor.ascent import uniform
from alsh.factor.conic import attempt
from alsh.factor.weighted import Factors
from alsh.support.checks import Array

MAX_LINES = 500  # rows plus columns
INTERIOR_POINT_LINES = 40


def require_small(shape: tuple[int, ...]) -> None:
    if sum(shape) > MAX_LINES:
        raise ValueError(
            f"sim has shape {shape}, too large for solver='cvxpy', which takes at most "
            f"{MAX_LINES} rows and columns together; solver='auto' has no such limit"
        )


class Programme:
    """Minimise t with `[[A, Z + θ], [(Z + θ)ᵀ, B]] ⪰ 0` and its diagonal at most t."""

    def __init__(self, Z: Array, center: bool) -> None:
        import cvxpy as cp

        self.Z = Z
        self.gram = cp.Variable((sum(Z.shape),) * 2, PSD=True)
        self.shift = cp.Variable() if center else cp.Constant(0.0)
        bound = cp.Variable()
        self.diagonal = cp.diag(self.gram) <= bound
        corner = self.gram[: len(Z), len(Z) :] == Z + self.shift
        self.problem = cp.Problem(cp.Minimize(bound), [self.diagonal, corner])

    def attempts(self, tol: float) -> Iterator[tuple[Array, Array, Factors]]:
        """Ever more accurate answers. A solver's own tolerance says little of the true gap."""
        if sum(self.Z.shape) <= INTERIOR_POINT_LINES:
            for eps in (1e-8, 1e-11):
                yield self.solve(solver="CLARABEL", tol_gap_abs=eps, tol_gap_rel=eps, tol_feas=eps)
        else:
            for eps in tol * np.array([1e-1, 1e-2, 1e-3, 1e-4]):
                yield self.solve(solver="SCS", eps_abs=eps, eps_rel=eps, max_iters=10_000)

    def solve(self, **options: Any) -> tuple[Array, Array, Factors]:
        """Weights p and q, and exact factors, however badly the solver did."""
        attempt(self.problem, **options)
        count, lines = len(self.Z), sum(self.Z.shape)
        duals = _finite(self.diagonal.dual_value, (lines,)).clip(0)
        p, q = (w / w.sum() if w.any() else uniform(len(w)) for w in np.split(duals, [count]))
        shift = float(_finite(self.shift.value, ()))
        values, vectors = np.linalg.eigh(_finite(self.gram.value, (lines, lines)))
        U, V = np.split(vectors * np.sqrt(values.clip(0)), [count])
        if count <= lines - count:
            U, V = _repair(self.Z + shift, U, V)
        else:
            V, U = _repair(self.Z.T + shift, V, U)
        return p, q, Factors(U, V, shift)


def _finite(value: Any, shape: tuple[int, ...]) -> Array:
    """A solver's value, or zeros where it gave none."""
    usable = value is not None and np.isfinite(value).all()
    return np.reshape(value, shape) if usable else np.zeros(shape)


def _repair(Z: Array, U: Array, V: Array) -> tuple[Array, Array]:
    """Give the residual coordinates of its own, then keep only the span of the rows of U."""
    residual = (Z - U @ V.T).T
    if residual.any():
        size = squares(residual).max() ** 0.25
        U, V = np.hstack([U, size * np.eye(len(U))]), np.hstack([V, residual / size])
    span = np.linalg.qr(U.T)[0]
    return U @ span, V @ span
