"""Vectors as callers hand them to an index."""

from typing import Any

import numpy as np

from alsh.index.limits import LARGEST_VALUE
from alsh.kernels.common.scoring import all_within
from alsh.support.checks import Array, as_array, as_matrix, readonly

_FLOAT32, _HALF = np.dtype(np.float32), np.finfo(np.float16)


def as_vectors(value: Any, name: str, dimensions: int | None) -> Array:
    """`value` as read-only float32 rows, perhaps none, whose scores cannot overflow."""
    plain = (
        type(value) is np.ndarray and value.dtype == _FLOAT32 and value.shape[1:] == (dimensions,)
    )
    vectors = (
        readonly(value) if plain else as_matrix(value, name, dimensions=dimensions, empty=True)
    )
    if not all_within(vectors, LARGEST_VALUE):
        as_matrix(vectors, name)
        _refuse_beyond(vectors, name, LARGEST_VALUE, "")
    return vectors


def as_rows(value: Any, name: str, dimensions: int) -> tuple[Array, bool]:
    """`as_vectors` for a matrix or for one vector, and whether it was one vector."""
    array = value if type(value) is np.ndarray else as_array(value, name)
    single = array.ndim == 1 and len(array) > 0
    return as_vectors(array[None] if single else array, name, dimensions), single


def as_stored(vectors: Array, name: str, store: str | None) -> Array:
    """Checked vectors in the dtype that `store` keeps, unless that would lose a row."""
    if store != "float16":
        return vectors
    advice = " for store='float16' (rescale them, or use store='float32')"
    if not all_within(vectors, float(_HALF.max)):
        _refuse_beyond(vectors, name, float(_HALF.max), advice)
    peaks = np.maximum(vectors.max(axis=1), -vectors.min(axis=1))
    faint = np.flatnonzero((peaks > 0) & (peaks < _HALF.tiny))
    if len(faint):
        raise ValueError(
            f"{name} has no value above {peaks[faint[0]]:g} in size in row {faint[0]}; expected "
            f"one of at least {_HALF.tiny:g}{advice}"
        )
    return vectors.astype(np.float16)


def _refuse_beyond(vectors: Array, name: str, limit: float, advice: str) -> None:
    row, column = np.argwhere(np.abs(vectors) > np.float32(limit))[0]
    raise ValueError(
        f"{name} has {vectors[row, column]:g} in row {row}, column {column}; expected values of at "
        f"most {limit:g} in size{advice}"
    )
