"""The codes of an index, in blocks that each belong to one cell."""

from typing import NamedTuple, TypeVar

import numpy as np

from alsh.index.data.sketches import SketchArrays
from alsh.kernels.build.signs import write_planes
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.support.arrays import Cells, Flags, Mask, Matrix, Packed, Reals, Rows, Slots
from alsh.support.buffers import aligned_zeros, grown, is_own, resized

Count = TypeVar("Count", int, Cells)

_INSERT_ROWS = 1 << 15  # written at a time, so that Ctrl-C is heard
_SPAN = 1024  # blocks or codes unpacked at a time, so that their bits stay in cache
_MIN_GROWTH = 8  # blocks, since each full cell needs a whole new one for its next item
_LANES = 16  # the kernels read arrays with an entry for each block this many at a time
MIN_SCALE, MAX_SCALE = 1e-30, 1e15  # so that neither a scale's inverse nor its square overflows
MISFIT = 2.0**80  # as the error of an item that its code does not describe: it is always scored
_NO_SKETCHES = SketchArrays.blank(0, 0)


class Encoded(NamedTuple):
    """For each of some items: its cell, its packed code, its scale and its coding error."""

    cells: Cells
    codes: Packed
    scales: Reals
    errors: Reals

    @classmethod
    def joined(cls, parts: "list[Encoded]") -> "Encoded":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


class CodeArrays(NamedTuple):
    """A row of each for each block, as the kernels' `Codes` describes them."""

    planes: Mask
    scales: Matrix
    errors: Matrix
    rows: Rows


def padded(blocks: Count) -> Count:
    """The length of an array with an entry for each of so many blocks."""
    return blocks + -blocks % _LANES


