"""Exact asymmetric hash families for a similarity matrix."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from alsh.codes.embedding import Embedding, draw_codes
from alsh.codes.matrix.rounding import krivine_rounding, tight_rounding
from alsh.factor.algebra import squares
from alsh.factor.units import in_units
from alsh.support.checks import Array, as_choice
from alsh.support.threads import serial_blas


@dataclass(frozen=True, eq=False)
class HashFamily:
    """Random one-bit hashes f of rows and g of columns, with `alpha * E[K] - theta == sim`.

    K(i, j) is +1 where f(i) = g(j), else -1. A bit says on which side of a random hyperplane the
    unit vectors `row_vectors[i]` and `column_vectors[j]` lie.
    """

    alpha: float
    theta: float
    row_vectors: Array = field(repr=False)
    column_vectors: Array = field(repr=False)

    def expected(self) -> Array:
        """`alpha * E[K] - theta`, from the angles between the vectors: `sim`, up to rounding."""
        cosines = np.clip(self.row_vectors @ self.column_vectors.T, -1, 1)
        return self.alpha * (2 / np.pi * np.arcsin(cosines)) - self.theta

    def sample(self, bits: int, *, seed: int = 0) -> Embedding:
        """Codes of independent bits: each estimate is unbiased, with variance ≤ alpha² / bits."""
        vectors = np.vstack([self.row_vectors, self.column_vectors], dtype=np.float32)

        def draw(generator: np.random.Generator, count: int) -> Array:
            return vectors @ generator.standard_normal((count, vectors.shape[1]), np.float32).T

        shape = len(self.row_vectors), len(self.column_vectors)
        return draw_codes(draw, shape, self.alpha, self.theta, bits, seed)


def hash_family(sim: Any, *, center: bool = True, rounding: str = "tight") -> HashFamily:
    """An α-ALSH for any real matrix, with α at most 1.79 times the least for one-bit hashes.

    "krivine" rounding has α = 1.7822 times the max-norm. "tight" rounding searches for the least α
    that hyperplanes allow; it takes longer, and its α is never larger. Without `center`, theta is
    0. For the most accurate short codes, which are not unbiased, see `embed`.
    """
    rounding = as_choice(rounding, "rounding", ("tight", "krivine"))
    units = in_units(sim, center)
    if not units.scale:
        rows, columns = (np.ones((count, 1)) for count in units.matrix.shape)
        return HashFamily(0.0, units.theta(0), rows, columns)
    with serial_blas():
        search = tight_rounding if rounding == "tight" else krivine_rounding
        alpha, shift, factors = search(units.matrix, center)
    U, V, _ = factors.evened()
    return HashFamily(units.scale * alpha, units.theta(shift), _padded(U, 0), _padded(V, 1))


def _padded(rows: Array, place: int) -> Array:
    """Rows brought to unit length in one of two new coordinates. Each side has its own."""
    padding = np.zeros((len(rows), 2))
    padding[:, place] = np.sqrt(np.maximum(1 - squares(rows), 0))
    return np.hstack([rows, padding])
