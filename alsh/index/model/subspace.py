"""The directions in which wide vectors are clustered and coded.

Fitting costs the cube of the dimensions, and embeddings keep most of their variance in a few
hundred directions. What lies outside them is left to reranking.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from alsh.support.arrays import Matrix, Vectors
from alsh.support.metrics import unit_rows
from alsh.support.products import product

# So many directions for each root of the number of items make the fit cost about as much as the
# passes over the items do.
_RANK_A_ROOT, _MIN_RANK, _MAX_RANK = 2.5, 256, 1024
_WORTHWHILE = 1.5  # times the rank: vectors that are no wider are left whole
_ROWS_A_DIRECTION = 4  # of the items and of the queries, from which the directions are found


class Subspace(NamedTuple):
    """Orthonormal directions, as the columns of `basis`. With none, it is the whole space."""

    basis: Matrix

    @classmethod
    def whole(cls, dimensions: int) -> "Subspace":
        return cls(np.zeros((dimensions, 0), np.float32))

    @classmethod
    def fit(
        cls, places: Vectors, queries: Vectors, items: int, rng: np.random.Generator
    ) -> "Subspace":
        """The leading directions of a sample of so many `items` and of the queries, together."""
        rank = int(np.clip(64 * round(_RANK_A_ROOT * items**0.5 / 64), _MIN_RANK, _MAX_RANK))
        if places.shape[1] <= _WORTHWHILE * rank:
            return cls.whole(places.shape[1])
        count = _ROWS_A_DIRECTION * rank
        rows = np.vstack([unit_rows(places[:count]), queries[:count]])
        basis = rows.T @ rng.standard_normal((len(rows), rank), np.float32)
        # One step of the power method. LU keeps the columns apart at a fraction of QR's cost.
        basis = rows.T @ (rows @ linalg.lu(basis, permute_l=True, check_finite=False)[0])
        return cls(np.ascontiguousarray(linalg.qr(basis, mode="economic", check_finite=False)[0]))

    @property
    def rank(self) -> int:
        return self.basis.shape[1] or len(self.basis)

    def reduce(self, rows: Vectors) -> Vectors:
        """The coordinates of rows along the directions."""
        return product(rows, self.basis) if self.basis.size else rows

    def expand(self, rows: Vectors) -> Vectors:
        """The vectors of the whole space that have these coordinates."""
        return rows @ self.basis.T if self.basis.size else rows
