"""The door of an index: each argument is checked here, once, and trusted from then on."""

from collections.abc import Callable, Mapping, Set, Sized
from numbers import Real
from typing import Any, cast

import numpy as np

from alsh.index.data.filter import NO_FILTER, Filter, IdFilter, IdSet
from alsh.index.data.store import VectorStore, all_within
from alsh.index.limits import (
    MAX_BITS,
    MAX_CERTIFIED_BITS,
    MAX_K,
    USUAL_K,
    require_items_fit,
    require_results_fit,
)
from alsh.kernels.common.scoring import LARGEST_VALUE
from alsh.support.arrays import FilterLike, Flags, Ids, IdsLike, Rows, Vectors, VectorsLike
from alsh.support.buffers import fetched
from alsh.support.checks import (
    as_array,
    as_flag,
    as_fraction,
    as_ids,
    as_integer,
    as_matched,
    as_matrix,
    readonly,
    refuse_beyond,
)
from alsh.support.frames import Names

Filters = list[tuple[Rows, Filter]]  # each with the ascending numbers of its queries

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_CONTIGUOUS = (_FLOAT32.itemsize,)
_FIRST = np.arange(1)
_ONE_UNFILTERED: Filters = [(_FIRST, NO_FILTER)]
_FEW_IDS = 256  # that Python checks faster than NumPy
_AS_SPARSE = "scipy.sparse.csr_array(mask), whose columns are ids"
_AS_IDS = "ids[mask != 0], or numpy.flatnonzero(mask)"
_FEW_REPEATS = 16  # a longer row of nothing but 0 and 1 is no list of ids
_BEYOND_FLOAT32 = 1e39  # rounds to infinity, where a larger integer would raise


def as_vectors(value: VectorsLike, name: str, dimensions: int | None) -> Vectors:
    """`value` as read-only float32 rows, perhaps none, whose scores cannot overflow."""
    plain = (
        type(value) is np.ndarray and value.dtype == _FLOAT32 and value.shape[1:] == (dimensions,)
    )
    vectors = (
        readonly(value) if plain else as_matrix(value, name, dimensions=dimensions, empty=True)
    )
    if not all_within(vectors, LARGEST_VALUE):
        as_matrix(vectors, name)
        refuse_beyond(vectors, name, LARGEST_VALUE, "")
    return vectors


def as_rows(value: VectorsLike, name: str, dimensions: int, columns: Names) -> Vectors:
    """`as_vectors` for a matrix or for one vector. `columns` names the index's coordinates."""
    array = fetched(as_matched(value, name, columns))
    return as_vectors(array[None] if array.ndim == 1 and len(array) else array, name, dimensions)


def as_search(
    queries: VectorsLike,
    shape: tuple[int, int],
    columns: Names,
    k: object,
    recall: object,
    allow: FilterLike,
    exclude: FilterLike,
) -> tuple[Vectors, int, float, Filters]:
    """The arguments of `search`: contiguous float32 queries or one vector, k, recall and filters.

    `shape` has the index's number of items and their dimensions. The values of one vector are left
    to the kernels, which check them in far less time.
    """
    items, dimensions = shape
    if type(queries) is not np.ndarray or queries.dtype.kind != "f":
        queries = fetched(as_matched(queries, "queries", columns))
    if type(k) is not int or not 0 < k <= USUAL_K:
        k = as_integer(k, "k", most=MAX_K)
    if type(recall) is not float or not 0 < recall <= 1:
        recall = as_fraction(recall, "recall")
    if queries.shape == (dimensions,):
        if k > USUAL_K:
            require_results_fit(1, k, items)
        if queries.dtype is not _FLOAT32 or queries.strides != _CONTIGUOUS:
            with np.errstate(over="ignore"):
                queries = queries.astype(_FLOAT32)
        if allow is None and exclude is None:
            return queries, k, recall, _ONE_UNFILTERED
        return queries, k, recall, as_filters(allow, exclude, 1, items)
    if queries.ndim == 2:
        require_results_fit(len(queries), k, items)  # before a copy in float32 takes the memory
    queries = as_rows(queries, "queries", dimensions, None)
    return queries, k, recall, as_filters(allow, exclude, len(queries), items)


def as_range_search(
    queries: VectorsLike,
    shape: tuple[int, int],
    columns: Names,
    threshold: object,
    recall: object,
    allow: FilterLike,
    exclude: FilterLike,
) -> tuple[Vectors, float, float, Filters]:
    """The arguments of `search_within`: the queries, threshold, recall and filter."""
    items, dimensions = shape
    queries = as_rows(queries, "queries", dimensions, columns)
    threshold, recall = as_threshold(threshold), as_fraction(recall, "recall")
    return queries, threshold, recall, as_filters(allow, exclude, len(queries), items)


