"""The one internal interface on which `alsh.dask` stands. It is not public.

Shards check their arguments, hold out validation queries, bound a recall and filter exactly as a
single index does, because they do so with its code.
"""

import numpy as np

from alsh.calibration.confidence import lower_bound
from alsh.index import answers
from alsh.index.data.filter import NO_FILTER, Filter, IdFilter
from alsh.index.index import Index
from alsh.index.inputs import (
    Filters,
    as_id_filter,
    as_range_search,
    as_sample,
    as_search,
    as_vectors,
    filters_of,
    refuse_positions,
)
from alsh.index.limits import (
    MAX_BITS,
    MAX_DIMENSIONS,
    MAX_K,
    MAX_SEED,
    foresee_range,
    require_range_fits,
)
from alsh.index.recall.curves import KS, nearest_ks
from alsh.index.recall.validation import (
    HeldOut,
    ValidationQueries,
    higher_is_better,
    measured_recall,
    split_sample,
    warn_unmeasured,
)
from alsh.index.search.merging import Answers, merged, merged_lists
from alsh.support.checks import Array

__all__ = [
    "KS",
    "MAX_BITS",
    "MAX_DIMENSIONS",
    "MAX_K",
    "MAX_SEED",
    "NO_FILTER",
    "Answers",
    "Filter",
    "Filters",
    "HeldOut",
    "IdFilter",
    "Index",
    "as_id_filter",
    "as_range_search",
    "as_sample",
    "as_search",
    "as_vectors",
    "build_shard",
    "copied_ids",
    "filters_of",
    "foresee_range",
    "held_ids",
    "higher_is_better",
    "lower_bound",
    "measured_recall",
    "merged",
    "merged_lists",
    "nearest_ks",
    "refuse_positions",
    "require_range_fits",
    "search_shard",
    "search_shard_within",
    "split_sample",
    "warn_unmeasured",
]


def build_shard(model: Index, vectors: Array, ids: Array, held: HeldOut, threads: int) -> Index:
    """`model.build_like`, with no cell drawn around an item that is `held` out as a query."""
    return model._build_like(vectors, ids, threads, np.flatnonzero(np.isin(ids, held.own)))


def copied_ids(shard: Index, queries: Array, threads: int) -> Array:
    """The id of the item that each query is a copy of, or -1."""
    table = shard._state.table
    held = ValidationQueries.without_copies(table.store, HeldOut.foreign(queries), threads)
    rows = held.own.max(axis=1, initial=-1)
    return np.where(rows < 0, -1, table.ids[rows])


def held_ids(shard: Index, ids: Array) -> Array:
    """Whether each id is that of an item."""
    return shard._state.table.find(ids) >= 0


def search_shard(
    shard: Index,
    queries: Array,
    k: int,
    only: Filter,
    recall: float,
    threads: int,
    otherwise: float | None,
) -> tuple[Array, Array]:
    """`search` on checked arguments, for an index that never changes."""
    return answers.best(shard._state, queries, k, only, recall, threads, otherwise)


def search_shard_within(
    shard: Index, queries: Array, threshold: float, only: Filter, recall: float, threads: int
) -> tuple[Array, Array, Array]:
    """`search_within` on checked arguments, for an index that never changes."""
    return answers.within(shard._state, queries, threshold, only, recall, threads)
