"""Exact search of binary codes by Hamming distance."""

import operator
from collections.abc import Iterator
from functools import cache, partial
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from alsh.codes.packed import MAX_BITS, NO_DISTANCE, as_codes
from alsh.codes.segment import MAX_CODES, Mask, Request, Segment
from alsh.index.data.filter import NO_FILTER, Filter, IdFilter, IdSet
from alsh.index.inputs import Filters, as_filters, as_id_filter, as_listed_ids, refuse_positions
from alsh.index.limits import MAX_ID, MAX_K, require_range_fits, require_results_fit
from alsh.kernels.search.hamming import planes_shape
from alsh.support.archive import Archive
from alsh.support.arrays import Distances, FilterLike, Flags, Ids, IdsLike, Packed, PackedLike, Rows
from alsh.support.checks import as_array, as_flag, as_ids, as_integer, readonly
from alsh.support.locks import ReadWriteLock
from alsh.support.saving import Contents, Saveable
from alsh.support.sealed import Sealed
from alsh.support.threads import thread_count

# Each segment is over so many times as large as the next, so that a search scans only a few. New
# codes always join one of up to `_SMALL` slots, which takes little longer than to scan it apart.
_SIZE_RATIO, _SMALL = 8, 1024
_NOTHING = np.empty(0, np.int64)


class _State(NamedTuple):
    """All that a search reads. A write puts a new state in its place, with one assignment."""

    segments: tuple[Segment, ...]  # at least one
    next_id: int

    @property
    def size(self) -> int:
        return sum(segment.count for segment in self.segments)

    def holds(self, ids: Ids) -> Flags:
        return np.any([segment.find(ids) >= 0 for segment in self.segments], axis=0)


