"""The record of a collection: every statement that reads or changes it.

Each version of an item has a `number` of its own, which is never used again. It is the item's id in
the index. So a number always means the same vector and metadata, and whatever is derived from the
record (the index, a snapshot, a column) is brought up to date by the numbers that came and went.

A statement takes or gives many items in one row where it can. `sqlite3` gives up the GIL for each
row, and beside a busy thread it may wait milliseconds to have it back.
"""

import json
import secrets
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from alsh.collection.inputs import MAX_DIMENSIONS
from alsh.collection.keywords import searchable
from alsh.collection.values import Json, reached
from alsh.support.arrays import Ids, Scores, Texts, Vectors
from alsh.support.checks import METRICS

STORES = ("float32", "float16", "int8")
CHUNK = 512  # items in one statement, whose metadata then fits SQLite's longest string
KEPT_CHANGES = 1 << 18  # commits and removals. A reader that has missed more starts again.

_INSERTED_AT_ONCE = 128  # rows, whose values are bound while the GIL is held
_MAX_HEADS = 4  # of a dotted key, for which SQLite is asked one by one
_WORDS = "words USING fts5(text, content='', tokenize='unicode61 remove_diacritics 2')"
_POSITIONS = {
    1: """SELECT ifnull((SELECT seq FROM sqlite_sequence WHERE name = 'items'), 0),
        ifnull((SELECT max(sequence) FROM removals), 0), (SELECT snapshot FROM settings)""",
    2: "SELECT sequence, stamp, number FROM commits ORDER BY sequence DESC LIMIT 1",
}


class Erasure(IntEnum):
    """What the folder may still hold of items that have gone. Each includes the one before."""

    NOTHING, METADATA, VECTORS = range(3)


class Settings(NamedTuple):
    """`dimensions` is None until the first vector, and `snapshot` until one is saved.

    `columns` names the coordinates, if a data frame has. `tunings` counts the samples of queries.
    """

    metric: str
    dimensions: int | None = None
    snapshot: str | None = None
    store: str = "float32"
    certified: bool = False
    text_key: str | None = None
    columns: tuple[str, ...] | None = None
    tunings: int = 0
    unerased: int = Erasure.NOTHING

    @property
    def of_index(self) -> tuple[object, ...]:
        """Those with which an index is built."""
        return self.metric, self.dimensions, self.store, self.certified, self.tunings


class Position(NamedTuple):
    """A commit: its place in the order, its random stamp, and the last number given so far.

    The stamp tells it from the commit in the same place of a copy, or of a restored database.
    """

    sequence: int
    stamp: int
    number: int

    def next(self, number: int, removals: int) -> "Position":
        return Position(self.sequence + 1 + removals, secrets.randbits(63), number)


class Stored(NamedTuple):
    """Some items, with their metadata as JSON."""

    numbers: Ids
    ids: list[str]
    metadata: list[str]
    vectors: Vectors


class Bitmap(NamedTuple):
    """Some numbers for SQL to test: a byte for each from `first`."""

    admitted: bytes
    first: int


def checksum(number: int, id: str, metadata: str, vector: bytes) -> int:
    return zlib.crc32(vector, zlib.crc32(f"{number}\0{id}\0{metadata}".encode()))


