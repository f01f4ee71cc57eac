"""What a pair of weights proves about a matrix that is given entry by entry."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from alsh.factor.algebra import EPSILON, squares, svd
from alsh.factor.ascent import MAX_STEPS, Point, ascend
from alsh.factor.centring import Profile
from alsh.support.checks import Array

SMALL = 24  # up to this many rows, nothing is faster than a plain SVD
FREE_STEPS = 60
SPRING_ROUNDS = 8


class Factors(NamedTuple):
    """`U @ V.T == matrix + shift`."""

    U: Array
    V: Array
    shift: float

    @property
    def upper(self) -> float:
        return float(np.sqrt(squares(self.U).max() * squares(self.V).max()))

    def evened(self) -> "Factors":
        """The same product without idle columns, and with the two longest rows equally long."""
        sizes = np.abs(self.U).max(axis=0) * np.abs(self.V).max(axis=0)
        used = sizes >= 16 * EPSILON * sizes.max()
        U, V = self.U[:, used], self.V[:, used]
        even = (squares(V).max() / squares(U).max()) ** 0.25
        return Factors(U * even, V / even, self.shift)


class Weighted:
    """Bounds the max-norm of a matrix Z, whose entries are at most 1 and not all zero.

    Each step decomposes `diag(√p) (Z + θ) diag(√q)`. With `center`, θ is the best shift for the
    weights at hand, so that the ascent climbs the centred dual itself. Without, θ is 0.
    """

    def __init__(self, matrix: Array, *, center: bool, tol: float) -> None:
        self.tall = matrix.shape[0] > matrix.shape[1]
        self.Z = matrix.T if self.tall else matrix
        self.center, self.tol = center, tol
        self.shift = self.anchor = self.stiffness = 0.0
        self.span = _narrow_span(self.Z) if len(self.Z) > SMALL else None
        self.by_gram = self.span is None and len(self.Z) > SMALL and tol >= 1e-5
        self.ones = np.ones((len(self.Z), 1))
        if self.span is not None:
            self.Z, self.ones = self.span.T @ self.Z, self.span.T @ self.ones
        self.best_lower, self.best_upper = 0.0, np.inf

    def solve(self, p: Array, q: Array) -> tuple[Array, Array, Factors]:
        """The best weights and the best factors that an ascent from p and q finds."""
        tol = 0.99 * self.tol
        _, last = ascend(self, p, q, tol=tol, max_steps=FREE_STEPS if self.center else MAX_STEPS)
        # Where many shifts are equally good, the centred dual has a ridge that stalls the ascent.
        # A spring on θ rounds it off, and moving the spring's anchor after θ takes out its bias.
        for attempt in range(SPRING_ROUNDS if self.center else 0):
            if self.best_lower >= (1 - tol) * self.best_upper:
                break
            self.anchor, self.stiffness = last.factors.shift, 0.3 / self.best_lower
            _, last = ascend(self, last.p, last.q, tol=tol / 2 ** (attempt + 1), max_steps=200)
        return *self.best_weights, self.best_factors

    def __call__(self, p: Array, q: Array) -> Point:
        rows, columns = (q, p) if self.tall else (p, q)
        W, profile = self._decompose(rows, columns, self.by_gram)
        fall = spring = 0.0  # the bound, and the value that is climbed, less the norm at θ
        if profile:
            best = profile.best()
            change = (
                profile.best(self.stiffness, self.anchor - self.shift) if self.stiffness else best
            )
            fall = profile.rise(best)
            spring = self.stiffness / 2 * (self.shift + change - self.anchor) ** 2
            if abs(change) > self.tol * profile.norm / 1000:
                self.shift += change
                fall -= profile.rise(change)
                W, _ = self._decompose(rows, columns, self.by_gram)
        directions = W * np.sqrt(rows)[:, None]
        image = self._shifted().T @ (directions if self.span is None else self.span.T @ directions)
        values = np.sqrt(columns @ image**2)
        # These two multiply to Z + θ however inexact `values` is.
        roots = np.sqrt(np.maximum(values, EPSILON * values.max()))
        U, V = W * roots / np.sqrt(rows)[:, None], image / roots
        if self.by_gram and self._blurred(U, V, values):
            self.by_gram = False
            return self(p, q)
        factors = Factors(V, U, self.shift) if self.tall else Factors(U, V, self.shift)
        norm = float(values.sum())
        row_squares, column_squares = squares(factors.U), squares(factors.V)
        if norm + fall > self.best_lower:
            self.best_lower, self.best_weights = norm + fall, (p, q)
        if (upper := np.sqrt(row_squares.max() * column_squares.max())) < self.best_upper:
            self.best_upper, self.best_factors = upper, factors
        value = norm + (spring if self.stiffness else fall)
        return Point(p, q, value, row_squares + spring, column_squares + spring, factors)

    def lower(self, p: Array, q: Array) -> float:
        """The lower bound of any probability vectors, by a decomposition of full accuracy."""
        rows, columns = (q, p) if self.tall else (p, q)
        _, core = self._weigh(rows, columns)
        if not core.any():
            return 0.0
        profile = self._decompose(rows, columns, by_gram=False)[1] if self.center else None
        if profile:
            return max(0.0, profile.norm + min(0.0, profile.rise(profile.best())))
        return float(np.linalg.svdvals(core).sum())

    def _shifted(self) -> Array:
        """Z + θ, in the coordinates of the span if there is one."""
        return self.Z + self.shift * self.ones if self.shift else self.Z

    def _weigh(self, p: Array, q: Array) -> tuple[Array | None, Array]:
        """The weighted matrix: an orthonormal basis (None for the usual one), and coordinates."""
        if self.span is None:
            return None, self._shifted() * np.sqrt(p)[:, None] * np.sqrt(q)
        basis, change = np.linalg.qr(self.span * np.sqrt(p)[:, None])
        return basis, change @ self._shifted() * np.sqrt(q)

    def _decompose(self, p: Array, q: Array, by_gram: bool) -> tuple[Array, Profile | None]:
        """The left singular vectors of the weighted matrix and, if centring, its profile."""
        basis, core = self._weigh(p, q)
        if by_gram:
            squared, W = np.linalg.eigh(core @ core.T)
            W, values = W[:, ::-1], np.sqrt(np.maximum(squared[::-1], EPSILON * squared[-1]))
        else:
            Y, values, Wt = svd(core.T)  # LAPACK is quicker on the tall form
            W = Wt.T if basis is None else basis @ Wt.T
        if not self.center:
            return W, None
        if by_gram:
            b = core @ np.sqrt(q) @ W / values
            rest = max(0.0, 1 - b @ b)
        else:
            b = np.sqrt(q) @ Y
            rest = np.sum((np.sqrt(q) - Y @ b) ** 2)
        return W, Profile(values, np.sqrt(p) @ W, b, rest)

    def _blurred(self, U: Array, V: Array, values: Array) -> bool:
        """Whether the longest rows lean on directions too faint for a Gram matrix to resolve."""
        faint = values < 1e-7 * values.max()
        if not faint.any():
            return False
        return any(
            squares(side[:, ~faint]).max() < (1 - self.tol / 8) * squares(side).max()
            for side in (U, V)
        )


def _narrow_span(Z: Array) -> Array | None:
    """A basis for the columns of Z and of its shifts, if that is much smaller than the space."""
    gram = Z @ Z.T
    _, order, rank, _ = linalg.lapack.dpstrf(gram, tol=1e-13 * gram.diagonal().max())
    if rank > len(Z) // 3:
        return None
    rows = np.linalg.qr(Z[order[:rank] - 1].T)[0]
    span = np.linalg.qr(np.column_stack([Z @ rows, np.ones(len(Z))]))[0]
    return span if np.abs(Z - span @ (span.T @ Z)).max() < 1e-13 else None
