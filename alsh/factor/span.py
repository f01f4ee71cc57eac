"""The span of some rows, within which a factorization's maps keep their products."""

from typing import NamedTuple, Self

import numpy as np

from alsh.factor.algebra import svd
from alsh.support.checks import Array

_NOISE = 1e-12  # a direction with less of the rows' spread is float64's rounding
_UNUSED = 1e-7  # the scale of a coordinate that is 0 in every row, as a share of the largest


class Span(NamedTuple):
    """The rows x for which `x / scales` lies along the orthonormal columns of `basis`."""

    scales: Array
    basis: Array

    @classmethod
    def of(cls, rows: Array) -> Self:
        """The span of a few rows, with each coordinate measured by its size among them."""
        scales = np.abs(rows).max(axis=0)
        scales = np.where(scales > 0, scales, _UNUSED * scales.max() or 1)
        _, values, directions = svd(rows / scales)
        return cls(scales, directions[values > _NOISE * values[0]].T)

    def misses(self, rows: Array) -> Array:
        """The most by which a coordinate of each row is off the span, in units of its scale."""
        if self.basis.shape[1] == len(self.basis):
            return np.zeros(len(rows))
        scaled = rows / self.scales
        return np.abs(scaled - scaled @ self.basis @ self.basis.T).max(axis=1)
