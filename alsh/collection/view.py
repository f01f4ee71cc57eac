"""One version of a collection, as it is held in memory."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeVar

import numpy as np

from alsh.collection.columns import Column, ColumnName
from alsh.collection.database import CHUNK, Bitmap, Database, Position, Settings
from alsh.collection.lanes import Growing
from alsh.collection.where import Condition, Join
from alsh.index.data.filter import ROWS_A_LOOKUP, IdFilter, IdMask
from alsh.index.index import Index
from alsh.support.arrays import Flags, Ids, Rows, Texts

K = TypeVar("K")
V = TypeVar("V")

CACHED_FILTERS = 64
CACHED_COLUMNS = 256

_SPARE_ROWS = 1024  # that may be dead, beyond as many as are alive

EVERYTHING = Join("$and", ())


class NeedsDatabase(Exception):
    """What was asked without a database cannot be answered from memory."""


class View:
    """It never changes, but for its caches. Its rows have ascending `numbers`, and some are dead.

    The `index` holds all its items, and perhaps those of other versions. It is None until the
    dimensions are known. Whatever takes a database needs one that shows just this version.
    """

    def __init__(
        self, position: Position, settings: Settings, numbers: Ids, ids: Texts, in_memory: bool
    ) -> None:
        self.position, self.settings = position, settings
        self.index: Index | None = None
        self.is_committed = False
        self._numbers, self._ids = Growing(numbers), Growing(ids)
        # A database in memory serves one call at a time, so searches must not need it.
        self._metadata = Growing(np.empty(0, object)) if in_memory else None
        self._columns: dict[ColumnName, Column] = {}
        # Each column that some version has read, which later versions may have missed.
        self._shared: dict[ColumnName, tuple[int, Column]] = {}
        self._set_alive(np.ones(len(numbers), bool))

    def _set_alive(self, alive: Flags) -> None:
        self.alive, self.count = alive, int(np.count_nonzero(alive))
        self.numbers, self.ids = self._numbers.array, self._ids.array
        self.metadata = None if self._metadata is None else self._metadata.array
        self._first = int(self.numbers[0]) if len(alive) else 0
        self._span = int(self.numbers[-1]) + 1 - self._first if len(alive) else 0
        self._filters: dict[Condition, IdFilter] = {}

    def fork(self) -> "View":
        """An equal view, whose attributes may be set until it is committed."""
        view = copy.copy(self)
        view._columns, view._filters, view.is_committed = dict(self._columns), {}, False
        return view

    def after(
        self, leaving: Ids, numbers: Ids, ids: Sequence[str], metadata: Sequence[str] = ()
    ) -> "View":
        """A view without some of these items, and with some later ones."""
        view = self.fork()
        alive = np.append(self.alive, np.ones(len(numbers), bool))
        alive[self.rows_of(leaving)] = False
        view._numbers, view._ids = self._numbers.plus(numbers), self._ids.plus(_objects(ids))
        if self._metadata is not None:
            view._metadata = self._metadata.plus(_objects(metadata))
        view._set_alive(alive)
        return view

    def packed(self) -> "View":
        """This view, or if most of its rows are dead an equal one without them."""
        if len(self.alive) <= 2 * self.count + _SPARE_ROWS:
            return self
        view, kept = self.fork(), self.alive
        view._numbers, view._ids = Growing(self.numbers[kept]), Growing(self.ids[kept])
        view._metadata = None if self.metadata is None else Growing(self.metadata[kept])
        view._columns = {name: self._known(name).only(kept) for name in self.column_names}
        view._shared = {}
        view._set_alive(np.ones(self.count, bool))
        return view

    def rows_of(self, numbers: Ids) -> Rows:
        """The rows of numbers that it has, and any integer for the others."""
        if self._span == len(self.alive):
            return numbers - self._first
        return self.numbers.searchsorted(numbers)

    def holds(self, numbers: Ids) -> Flags:
        if not self.count:
            return np.zeros(numbers.shape, bool)
        rows = self.rows_of(numbers)
        return self.alive.take(rows, mode="clip") & (
            self.numbers.take(rows, mode="clip") == numbers
        )

    def reaches(self, numbers: Ids) -> bool:
        """Whether none of the numbers was given after its last."""
        return max(numbers.ravel().tolist(), default=0) < self._first + self._span

    def has_all(self, numbers: Ids) -> bool:
        """Whether each number is one of its items', or -1."""
        return bool((self.holds(numbers) | (numbers < 0)).all())

    @property
    def column_names(self) -> set[ColumnName]:
        """Those that have been used."""
        return {*self._columns.copy(), *self._shared.copy()}

    def _known(self, name: ColumnName) -> Column:
        """The longest column that lacks none of these items. A later version's may."""
        own = self._columns.get(name) or Column.blank()
        sequence, shared = self._shared.get(name, (0, own))
        return shared if sequence <= self.position.sequence and shared.rows > own.rows else own

    def column(self, name: ColumnName, database: Database | None) -> Column:
        """A column with all the rows. Only those that are new are read."""
        column = self._columns.get(name)
        if column is not None and column.rows == len(self.alive):
            return column
        column = self._known(name)
        for start in range(column.rows, len(self.alive), CHUNK):
            if database is None:
                raise NeedsDatabase
            numbers = self.numbers[start : start + CHUNK]
            owners, held = database.held(name.key, numbers)
            column = column.plus(len(numbers), self.rows_of(owners) - start, held, name.reading)
        _remember(self._columns, name, column, CACHED_COLUMNS)
        if self.is_committed and self._shared.get(name, (0,))[0] <= self.position.sequence:
            _remember(self._shared, name, (self.position.sequence, column), CACHED_COLUMNS)
        return column

    def admitted(self, condition: Condition, database: Database | None) -> Flags:
        """A new mask of the items that meet a condition."""
        mask = self._passing(condition, database)
        if self.count < len(mask):
            mask &= self.alive
        return mask

    def _passing(self, condition: Condition, database: Database | None) -> Flags:
        if not isinstance(condition, Join):
            return self.column(ColumnName.of(condition), database).passing(condition)
        word, parts = condition
        mask = self._passing(parts[0], database) if parts else np.ones(len(self.alive), bool)
        join = np.logical_or if word == "$or" else np.logical_and
        for part in parts[1:]:
            join(mask, self._passing(part, database), out=mask)
        return np.logical_not(mask, out=mask) if word == "$not" else mask

    def filter(self, condition: Condition, database: Database | None) -> IdFilter:
        """What the index takes as `allow`. It remembers where the items of each such filter lie."""
        if (allow := self._filters.get(condition)) is None:
            allow = self.filter_of(self.admitted(condition, database))
            _remember(self._filters, condition, allow, CACHED_FILTERS)
        return allow

    def filter_of(self, admitted: Flags) -> IdFilter:
        if ROWS_A_LOOKUP * 4 * np.count_nonzero(admitted) <= self._span:
            return IdFilter(self.numbers.take(np.flatnonzero(admitted)))
        return IdMask(self._by_number(admitted), self._first)

    def bitmap_of(self, admitted: Flags) -> Bitmap:
        return Bitmap(self._by_number(admitted).tobytes(), self._first)

    def _by_number(self, admitted: Flags) -> Flags:
        if self._span == len(admitted):
            return admitted
        spread = np.zeros(self._first + self._span, bool)  # whose first pages are never touched
        spread[self.numbers] = admitted
        return spread[self._first :]


def _objects(texts: Sequence[str]) -> Texts:
    return np.fromiter(texts, object, len(texts))


def _remember(cache: dict[K, V], key: K, value: V, room: int) -> None:
    """Keep a value, in place of the oldest. Other threads may be doing so too."""
    cache[key] = value
    while len(cache) > room:
        with suppress(RuntimeError):
            cache.pop(next(iter(cache)), None)
