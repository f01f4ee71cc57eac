"""The durable collection of vectors with string ids and metadata."""

import json
import os
import weakref
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from alsh.collection import opening, searching
from alsh.collection.backups import back_up
from alsh.collection.connection import Connections
from alsh.collection.database import STORES, Database, Settings
from alsh.collection.inputs import (
    MAX_DIMENSIONS,
    as_distinct_names,
    as_items,
    as_json,
    as_metadata,
    as_metadata_key,
    as_names,
    as_vectors,
    is_name,
)
from alsh.collection.replica import Replica
from alsh.collection.results import Hits, Items, Unread
from alsh.collection.selecting import Choice
from alsh.collection.verifying import verify
from alsh.collection.view import NeedsDatabase, View
from alsh.collection.writer import Writer
from alsh.index.readiness import ready_exact_search
from alsh.support.arrays import IdsLike, VectorsLike
from alsh.support.atomic import FilePath
from alsh.support.checks import as_array, as_choice, as_flag, as_integer, as_metric
from alsh.support.frames import coordinate_names
from alsh.support.locks import Block
from alsh.support.sealed import Sealed

T = TypeVar("T")


class Collection(Sealed):
    """Vectors with string ids and JSON metadata, kept in a folder and searched with filters.

    Make one with `Collection.open`. A write that has returned survives a kill or a power cut, and
    one that is refused changes nothing. Any number of threads may use it, and they see each write
    either whole or not at all.
    """

    _connections: Connections
    _replica: Replica
    _unread: Unread
    _writer: Writer | None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("make a Collection with Collection.open(folder)")

    @classmethod
    def open(
        cls,
        folder: FilePath | None = None,
        *,
        dimensions: int | None = None,
        metric: str | None = None,
        read_only: bool = False,
        store: str | None = None,
        mmap: bool = False,
        certified: bool | None = None,
        text_key: str | None = None,
    ) -> Self:
        """Open the collection in `folder`, or start an empty one there, or with none in memory.

        A new one takes its `dimensions` from its first vectors, unless they are given, and its
        `metric` is "cosine" unless that is "ip" or "l2". An old one must have any that are given.

        `store` and `certified` are those of `Index.build`, and `mmap` keeps the index's vectors on
        disk. `text_key` is the key of the metadata in which `search` looks for words. But for
        `mmap` these are saved: None means as saved, and a writer may change them.

        It can be open for writing only once; a second try raises `BlockingIOError`. With
        `read_only` any number of processes can open it, and each call sees all earlier writes.
        """
        checks: list[tuple[str, Any, Callable[[Any], object]]] = [
            ("dimensions", dimensions, lambda n: as_integer(n, "dimensions", most=MAX_DIMENSIONS)),
            ("metric", metric, as_metric),
            ("store", store, lambda name: as_choice(name, "store", STORES)),
            ("certified", certified, lambda flag: as_flag(flag, "certified")),
            ("text_key", text_key, lambda key: as_metadata_key(key, "text_key")),
        ]
        given = {name: check(value) for name, value, check in checks if value is not None}
        read_only, mmap = as_flag(read_only, "read_only"), as_flag(mmap, "mmap")
        if folder is None and (read_only or mmap):
            raise ValueError(f"folder is None; expected one for {'mmap' if mmap else 'read_only'}")
        self = cls.__new__(cls)
        connections = opening.connect(None if folder is None else _as_path(folder), read_only)
        try:
            opening.prepare(connections, given)
            self._start(connections, mmap, given)
        except BaseException:
            connections.close()
            raise
        return self

    def _start(self, connections: Connections, mmap: bool, given: dict[str, Any]) -> None:
        ready_exact_search()  # for an empty collection has no index yet
        self._connections, self._writer = connections, None
        self._replica = replica = Replica(connections, mmap)
        self._unread = Unread(connections)
        if connections.read_only:
            replica.read(lambda view, database: None)
            return
        view = connections.read(replica.load)
        replica.adopt(view, view.position.number)
        self._writer = writer = Writer(replica, self._unread)
        weakref.finalize(self, writer.abandon).atexit = False
        writer.start({key: one for key, one in given.items() if one != getattr(view.settings, key)})

    def upsert(self, ids: IdsLike, vectors: VectorsLike, *, metadata: Any = None) -> None:
        """Store items, in place of any that have these ids.

        `ids` are distinct strings, `vectors` has a row for each, and `metadata` a dict. Beside what
        JSON holds, that may have dates, paths and NumPy's values. One item may be given as a
        string, a vector and a dict. The columns of a data frame are matched by name to those of
        the first.
        """
        writer, array = self._writing(), as_array(vectors, "vectors")
        columns, width = coordinate_names(vectors, array), self._settings.dimensions
        names, rows, texts = as_items(ids, array, metadata, width, self._replica.pause)
        if writer.draft:  # they may be needed again, when the caller has reused the array
            rows = rows.copy()
        writer.write(lambda draft: writer.changes.upsert(draft, names, rows, columns, texts))

    def delete(self, ids: IdsLike = None, *, where: Any = None) -> int:
        """Delete the items that have one of the `ids` and meet `where`. Returns their number.

        Either may be left out. `where` must not be empty.
        """
        writer, choice = self._writing(), _chosen(ids, where, empty=False)
        return writer.write(lambda draft: writer.changes.delete(draft, choice))

    def update(self, ids: IdsLike = None, *, where: Any = None, metadata: Any) -> int:
        """Merge `metadata` into that of some items, chosen as in `delete`. Returns their number.

        It is one dict, or one for each of the `ids`. Nested dicts are merged too, and None removes
        a key.
        """
        writer = self._writing()
        if isinstance(metadata, Mapping):
            choice, patch = _chosen(ids, where), json.loads(as_json(metadata, "metadata"))
            return writer.write(lambda draft: writer.changes.update(draft, choice, lambda _: patch))
        if ids is None or metadata is None:
            raise TypeError(f"metadata is {metadata!r:.60}; expected a dict, or one for each id")
        names = as_distinct_names(ids)
        patches = dict(zip(names, map(json.loads, as_metadata(metadata, len(names))), strict=True))
        choice = _chosen(names, where)
        return writer.write(lambda draft: writer.changes.update(draft, choice, patches.__getitem__))

    def transaction(self) -> AbstractContextManager[None]:
        """A `with` block whose writes are committed together at its end, or on an error not at all.

        Until then only this thread sees them, and other threads' writes wait. Blocks may be nested.
        """
        return Block(self._writing().transaction())

    def count(self, where: Any = None) -> int:
        """The number of items that meet `where`."""
        if where is None:
            return len(self)
        condition = Choice.of(None, where).condition
        return self._ask(
            lambda view, record: int(np.count_nonzero(view.admitted(condition, record)))
        )

    def get(
        self,
        ids: IdsLike = None,
        *,
        where: Any = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> Items:
        """The `ids`, `vectors` and `metadata` of items, or of one.

        With `ids` alone they are in that order, and an unknown id raises `KeyError`. Otherwise they
        are the first `limit` that meet `where`, in the order of their ids, beyond the id `after`.
        """
        choice = Choice.of(ids, where)
        limit = None if limit is None else as_integer(limit, "limit", least=0)
        if not (after is None or after == "" or is_name(after)):
            raise TypeError(f"after is {after!r:.60}; expected an id")
        listed = choice.ids if where is None and limit is None and after is None else None
        stored = self._read(
            lambda view, database: database.items(
                choice.numbers(view, database)
                if listed is not None
                else choice.page(view, database, after or "", limit),
                view.settings.dimensions or 0,
            )
        )
        rows = {id: row for row, id in enumerate(stored.ids)}
        names = sorted(rows) if listed is None else listed
        for row, name in enumerate(names):
            if name not in rows:
                raise KeyError(
                    f"ids has {name!r:.60} in row {row}; expected ids that are in the collection"
                )
        order = [rows[name] for name in names]
        metadata = json.loads(f"[{','.join([stored.metadata[row] for row in order])}]")
        if isinstance(ids, str) and listed:
            return Items(names[0], stored.vectors[0], metadata[0])
        return Items(names, stored.vectors[order], metadata)

    def search(
        self,
        queries: VectorsLike = None,
        k: int = 10,
        *,
        where: Any = None,
        text: Any = None,
        group_by: str | None = None,
        recall: float = 0.95,
        threads: int | None = None,
    ) -> Hits:
        """The `scores`, `ids` and `metadata` of each query's best k items, best first.

        Each has a row for each query, or is that row for one vector. Rows are shorter than k if
        fewer items qualify. Scores and `recall` are those of `Index.search`.

        `where` admits items by their metadata, as in `{"lang": "en", "year": {"$gte": 2000}}`. The
        operators are $eq, $ne, $gt, $gte, $lt, $lte, $in, $nin, $exists, $and, $or and $not.

        `text` finds items that have any of its words under the `text_key`, and scores them by BM25.
        With `queries` as well, the two rankings are fused by reciprocal rank. `where` and `text`
        may each be a list, with one for each query.

        `group_by` is a key, of each of whose values only the best item is returned.
        """
        request = searching.as_request(queries, k, where, text, group_by, recall, threads)
        replica = self._replica
        replica.searches, replica.delay.until = replica.searches + 1, 0

        def search(view: View, database: Database | None) -> Hits:
            hits = searching.search(request, view, database)
            if database is None:
                self._unread.add(hits, view.position)
            else:
                hits._read(database)
            return hits

        return self._ask(search)

    def tune(self, queries: VectorsLike) -> None:
        """Fit the index to a sample of queries, as `Index.tune` does. The sample is saved."""
        writer, array = self._writing(), as_array(queries, "queries")
        if writer.draft:
            raise RuntimeError("tune cannot be undone, so it cannot be part of a transaction")
        sample = as_vectors(array, "queries", self._settings.dimensions)
        if not len(sample):
            raise ValueError("queries has no rows; expected a sample of queries, best 200 or more")
        writer.tune(sample, coordinate_names(queries, array))

    def measure_recall(
        self, queries: VectorsLike, k: int = 10, *, where: Any = None, recall: float = 0.95
    ) -> float:
        """The share of the true best k that `search` finds for these queries and arguments."""
        request = searching.as_request(queries, k, where, None, None, recall, None)
        return self._read(lambda view, database: searching.measure_recall(request, view, database))

    def backup(self, folder: FilePath) -> None:
        """Copy all that is committed into a new or empty folder. Writes may go on meanwhile."""
        in_handler = self._connections.lock.is_interrupted()
        if in_handler and self._connections.folder is None:
            raise RuntimeError(
                "a signal handler cannot back up a collection in memory during a call"
            )
        finish = None if in_handler else lambda copy: Collection.open(copy).close()
        back_up(self._connections, _as_path(folder), finish)

    def verify(self) -> None:
        """Read all that is stored, and raise a `ValueError` if any of it is damaged."""
        self._require_uninterrupted()
        self._connections.inspect(lambda database: verify(database, self._connections.folder))

    def close(self) -> None:
        """Erase what was deleted, save a snapshot of the index, and let another writer in."""
        self._require_uninterrupted()
        if self._writer is not None and not self._connections.read_only:
            self._writer.close()
        else:
            self._replica.stop()
            self._connections.close()
        self._replica.views = ()

    def _require_uninterrupted(self) -> None:
        if self._connections.lock.is_interrupted():
            raise RuntimeError(
                "a signal handler that has interrupted a call on a collection can only back it up"
            )

    def _writing(self) -> Writer:
        self._require_uninterrupted()
        self._connections.require_writable()
        assert self._writer is not None
        return self._writer

    def _read(self, work: Callable[[View, Database], T]) -> T:
        """What `work` makes of the version that this thread is to see."""
        self._require_uninterrupted()
        if self._writer is not None and (draft := self._writer.draft):
            return draft.run(self._connections, work)
        return self._replica.read(work)

    def _ask(self, work: Callable[[View, Database | None], T]) -> T:
        """`_read`, for work that may not need the database. A writer knows when that is current."""
        replica, connections = self._replica, self._connections
        if self._writer is not None and not (connections.read_only or self._writer.draft):
            self._require_uninterrupted()
            with connections.lock.reader():
                try:
                    if view := replica.settled:
                        result = work(view, None)
                        if (
                            replica.settled is view
                            or not isinstance(result, Hits)
                            or result._kept()
                        ):
                            return result
                except NeedsDatabase:
                    pass
        return self._read(work)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __len__(self) -> int:
        return self._ask(lambda view, _: view.count)

    def __contains__(self, id: object) -> bool:
        return is_name(id) and self._read(lambda _, database: bool(database.find(as_names(id))))

    @property
    def ids(self) -> list[str]:
        """The items' ids, ascending."""
        return sorted(self._ask(lambda view, _: view.ids[view.alive]))

    @property
    def _settings(self) -> Settings:
        if self._connections.closed:
            return self._replica.settings
        return self._ask(lambda view, _: view.settings)

    @property
    def dimensions(self) -> int | None:
        """The length of a vector, or None while that is not known."""
        return self._settings.dimensions

    @property
    def metric(self) -> str:
        """The metric: "cosine", "ip" or "l2"."""
        return self._settings.metric

    @property
    def store(self) -> str:
        """How the index keeps vectors: "float32", "float16" or "int8". `get` is always exact."""
        return self._settings.store

    @property
    def certified(self) -> bool:
        """Whether the index is certified."""
        return self._settings.certified

    @property
    def text_key(self) -> str | None:
        """The key of the metadata whose words can be searched for."""
        return self._settings.text_key

    @property
    def columns(self) -> list[str] | None:
        """The names of the coordinates, if a data frame has given them."""
        return list(names) if (names := self._settings.columns) else None

    def __repr__(self) -> str:
        folder = self._connections.folder
        about = f"<alsh.Collection in {'memory' if folder is None else repr(os.fspath(folder))}"
        if self._connections.closed or self._connections.lock.is_interrupted():
            return f"{about}: {'closed' if self._connections.closed else 'in a call'}>"
        return (
            f"{about}: {len(self):,} items, {self.dimensions} dimensions, metric={self.metric!r}>"
        )

    def __reduce__(self) -> Any:
        raise TypeError("a Collection cannot be pickled or copied; open its folder again instead")


def _as_path(folder: FilePath) -> Path:
    if not (name := os.fsdecode(folder)):
        raise ValueError("folder is ''; expected the name of a folder")
    return Path(name).absolute()


def _chosen(ids: IdsLike, where: Any, *, empty: bool = True) -> Choice:
    if ids is None and where is None:
        raise TypeError("ids is None, and so is where; expected either, to say which items")
    return Choice.of(ids, where, empty=empty)
