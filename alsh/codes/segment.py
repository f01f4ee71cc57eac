"""A run of bit-sliced codes with ascending ids, and the scans of it. `HammingIndex` has a few."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from alsh.codes.packed import NO_DISTANCE
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.search.hamming import (
    HIT_BITS,
    LIST_HEAD,
    NO_HIT,
    SLOT_BITS,
    empty_lists,
    planes_shape,
    scan,
    slice_codes,
    unslice_codes,
)
from alsh.support.buffers import aligned_zeros
from alsh.support.checks import Array, readonly
from alsh.support.threads import map_spans

MAX_CODES = (1 << SLOT_BITS) - 1

_QUERY_SPAN = 256  # queries that share one pass over the codes; a hit has room for 512
# Work is counted in planes of a block, for each query: about a nanosecond each.
_LONGEST_CALL = 1 << 26  # Ctrl-C is heard between calls
_WORTH_A_THREAD = 1 << 19
_FIRST_ROOM = 1 << 16  # hits that a radius scan can keep without running twice
_BITS_AT_ONCE = 1 << 26  # sliced or unsliced in one call

Mask = Array  # read-only int64, with a bit for each slot of a segment's blocks


class Request(NamedTuple):
    """Packed queries, the slots that they may return, and the slots that each must not.

    Query i's are `barred[starts[i] : starts[i + 1]]`, ascending. With none, `starts` may be empty.
    """

    queries: Array
    allowed: Mask
    starts: Array
    barred: Array

    def part(self, start: int, count: int) -> "Request":
        """The request of `count` queries from `start` on, or of as many as there are."""
        queries, starts = self.queries[start : start + count], self.starts[start:]
        return Request(queries, self.allowed, starts, self.barred)


@dataclass(frozen=True, eq=False)
class Segment:
    """Codes in `slots` slots, of which `count` are `live`. It never changes.

    Slots go in the order of `ids`, so that they settle ties. Without ids, a slot is its own id.
    """

    planes: Array
    bits: int
    slots: int
    ids: Array | None
    live: Mask
    count: int

    @classmethod
    def around(cls, planes: Array, bits: int, count: int, ids: Array | None) -> Self:
        """A segment whose every slot is live."""
        live = np.zeros(-(-count // BLOCK) * WORDS, np.int64)
        live[: count // 64] = -1
        live[count // 64 :][:1] = (1 << count % 64) - 1
        return cls(readonly(planes), bits, count, ids, readonly(live), count)

    @classmethod
    def of(cls, codes: Array, bits: int, ids: Array | None) -> Self:
        """A segment of checked codes, with distinct ids in any order."""
        order = None if ids is None else np.argsort(ids, kind="stable")
        planes, step = aligned_zeros(planes_shape(len(codes), bits), np.int64), _slots_at_once(bits)
        for start in range(0, len(codes), step):
            rows = slice(start, start + step) if order is None else order[start : start + step]
            slice_codes(readonly(codes[rows]), bits, planes, start // 64)
        if ids is not None:
            ids = None if ids.max(initial=-1) == len(ids) - 1 else ids[order]
        return cls.around(planes, bits, len(codes), ids)

    @classmethod
    def joined(cls, segments: Sequence[Self]) -> Self:
        """One segment of the live codes of some."""
        if len(segments) == 1 and segments[0].count == segments[0].slots:
            return segments[0]
        ids = np.concatenate([one.live_ids() for one in segments])
        return cls.of(np.vstack([one._live_codes() for one in segments]), segments[0].bits, ids)

    def _live_slots(self) -> Array:
        return np.flatnonzero(np.unpackbits(self.live.view(np.uint8), bitorder="little"))

    def _live_codes(self) -> Array:
        codes, step = (
            np.empty((self.slots, (self.bits + 7) // 8), np.uint8),
            _slots_at_once(self.bits),
        )
        for start in range(0, self.slots, step):
            unslice_codes(self.planes, self.bits, start // 64, codes[start : start + step])
        return codes if self.count == self.slots else codes[self._live_slots()]

    def live_ids(self) -> Array:
        return self._ids_of(self._live_slots())

    def _ids_of(self, slots: Array) -> Array:
        return slots if self.ids is None else self.ids.take(slots, mode="clip")

    def find(self, ids: Array) -> Array:
        """The live slot of each non-negative id, or -1."""
        if not self.count:
            return np.full(len(ids), -1)
        slots = ids if self.ids is None else np.searchsorted(self.ids, ids)
        slots = np.minimum(slots, self.slots - 1)
        is_live = self.live[slots >> 6] >> (slots & 63) & 1 == 1
        return np.where(is_live & (self._ids_of(slots) == ids), slots, -1)

    def mask_of(self, ids: Array) -> Mask:
        """The live slots that have these ids."""
        marks, slots = np.zeros(64 * len(self.live), bool), self.find(ids)
        marks[slots[slots >= 0]] = True
        return readonly(np.packbits(marks, bitorder="little").view(np.int64))

    def without(self, ids: Array) -> "Segment":
        """This segment less any of some distinct ids. It shares the planes."""
        if not (gone := int(np.count_nonzero(self.find(ids) >= 0))):
            return self
        live = readonly(self.live & ~self.mask_of(ids))
        return Segment(self.planes, self.bits, self.slots, self.ids, live, self.count - gone)

    def nearest(self, request: Request, k: int, threads: int) -> tuple[Array, Array]:
        """Each query's nearest `min(k, count)` distances and ids, with any missing places last."""
        count, k = len(request.queries), min(k, self.count)
        distances, ids = np.empty((count, k), np.int32), np.empty((count, k), np.int64)
        if not k:
            return distances, ids
        threads = self._useful(threads, count)
        span = max(1, min(_QUERY_SPAN, -(-count // threads), (1 << 19) // k))
        for start in range(0, count, span * threads):
            rows = slice(start, start + span * threads)
            hits = self._best_hits(request.part(start, span * threads), k, span, threads)
            distances[rows], ids[rows] = hits >> SLOT_BITS, self._ids_of(hits & MAX_CODES)
            if request.allowed is not self.live or len(request.barred):  # so k may be too many
                missing = hits == NO_HIT
                distances[rows][missing], ids[rows][missing] = NO_DISTANCE, -1
        return distances, ids

    def _best_hits(self, request: Request, k: int, span: int, threads: int) -> Array:
        """Sorted hits for at most one span of queries for each thread.

        Threads that are left over share the blocks, each with lists of its own.
        """
        spans = -(-len(request.queries) // span)
        parts = threads // spans
        lists = empty_lists((parts, len(request.queries)), k)
        step = min(self._blocks_per_call(span), -(-self._blocks // parts))

        def work(first: int, task: int, _: int) -> None:
            part, which = divmod(task, spans)
            own = lists[part, which * span : (which + 1) * span].ravel()
            self._scan(request.part(which * span, span), first + part * step, step, k, 0, own)

        for first in range(0, self._blocks, step * parts):
            map_spans(partial(work, first), parts * spans, 1, threads)
        hits = lists[0, :, LIST_HEAD:] if parts == 1 else np.hstack(list(lists[..., LIST_HEAD:]))
        hits.sort(axis=1)
        return hits[:, :k]

    def within(
        self, request: Request, radius: int, threads: int, check: Callable[[int], None]
    ) -> tuple[Array, Array, Array]:
        """The offsets, distances and ids of all codes within `radius`.

        `check` is told how many there are so far, before they are kept, and may raise.
        """
        count = len(request.queries)
        lists = self._all_hits(request, radius, self._useful(threads, count), check)
        total = sum(len(piece) for pieces in lists for piece in pieces)
        offsets = np.zeros(count + 1, np.int64)
        distances, ids = np.empty(total, np.int32), np.empty(total, np.int64)
        for start in range(0, count if total else 0, _QUERY_SPAN):
            hits = np.concatenate(lists.pop(0))
            hits.sort()
            rows = np.arange(1, min(_QUERY_SPAN, count - start) + 1)
            ends = offsets[start] + np.searchsorted(hits, rows << HIT_BITS)
            offsets[start + rows], places = ends, slice(offsets[start], ends[-1])
            distances[places] = (hits & NO_HIT) >> SLOT_BITS
            ids[places] = self._ids_of(hits & MAX_CODES)
        return offsets, distances, ids

    def _all_hits(
        self, request: Request, radius: int, threads: int, check: Callable[[int], None]
    ) -> list[list[Array]]:
        """For each span of queries, its hits in pieces.

        A scan that finds many hits only counts them at first, so that a result beyond the limit
        is refused before it fills the memory.
        """
        spans, blocks = -(-len(request.queries) // _QUERY_SPAN), self._blocks
        if not spans or not blocks:
            return []
        step = self._blocks_per_call(min(len(request.queries), _QUERY_SPAN))
        step = min(step, -(-blocks // max(1, threads // spans)))
        parts = -(-blocks // step)
        sizes = np.zeros(spans * parts, np.int64)

        def run(task: int, room: int) -> Array:
            which, part = divmod(task, parts)
            own, hits = request.part(which * _QUERY_SPAN, _QUERY_SPAN), np.empty(room, np.int64)
            sizes[task] = self._scan(own, part * step, step, 0, radius, hits)
            return hits

        def count(task: int, _: int) -> Array | None:
            hits = run(task, _FIRST_ROOM)
            check(int(sizes.sum()))
            return hits[: sizes[task]].copy() if sizes[task] <= _FIRST_ROOM else None

        def finish(task: int, _: int) -> Array:
            return run(task, sizes[task]) if (hits := kept[task]) is None else hits

        kept = map_spans(count, len(sizes), 1, threads)
        pieces = map_spans(finish, len(sizes), 1, threads if sizes.max() > _FIRST_ROOM else 1)
        return [pieces[start : start + parts] for start in range(0, len(pieces), parts)]

    @property
    def _blocks(self) -> int:
        return len(self.live) // WORDS

    def _useful(self, threads: int, queries: int) -> int:
        return min(threads, 1 + queries * self._blocks * len(self.planes) // _WORTH_A_THREAD)

    def _blocks_per_call(self, queries: int) -> int:
        # The constant stands for the cost of a block whose every code is a hit.
        return max(1, _LONGEST_CALL // (queries * (len(self.planes) + BLOCK)))

    def _scan(
        self, request: Request, start: int, blocks: int, k: int, radius: int, hits: Array
    ) -> int:
        stop, goal = min(start + blocks, self._blocks), (*request[1:], k, radius, hits)
        return scan(self.planes, self.bits, start, stop, request.queries, goal)


def _slots_at_once(bits: int) -> int:
    return 64 * (1 + _BITS_AT_ONCE // 64 // bits)
