"""The `allow` and `exclude` arguments of a search."""

from collections.abc import Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from alsh.support.checks import Array, as_array, as_ids


class Filter(NamedTuple):
    """Ids that every query may return, ids that none may, and (query, id) pairs that are barred."""

    allow: Array | None = None
    exclude: Array | None = None
    pairs: tuple[Array, Array] | None = None


NO_FILTER = Filter()


def as_filter(allow: Any, exclude: Any, queries: int) -> Filter:
    """Check the arguments for so many queries."""
    if allow is None and exclude is None:
        return NO_FILTER
    allowed = None if allow is None else _named_ids(allow, "allow")
    if exclude is None:
        return Filter(allowed)
    if hasattr(exclude, "tocoo"):
        entries = exclude.tocoo()
        _require_rows(entries.shape[0] if entries.ndim == 2 else 1, queries)
        marked = entries.data != 0
        pairs = entries.row[marked].astype(np.int64), entries.col[marked].astype(np.int64)
        return Filter(allowed, pairs=pairs)
    if isinstance(exclude, Mapping):
        raise TypeError("exclude is a mapping; expected ids, or a row of ids for each query")
    if not _is_nested(exclude):
        return Filter(allowed, _named_ids(exclude, "exclude"))
    _require_rows(len(exclude), queries)
    if getattr(exclude, "ndim", None) == 2:
        matrix = as_array(exclude, "exclude")
        if matrix.size:  # so that a bad id is named with its query
            _named_ids(matrix[(row := matrix.min(axis=1).argmin())], f"exclude[{row}]")
        pairs = np.nonzero(matrix != -1)[0], _named_ids(matrix.ravel(), "exclude")
        return Filter(allowed, pairs=pairs)
    lists = [_named_ids(ids, f"exclude[{row}]") for row, ids in enumerate(exclude)]
    numbers = np.repeat(np.arange(queries), [len(ids) for ids in lists])
    return Filter(allowed, pairs=(numbers, np.concatenate(lists)))


def _is_nested(value: Any) -> bool:
    if getattr(value, "ndim", 1) != 1:
        return bool(value.ndim)
    if isinstance(value, str | bytes) or not isinstance(value, Sized) or not len(value):
        return False
    first = next(iter(value))  # type: ignore[call-overload]
    return isinstance(first, Sized) and getattr(first, "ndim", 1) > 0


def _require_rows(rows: int, queries: int) -> None:
    if rows != queries:
        raise ValueError(f"exclude has {rows} rows; expected {queries}, one for each query")


def _named_ids(value: Any, name: str) -> Array:
    """Ids without the -1 that fills up results, so that results can be passed back as a filter."""
    ids = as_ids(value, name, least=-1)
    return ids[ids >= 0]
