"""Arithmetic in which a row's result does not depend on the rows beside it."""

import numpy as np

from alsh.support.checks import Array

_LENGTH = 2.0**26


def lengths(rows: Array) -> Array:
    """The length of each row, as a column. NumPy sums every contiguous row in the same order."""
    return np.sqrt(np.square(rows, order="C").sum(axis=1, keepdims=True))


def nonzero(divisors: Array) -> Array:
    return np.where(divisors > 0, divisors, 1)


class ExactMatrix:
    """A float64 matrix for which `rows @ matrix` gives a row the same bits in any batch.

    BLAS orders its sums by the shape of the batch. So rows and columns are rounded to integer
    vectors of length 2²⁶: no partial sum then passes 2⁵³, and every order gives the exact result.
    """

    __array_ufunc__ = None  # NumPy then leaves `rows @ self` to this class

    def __init__(self, matrix: Array) -> None:
        # With the coordinates on an equal footing, rounding takes least from those that matter.
        self._gains = lengths(matrix).T
        self._whole, steps = _rounded((matrix / nonzero(self._gains.T)).T)
        self._steps = steps.T

    def __rmatmul__(self, rows: Array) -> Array:
        whole, steps = _rounded(rows * self._gains)
        return whole @ self._whole.T * steps * self._steps


def _rounded(rows: Array) -> tuple[Array, Array]:
    steps = nonzero(lengths(rows)) / _LENGTH
    return np.rint(rows / steps), steps