def as_first_items(
    items: VectorsLike, ids: IdsLike, dimensions: int | None, store: type[VectorStore]
) -> tuple[Vectors, Ids]:
    """The checked vectors and ids of a new index."""
    items = as_array(items, "items")
    require_items_fit("items", items.shape)
    items = as_vectors(items, "items", dimensions)
    count = len(items)
    if not (count or store.has_vectors):
        raise ValueError("items has no rows; expected some, as store=None cannot fit later")
    ids = np.arange(count) if ids is None else as_ids(ids, "ids", count=count, distinct=True)
    return items, ids


def as_code_options(
    bits: object, certified: object, store: type[VectorStore], dimensions: int
) -> tuple[int | None, bool]:
    """The arguments `bits` and `certified` of a new index."""
    certified = as_flag(certified, "certified")
    if bits is not None:
        bits = as_integer(bits, "bits", most=MAX_CERTIFIED_BITS if certified else MAX_BITS)
    if certified and not store.has_vectors:
        raise ValueError("store is None; expected stored vectors, which certified=True is about")
    if certified and (bits or dimensions) < dimensions:
        raise ValueError(
            f"bits is {bits}; expected at least the {dimensions} dimensions, for certified=True"
        )
    return bits, certified


def as_threshold(value: Any) -> float:
    """`value` rounded as scores are, so that a returned score admits its own item."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"threshold is {value!r:.60}; expected a number")
    if value != value:
        raise ValueError("threshold is nan; expected a number")
    with np.errstate(over="ignore"):
        return float(np.float32(max(min(cast(float, value), _BEYOND_FLOAT32), -_BEYOND_FLOAT32)))


def as_sample(queries: VectorsLike, dimensions: int | None, columns: Names = None) -> Vectors:
    sample = as_vectors(as_matched(queries, "queries", columns), "queries", dimensions)
    if not len(sample):
        raise ValueError("queries has no rows; expected a sample of queries, best 200 or more")
    return sample


def as_id_filter(ids: IdsLike, items: int) -> IdFilter:
    """The argument of `filter`, for an index of so many items."""
    return ids if isinstance(ids, IdFilter) else IdFilter(_flat_ids(ids, "ids", items))


def as_listed_ids(value: IdsLike, name: str, items: int) -> Ids:
    """`as_ids` for some of so many items, where a mask must not pass for the ids 0 and 1."""
    ids = as_ids(value, name)
    _refuse_mask(ids, len(ids), items, name, _AS_IDS)
    return ids


def as_filters(allow: FilterLike, exclude: FilterLike, queries: int, items: int) -> Filters:
    """Check the arguments for so many queries and items, and group those that have one `allow`."""
    if not (isinstance(allow, list | tuple) and allow and isinstance(allow[0], IdFilter | None)):
        allowed = allow if allow is None else _ids_or_filter(allow, "allow", items)
        every = _FIRST if queries == 1 else np.arange(queries)
        return [(every, _as_filter(allowed, exclude, queries, items))]
    if len(allow) != queries:
        raise ValueError(f"allow has {len(allow)} filters; expected {queries}, one for each query")
    groups: dict[IdFilter | None, list[int]] = {}
    for number, one in enumerate(allow):
        if not isinstance(one, IdFilter | None):
            raise TypeError(f"allow[{number}] is {one!r:.60}; expected index.filter(ids) or None")
        groups.setdefault(one, []).append(number)
    only, numbers = _as_filter(None, exclude, queries, items), map(np.array, groups.values())
    return [
        (some, only.for_queries(some)._replace(allow=one))
        for one, some in zip(groups, numbers, strict=True)
    ]


def filters_of(filters: Filters, numbers: Rows) -> Filters:
    """The filters of some of the queries, whose `numbers` ascend."""
    places = [(np.isin(numbers, some), np.isin(some, numbers), only) for some, only in filters]
    return [
        (np.flatnonzero(new), only.for_queries(np.flatnonzero(old)))
        for new, old, only in places
        if new.any()
    ]


def _ids_or_filter(value: IdsLike, name: str, items: int) -> IdSet:
    return value if _is_plain(value) else _flat_ids(value, name, items)


def _is_plain(value: FilterLike) -> bool:
    """Whether this is a filter, or a few ids that need neither a conversion nor a message."""
    if type(value) is not np.ndarray:
        return isinstance(value, IdFilter)
    if value.dtype is not _INT64 or value.ndim != 1 or not 0 < len(value) <= _FEW_IDS:
        return False
    return min(value.tolist()) >= 0 and value[-1] > 1


def _as_filter(allowed: IdSet | None, exclude: FilterLike, queries: int, items: int) -> Filter:
    if exclude is None:
        return NO_FILTER if allowed is None else Filter(allowed)
    if _is_plain(exclude):
        return Filter(allowed, exclude)
    if hasattr(exclude, "tocoo"):
        entries = exclude.tocoo()
        _require_rows(entries.shape[0] if entries.ndim == 2 else 1, queries)
        marked = entries.data != 0
        pairs = entries.row[marked].astype(np.int64), entries.col[marked].astype(np.int64)
        return Filter(allowed, pairs=pairs)
    if isinstance(exclude, Mapping):
        raise TypeError("exclude is a mapping; expected ids, or a row of ids for each query")
    if not _is_nested(exclude):
        return Filter(allowed, _flat_ids(exclude, "exclude", items))
    _require_rows(len(exclude), queries)
    if getattr(exclude, "ndim", None) == 2:
        matrix = as_array(exclude, "exclude")
        _refuse_mask(matrix, matrix.shape[1], items, "exclude", _AS_SPARSE)
        if matrix.size:  # so that a bad id is named with its query
            _named_ids(matrix[(row := matrix.min(axis=1).argmin())], f"exclude[{row}]")
        pairs = np.nonzero(matrix != -1)[0], _named_ids(matrix.ravel(), "exclude")
        return Filter(allowed, pairs=pairs)
    lists = [_named_ids(ids, f"exclude[{row}]") for row, ids in enumerate(exclude)]
    lengths, ids = [len(ids) for ids in lists], np.concatenate(lists)
    _refuse_mask(ids, min(lengths), items, "exclude", _AS_SPARSE)
    return Filter(allowed, pairs=(np.repeat(np.arange(queries), lengths), ids))


def refuse_positions(
    exclude: FilterLike, items: int, end: int, holds: Callable[[Ids], Flags]
) -> None:
    """Refuse a sparse matrix whose columns may be the items' positions, and not their ids.

    The ids of the `items` are all below `end`, and `holds` says which of some ids are among them.
    A matrix may lack columns for the latest ids, so its width alone is no reason to refuse it.
    """
    if not hasattr(exclude, "tocoo") or (width := exclude.shape[-1]) >= end or not items:
        return
    if not len(marked := np.unique(exclude.nonzero()[-1]).astype(np.int64)):
        return
    if width == items:
        doubtful = not holds(np.arange(items)).all()
    else:  # by position, it was made before some items came or went
        nearly = items / 2 <= width <= min(2 * items, end / 2)
        doubtful = nearly and holds(marked).mean() <= 1 / 2
    if doubtful:
        raise ValueError(
            f"exclude has {width:,} columns for {items:,} items whose ids reach {end - 1}; if they "
            "are positions among `ids`, pass [ids[row] for row in exclude.tolil().rows], and if "
            "they are ids, pass exclude.tolil().rows"
        )


def _flat_ids(value: IdsLike, name: str, items: int) -> Ids:
    array = as_array(list(value) if isinstance(value, Set) else value, name)
    if array.ndim == 1:
        _refuse_mask(array, len(array), items, name, _AS_IDS)
    return _named_ids(array if array.dtype.kind in "iu" else value, name)


def _refuse_mask(values: Ids, width: int, items: int, name: str, remedy: str) -> None:
    """Refuse rows of `width` values that are all 0 or 1, unless they can only be repeated ids.

    An index does not know in what order its caller holds the items, so it cannot apply a mask.
    """
    if width > 2 and values.size and values.max() <= 1 and np.isin(values, (0, 1)).all():
        advice = f"if it is a mask, pass {remedy}"
        if values.dtype.kind not in "iu":
            raise TypeError(f"{name} has dtype {values.dtype}; expected integer ids ({advice})")
        if width > min(_FEW_REPEATS, items // 2):
            raise ValueError(f"{name} has only 0 and 1; expected ids, each once ({advice})")


def _is_nested(value: FilterLike) -> bool:
    if getattr(value, "ndim", 1) != 1:
        return bool(value.ndim)
    if isinstance(value, str | bytes) or not isinstance(value, Sized) or not len(value):
        return False
    first = next(iter(value))  # type: ignore[call-overload]
    return isinstance(first, Sized) and getattr(first, "ndim", 1) > 0


def _require_rows(rows: int, queries: int) -> None:
    if rows != queries:
        raise ValueError(f"exclude has {rows} rows; expected {queries}, one for each query")


def _named_ids(value: IdsLike, name: str) -> Ids:
    """Ids without the -1 that fills up results, so that results can be passed back as a filter."""
    if isinstance(value, IdFilter):
        return value.ids
    ids = as_ids(value, name, least=-1)
    return ids[ids >= 0]
