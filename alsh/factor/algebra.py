"""Small pieces of linear algebra that the solvers share."""

import numpy as np
from scipy import linalg

from alsh.support.checks import Array

EPSILON = float(np.finfo(np.float64).eps)


def squares(rows: Array) -> Array:
    """The squared length of each row."""
    return np.einsum("ij,ij->i", rows, rows).astype(np.float64, copy=False)


def svd(matrix: Array) -> tuple[Array, Array, Array]:
    """The thin SVD. LAPACK's fast driver fails on rare matrices; the slow one then takes over."""
    try:
        return np.linalg.svd(matrix, full_matrices=False)
    except np.linalg.LinAlgError:
        return linalg.svd(matrix, full_matrices=False, lapack_driver="gesvd")
