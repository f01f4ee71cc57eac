"""The durable collection of vectors with string ids and metadata."""

import io
import json
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from alsh.collection import snapshots
from alsh.collection.database import Database, Position
from alsh.collection.inputs import MAX_DIMENSIONS, as_items, as_names, is_name
from alsh.collection.opening import open_database
from alsh.collection.replica import Replica
from alsh.collection.results import Hits, Items, Unread
from alsh.collection.where import compile_where
from alsh.index.index import Index
from alsh.support.atomic import FilePath
from alsh.support.checks import as_array, as_flag, as_integer, as_metric
from alsh.support.sealed import Sealed

# A snapshot is saved when it lacks this share of the items, so that its cost for each change is
# constant. That bounds the replay after a kill; after `close` there is next to none.
_UNSAVED_SHARE, _UNSAVED_SHARE_AT_CLOSE = 1 / 4, 1 / 256
_MIN_UNSAVED = 16_384


class Collection(Sealed):
    """Vectors with string ids and JSON metadata, kept in a folder and searched with filters.

    Make one with `Collection.open`. A write that has returned survives a kill or a power cut, and
    one that is refused changes nothing. Any number of threads may use it, and they see each write
    either whole or not at all.
    """

    _database: Database
    _replica: Replica
    # A new pair after each change, and None during one. A search takes no lock: it starts again,
    # under the lock, if this is not the same afterwards as before.
    _settled: tuple[Replica, Position] | None
    _unread: Unread
    _writing: threading.Lock  # taken before the database's lock, and held while a snapshot is saved

    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("make a Collection with Collection.open(folder)")

    @classmethod
    def open(
        cls,
        folder: FilePath,
        *,
        dimensions: int | None = None,
        metric: str | None = None,
        read_only: bool = False,
    ) -> Self:
        """Open the collection in `folder`, or start an empty one there.

        A new one takes its `dimensions` from its first vectors, unless they are given, and its
        `metric` is "cosine" unless that is "ip" or "l2". An old one must have any that are given.

        It can be open for writing only once; a second try raises `BlockingIOError`. With
        `read_only` any number of processes can open it, and each call sees all earlier writes.
        """
        if dimensions is not None:
            dimensions = as_integer(dimensions, "dimensions", most=MAX_DIMENSIONS)
        metric = None if metric is None else as_metric(metric)
        read_only = as_flag(read_only, "read_only")
        if not (name := os.fsdecode(folder)):
            raise ValueError("folder is ''; expected the name of a folder")
        self = cls.__new__(cls)
        self._database = database = open_database(
            Path(name).absolute(), dimensions, metric, read_only
        )
        try:
            with database.transaction():
                self._replica = Replica(database)
            self._settled = self._replica, self._replica.position
            self._unread, self._writing = Unread(), threading.Lock()
            if not read_only:
                self._save_if(max(_MIN_UNSAVED, _UNSAVED_SHARE * len(self)))
        except BaseException:
            database.close()
            raise
        return self

    def upsert(self, ids: Any, vectors: Any, *, metadata: Any = None) -> None:
        """Store items, in place of any that have these ids.

        `ids` are distinct strings, `vectors` has a row for each, and `metadata` a dict that JSON
        can hold. One item may be given as a string, a vector and a dict.
        """
        with self._as_writer():
            names, rows, texts = as_items(ids, vectors, metadata, self.dimensions)
            if names:
                self._write(lambda: self._database.upsert(names, rows, texts))

    def delete(self, ids: Any) -> int:
        """Delete the items with these ids, or this one. Returns how many of them there were."""
        with self._as_writer():
            names = as_names(ids)
            return self._write(lambda: self._database.delete(names))

    def get(self, ids: Any) -> Items:
        """The `ids`, `vectors` and `metadata` of items, or of one. Unknown ids raise `KeyError`."""
        names = as_names(ids)
        vectors, texts = self._database.get(names)
        metadata = list(map(json.loads, texts))
        if isinstance(ids, str):
            return Items(names[0], vectors[0], metadata[0])
        return Items(names, vectors, metadata)

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        where: Any = None,
        recall: float = 0.95,
        threads: int | None = None,
    ) -> Hits:
        """The `scores`, `ids` and `metadata` of each query's best k items, best first.

        Each has a row for each query, or is that row for one vector. Rows are shorter than k if
        fewer items qualify. Scores and `recall` are those of `Index.search`.

        `where` admits items by their metadata, as in `{"lang": "en", "year": {"$gte": 2000}}`. The
        operators are $eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $and, $or and $not.
        """
        condition = None if where is None else compile_where(where)
        database, settled = self._database, self._settled
        if settled is not None and (not database.read_only or database.position() == settled[1]):
            replica, position = settled
            allow = None if condition is None else replica.cached_filter(condition, position)
            if replica.index is not None and (condition is None or allow is not None):
                found = replica.index.search(
                    queries, k, recall=recall, allow=allow, threads=threads
                )
                hits = Hits(*found, replica.names, database)
                if self._secure(hits) and self._settled is settled:
                    return hits
        with self._current() as replica:
            index = _blank(queries) if replica.index is None else replica.index
            allow = None if condition is None else replica.filter(condition, database)
            found = index.search(queries, k, recall=recall, allow=allow, threads=threads)
            hits = Hits(*found, replica.names, database)
            self._secure(hits)
            return hits

    def _secure(self, hits: Hits) -> bool:
        """See that hits will have their metadata, or return False if some has gone already.

        Reading it can take as long as the search. A writer knows when items leave, so it can wait
        to see if the metadata is wanted; a reader cannot.
        """
        if self._database.read_only:
            return hits._read({})
        self._unread.add(hits)
        return True

    @contextmanager
    def _current(self) -> Iterator[Replica]:
        """The replica, level with the database. Neither changes meanwhile."""
        database = self._database
        with database.transaction():
            if self._settled is None or self._settled[1] != database.position():
                self._settled = None
                self._replica = replica = self._replica.caught_up(database)
                self._settled = replica, replica.position
            yield self._replica

    @contextmanager
    def _as_writer(self) -> Iterator[None]:
        self._database.require_open()
        if self._database.read_only:
            raise io.UnsupportedOperation(
                f"{self._database.folder} is open for reading only, as read_only=True or a fork "
                "leaves it"
            )
        with self._writing:
            yield

    def _write(self, change: Callable[[], dict[int, str]]) -> int:
        """Commit a change, and follow it as a reader would. Returns how many items left."""
        with self._database.lock:
            try:
                departed = change()
            finally:
                self._settled = None  # also after a Ctrl-C, which may come after the commit
            if departed:
                self._unread.read(departed)
            count = len(self)
        self._save_if(max(_MIN_UNSAVED, _UNSAVED_SHARE * count))
        return len(departed)

    def _save_if(self, unsaved: float) -> None:
        """Save a snapshot if the last lacks more changes than that. Searches go on meanwhile."""
        replica = self._replica
        if replica.index is not None and replica.unsaved > unsaved:
            try:
                snapshots.save(self._database, replica.index)
            except OSError as error:
                warnings.warn(
                    f"the items are stored, but opening them will be slower, as no snapshot of "
                    f"their index could be saved: {error}",
                    stacklevel=3,
                )
            replica.unsaved = 0

    def close(self) -> None:
        """Save a snapshot of the index, so that opening is quick, and let another writer in."""
        database = self._database
        if database.read_only:
            self._release()
            return
        with self._writing:
            try:
                if not database.closed:
                    self._save_if(_UNSAVED_SHARE_AT_CLOSE * len(self._replica.names))
            finally:
                self._release()

    def _release(self) -> None:
        database = self._database
        with database.lock:
            if database.closed:
                return
            self._settled = None
            try:
                self._unread.read({})
                if not database.read_only:
                    database.end_log()
            finally:
                database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __len__(self) -> int:
        with self._current() as replica:
            return len(replica.names)

    def __contains__(self, id: Any) -> bool:
        return is_name(id) and self._database.has(id)

    @property
    def ids(self) -> list[str]:
        """The items' ids, ascending."""
        with self._current() as replica:
            return sorted(replica.names.values())

    @property
    def dimensions(self) -> int | None:
        """The length of a vector, or None while that is not known."""
        return self._database.settings().dimensions

    @property
    def metric(self) -> str:
        """The metric: "cosine", "ip" or "l2"."""
        return self._replica.metric

    def __repr__(self) -> str:
        about = f"<alsh.Collection in {os.fspath(self._database.folder)!r}"
        if self._database.closed:
            return f"{about}: closed>"
        return (
            f"{about}: {len(self):,} items, {self.dimensions} dimensions, metric={self.metric!r}>"
        )

    def __reduce__(self) -> Any:
        raise TypeError("a Collection cannot be pickled or copied; open its folder again instead")


def _blank(queries: Any) -> Index:
    """An empty index to check the arguments of a search, while any dimensions will do."""
    shape = as_array(queries, "queries").shape
    return Index.build(np.empty((0, max(shape[-1:] + (1,))), np.float32))
