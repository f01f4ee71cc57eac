"""What a collection holds in memory, and how that follows the database."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from alsh.collection import snapshots
from alsh.collection.database import Database, Position
from alsh.collection.where import Condition
from alsh.index.index import Index

CACHED_FILTERS = 64

_SPARE = 1024  # numbers by which any filter may grow before it is made afresh


@dataclass
class _Matches:
    """The items that meet a condition, among those up to `number`. Some may have gone since."""

    allow: Any = None  # what `Index.filter` made of them
    numbers: Any = None
    number: int = -1
    limit: int = 0  # the length at which they are found afresh, to shed those that have gone


class Replica:
    """The index, the id of each of its numbers, and the filters, as of `position`.

    `index` is None until the dimensions are known. `unsaved` counts the changes that the snapshot
    lacks. Whatever takes a database must be called inside one of its transactions.
    """

    def __init__(self, database: Database) -> None:
        self.metric, dimensions, snapshot = database.settings()
        # At once, for a writer in another process deletes the file when it has saved the next.
        index = None if snapshot is None else _load(database, snapshot)
        self.position, self.names = database.position(), database.names()
        self.index: Index | None = None
        self.unsaved = 0
        self._matches = lru_cache(CACHED_FILTERS)(lambda condition: _Matches())
        if index is not None:
            self._replay(database, index)
        elif dimensions is not None:
            numbers, vectors = database.vectors(0, len(self.names), dimensions)
            self.index = Index.build(vectors, ids=numbers, metric=self.metric)
            self.unsaved = len(numbers) + (snapshot is not None)

    def _replay(self, database: Database, index: Index) -> None:
        """Give a snapshot the changes since it was saved."""
        saved, held = index.ids, np.fromiter(self.names, np.int64, len(self.names))
        gone, last = saved[~np.isin(saved, held)], int(saved.max(initial=0))
        numbers, vectors = database.vectors(last, int((held > last).sum()), index.dimensions)
        index.add(vectors, ids=numbers)
        index.remove(gone)
        self.index, self.unsaved = index, len(gone) + len(numbers)

    def caught_up(self, database: Database) -> "Replica":
        """This replica with the later changes, or a new one. If interrupted, it can be repeated."""
        position, old = database.position(), self.position
        if position == old:
            return self
        gone = database.removed(old.removals)
        if self.index is None or len(gone) < position.removals - old.removals:
            return Replica(database)
        if names := database.names(old.number):
            numbers, vectors = database.vectors(old.number, len(names), self.index.dimensions)
            self.names.update(names)
            self.index.upsert(vectors, ids=numbers)
        if gone:
            self.index.remove(gone, missing_ok=True)
        for number in gone:
            self.names.pop(number, None)
        self.position, self.unsaved = position, self.unsaved + len(names) + len(gone)
        return self

    def cached_filter(self, condition: Condition, position: Position) -> Any:
        """The filter for a condition, or None if the database is needed to make it."""
        matches = self._matches(condition)
        return matches.allow if matches.number == position.number else None

    def filter(self, condition: Condition, database: Database) -> Any:
        """The filter for a condition. One that is cached needs only the new items tested."""
        matches = self._matches(condition)
        if self.index is None or matches.number == self.position.number:
            return matches.allow
        if matches.number <= 0 or len(matches.numbers) > matches.limit:
            matches.numbers = database.matching(condition)
            matches.allow = self.index.filter(matches.numbers)
            matches.limit = 2 * len(matches.numbers) + _SPARE
        elif len(new := database.matching(condition, matches.number)):
            matches.numbers = np.append(matches.numbers, new)
            matches.allow = self.index.filter(matches.numbers)
        matches.number = self.position.number
        return matches.allow


def _load(database: Database, snapshot: str) -> Index | None:
    try:
        return snapshots.load(database.folder, snapshot)
    except (ValueError, OSError) as error:
        warnings.warn(f"building the index again from the database: {error}", stacklevel=2)
        return None
