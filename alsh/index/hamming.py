"""Exact search of binary codes by Hamming distance."""

from functools import partial
from typing import Any, Self

import numpy as np

from alsh.codes.packed import MAX_BITS, as_codes
from alsh.index.limits import MAX_K, require_range_fits, require_results_fit
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.search.hamming import (
    HIT_BITS,
    LIST_HEAD,
    NO_HIT,
    SLOT_BITS,
    empty_lists,
    planes_shape,
    scan,
    slice_codes,
)
from alsh.support.archive import Archive
from alsh.support.buffers import aligned_zeros
from alsh.support.checks import Array, as_array, as_ids, as_integer, readonly
from alsh.support.saving import Contents, Saveable
from alsh.support.sealed import Sealed
from alsh.support.threads import map_spans, thread_count

MAX_CODES = (1 << SLOT_BITS) - 1
NO_DISTANCE = np.iinfo(np.int32).max

_QUERY_SPAN = 256  # queries that share one pass over the codes; a hit has room for 512
# Work is counted in planes of a block, for each query: about a nanosecond each.
_LONGEST_CALL = 1 << 26  # Ctrl-C is heard between calls
_WORTH_A_THREAD = 1 << 19
_FIRST_ROOM = 1 << 16  # hits that a radius scan can keep without running twice