class Database:
    """One connection's view of the record. Calls that must agree belong in one transaction."""

    def __init__(self, sqlite: sqlite3.Connection, name: str) -> None:
        self.sqlite, self.name = sqlite, name
        self.version = 0  # of the format
        self.epoch = 0  # which tells this file from another, as format 1 has no stamps
        self.applied: object = None  # the last of a writer's steps in the open transaction

    def rows(self, sql: str, parameters: Sequence[Any] = ()) -> list[Any]:
        return self.sqlite.execute(sql, parameters).fetchall()

    def require(self, condition: bool, cause: str) -> None:
        if not condition:
            raise ValueError(f"{self.name} is damaged: {cause}")

    def begin(self) -> None:
        """Read one version from here on, which is the latest unless a transaction has begun."""
        if not self.sqlite.in_transaction:
            self.sqlite.execute("BEGIN")

    def position(self) -> Position:
        rows = self.rows(_POSITIONS[self.version])
        self.require(len(rows) == 1, "it has no commit")
        if self.version == 1:
            return Position(sum(rows[0][:2]), hash((self.epoch, *rows[0])), rows[0][0])
        return Position(*rows[0])

    def settings(self) -> Settings:
        rows = self.rows("SELECT * FROM settings")
        self.require(len(rows) == 1, "its settings are impossible")
        held = Settings(*rows[0])
        width = held.dimensions
        fits = width is None or (type(width) is int and 0 < width <= MAX_DIMENSIONS)
        fits = fits and held.metric in METRICS and held.store in STORES
        self.require(fits and held.unerased in list(Erasure), "its settings are impossible")
        columns = held.columns and tuple(json.loads(str(held.columns)))
        return held._replace(certified=bool(held.certified), columns=columns)

    def removed(self, since: Position) -> Ids | None:
        """The numbers that have gone since, or None if the record does not lead on from there."""
        if self.version == 1:
            return None
        if not self.rows("SELECT 1 FROM commits WHERE sequence = ? AND stamp = ?", since[:2]):
            return None
        rows = self.rows(
            "SELECT removed FROM commits WHERE sequence > ? AND removed > x''", since[:1]
        )
        return np.frombuffer(b"".join(blob for (blob,) in rows), "<i8").astype(np.int64)

    def names(self, after: int) -> tuple[Ids, Texts]:
        """The later numbers, ascending, and their ids."""
        sql = "SELECT group_concat(number), json_group_array(id), max(id) FROM ({})"
        if after:
            later = "SELECT number, id FROM items WHERE number > ?"
            parts = self.rows(sql.format(later), (after,))
        else:  # in this order SQLite reads the index of ids alone, and none of the metadata
            page = sql.format("SELECT number, id FROM items WHERE id > ? ORDER BY id LIMIT 65536")
            parts = self.rows(page, ("",))
            while parts[-1][0]:
                parts += self.rows(page, parts[-1][2:])
        numbers = np.concatenate([_numbers(part[0]) for part in parts])
        ids = np.fromiter(chain.from_iterable(json.loads(part[1]) for part in parts), object)
        order = np.argsort(numbers)
        return numbers[order], ids[order]

    def find(self, ids: Sequence[str]) -> dict[str, int]:
        """The numbers of those of the ids that are there."""
        sql = "SELECT group_concat(number), json_group_array(id) FROM items WHERE id IN ({})"
        found: dict[str, int] = {}
        for start in range(0, len(ids), CHUNK):
            some = ids[start : start + CHUNK]
            [(numbers, names)] = self.rows(sql.format(",".join("?" * len(some))), some)
            found.update(zip(json.loads(names), _numbers(numbers).tolist(), strict=True))
        return found

    def page(self, among: Bitmap, after: str, limit: int) -> Ids:
        """The numbers of the first few ids beyond `after`."""
        sql = """SELECT group_concat(number) FROM (SELECT number FROM items
            WHERE id > ? AND substr(?, number - ? + 1, 1) = x'01' ORDER BY id LIMIT ?)"""
        return _numbers(self.rows(sql, (after, *among, limit))[0][0])

    def items(self, numbers: Ids, dimensions: int) -> Stored:
        """The items with these ascending numbers, after checking that they are as written."""
        sql = f"""SELECT number, id, metadata, vector, {"checksum" if self.version > 1 else "NULL"}
            FROM items JOIN vectors USING (number) WHERE {{}} ORDER BY number"""
        items = Stored(numbers, [], [], np.empty((len(numbers), dimensions), np.float32))
        for start, some in _chunks(numbers):
            test, parameters = _among(some)
            rows = self.rows(sql.format(test), parameters)
            whole = [row[0] for row in rows] == some.tolist()
            self.require(whole, "it has items without a vector")
            _, ids, metadata, blobs, _ = zip(*rows, strict=True)
            items.vectors[start : start + len(some)] = self._matrix(blobs, dimensions)
            for *item, written in rows if self.version > 1 else ():
                if checksum(*item) != written:
                    self.require(False, f"item {item[1]!r:.60} is not as it was written")
            items.ids.extend(ids)
            items.metadata.extend(metadata)
        return items

    def _matrix(self, blobs: Sequence[Any], dimensions: int) -> Vectors:
        fit = all(type(blob) is bytes and len(blob) == 4 * dimensions for blob in blobs)
        self.require(fit, "a vector has the wrong length")
        matrix = np.frombuffer(b"".join(blobs), "<f4").reshape(len(blobs), dimensions)
        self.require(bool(np.isfinite(matrix).all()), "a vector holds NaN or infinity")
        return matrix

    def metadata(self, numbers: Sequence[int], at: Position | None = None) -> dict[int, str]:
        """The JSON of those of the numbers that are there; of none, if the commit `at` is not."""
        sql = "SELECT group_concat(number), group_concat(metadata, char(10)) FROM items WHERE "
        if at is not None:
            sql += "(SELECT stamp FROM commits WHERE sequence = ?) = ? AND "
        texts: dict[int, str] = {}
        for start in range(0, len(numbers), CHUNK):
            some = numbers[start : start + CHUNK]
            test = f"number IN ({','.join('?' * len(some))})"
            [(found, lines)] = self.rows(sql + test, (*(at or ())[:2], *some))
            if found:
                texts.update(zip(map(int, found.split(",")), lines.split("\n"), strict=True))
        return texts

    def held(self, key: str, numbers: Ids) -> tuple[Ids, list[Json]]:
        """The values that a key reaches in at most `CHUNK` items, and the number of each's item.

        SQLite picks out the top-level values through which the key may lead.
        """
        test, parameters = _among(numbers)
        parts = key.split(".")
        heads = [".".join(parts[: end + 1]) for end in range(min(len(parts), _MAX_HEADS))]
        # Versions of SQLite differ on an empty key, and on one that JSON has to escape.
        plain = parts[0] and json.dumps(key, ensure_ascii=False) == f'"{key}"'
        ways = [(f'$."{head}"', key[len(head) :]) for head in heads]
        if not plain or len(parts) > _MAX_HEADS:
            ways = [("$", f".{key}")]
        # With a second path, json_extract gives JSON, in which a value is just as it was written.
        sql = f"""SELECT group_concat(number), group_concat(json_extract(metadata, ?1, '$[0]'))
            FROM items WHERE json_type(metadata, ?1) NOTNULL AND {test}"""
        owners, values = [numbers[:0]], []
        for path, rest in ways:
            [(found, pairs)] = self.rows(sql, (path, *parameters))
            some, held = _numbers(found), [pair[0] for pair in json.loads(f"[{pairs or ''}]")]
            if rest:
                inner = [list(reached(value, rest[1:])) for value in held]
                some, held = np.repeat(some, list(map(len, inner))), list(chain(*inner))
            owners.append(some)
            values += held
        return np.concatenate(owners), values

    def best_texts(self, query: str, among: Bitmap | None, k: int) -> tuple[Scores, Ids]:
        """The BM25 scores and the numbers of the best k texts."""
        test = "" if among is None else "AND substr(?, rowid - ? + 1, 1) = x'01'"
        sql = f"""SELECT -bm25(words) AS score, rowid FROM words WHERE words MATCH ? {test}
            ORDER BY score DESC, rowid LIMIT ?"""
        rows = self.rows(sql, (query, *(among or ()), k)) if query else []
        return np.array([row[0] for row in rows]), np.array([row[1] for row in rows], np.int64)

    def vectors(self, numbers: Ids, out: Vectors) -> Vectors:
        """`out`, filled with the vectors of some ascending numbers."""
        for start, some in _chunks(numbers):
            out[start : start + len(some)] = self.items(some, out.shape[1]).vectors
        return out

    def sample(self, dimensions: int) -> Vectors:
        """The queries that the index is tuned to."""
        rows = self.rows("SELECT vector FROM sample ORDER BY rowid") if self.version > 1 else []
        return self._matrix([blob for (blob,) in rows], dimensions)

    def insert(self, items: Stored, text_key: str | None) -> None:
        for start, numbers in _chunks(items.numbers, _INSERTED_AT_ONCE):
            span, some = slice(start, start + len(numbers)), numbers.tolist()
            ids, texts = items.ids[span], items.metadata[span]
            blobs = [row.tobytes() for row in items.vectors[span].astype("<f4", copy=False)]
            self._insert("vectors", some, blobs)
            self._insert("items", some, ids, texts, list(map(checksum, some, ids, texts, blobs)))
        if text_key is not None:
            self._index_words(text_key, items.numbers, leaving=False)

    def remove(self, numbers: Ids, text_key: str | None, erasure: Erasure) -> None:
        if text_key is not None:
            self._index_words(text_key, numbers, leaving=True)
        sampled = erasure == Erasure.VECTORS and self.rows("SELECT 1 FROM sample LIMIT 1")
        for _, some in _chunks(numbers):
            test, parameters = _among(some)
            if sampled:  # with copies of items, perhaps
                copies = f"SELECT vector FROM vectors WHERE {test}"
                self.rows(f"DELETE FROM sample WHERE vector IN ({copies})", parameters)
            for table in ("items", "vectors"):
                self.rows(f"DELETE FROM {table} WHERE {test}", parameters)

    def index_words(self, text_key: str | None, numbers: Ids, schema: str = "main") -> None:
        """Index all the items' texts afresh. A table in "temp" hides the one in "main"."""
        self.rows(f"DROP TABLE IF EXISTS {schema}.words")
        if text_key is not None:
            self.rows(f"CREATE VIRTUAL TABLE {schema}.{_WORDS}")
            self._index_words(text_key, numbers, leaving=False)

    def _index_words(self, text_key: str, numbers: Ids, leaving: bool) -> None:
        for _, some in _chunks(numbers):
            owners, values = self.held(text_key, some)
            texts: dict[int, list[Json]] = {}
            for number, value in sorted(zip(owners.tolist(), values, strict=True), key=_first):
                texts.setdefault(number, []).append(value)
            columns: list[list[Any]] = [list(texts), list(map(searchable, texts.values()))]
            if leaving:
                self._insert("words (rowid, text, words)", *columns, ["delete"] * len(texts))
            else:
                self._insert("words (rowid, text)", *columns)

    def set_sample(self, queries: Vectors) -> None:
        self.rows("DELETE FROM sample")
        blobs = dict.fromkeys(row.tobytes() for row in queries.astype("<f4", copy=False))
        self._insert("sample", list(blobs))

    def set_settings(self, settings: Settings) -> None:
        self.rows("DELETE FROM settings")
        values = settings._asdict() | {"columns": settings.columns and json.dumps(settings.columns)}
        self._insert("settings", *([value] for value in values.values()))

    def record(self, position: Position, removed: bytes) -> None:
        """Note the commit that is about to be made, and forget old ones."""
        latest = "(SELECT max(sequence) FROM commits)"
        self.rows(f"DELETE FROM commits WHERE sequence < {latest} - ?", (KEPT_CHANGES,))
        self.rows("INSERT INTO commits VALUES (?, ?, ?, ?)", (*position, removed))

    def _insert(self, table: str, *columns: Sequence[Any]) -> None:
        """OR ROLLBACK spares SQLite a journal of each statement."""
        row = f"({','.join('?' * len(columns))})"
        for start in range(0, len(columns[0]), _INSERTED_AT_ONCE):
            some = [column[start : start + _INSERTED_AT_ONCE] for column in columns]
            sql = f"INSERT OR ROLLBACK INTO {table} VALUES {','.join([row] * len(some[0]))}"
            self.sqlite.execute(sql, list(chain.from_iterable(zip(*some, strict=True))))


def _chunks(numbers: Ids, size: int = CHUNK) -> Iterator[tuple[int, Ids]]:
    return ((start, numbers[start : start + size]) for start in range(0, len(numbers), size))


def _among(numbers: Ids) -> tuple[str, tuple[Any, ...]]:
    """A test for some ascending numbers, and its parameters."""
    first, last = int(numbers[0]), int(numbers[-1])
    if last - first < len(numbers):
        return "number BETWEEN ? AND ?", (first, last)
    return "number IN (SELECT value FROM json_each(?))", (str(numbers.tolist()),)


def _numbers(listed: str | None) -> Ids:
    return np.fromstring(listed or "", np.int64, sep=",")


def _first(pair: tuple[int, Json]) -> int:
    return pair[0]