class HammingIndex(Saveable, Sealed):
    """Exact nearest neighbours among packed binary codes.

    `codes` has one row of bytes for each item, in the order of `numpy.packbits`. `ids` are
    distinct non-negative integers, by default the row numbers. `bits` is the length of a code, by
    default all the bits of a row.

    Any number of threads may search it, and they see each change either whole or not at all. A
    call that fails changes nothing.
    """

    _KIND = "HammingIndex"
    _LAZY = ("planes",)

    def __init__(self, codes: PackedLike, *, ids: IdsLike = None, bits: int | None = None) -> None:
        codes, bits = as_codes(codes, "codes", bits)
        ids = None if ids is None else as_ids(ids, "ids", count=len(codes), distinct=True)
        segment = Segment.of(codes, bits, ids)
        self._adopt(segment, _end_of(segment))

    def _adopt(self, segment: Segment, next_id: int) -> None:
        _ready_kernels()
        self._state, self._lock = _State((segment,), next_id), ReadWriteLock()
        self._masks: WeakKeyDictionary[Segment, WeakKeyDictionary[IdFilter, Mask]]
        self._masks = WeakKeyDictionary()

    @property
    def bits(self) -> int:
        """The length of a code."""
        return self._state.segments[0].bits

    @property
    def ids(self) -> Ids:
        """The codes' ids, ascending."""
        return np.sort(np.concatenate([segment.live_ids() for segment in self._state.segments]))

    def __len__(self) -> int:
        return self._state.size

    def __contains__(self, id: Any) -> bool:
        try:
            wanted = np.array([operator.index(id)], np.int64)
        except (TypeError, OverflowError):
            return False
        return bool(wanted[0] >= 0 and self._state.holds(wanted)[0])

    def __repr__(self) -> str:
        return f"<HammingIndex of {len(self):,} codes of {self.bits} bits>"

    def add(self, codes: PackedLike, ids: IdsLike = None) -> Ids:
        """Add codes, or one, and return their ids. By default those go on from the largest so far.

        An id that is in the index already raises `ValueError`.
        """
        codes, _ = self._as_rows(codes, "codes")
        ids = None if ids is None else as_ids(ids, "ids", count=len(codes), distinct=True)
        with self._lock.writer():
            state = self._state
            if state.size + len(codes) > MAX_CODES:
                raise ValueError(f"codes has too many rows; expected at most {MAX_CODES:,} in all")
            if ids is None:
                if state.next_id + len(codes) - 1 > MAX_ID:
                    raise ValueError("ids is None, but no larger id is left; expected explicit ids")
                ids = min(state.next_id, MAX_ID) + np.arange(len(codes))
            elif len(taken := np.flatnonzero(state.holds(ids))):
                raise ValueError(
                    f"ids has {ids[taken[0]]} in row {taken[0]}, which is in the index already; "
                    "expected new ids"
                )
            if len(codes):
                new = Segment.of(codes, self.bits, ids)
                self._state = _State(_merged(state.segments, new), max(state.next_id, _end_of(new)))
        return ids

    def remove(self, ids: IdsLike, *, missing_ok: bool = False) -> None:
        """Remove codes. An unknown id raises `KeyError`, unless `missing_ok`."""
        ids, missing_ok = as_listed_ids(ids, "ids", len(self)), as_flag(missing_ok, "missing_ok")
        with self._lock.writer():
            state = self._state
            if not missing_ok and len(unknown := np.flatnonzero(~state.holds(ids))):
                row = unknown[0]
                raise KeyError(
                    f"ids has {ids[row]} in row {row}; expected ids that are in the index"
                )
            ids = np.unique(ids)
            left = (segment.without(ids) for segment in state.segments)
            packed = (Segment.joined([one]) if 2 * one.count < one.slots else one for one in left)
            self._state = state._replace(segments=tuple(packed))

    def filter(self, ids: IdsLike) -> IdFilter:
        """Some ids, for `allow` or `exclude` in many searches, as in `Index`."""
        return as_id_filter(ids, len(self))

    def search(
        self,
        query_codes: PackedLike,
        k: int = 10,
        *,
        allow: FilterLike = None,
        exclude: FilterLike = None,
        threads: int | None = None,
    ) -> tuple[Distances, Ids]:
        """Each query's k nearest codes: int32 distances and int64 ids, of shape (queries, k).

        The nearest comes first, and among equals the smaller id. Missing places hold id -1 and
        distance 2**31 - 1. One code, as a 1-D array, gives 1-D results. `allow` and `exclude` are
        those of `Index.search`.
        """
        queries, k = as_array(query_codes, "query_codes"), as_integer(k, "k", most=MAX_K)
        state, threads = self._state, thread_count(threads)
        require_results_fit(len(np.atleast_2d(queries)), k, state.size)  # before any copy
        queries, single = self._as_rows(queries, "query_codes")
        groups = []
        for numbers, only in (filters := _as_filters(state, allow, exclude, len(queries))):
            requests = self._requests(state, queries, numbers, only)
            groups.append(_best([one.nearest(ask, k, threads) for one, ask in requests], k))
        distances, ids = groups[0]
        if len(groups) > 1:
            order = np.argsort(np.concatenate([numbers for numbers, _ in filters]))
            distances, ids = (np.concatenate(parts)[order] for parts in zip(*groups, strict=True))
        return (distances[0], ids[0]) if single else (distances, ids)

    def search_within(
        self,
        query_codes: PackedLike,
        radius: int,
        *,
        allow: FilterLike = None,
        exclude: FilterLike = None,
        threads: int | None = None,
    ) -> tuple[Rows, Distances, Ids]:
        """All codes at a distance of at most `radius`: offsets, distances and ids.

        Query i has the results from `offsets[i]` to `offsets[i + 1]`, in the order of `search`.
        This is the layout of faiss's range search, whose radius is exclusive.
        """
        queries, _ = self._as_rows(query_codes, "query_codes")
        radius = min(as_integer(radius, "radius", least=0), self.bits)
        state, threads, total = self._state, thread_count(threads), 0

        def check(earlier: int, more: int) -> None:
            require_range_fits(earlier + more, f"radius {radius}")

        parts = []
        for numbers, only in _as_filters(state, allow, exclude, len(queries)):
            for segment, request in self._requests(state, queries, numbers, only):
                found = segment.within(request, radius, threads, partial(check, total))
                parts.append((numbers, *found))
                total += len(found[2])
        if len(parts) == 1:
            return found
        lists = [(np.repeat(some, np.diff(offsets)), *rest) for some, offsets, *rest in parts]
        numbers, distances, ids = map(np.concatenate, zip(*lists, strict=True))
        order = np.lexsort((ids, distances, numbers))
        offsets = np.searchsorted(numbers[order], np.arange(len(queries) + 1))
        return offsets, distances[order], ids[order]

    def _as_rows(self, value: PackedLike, name: str) -> tuple[Packed, bool]:
        """Checked codes, and whether they were just one."""
        array = as_array(value, name)
        single = array.ndim == 1 and len(array) > 0
        return as_codes(array[None] if single else array, name, self.bits)[0], single

    def _requests(
        self, state: _State, queries: Packed, numbers: Rows, only: Filter
    ) -> Iterator[tuple[Segment, Request]]:
        """Each segment, with what some of the queries and their filter ask of it."""
        some = queries if len(numbers) == len(queries) else readonly(queries[numbers])
        for segment in state.segments:
            allowed = segment.live if only.allow is None else self._mask(segment, only.allow)
            if only.exclude is not None:
                allowed = readonly(allowed & ~self._mask(segment, only.exclude))
            starts = barred = _NOTHING
            if only.pairs is not None:
                slots = segment.find(only.pairs[1])
                rows, slots = only.pairs[0][slots >= 0], slots[slots >= 0]
                order = np.lexsort((slots, rows))
                starts, barred = (
                    np.searchsorted(rows[order], np.arange(len(some) + 1)),
                    slots[order],
                )
            yield segment, Request(some, allowed, starts, barred)

    def _mask(self, segment: Segment, ids: IdSet) -> Mask:
        if not isinstance(ids, IdFilter):
            return segment.mask_of(ids)
        if (known := self._masks.get(segment)) is None:
            known = self._masks[segment] = WeakKeyDictionary()
        if (mask := known.get(ids)) is None:
            mask = known[ids] = segment.mask_of(ids.ids)
        return mask

    def _to_archive(self) -> Contents:
        segments, next_id = self._state
        whole = Segment.joined(segments)
        arrays = {"planes": whole.planes} | ({} if whole.ids is None else {"ids": whole.ids})
        return {"bits": whole.bits, "count": whole.count, "next_id": next_id}, arrays

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        bits, count = archive.integer("bits", 1, MAX_BITS), archive.integer("count", 0, MAX_CODES)
        planes, ids = archive.array("planes", np.int64, planes_shape(count, bits)), None
        if archive.has("ids"):
            ids = archive.array("ids", np.int64, (count,))
            ascending = (ids[:1] >= 0).all() and (ids[1:] > ids[:-1]).all()
            archive.require(ascending, "its ids are negative or out of order")
        segment, index = Segment.around(planes, bits, count, ids), cls.__new__(cls)
        next_id = _end_of(segment)
        if archive.has("next_id"):
            next_id = archive.integer("next_id", next_id, MAX_ID + 1)
        index._adopt(segment, next_id)
        return index


