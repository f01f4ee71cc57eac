"""The record of a collection: its tables, and every statement that reads or changes them.

Each version of an item has a `number` of its own, which is never used again. It is the item's id in
the index. So a number always means the same vector and metadata, and whatever is derived from the
record (the index, a snapshot, a filter) is brought up to date by the numbers that came and went.
"""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from alsh.collection.connection import DATABASE, Connection
from alsh.collection.fields import fields_of
from alsh.collection.where import Condition
from alsh.support.checks import METRICS, Array

APPLICATION_ID = int.from_bytes(b"alsh")
VERSION = 1
KEPT_REMOVALS = 1 << 16  # a reader that has missed more starts again from the snapshot

_SCHEMA = (
    "CREATE TABLE settings (metric TEXT NOT NULL, dimensions INTEGER, snapshot TEXT)",
    """CREATE TABLE items (
        number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, metadata TEXT NOT NULL
    )""",
    "CREATE TABLE vectors (number INTEGER PRIMARY KEY, vector BLOB NOT NULL)",
    """CREATE TABLE fields (
        number INTEGER, key TEXT, value, PRIMARY KEY (number, key, value)
    ) WITHOUT ROWID""",
    "CREATE INDEX fields_by_value ON fields (key, value)",
    "CREATE TABLE removals (sequence INTEGER PRIMARY KEY, number INTEGER NOT NULL)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)
_POSITION = """SELECT
    ifnull((SELECT seq FROM sqlite_sequence WHERE name = 'items'), 0),
    ifnull((SELECT max(sequence) FROM removals), 0)"""
_AT_ONCE = 512  # values in one statement, or rows in one fetch


class Settings(NamedTuple):
    """`dimensions` is None until the first vector, and `snapshot` until one is saved."""

    metric: str
    dimensions: int | None
    snapshot: str | None


class Position(NamedTuple):
    """How far the record has come: the last number given, and the count of removals."""

    number: int
    removals: int


class Database(Connection):
    """Calls that must agree with each other belong in one `transaction`."""

    def is_new(self) -> bool:
        """Whether it has no tables yet. Any but those of this version are refused."""
        path = self.folder / DATABASE
        with self.transaction():
            if not self.rows("SELECT 1 FROM sqlite_master LIMIT 1"):
                return True
            if self.rows("PRAGMA application_id") != [(APPLICATION_ID,)]:
                raise ValueError(f"{path} is another program's database; expected a collection")
            [(version,)] = self.rows("PRAGMA user_version")
        if version > VERSION:
            raise ValueError(
                f"{path} has format version {version}, and this alsh reads up to version "
                f"{VERSION}; upgrade alsh"
            )
        return False

    def create(self, metric: str) -> None:
        with self.transaction(writing=True) as sqlite:
            for statement in _SCHEMA:
                sqlite.execute(statement)
            sqlite.execute("INSERT INTO settings VALUES (?, NULL, NULL)", (metric,))

    def settings(self) -> Settings:
        rows = self.rows("SELECT metric, dimensions, snapshot FROM settings")
        self._require(len(rows) == 1 and rows[0][0] in METRICS, "its settings are impossible")
        return Settings(*rows[0])

    def set_dimensions(self, dimensions: int) -> None:
        with self.transaction(writing=True) as sqlite:
            sqlite.execute("UPDATE settings SET dimensions = ?", (dimensions,))

    def set_snapshot(self, name: str) -> None:
        with self.transaction(writing=True) as sqlite:
            sqlite.execute("UPDATE settings SET snapshot = ?", (name,))

    def position(self) -> Position:
        return Position(*self.rows(_POSITION)[0])

    def upsert(self, ids: list[str], vectors: Array, metadata: list[str]) -> dict[int, str]:
        """Write checked items. Returns the metadata of those that they replace, by number."""
        with self.transaction(writing=True) as sqlite:
            replaced = self._remove(sqlite, ids)
            first = self.position().number + 1
            numbers = range(first, first + len(ids))
            if first == 1:
                sqlite.execute("UPDATE settings SET dimensions = ?", (vectors.shape[1],))
            items = zip(numbers, ids, metadata, strict=True)
            sqlite.executemany("INSERT INTO items VALUES (?, ?, ?)", items)
            blobs = (row.tobytes() for row in vectors.astype("<f4", copy=False))
            sqlite.executemany("INSERT INTO vectors VALUES (?, ?)", enumerate(blobs, first))
            fields = (
                (number, *field)
                for number, text in enumerate(metadata, first)
                for field in fields_of(text)
            )
            sqlite.executemany("INSERT INTO fields VALUES (?, ?, ?)", fields)
        return replaced

    def delete(self, ids: list[str]) -> dict[int, str]:
        """Delete those of the items that are there. Returns their metadata, by number."""
        with self.transaction(writing=True) as sqlite:
            return self._remove(sqlite, ids)

    def _remove(self, sqlite: sqlite3.Connection, ids: list[str]) -> dict[int, str]:
        leaving = dict(self._each("SELECT number, metadata FROM items WHERE id IN ({})", ids))
        if leaving:
            numbers = [(number,) for number in sorted(leaving)]
            for table in ("items", "vectors", "fields"):
                sqlite.executemany(f"DELETE FROM {table} WHERE number = ?", numbers)
            sqlite.executemany("INSERT INTO removals (number) VALUES (?)", numbers)
            forgotten = self.position().removals - KEPT_REMOVALS
            sqlite.execute("DELETE FROM removals WHERE sequence <= ?", (forgotten,))
        return leaving

    def has(self, id: str) -> bool:
        return bool(self.rows("SELECT 1 FROM items WHERE id = ?", (id,)))

    def get(self, ids: list[str]) -> tuple[Array, list[str]]:
        """The vectors and the metadata of items. An unknown id raises `KeyError`."""
        sql = "SELECT id, vector, metadata FROM items JOIN vectors USING (number) WHERE id IN ({})"
        with self.transaction():
            found = {row[0]: row for row in self._each(sql, ids)}
            dimensions = self.settings().dimensions or 0
        for row, id in enumerate(ids):
            if id not in found:
                raise KeyError(
                    f"ids has {id!r:.60} in row {row}; expected ids that are in the collection"
                )
        return self._matrix([found[id][1] for id in ids], dimensions), [found[id][2] for id in ids]

    def metadata(self, numbers: Sequence[int]) -> dict[int, str]:
        """The JSON of those of the numbers that are still there."""
        return dict(self._each("SELECT number, metadata FROM items WHERE number IN ({})", numbers))

    def names(self, after: int = 0) -> dict[int, str]:
        """The id of each item with a later number."""
        with self.transaction() as sqlite:
            if after:
                sql = "SELECT number, id FROM items WHERE number > ?"
                return dict(sqlite.execute(sql, (after,)))
            # In this order SQLite reads the index of ids alone, and none of the metadata.
            return dict(sqlite.execute("SELECT number, id FROM items ORDER BY id"))

    def vectors(self, after: int, count: int, dimensions: int) -> tuple[Array, Array]:
        """The numbers and vectors of the `count` items that have a later number."""
        numbers, vectors = np.empty(count, np.int64), np.empty((count, dimensions), np.float32)
        sql, done = "SELECT number, vector FROM vectors WHERE number > ? ORDER BY number", 0
        with self.transaction() as sqlite:
            cursor = sqlite.execute(sql, (after,))
            while rows := cursor.fetchmany(_AT_ONCE):
                span = slice(done, done := done + len(rows))
                self._require(done <= count, "it has vectors without an item")
                numbers[span], blobs = zip(*rows, strict=True)
                vectors[span] = self._matrix(blobs, dimensions)
        self._require(done == count, "it has items without a vector")
        return numbers, vectors

    def removed(self, after: int) -> list[int]:
        """The numbers of the later removals, as far as they are kept."""
        rows = self.rows("SELECT number FROM removals WHERE sequence > ?", (after,))
        return [number for (number,) in rows]

    def matching(self, condition: Condition, after: int = 0) -> Array:
        """The later numbers that meet a condition."""
        if after:  # the plus makes SQLite go by the few new numbers, not by the key's many values
            test = condition.sql.format(key=f"number > {after:d} AND +key = ?")
            test = f"number > {after:d} AND {test}"
        else:
            test = condition.sql.format(key="key = ?")
        with self.transaction() as sqlite:
            rows = sqlite.execute(f"SELECT number FROM items WHERE {test}", condition.parameters)
            return np.fromiter((number for (number,) in rows), np.int64)

    def _each(self, sql: str, values: Sequence[Any]) -> Iterator[Any]:
        """The rows of a statement whose `{}` stands for any number of values."""
        for start in range(0, len(values), _AT_ONCE):
            some = values[start : start + _AT_ONCE]
            yield from self.rows(sql.format(",".join("?" * len(some))), some)

    def _matrix(self, blobs: Sequence[Any], dimensions: int) -> Array:
        fit = all(type(blob) is bytes and len(blob) == 4 * dimensions for blob in blobs)
        self._require(fit, "a vector has the wrong length")
        matrix = np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), dimensions)
        self._require(bool(np.isfinite(matrix).all()), "a vector holds NaN or infinity")
        return matrix.astype(np.float32)

    def _require(self, condition: bool, cause: str) -> None:
        if not condition:
            raise ValueError(f"{self.folder / DATABASE} is damaged: {cause}")
