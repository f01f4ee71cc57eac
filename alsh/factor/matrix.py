"""The max-norm of a matrix, plain or centred."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from alsh.factor.ascent import uniform
from alsh.factor.conic import has_cvxpy
from alsh.factor.records import Factorization, checked_lower, warn_if_short
from alsh.factor.sdp import Programme, require_small
from alsh.factor.units import Units, in_units
from alsh.factor.weighted import Factors, Weighted
from alsh.support.checks import Array, as_choice, as_fraction, as_named
from alsh.support.frames import row_names


def factorize(
    sim: Any, *, center: bool = False, tol: float = 1e-3, solver: str = "auto"
) -> Factorization:
    """Write a real matrix as `U @ V.T - theta` with the shortest rows possible.

    The longest row of U times the longest of V is then the max-norm of `sim`; with `center`, the
    least max-norm of `sim + theta` over all shifts. `lower` and `upper` enclose that norm, at most
    `tol` apart as a share of `upper`, or else a ConvergenceWarning says how far. Both are computed
    from the returned weights and factors, so they hold whatever the solver did.

    `solver` is "auto", an accelerated ascent on the dual, or "cvxpy", the semidefinite programme,
    which is far slower and takes at most 500 rows and columns together. Without the `cvxpy` extra
    that warns, and the ascent serves. For the inner products of two sets of vectors,
    `factorize_product` never forms the matrix.
    """
    tol = as_fraction(tol, "tol")
    solver = as_choice(solver, "solver", ("auto", "cvxpy"))
    matrix, columns = as_named(sim, "sim")
    units = in_units(matrix, center)
    named = partial(replace, _row_names=row_names(sim), _column_names=columns)
    count, width = units.matrix.shape
    if solver == "cvxpy":
        require_small(units.matrix.shape)
        if not has_cvxpy():
            warnings.warn(
                "cvxpy is missing (it is alsh's 'cvxpy' extra), so solver='auto' proves the bounds",
                stacklevel=2,
            )
            solver = "auto"
    p, q = uniform(count), uniform(width)
    if not units.scale:
        U, V = np.zeros((count, 1)), np.zeros((width, 1))
        return named(Factorization(U, V, units.theta(0), 0.0, 0.0, p, q))
    weighted = Weighted(units.matrix, center=center, tol=tol)
    if solver == "auto":
        attempts = iter([weighted.solve(p, q)])
    else:
        attempts = Programme(units.matrix, center).attempts(tol)
    results = []
    for attempt in attempts:
        results.append(certify(units, weighted, *attempt))
        if results[-1].gap <= tol:
            break
    best = min(results, key=lambda result: result.gap)
    warn_if_short(best, tol)
    return named(best)


def certify(
    units: Units, weighted: Weighted, p: Array, q: Array, factors: Factors
) -> Factorization:
    """A solver's weights and factors in the caller's units, with the bounds that they prove."""
    factors = factors.evened()
    upper = units.scale * factors.upper
    residual = np.abs(factors.U @ factors.V.T - factors.shift - units.matrix).max()
    lower = checked_lower(units.scale * weighted.lower(p, q), upper, units.scale * residual)
    root = np.sqrt(units.scale)
    theta = units.theta(factors.shift)
    return Factorization(factors.U * root, factors.V * root, theta, lower, upper, p, q)
