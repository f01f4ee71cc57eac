"""Checks that the estimators share."""

from typing import Any

import numpy as np
from scipy import sparse

from alsh.support.checks import Array, as_array
from alsh.support.frames import frame_names


def generator(random_state: Any) -> np.random.Generator:
    """A generator from None, a seed, a `RandomState` or a `Generator`."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    try:
        return np.random.default_rng(random_state)
    except (TypeError, ValueError):
        raise ValueError(
            f"random_state is {random_state!r}; expected None, an integer of at least 0, "
            "a RandomState or a Generator"
        ) from None


def stacked(X: Any) -> Any:
    """A column of vectors as a matrix. Anything else is left to scikit-learn's own checks."""
    if hasattr(X, "__array__") and not isinstance(X, np.ndarray):
        is_column = len(frame_names(X) or [""]) == 1
    else:
        is_column = isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1
    if is_column and any(np.ndim(cell) for cell in np.asarray(X).flat[:1]):
        return as_array(X, "X")
    return X


def tidy_sparse(matrix: Any, name: str) -> sparse.csr_array:
    """A CSR matrix with indices that are in range, sorted and distinct. Repeats are summed."""
    try:
        tidy = matrix.copy()
        if hasattr(tidy, "check_format"):
            tidy.check_format(full_check=True)
        tidy = sparse.csr_array(tidy)
    except ValueError as error:
        raise ValueError(f"{name} is a damaged sparse matrix: {error}") from error
    tidy.sum_duplicates()
    return tidy


def stored(matrix: Any) -> Array:
    """The values that a dense or CSR matrix holds."""
    return matrix.data if sparse.issparse(matrix) else matrix


def refuse_entries(matrix: Any, bad: Array, name: str, expected: str) -> None:
    """Name the first entry of a dense or CSR matrix that `bad`, a mask of `stored`, marks."""
    if not bad.any():
        return
    place = int(bad.argmax())
    if sparse.issparse(matrix):
        row, column = np.searchsorted(matrix.indptr, place, "right") - 1, matrix.indices[place]
    else:
        row, column = np.unravel_index(place, matrix.shape)
    value = stored(matrix).flat[place]
    shown = "NaN" if np.isnan(value) else value
    raise ValueError(f"{name} has {shown} in row {row}, column {column}; expected {expected}")
