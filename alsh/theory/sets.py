"""Similarity matrices of sets."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from alsh.support.checks import Array


def jaccard(sets: Any, items: Any = None) -> Array:
    """`|A ∩ B| / |A ∪ B|` for each A of `sets` and B of `items`, by default `sets` again.

    Each is a sequence of collections of hashable things; or a boolean array or SciPy sparse matrix
    with one row for each set, non-zero at its members. Its members are the numbers of its columns,
    or for a data frame their names. Two empty sets have similarity 1. It has a symmetric LSH:
    MinHash.
    """
    return _similarity(sets, items, lambda a, b, shared: a + b - shared)


def dice(sets: Any, items: Any = None) -> Array:
    """`2 |A ∩ B| / (|A| + |B|)` for each A of `sets` and B of `items`, as for `jaccard`."""
    return _similarity(sets, items, lambda a, b, shared: (a + b) / 2)


def overlap(sets: Any, items: Any = None) -> Array:
    """`|A ∩ B| / min(|A|, |B|)` for each A of `sets` and B of `items`, as for `jaccard`.

    An empty set has similarity 1 with another, and 0 with any other set.
    """
    return _similarity(sets, items, lambda a, b, shared: np.minimum(a, b))


class _Sets(NamedTuple):
    """A sparse matrix of ones with a row for each set, and the member that each column stands for.

    A matrix that came without names has none.
    """

    ones: sparse.csr_array
    members: list[Hashable] | None


def _similarity(sets: Any, items: Any, divisor: Callable[[Array, Array, Array], Array]) -> Array:
    left = _as_sets(sets, "sets")
    rows, columns = (left.ones,) * 2 if items is None else _aligned(left, _as_sets(items, "items"))
    shared = (rows @ columns.T).toarray()
    a, b = rows.sum(axis=1)[:, None], columns.sum(axis=1)
    return np.where(a + b > 0, shared / np.maximum(divisor(a, b, shared), 0.5), 1.0)


def _aligned(left: _Sets, right: _Sets) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Both matrices with the same column for the same member."""
    if left.members is None and right.members is None:
        if (width := right.ones.shape[1]) != left.ones.shape[1]:
            raise ValueError(
                f"items has {width} columns; expected {left.ones.shape[1]}, as sets has"
            )
        return left.ones, right.ones
    if left.members is None or right.members is None:
        named = left.members or right.members or []
        if odd := [member for member in named if not isinstance(member, Integral)]:
            raise TypeError(
                f"one side has the member {odd[0]!r:.40}, but the other is a matrix without names; "
                "expected numbers of its columns, or both sides in one form"
            )
    places: dict[Hashable, int] = {}
    moves = []
    for ones, members in left, right:
        listed = range(ones.shape[1]) if members is None else members
        moves.append(np.array([places.setdefault(one, len(places)) for one in listed], np.int64))
    rows, columns = (
        sparse.csr_array(
            (ones.data, moved[ones.indices], ones.indptr), (ones.shape[0], len(places) + 1)
        )
        for (ones, _), moved in zip((left, right), moves, strict=True)
    )
    return rows, columns


def _is_truth_table(rows: Sequence[Any]) -> bool:
    """Whether these are a boolean matrix's rows, which as sets would all be {True, False}."""
    return (
        all(isinstance(row, list | tuple | np.ndarray) for row in rows)
        and len({len(row) for row in rows}) == 1
        and len(rows[0]) > 0
        and all(isinstance(cell, bool | np.bool_) for row in rows for cell in row)
    )


def _as_sets(value: Any, name: str) -> _Sets:
    if isinstance(value, Mapping):
        raise TypeError(f"{name} is a mapping; expected a sequence of sets (try `{name}.values()`)")
    members: list[Hashable] | None = None
    if hasattr(value, "columns"):  # a data frame, which would yield its columns or their names
        value, members = np.asarray(value), list(getattr(value, "column_names", value.columns))
    elif getattr(value, "ndim", 0) == 2 and not sparse.issparse(value):
        value = np.asarray(value)
    elif isinstance(value, list | tuple) and _is_truth_table(value):
        value = np.array(value)
    if sparse.issparse(value) or (isinstance(value, np.ndarray) and value.dtype != object):
        if value.ndim != 2 or not (sparse.issparse(value) or value.dtype == bool):
            raise TypeError(
                f"{name} is an array of {value.dtype} with shape {value.shape}; expected a boolean "
                f"matrix of memberships (try `np.asarray({name}) != 0`) or a list of sets (try "
                f"`list(map(set, {name}))`)"
            )
        sets = _Sets((sparse.csr_array(value, copy=True) != 0).astype(np.float64), members)
    else:
        sets = _listed_sets(value, name)
    if not sets.ones.shape[0]:
        raise ValueError(f"{name} is empty; expected at least one set")
    return sets


def _listed_sets(value: Any, name: str) -> _Sets:
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise TypeError(f"{name} is {value!r}; expected a sequence of sets")
    places: dict[Hashable, int] = {}
    columns: list[int] = []
    starts = [0]
    for row, members in enumerate(value):
        try:
            columns += {places.setdefault(member, len(places)) for member in members}
        except TypeError as error:
            raise TypeError(
                f"{name} has no set in row {row}: {error}; expected a collection of hashable things"
            ) from None
        starts.append(len(columns))
    shape = len(starts) - 1, max(1, len(places))
    ones = sparse.csr_array((np.ones(len(columns)), np.array(columns, np.int64), starts), shape)
    return _Sets(ones, list(places))
