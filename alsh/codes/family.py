"""Exact asymmetric hash families for a similarity matrix."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from alsh.codes.embedding import Embedding, draw_codes
from alsh.codes.matrix.certificate import can_enumerate, certified_lower, dearest_part
from alsh.codes.matrix.mixture import Cuts, fit_cuts, require_mixable
from alsh.codes.matrix.rounding import Rounding, krivine_rounding, tight_rounding
from alsh.factor.algebra import squares
from alsh.factor.units import Units, in_units
from alsh.support.archive import Archive
from alsh.support.checks import Array, as_choice, as_named
from alsh.support.frames import Names
from alsh.support.saving import Contents, Saveable
from alsh.support.threads import serial_blas


@dataclass(frozen=True, eq=False)
class HashFamily(Saveable):
    """Random one-bit hashes f of rows and g of columns, with `alpha * E[K] - theta == sim`.

    K(i, j) is +1 where f(i) = g(j), else -1. A bit says on which side of a random hyperplane the
    unit vectors `row_vectors[i]` and `column_vectors[j]` lie. In a mixture it is instead, with
    probability `cuts.weights[t] / alpha`, the signs `cuts.rows[t]` and `cuts.columns[t]`.

    No one-bit family for the same matrix has an alpha below `lower`.
    """

    _KIND = "HashFamily"

    alpha: float
    theta: float
    row_vectors: Array = field(repr=False)
    column_vectors: Array = field(repr=False)
    lower: float = 0.0
    cuts: Cuts | None = field(default=None, repr=False)
    _names: Names = field(default=None, repr=False, kw_only=True)  # of a data frame's columns

    def expected(self) -> Array:
        """`alpha * E[K] - theta`, from the vectors' angles and the cuts: `sim`, up to rounding."""
        cosines = np.clip(self.row_vectors @ self.column_vectors.T, -1, 1)
        from_cuts = 0.0 if self.cuts is None else self.cuts.matrix()
        return self._plane_weight() * (2 / np.pi * np.arcsin(cosines)) + from_cuts - self.theta

    def _plane_weight(self) -> float:
        return self.alpha if self.cuts is None else max(self.alpha - self.cuts.weights.sum(), 0.0)

    def sample(self, bits: int, *, seed: int = 0) -> Embedding:
        """Codes of independent bits: each estimate is unbiased, with variance ≤ alpha² / bits."""
        vectors = np.vstack([self.row_vectors, self.column_vectors], dtype=np.float32)

        def draw(generator: np.random.Generator, count: int) -> Array:
            sides = vectors @ generator.standard_normal((count, vectors.shape[1]), np.float32).T
            if self.cuts is not None:
                weights, rows, columns = self.cuts
                chosen = np.searchsorted(weights.cumsum(), self.alpha * generator.random(count))
                is_cut = chosen < len(weights)
                signs = np.hstack([rows[chosen[is_cut]], columns[chosen[is_cut]]])
                sides[:, is_cut] = signs.T * generator.choice([-1, 1], len(signs))
            return sides

        shape = len(self.row_vectors), len(self.column_vectors)
        codes = draw_codes(draw, shape, self.alpha, self.theta, bits, seed)
        return replace(codes, _names=self._names)

    def _to_archive(self) -> Contents:
        fields = {"alpha": self.alpha, "theta": self.theta, "lower": self.lower}
        arrays = {"row_vectors": self.row_vectors, "column_vectors": self.column_vectors}
        if self.cuts is not None:
            weights, rows, columns = self.cuts
            arrays |= {"cut_weights": weights, "cut_rows": rows > 0, "cut_columns": columns > 0}
        return fields | {"columns": self._names}, arrays

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        rows = archive.array("row_vectors", np.float64, (None, None))
        columns = archive.array("column_vectors", np.float64, (None, rows.shape[1]))
        is_unit = (len(side) and np.allclose(squares(side), 1) for side in (rows, columns))
        archive.require(all(is_unit), "its vectors are missing, or not of unit length")
        alpha, theta, cuts = archive.real("alpha", 0), archive.real("theta"), None
        if archive.has("cut_weights"):
            weights = archive.array("cut_weights", np.float64, (None,))
            archive.require(((weights >= 0) & (weights <= alpha)).all(), "a weight is out of range")
            signs = (
                np.where(archive.array(name, bool, (len(weights), len(side))), 1, -1).astype(
                    np.int8
                )
                for name, side in (("cut_rows", rows), ("cut_columns", columns))
            )
            cuts = Cuts(weights, *signs)
        lower, names = archive.real("lower", 0), archive.names("columns", len(columns))
        return cls(alpha, theta, rows, columns, lower, cuts, _names=names)


def hash_family(sim: Any, *, center: bool = True, rounding: str = "tight") -> HashFamily:
    """An α-ALSH for any real matrix, with α at most 1.79 times the least for one-bit hashes.

    "krivine" rounding has α = 1.7822 times the max-norm. "tight" rounding searches for the least α
    that hyperplanes allow. "mixture" searches among all one-bit hashes, and comes within a few
    percent of the best, for at most 22,500 entries. Each takes longer than the one before, and its
    α is never larger. Without `center`, theta is 0. For the most accurate short codes, which are
    not unbiased, see `embed`.
    """
    rounding = as_choice(rounding, "rounding", ("tight", "krivine", "mixture"))
    sim, names = as_named(sim, "sim")
    return replace(_family(in_units(sim, center), center, rounding), _names=names)


def _family(units: Units, center: bool, rounding: str) -> HashFamily:
    if rounding == "mixture":
        require_mixable(units.matrix.shape)
    if not units.scale:
        rows, columns = (np.ones((count, 1)) for count in units.matrix.shape)
        return HashFamily(0.0, units.theta(0), rows, columns)
    with serial_blas():
        search = krivine_rounding if rounding == "krivine" else tight_rounding
        found = search(units.matrix, center)
        if rounding == "mixture" and found.alpha > found.lower:
            return _mixture(units, center, found)
    return _hyperplanes(units, found)


def _hyperplanes(units: Units, found: Rounding) -> HashFamily:
    U, V, _ = found.factors.evened()
    alpha, lower = units.scale * found.alpha, units.scale * min(found.lower, found.alpha)
    return HashFamily(alpha, units.theta(found.shift), _padded(U, 0), _padded(V, 1), lower)


def _mixture(units: Units, center: bool, tight: Rounding) -> HashFamily:
    """Cuts, and hyperplanes for whatever they leave, so that it is exact however well they fit."""
    cuts, prices = fit_cuts(units.matrix, center, tight)
    rest = hash_family(units.matrix - cuts.matrix(), center=center, rounding="krivine")
    alpha, lower = float(cuts.weights.sum()) + rest.alpha, tight.lower
    if can_enumerate(prices.shape):
        lower = max(lower, certified_lower(units.matrix, prices, center))
    elif hash_family(part := dearest_part(units.matrix, prices), center=center).alpha > lower:
        lower = max(lower, hash_family(part, center=center, rounding="mixture").lower)
    if alpha >= tight.alpha:
        return _hyperplanes(units, tight._replace(lower=lower))
    return replace(
        rest,
        alpha=units.scale * alpha,
        theta=units.theta(rest.theta),
        lower=units.scale * min(lower, alpha),
        cuts=cuts._replace(weights=units.scale * cuts.weights),
    )


def _padded(rows: Array, place: int) -> Array:
    """Rows brought to unit length in one of two new coordinates. Each side has its own."""
    padding = np.zeros((len(rows), 2))
    padding[:, place] = np.sqrt(np.maximum(1 - squares(rows), 0))
    return np.hstack([rows, padding])
