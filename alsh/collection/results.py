"""What a collection returns."""

import json
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

from alsh.collection.database import Database
from alsh.support.checks import Array


class Items(NamedTuple):
    """The ids that were asked for, their float32 vectors and their metadata."""

    ids: Any
    vectors: Array
    metadata: Any


class Hits:
    """Each query's best items, best first: an array of `scores`, lists of `ids` and `metadata`.

    Each has a row for each query, or is that row if the query was one vector.
    """

    __slots__ = ("__weakref__", "_metadata", "_numbers", "_source", "ids", "scores")

    def __init__(self, scores: Array, numbers: Array, names: dict[int, str], source: Any) -> None:
        rows = numbers.tolist()
        self.ids: list[Any]
        if numbers.ndim == 1:
            self.ids = list(map(names.get, rows))
            short = rows[-1] < 0
        else:
            self.ids = [list(map(names.get, row)) for row in rows]
            short = (numbers[:, -1] < 0).all()
        if short:
            count = int((numbers >= 0).sum(axis=-1).max(initial=0))
            scores, numbers = scores[..., :count], numbers[..., :count]
            self.ids = self.ids[:count] if numbers.ndim == 1 else [r[:count] for r in self.ids]
        self.scores, self._numbers = scores, numbers
        self._source = source  # the database, until the items' JSON takes its place
        self._metadata: list[Any] | None = None

    @property
    def metadata(self) -> list[Any]:
        """The items' dicts as they were at the search. They are read when first asked for."""
        if self._metadata is None:
            self._read({})
            texts, rows = self._source, self._numbers.tolist()

            def parsed(row: list[int]) -> Any:
                return json.loads(f"[{','.join([texts.get(number, 'null') for number in row])}]")

            self._metadata = parsed(rows) if self._numbers.ndim == 1 else list(map(parsed, rows))
        return self._metadata

    def _read(self, departed: Mapping[int, str]) -> bool:
        """Take the JSON from the database, or else from `departed`. Says whether all was found."""
        if isinstance(database := self._source, Database):
            with database.lock:
                if self._source is database:
                    wanted = set(self._numbers.ravel().tolist()) - {-1}
                    texts = database.metadata(list(wanted))
                    texts.update((n, departed[n]) for n in wanted - texts.keys() if n in departed)
                    self._source = texts
                    return len(texts) == len(wanted)
        return True

    def __getstate__(self) -> Any:
        self._read({})
        return super().__getstate__()

    def __repr__(self) -> str:
        return f"<alsh hits: ids={self.ids!r:.200}, scores of shape {self.scores.shape}>"


class Unread:
    """The hits that someone still holds, and whose metadata may still be in the database only."""

    def __init__(self) -> None:
        # Unlike a WeakSet, this can be copied while other threads add to it.
        self._references: set[weakref.ref[Hits]] = set()

    def add(self, hits: Hits) -> None:
        self._references.add(weakref.ref(hits, self._references.discard))

    def read(self, departed: Mapping[int, str]) -> None:
        """Let each have its metadata, because some items have just left or the database closes."""
        for reference in self._references.copy():
            if (hits := reference()) is not None:
                hits._read(departed)
            self._references.discard(reference)
