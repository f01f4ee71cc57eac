"""What a collection returns."""

import json
import weakref
from contextlib import suppress
from itertools import chain
from typing import Any, NamedTuple

from alsh.collection.connection import Connections
from alsh.collection.database import Database, Position
from alsh.collection.view import View
from alsh.support.arrays import Ids, Scores, Vectors


class Items(NamedTuple):
    """Some items' ids, float32 vectors and metadata."""

    ids: Any
    vectors: Vectors
    metadata: Any


class Hits:
    """Each query's best items, best first: an array of `scores`, lists of `ids` and `metadata`.

    Each has a row for each query, or is that row if the query was one vector. If the rows differ
    in length, `scores` is a list of arrays.
    """

    __slots__ = ("__weakref__", "_metadata", "_numbers", "_single", "_source", "ids", "scores")

    def __init__(self, scores: Scores, numbers: Ids, view: View) -> None:
        """`numbers` are those of the view's items, and -1 fills up each row."""
        self._single, rows = numbers.ndim == 1, view.rows_of(numbers)
        self._numbers: list[list[int]] = [numbers.tolist()] if self._single else numbers.tolist()
        self.ids: list[Any] = view.ids.take(rows, mode="clip").tolist() if view.count else []
        self.scores: Any = scores
        if not view.count or any(not row or row[-1] < 0 for row in self._numbers):
            self._trim((numbers >= 0).sum(axis=-1).reshape(-1).tolist())
        self._metadata: list[Any] | None = None
        # Each number's JSON, or where that is to be read.
        self._source: dict[int, str] | tuple[Connections, Position] | None = None
        if view.metadata is not None:
            texts = view.metadata.take(rows.ravel(), mode="clip").tolist() if view.count else []
            self._source = dict(zip(numbers.ravel().tolist(), texts, strict=False))

    def _trim(self, counts: list[int]) -> None:
        ids = [self.ids] if self._single else self.ids or [[]] * len(counts)
        ids = [row[:count] for row, count in zip(ids, counts, strict=True)]
        self.ids = ids[0] if self._single else ids
        self._numbers = [row[:count] for row, count in zip(self._numbers, counts, strict=True)]
        if len(set(counts)) > 1:
            self.scores = [row[:count] for row, count in zip(self.scores, counts, strict=True)]
        elif counts:
            self.scores = self.scores[..., : counts[0]]

    @property
    def metadata(self) -> list[Any]:
        """The items' dicts as they were at the search. They are read when first asked for."""
        if self._metadata is None:
            texts = self._texts().__getitem__
            rows = [json.loads(f"[{','.join(map(texts, row))}]") for row in self._numbers]
            self._metadata = rows[0] if self._single else rows
        return self._metadata

    def _wanted(self) -> list[int]:
        return self._numbers[0] if self._single else list({*chain(*self._numbers)})

    def _read(self, database: Database) -> None:
        """Take the JSON now, from a database that shows the version that was searched."""
        if self._source is None:
            self._source = database.metadata(self._wanted())

    def _kept(self) -> bool:
        """Take the JSON now, if the database still has all of it. Says whether they have it."""
        if isinstance(source := self._source, tuple):
            (connections, position), wanted, texts = source, self._wanted(), {}
            try:
                texts = connections.read(lambda database: database.metadata(wanted, position))
            except ValueError:
                if not connections.closed:
                    raise
            if len(texts) == len(wanted):
                self._source = texts
        # If this thread was too late, the writer has taken it before it committed or closed.
        return isinstance(self._source, dict)

    def _texts(self) -> dict[int, str]:
        if not (self._kept() and isinstance(self._source, dict)):
            raise OSError("the metadata of these hits was not read while the database had it")
        return self._source

    def __getstate__(self) -> Any:
        self._texts()
        return super().__getstate__()

    def __repr__(self) -> str:
        return f"<alsh hits: ids={self.ids!r:.200}>"


class Unread:
    """The writer's hits that someone still holds, and whose metadata is in the database only.

    Reading it can take as long as the search. A writer knows when items leave, so it can wait to
    see if the metadata is wanted; a reader cannot.
    """

    def __init__(self, connections: Connections) -> None:
        self._connections = connections
        # Unlike a WeakSet, this can be copied while other threads add to it.
        self._references: set[weakref.ref[Hits]] = set()

    def add(self, hits: Hits, position: Position) -> None:
        if hits._source is None:
            hits._source = self._connections, position
            self._references.add(weakref.ref(hits, self._references.discard))

    def read(self) -> None:
        """Let each have its metadata, before a commit or the end."""
        for reference in self._references.copy():
            if (hits := reference()) is not None:
                with suppress(OSError, ValueError):  # which its holder will meet, if anyone
                    hits._kept()
            self._references.discard(reference)
