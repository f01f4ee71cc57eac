"""What the solvers return, and how they say that they fell short."""

import warnings
from dataclasses import dataclass, field

from alsh.factor.span import Span
from alsh.support.checks import Array
from alsh.support.frames import Names


class ConvergenceWarning(UserWarning):
    """A solver stopped before its bounds were within `tol`. The bounds it returns still hold."""


@dataclass(frozen=True, eq=False)
class Factorization:
    """`U @ V.T - theta == sim`, with `lower <= max-norm <= upper`.

    `upper` is the length of the longest row of U times that of V. `lower` is the nuclear norm of
    `diag(sqrt(row_weights)) @ (sim + t) @ diag(sqrt(column_weights))`: at t = 0 for the plain
    norm, and the least over all t for the centred one.
    """

    U: Array = field(repr=False)
    V: Array = field(repr=False)
    theta: float
    lower: float
    upper: float
    row_weights: Array = field(repr=False)
    column_weights: Array = field(repr=False)
    # Of a data frame, so that `round_factors` can match later ones to it.
    _row_names: Names = field(default=None, repr=False, kw_only=True)
    _column_names: Names = field(default=None, repr=False, kw_only=True)

    @property
    def gap(self) -> float:
        """`1 - lower / upper`: the share by which `upper` may exceed the true norm."""
        return 1 - self.lower / self.upper if self.upper else 0.0


@dataclass(frozen=True, eq=False)
class ProductFactorization(Factorization):
    """A factorization of `queries @ items.T`: `U = queries @ query_map`, `V = items @ item_map`."""

    query_map: Array = field(repr=False)
    item_map: Array = field(repr=False)
    _query_span: Span | None = field(default=None, repr=False, kw_only=True)
    _item_span: Span | None = field(default=None, repr=False, kw_only=True)


def checked_lower(lower: float, upper: float, residual: float, noise: float = 0.0) -> float:
    """`lower`, or `upper` where the two meet and rounding has crossed them.

    `residual` is how far the factors are from the matrix, and `noise` how far rounding blurs the
    matrix itself. More than rounding explains is a fault in the solver, and must not pass as proof.
    """
    if not (lower <= upper * (1 + 1e-10) + noise and residual <= 1e-7 * upper + noise):
        raise RuntimeError(
            f"the solver's answer proves nothing: its bounds are {lower:.12g} and {upper:.12g}, "
            f"and its factors are off by {residual:.2g}. This is a bug in alsh"
        )
    return min(lower, upper)


def warn_if_short(factors: Factorization, tol: float) -> None:
    """Warn the caller of a public function if the bounds are further apart than `tol`."""
    if factors.gap > tol:
        warnings.warn(
            f"the solver stopped at a gap of {factors.gap:.2g}, short of tol={tol:g}; "
            f"the norm lies between {factors.lower:.9g} and {factors.upper:.9g}",
            ConvergenceWarning,
            stacklevel=3,
        )
