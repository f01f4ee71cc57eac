"""Similarity matrices of sets."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from alsh.support.checks import Array


def jaccard(sets: Any) -> Array:
    """`|A ∩ B| / |A ∪ B|` for every pair of `sets`. It has a symmetric LSH: MinHash.

    `sets` is a sequence of collections of hashable things; or a boolean array or SciPy sparse
    matrix with one row for each set, non-zero at its members. Two empty sets have similarity 1.
    """
    return _similarity(sets, lambda a, b, shared: a + b - shared)


def dice(sets: Any) -> Array:
    """`2 |A ∩ B| / (|A| + |B|)` for every pair of `sets`, given as for `jaccard`."""
    return _similarity(sets, lambda a, b, shared: (a + b) / 2)


def overlap(sets: Any) -> Array:
    """`|A ∩ B| / min(|A|, |B|)` for every pair of `sets`, given as for `jaccard`.

    An empty set has similarity 1 with another, and 0 with any other set.
    """
    return _similarity(sets, lambda a, b, shared: np.minimum(a, b))


def _similarity(sets: Any, divisor: Callable[[Array, Array, Array], Array]) -> Array:
    members = _members(sets)
    if not members.shape[0]:
        raise ValueError("sets is empty; expected at least one set")
    shared = (members @ members.T).toarray()
    a, b = shared.diagonal()[:, None], shared.diagonal()
    return np.where(a + b > 0, shared / np.maximum(divisor(a, b, shared), 0.5), 1.0)


def _is_truth_table(rows: Sequence[Any]) -> bool:
    """Whether these are a boolean matrix's rows, which as sets would all be {True, False}."""
    return (
        all(isinstance(row, list | tuple | np.ndarray) for row in rows)
        and len({len(row) for row in rows}) == 1
        and len(rows[0]) > 0
        and all(isinstance(cell, bool | np.bool_) for row in rows for cell in row)
    )


def _members(sets: Any) -> Any:
    """A sparse matrix of ones, with a row for each set and a column for each member."""
    if isinstance(sets, Mapping):
        raise TypeError("sets is a mapping; expected a sequence of sets (try `sets.values()`)")
    if getattr(sets, "ndim", 0) == 2 and not sparse.issparse(sets):
        sets = np.asarray(sets)  # a data frame would yield the names of its columns
    elif isinstance(sets, list | tuple) and _is_truth_table(sets):
        sets = np.array(sets)
    if sparse.issparse(sets) or (isinstance(sets, np.ndarray) and sets.dtype != object):
        if sets.ndim != 2 or not (sparse.issparse(sets) or sets.dtype == bool):
            raise TypeError(
                f"sets is an array of {sets.dtype} with shape {sets.shape}; expected a boolean "
                "matrix of memberships (try `np.asarray(sets) != 0`) or a list of sets (try "
                "`list(map(set, sets))`)"
            )
        return (sparse.csr_array(sets, copy=True) != 0).astype(np.float64)
    if isinstance(sets, str | bytes) or not isinstance(sets, Iterable):
        raise TypeError(f"sets is {sets!r}; expected a sequence of sets")
    names: dict[Hashable, int] = {}
    columns: list[int] = []
    starts = [0]
    for row, members in enumerate(sets):
        try:
            columns += {names.setdefault(member, len(names)) for member in members}
        except TypeError as error:
            raise TypeError(
                f"sets has no set in row {row}: {error}; expected a collection of hashable things"
            ) from None
        starts.append(len(columns))
    shape = len(starts) - 1, max(1, len(names))
    return sparse.csr_array((np.ones(len(columns)), np.array(columns, np.int64), starts), shape)