@cache
def _ready_kernels() -> None:
    """Merge and search two codes, so that no request waits for the compiler."""
    code = readonly(np.zeros((1, 1), np.uint8))
    segment = Segment.joined([Segment.of(code, 8, np.array([id])) for id in range(2)])
    segment.nearest(Request(code, segment.live, _NOTHING, _NOTHING), 1, 1)


def _end_of(segment: Segment) -> int:
    """One more than its largest id."""
    return segment.slots if segment.ids is None or not segment.slots else int(segment.ids[-1]) + 1


def _merged(segments: tuple[Segment, ...], new: Segment) -> tuple[Segment, ...]:
    """`segments` and a new one, into which the last few go unless they are far larger."""
    kept, count = len(segments), new.count
    while kept and segments[kept - 1].count <= max(_SIZE_RATIO * count, _SMALL):
        kept -= 1
        count += segments[kept].count
    return *segments[:kept], Segment.joined([*segments[kept:], new])


def _as_filters(state: _State, allow: FilterLike, exclude: FilterLike, queries: int) -> Filters:
    if allow is None and exclude is None:
        return [(np.arange(queries), NO_FILTER)]
    filters = as_filters(allow, exclude, queries, size := state.size)
    refuse_positions(exclude, size, state.next_id, state.holds)
    return filters


def _best(parts: list[tuple[Distances, Ids]], k: int) -> tuple[Distances, Ids]:
    """The best k of the segments' distances and ids, filled up with missing places."""
    distances, ids = parts[0]
    if len(parts) > 1:
        distances, ids = map(np.hstack, zip(*parts, strict=True))
        order = np.lexsort((ids, distances))[:, :k]
        distances, ids = np.take_along_axis(distances, order, 1), np.take_along_axis(ids, order, 1)
    if missing := k - ids.shape[1]:
        distances = np.pad(distances, ((0, 0), (0, missing)), constant_values=NO_DISTANCE)
        ids = np.pad(ids, ((0, 0), (0, missing)), constant_values=-1)
    return distances, ids
