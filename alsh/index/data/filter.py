"""Which items a search may return: by id as the caller names them, and as a mask for one table."""

import itertools
import math
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.data.table import Table
from alsh.kernels.search.masks import mark_listed, set_marks
from alsh.support.arrays import Flags, Ids, Mask, Rows
from alsh.support.checks import readonly
from alsh.support.lazy import cached_property

NO_MASK = np.empty(0, np.int64)
# Filters share a plan if the logarithms of the shares that they admit are within a factor of
# 2**(1/8), or if both bar no more than one item in a thousand.
_GRADES_A_DOUBLING, _FIRST_GRADE = 8, 1e-3
# Looking an id up takes about as long as testing so many rows against an `IdMask`.
ROWS_A_LOOKUP = 16
_MIN_MASKED = 2048  # ids, to repay making a mask of them
_serials = itertools.count(1)


class IdFilter:
    """Some ids, for `allow` or `exclude`. `Index.filter` makes one.

    It never changes, and suits any index. Each remembers where its own items with these ids lie.
    """

    def __init__(self, ids: Ids) -> None:
        ids = np.sort(ids)
        self._ids = readonly(ids[(ids >= 0) & (np.diff(ids, prepend=-1) != 0)])
        self.serial = next(_serials)  # a key for it that does not keep it alive

    @property
    def ids(self) -> Ids:
        """The distinct ids, ascending."""
        return self._ids

    def __len__(self) -> int:
        return len(self._ids)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles name this class and its module, so neither may change."""
        return IdFilter, (self.ids,)

    def __repr__(self) -> str:
        return f"<alsh filter of {len(self):,} ids>"


class IdMask(IdFilter):
    """The ids `first + i` for which `listed[i]` is true. They are neither sorted nor looked up."""

    def __init__(self, listed: Flags, first: int) -> None:
        self.bits = np.append(np.packbits(listed, bitorder="little"), np.uint8(0))
        self.first, self._count = first, int(np.count_nonzero(listed))
        self.serial = next(_serials)

    @property
    def ids(self) -> Ids:
        return readonly(self.first + np.flatnonzero(np.unpackbits(self.bits, bitorder="little")))

    def __len__(self) -> int:
        return self._count


IdSet = Ids | IdFilter


class Filter(NamedTuple):
    """Ids that every query may return, ids that none may, and (query, id) pairs that are barred.

    `hidden` has the items that a pending write removes or replaces.
    """

    allow: IdSet | None = None
    exclude: IdSet | None = None
    pairs: tuple[Rows, Ids] | None = None
    hidden: IdFilter | None = None

    @property
    def restricts(self) -> bool:
        return not (self.allow is None and self.exclude is None and self.pairs is None)

    def for_queries(self, numbers: Rows) -> "Filter":
        """The filter of some of the queries, whose `numbers` ascend."""
        if self.pairs is None:
            return self
        kept = np.isin(self.pairs[0], numbers)
        return self._replace(
            pairs=(np.searchsorted(numbers, self.pairs[0][kept]), self.pairs[1][kept])
        )

    def prepared(self) -> "Filter":
        """This filter with `allow` sorted once, for many tables or searches."""
        return (
            self._replace(allow=IdFilter(self.allow))
            if isinstance(self.allow, np.ndarray)
            else self
        )


NO_FILTER = Filter()


def grade_of(eligible: int, count: int) -> int:
    """0 if all of `count` items are eligible, and otherwise a number that grows as fewer are."""
    if eligible == count:
        return 0
    barred = -math.log(max(eligible, 0.5) / count)
    return 1 + max(round(_GRADES_A_DOUBLING * math.log2(barred / _FIRST_GRADE)), 0)


def share_of(grade: int) -> float:
    """The share of the items that a typical filter of this grade admits."""
    return math.exp(-_FIRST_GRADE * 2 ** ((grade - 1) / _GRADES_A_DOUBLING)) if grade else 1.0


class _Places:
    """The slots of a table's rows. Without blocks, a row is its own slot."""

    def __init__(self, table: Table, blocks: Blocks | None) -> None:
        self.table, self._blocks = table, blocks
        self.slots = blocks.slots if blocks else np.arange(len(table), dtype=np.int32)

    @cached_property
    def used(self) -> Mask:
        """The mask of every item."""
        if self._blocks:
            return self._blocks.codes.planes[:, -1].flatten()
        mask = np.zeros(len(self.table) // 64 + 1, np.int64)
        set_marks(mask, self.slots, np.arange(len(self.table)), True)
        return mask

    def rows(self, mask: Mask) -> Rows:
        words = np.flatnonzero(mask)
        flags = np.unpackbits(mask[words].view(np.uint8), bitorder="little")
        bits = np.flatnonzero(flags.view(bool))  # which is several times as quick on bools
        slots = 64 * words[bits >> 6] + (bits & 63)
        if self._blocks is None:
            return slots
        return np.sort(self._blocks.codes.rows.reshape(-1)[slots]).astype(np.int64)


class Selection:
    """The `eligible` items of a table: a `mask` of their slots, which is empty if all are.

    It holds until the table changes, and remembers what each `IdFilter` makes of it.
    """

    def __init__(self, places: _Places, mask: Mask, eligible: int) -> None:
        self._places, self.table, self.eligible = places, places.table, eligible
        self.grade = grade_of(eligible, len(places.table))
        self.mask = mask if self.grade else NO_MASK

    @classmethod
    def whole(cls, table: Table, blocks: Blocks | None) -> "Selection":
        return cls(_Places(table, blocks), NO_MASK, len(table))

    @cached_property
    def rows(self) -> Rows:
        """The eligible rows, ascending."""
        return self._places.rows(self.mask) if self.grade else np.arange(self.eligible)

    @cached_property
    def _known(self) -> tuple[WeakKeyDictionary[IdFilter, "Selection"], ...]:
        return WeakKeyDictionary(), WeakKeyDictionary()

    def under(
        self, allow: IdSet | None, exclude: IdSet | None, hidden: IdSet | None
    ) -> "Selection":
        """What a filter leaves to all queries. This selection must be the whole."""
        among = self if allow is None else self._narrowed(allow, True)
        among = among if exclude is None else among._narrowed(exclude, False)
        return among if hidden is None else among._narrowed(hidden, False)

    def _narrowed(self, ids: IdSet, keep: bool) -> "Selection":
        if not isinstance(ids, IdFilter):
            if (dense := _as_mask(ids, len(self.table))) is not None:
                return self._masked(dense, keep)
            return self._marked(self.table.find(ids), keep)
        if (known := self._known[keep].get(ids)) is None:
            if isinstance(ids, IdMask):
                known = self._masked(ids, keep)
            else:
                known = self._marked(_rows_of(ids.ids, self.table), keep)
            self._known[keep][ids] = known
        return known

    def _masked(self, ids: IdMask, keep: bool) -> "Selection":
        places = self._places
        among = self.mask if self.grade else places.used
        mask = np.zeros(len(among), np.int64)
        count = mark_listed(mask, places.slots, readonly(self.table.ids), ids.bits, ids.first)
        if keep:
            return Selection(places, mask, count)
        mask = among & ~mask
        return Selection(places, mask, int(np.bitwise_count(mask.view(np.uint64)).sum()))

    def _marked(self, rows: Rows, keep: bool) -> "Selection":
        places = self._places
        mask = self.mask if self.grade else places.used
        mask = np.zeros(len(mask), np.int64) if keep else mask.copy()
        changed = set_marks(mask, places.slots, rows, keep)
        return Selection(places, mask, changed if keep else self.eligible - changed)


def _as_mask(ids: Ids, rows: int) -> IdMask | None:
    """Ids as a mask, if they are so many and so near each other that this saves time."""
    if len(ids) < max(rows // 4, _MIN_MASKED):
        return None
    least, greatest = int(ids.min()), int(ids.max())
    if greatest - least > ROWS_A_LOOKUP * len(ids):
        return None
    listed = np.zeros(greatest - least + 1, bool)
    listed[ids - least] = True
    return IdMask(listed, least)


def _rows_of(ascending: Ids, table: Table) -> Rows:
    """The rows that have these ids, found from whichever side has fewer."""
    if len(ascending) <= len(table):
        return table.find(ascending)
    places = np.minimum(np.searchsorted(ascending, table.ids), len(ascending) - 1)
    return np.flatnonzero(ascending[places] == table.ids)