class HammingIndex(Saveable, Sealed):
    """Exact nearest neighbours among packed binary codes. It never changes once made.

    `codes` has one row of bytes for each item, in the order of `numpy.packbits`. `ids` are
    distinct non-negative integers, by default the row numbers. `bits` is the length of a code, by
    default all the bits of a row.
    """

    _KIND = "HammingIndex"
    _LAZY = ("planes",)

    def __init__(self, codes: Any, *, ids: Any = None, bits: int | None = None) -> None:
        codes, bits = as_codes(codes, "codes", bits)
        order = None
        if ids is not None:  # Slots go in the order of ids, so that they settle ties.
            ids = as_ids(ids, "ids", count=len(codes), distinct=True)
            order = np.argsort(ids)
            ids = ids[order]
        planes = aligned_zeros(planes_shape(len(codes), bits), np.int64)
        step = 64 * (1 + (1 << 20) // bits)
        for start in range(0, len(codes), step):
            rows = slice(start, start + step) if order is None else order[start : start + step]
            slice_codes(readonly(codes[rows]), bits, planes, start // 64)
        self._adopt(planes, bits, len(codes), ids)

    def _adopt(self, planes: Array, bits: int, count: int, ids: Array | None) -> None:
        self._planes, self._bits, self._count, self._ids = readonly(planes), bits, count, ids
        self._blocks = -(-count // BLOCK)

    @property
    def bits(self) -> int:
        """The length of a code."""
        return self._bits

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<HammingIndex of {self._count:,} codes of {self._bits} bits>"

    def search(
        self, query_codes: Any, k: int = 10, *, threads: int | None = None
    ) -> tuple[Array, Array]:
        """Each query's k nearest codes: int32 distances and int64 ids, of shape (queries, k).

        The nearest comes first, and among equals the smaller id. Missing places hold id -1 and
        distance 2**31 - 1. One code, as a 1-D array, gives 1-D results.
        """
        queries, k = as_array(query_codes, "query_codes"), as_integer(k, "k", most=MAX_K)
        require_results_fit(len(np.atleast_2d(queries)), k, len(self))  # before any copy
        queries, single = self._as_queries(queries)
        threads = self._useful(threads, len(queries))
        distances, ids = (
            np.empty((len(queries), k), np.int32),
            np.empty((len(queries), k), np.int64),
        )
        found = min(k, self._count)
        span = max(1, min(_QUERY_SPAN, -(-len(queries) // threads), (1 << 19) // k))
        for start in range(0, len(queries), span * threads):
            rows = slice(start, start + span * threads)
            if found:
                hits = self._nearest(queries[rows], found, span, threads)
                distances[rows, :found], ids[rows, :found] = self._unpack(hits)
            distances[rows, found:], ids[rows, found:] = NO_DISTANCE, -1
        return (distances[0], ids[0]) if single else (distances, ids)

    def _nearest(self, queries: Array, k: int, span: int, threads: int) -> Array:
        """Sorted hits for at most one span of queries for each thread.

        Threads that are left over share the blocks, each with lists of its own.
        """
        spans = -(-len(queries) // span)
        parts = threads // spans
        lists = empty_lists((parts, len(queries)), k)
        step = min(self._blocks_per_call(span), -(-self._blocks // parts))

        def work(first: int, task: int, _: int) -> None:
            part, which = divmod(task, spans)
            rows = slice(which * span, (which + 1) * span)
            self._scan(queries[rows], first + part * step, step, k, 0, lists[part, rows].ravel())

        for first in range(0, self._blocks, step * parts):
            map_spans(partial(work, first), parts * spans, 1, threads)
        hits = lists[0, :, LIST_HEAD:] if parts == 1 else np.hstack(list(lists[..., LIST_HEAD:]))
        hits.sort(axis=1)
        return hits[:, :k]

    def search_within(
        self, query_codes: Any, radius: int, *, threads: int | None = None
    ) -> tuple[Array, Array, Array]:
        """All codes at a distance of at most `radius`: offsets, distances and ids.

        Query i has the results from `offsets[i]` to `offsets[i + 1]`, in the order of `search`.
        This is the layout of faiss's range search, whose radius is exclusive.
        """
        queries, _ = self._as_queries(query_codes)
        radius = min(as_integer(radius, "radius", least=0), self._bits)
        lists = self._within(queries, radius, self._useful(threads, len(queries)))
        total = sum(len(piece) for pieces in lists for piece in pieces)
        offsets = np.zeros(len(queries) + 1, np.int64)
        distances, ids = np.empty(total, np.int32), np.empty(total, np.int64)
        for start in range(0, len(queries) if total else 0, _QUERY_SPAN):
            hits = np.concatenate(lists.pop(0))
            hits.sort()
            rows = np.arange(1, min(_QUERY_SPAN, len(queries) - start) + 1)
            ends = offsets[start] + np.searchsorted(hits, rows << HIT_BITS)
            offsets[start + rows], places = ends, slice(offsets[start], ends[-1])
            distances[places], ids[places] = self._unpack(hits & NO_HIT)
        return offsets, distances, ids

    def _within(self, queries: Array, radius: int, threads: int) -> list[list[Array]]:
        """For each span of queries, its hits in pieces.

        A scan that finds many hits only counts them at first, so that a result beyond the limit
        is refused before it fills the memory.
        """
        spans, blocks = -(-len(queries) // _QUERY_SPAN), self._blocks
        if not spans or not blocks:
            return []
        step = self._blocks_per_call(min(len(queries), _QUERY_SPAN))
        step = min(step, -(-blocks // max(1, threads // spans)))
        parts = -(-blocks // step)
        sizes = np.zeros(spans * parts, np.int64)

        def run(task: int, room: int) -> Array:
            which, part = divmod(task, parts)
            own, hits = queries[which * _QUERY_SPAN :][:_QUERY_SPAN], np.empty(room, np.int64)
            sizes[task] = self._scan(own, part * step, step, 0, radius, hits)
            return hits

        def count(task: int, _: int) -> Array | None:
            hits = run(task, _FIRST_ROOM)
            require_range_fits(int(sizes.sum()), f"radius {radius}")
            return hits[: sizes[task]].copy() if sizes[task] <= _FIRST_ROOM else None

        def finish(task: int, _: int) -> Array:
            return run(task, sizes[task]) if (hits := kept[task]) is None else hits

        kept = map_spans(count, len(sizes), 1, threads)
        pieces = map_spans(finish, len(sizes), 1, threads if sizes.max() > _FIRST_ROOM else 1)
        return [pieces[start : start + parts] for start in range(0, len(pieces), parts)]

    def _as_queries(self, value: Any) -> tuple[Array, bool]:
        array = as_array(value, "query_codes")
        single = array.ndim == 1 and len(array) > 0
        return as_codes(array[None] if single else array, "query_codes", self._bits)[0], single

    def _useful(self, threads: int | None, queries: int) -> int:
        work = queries * self._blocks * len(self._planes)
        return min(thread_count(threads), 1 + work // _WORTH_A_THREAD)

    def _blocks_per_call(self, queries: int) -> int:
        # The constant stands for the cost of a block whose every code is a hit.
        return max(1, _LONGEST_CALL // (queries * (len(self._planes) + BLOCK)))

    def _scan(
        self, queries: Array, start: int, blocks: int, k: int, radius: int, hits: Array
    ) -> int:
        stop = min(start + blocks, self._blocks)
        return scan(self._planes, self._bits, start, stop, queries, (self._count, k, radius, hits))

    def _unpack(self, hits: Array) -> tuple[Array, Array]:
        slots = hits & MAX_CODES
        return hits >> SLOT_BITS, slots if self._ids is None else self._ids[slots]

    def _to_archive(self) -> Contents:
        arrays = {"planes": self._planes} | ({} if self._ids is None else {"ids": self._ids})
        return {"bits": self._bits, "count": self._count}, arrays

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        bits, count = archive.integer("bits", 1, MAX_BITS), archive.integer("count", 0, MAX_CODES)
        planes, ids = archive.array("planes", np.int64, planes_shape(count, bits)), None
        if archive.has("ids"):
            ids = archive.array("ids", np.int64, (count,))
            ascending = (ids[:1] >= 0).all() and (ids[1:] > ids[:-1]).all()
            archive.require(ascending, "its ids are negative or out of order")
        index = cls.__new__(cls)
        index._adopt(planes, bits, count, ids)
        return index