def arrange(cells: Cells, scales: Reals) -> tuple[Slots, Cells]:
    """Slots for items in new blocks, by cell and then by falling scale; and each block's cell."""
    order = np.lexsort((-scales, cells))
    sizes = np.bincount(cells)
    blocks = -(-sizes // BLOCK)
    padding = np.cumsum(blocks * BLOCK - sizes) - (blocks * BLOCK - sizes)
    slots = np.empty(len(cells), np.int64)
    slots[order] = np.arange(len(cells)) + padding[cells[order]]
    return slots, np.repeat(np.arange(len(sizes)), blocks)


def number_rows(slots: Slots) -> tuple[Rows, Rows]:
    """The item for each row, and the row for each item.

    Rows go in the order of their slots, so that one block's vectors lie together.
    """
    order = np.argsort(slots)
    rows = np.empty_like(order)
    rows[order] = np.arange(len(order))
    return order, rows


def summarize(scales: Reals, used: Flags) -> Matrix:
    """For rows of a block's scales: the share in use, and their least, greatest and rms value."""
    counts = used.sum(axis=1)
    scales = np.where(used, scales, 0).astype(np.float32)
    greatest = scales.max(axis=1)
    least = np.minimum(np.where(used, scales, np.inf).min(axis=1), greatest)
    squares = np.einsum("ij,ij->i", scales, scales, dtype=np.float64)
    return np.stack([counts / BLOCK, least, greatest, np.sqrt(squares / np.maximum(counts, 1))])


def shorten(scales: Reals) -> Reals:
    """Scales as the upper halves of positive float32, to the nearest."""
    words = np.clip(scales, MIN_SCALE, MAX_SCALE).astype(np.float32).view(np.uint32)
    return ((words + 0x8000) >> 16).astype(np.uint16)


def shorten_upwards(errors: Reals) -> Reals:
    """Coding errors as the upper halves of positive float32 that are no smaller."""
    words = np.clip(errors, MIN_SCALE, MISFIT).astype(np.float32).view(np.uint32)
    return ((words + 0xFFFF) >> 16).astype(np.uint16)


def lengthen(scales: Reals) -> Reals:
    """Shortened scales as float32."""
    return (scales.astype(np.uint32) << 16).view(np.float32)


class Blocks:
    """The first `count` blocks have a cell. `cells` and `summary` are `padded`.

    `slots` has each row's slot, and `summary` is `summarize` for every block. `sketches` has a row
    for every slot, or none. `fingerprints` is a table of slots, and may be empty.
    """

    def __init__(
        self,
        codes: CodeArrays,
        cells: Cells,
        count: int,
        slots: Slots,
        sketches: SketchArrays = _NO_SKETCHES,
    ) -> None:
        self.sketches, self.fingerprints = sketches, np.empty(0, np.int64)
        self.codes, self.cells, self.count, self.slots = codes, cells, count, slots
        self.summary = np.zeros((4, len(cells)), np.float32)
        for start in range(0, count, _SPAN):
            self.summarize(np.arange(start, min(start + _SPAN, count)))

    @classmethod
    def filled(
        cls, bits: int, rows: Rows, slots: Slots, cells: Cells, encoded: Encoded
    ) -> "Blocks":
        """New blocks for items whose `slots`, and whose blocks' `cells`, come from `arrange`."""
        planes = aligned_zeros((0, bits + 1, WORDS), np.int64)
        halves = np.zeros((0, BLOCK), np.uint16)
        none = CodeArrays(planes, halves, halves, np.zeros((0, BLOCK), np.int32))
        blocks = cls(none, np.zeros(0, np.int32), 0, np.zeros(0, np.int32))
        blocks = blocks.with_room(len(cells), len(rows))
        for start in range(0, len(rows), _INSERT_ROWS):
            span = slice(start, start + _INSERT_ROWS)
            some = Encoded(*(array[span] for array in encoded))
            blocks.insert(rows[span], slots[span], cells[blocks.count :], some)
        return cls(blocks.codes, blocks.cells, blocks.count, blocks.slots)

    @property
    def bits(self) -> int:
        return self.codes.planes.shape[1] - 1

    @property
    def padded(self) -> int:
        return padded(self.count)

    @property
    def nbytes(self) -> int:
        return sum(
            array.nbytes
            for array in (
                *self.codes,
                *self.sketches,
                self.fingerprints,
                self.cells,
                self.slots,
                self.summary,
            )
        )

    def used(self, blocks: Cells | slice) -> Flags:
        """Which slots of some blocks hold an item."""
        plane = np.ascontiguousarray(self.codes.planes[blocks, -1])
        return np.unpackbits(plane.view(np.uint8), axis=1, bitorder="little").view(bool)

    def holds(self, slots: Slots) -> Flags:
        """Whether each of some slots has an item."""
        return self.codes.planes[slots // BLOCK, -1, slots // 64 % WORDS] >> slots % 64 & 1 == 1

    def scales(self, blocks: Cells | slice) -> Matrix:
        return lengthen(self.codes.scales[blocks])

    def errors(self, blocks: Cells | slice) -> Matrix:
        return lengthen(self.codes.errors[blocks])

    def encoded(self, rows: Rows) -> Encoded:
        """The codes of some rows, as `insert` takes them."""
        slots = self.slots[rows].astype(np.int64)
        codes = np.empty((len(slots), (self.bits + 7) // 8), np.uint8)
        for start in range(0, len(slots), _SPAN):
            some = slots[start : start + _SPAN]
            words = self.codes.planes[some // BLOCK, :-1, some // 64 % WORDS]
            codes[start : start + _SPAN] = np.packbits(words >> (some % 64)[:, None] & 1, axis=1)
        scales, errors = (lengthen(one.reshape(-1)[slots]) for one in self.codes[1:3])
        return Encoded(self.cells[slots // BLOCK], codes, scales, errors)

    def summarize(self, blocks: Cells) -> None:
        """A misfit takes up a slot, but its scale says nothing of the others."""
        used = self.used(blocks)
        coded = used & (self.errors(blocks) < MISFIT)
        self.summary[:, blocks] = summarize(self.scales(blocks), coded)
        self.summary[0, blocks] = used.mean(axis=1)

    def find_room(self, encoded: Encoded, leaving: Rows) -> tuple[Slots, Cells]:
        """Slots for new items once the rows `leaving` are gone, and the cells of the
        new blocks that they need. Nothing is changed."""
        cells, scales = encoded.cells, encoded.scales
        own = np.flatnonzero(np.isin(self.cells[: self.count], cells))
        vacant, place = np.nonzero(~self.used(own))
        free = np.concatenate([own[vacant] * BLOCK + place, self.slots[leaving]])
        free = free[np.lexsort((free, self.cells[free // BLOCK]))]
        free_cells = self.cells[free // BLOCK]
        order = np.lexsort((-scales, cells))
        wanted = cells[order]
        turn = np.arange(len(order)) - np.searchsorted(wanted, wanted)
        turn += np.searchsorted(free_cells, wanted)
        fits = turn < np.searchsorted(free_cells, wanted, side="right")
        slots = np.empty(len(cells), np.int64)
        slots[order[fits]] = free[turn[fits]]
        rest = order[~fits]
        new_slots, new_cells = arrange(cells[rest], scales[rest])
        slots[rest] = self.count * BLOCK + new_slots
        return slots, new_cells

    @property
    def is_own(self) -> bool:
        """Whether they can change unseen by any file or other process."""
        return all(map(is_own, self.sketches))

    def with_room(self, blocks: int, rows: int) -> "Blocks":
        """These blocks if they can change, and grow to so many blocks and rows; else a copy."""
        capacity = len(self.codes.planes)
        if blocks <= capacity and rows <= len(self.slots) and self.is_own:
            return self
        capacity = (
            grown(capacity, max(blocks, capacity + _MIN_GROWTH)) if blocks > capacity else capacity
        )
        codes = CodeArrays(*(resized(array, capacity) for array in self.codes))
        slots = resized(self.slots, max(rows, len(self.slots)))
        sketches = self.sketches.with_slots(capacity * BLOCK)
        roomy = Blocks(codes, resized(self.cells, padded(capacity)), self.count, slots, sketches)
        roomy.fingerprints = self.fingerprints
        return roomy

    def insert(self, rows: Rows, slots: Slots, new_cells: Cells, encoded: Encoded) -> None:
        """Fill what `find_room` returned. The caller then summarizes the blocks of `slots`."""
        self.cells[self.count : self.count + len(new_cells)] = new_cells
        self.count += len(new_cells)
        codes, places = np.ascontiguousarray(encoded.codes), slots.astype(np.int64)
        write_planes(self.codes.planes, self.bits, places, codes, len(slots))
        self.codes.scales.reshape(-1)[slots] = shorten(encoded.scales)
        self.codes.errors.reshape(-1)[slots] = shorten_upwards(encoded.errors)
        self.codes.rows.reshape(-1)[slots] = rows
        self.slots[rows] = slots

    def delete(self, rows: Rows, moved: Rows, gaps: Rows) -> Slots:
        """Follow `Table.delete`. Returns the slots that were freed."""
        slots = self.slots[rows].astype(np.int64)
        in_use = self.codes.planes[:, -1]
        np.bitwise_and.at(in_use, (slots // BLOCK, slots // 64 % WORDS), ~(1 << slots % 64))
        self.sketches.unlink(slots, self.codes.planes)
        self.slots[gaps] = self.slots[moved]
        self.codes.rows.reshape(-1)[self.slots[gaps]] = gaps
        return slots
