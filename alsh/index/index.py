"""The index of real vectors."""

import operator
import weakref
from collections.abc import Iterator, Set
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from alsh.index import joins, storage
from alsh.index.data.filter import IdFilter
from alsh.index.data.store import STORES, VectorStore
from alsh.index.inputs import (
    as_code_options,
    as_first_items,
    as_id_filter,
    as_listed_ids,
    as_range_search,
    as_rows,
    as_sample,
    as_search,
    as_threshold,
    filters_of,
    refuse_positions,
)
from alsh.index.limits import (
    MAX_ID,
    MAX_K,
    MAX_SEED,
    foresee_range,
    require_items_fit,
    require_results_fit,
)
from alsh.index.readiness import ready
from alsh.index.recall.held_out import shuffled_sample
from alsh.index.search import run
from alsh.index.search.efforts import Calibration, warn_unmeasured
from alsh.index.search.merging import OutOfRange, measured_recall
from alsh.index.state import Settings, State
from alsh.index.train.build import NO_ROWS, fit_index
from alsh.index.train.finish import Extras, recalibrated
from alsh.index.write.background import Writes
from alsh.index.write.changes import Change, Patch
from alsh.support.archive import Archive
from alsh.support.arrays import FilterLike, Flags, Ids, IdsLike, Rows, Scores, Vectors, VectorsLike
from alsh.support.checks import (
    METRICS,
    as_choice,
    as_flag,
    as_fraction,
    as_ids,
    as_integer,
    as_matched,
    as_metric,
    as_named,
)
from alsh.support.frames import Names
from alsh.support.locks import ReadWriteLock
from alsh.support.products import Multiply, products_by
from alsh.support.saving import Contents, Saveable
from alsh.support.sealed import Sealed
from alsh.support.threads import thread_count

if TYPE_CHECKING:
    from alsh.gpu.index import DeviceIndex

_ALMOST_ALL = 1 - 1e-6  # the most that an index without vectors can be asked for


class Index(Saveable, Sealed):
    """Finds the items that score best for a query, at a recall that the caller names.

    Make one with `Index.build` or `Index.load`. Any number of threads may search it, and they see
    each change either whole or not at all. A call that fails changes nothing.
    """

    _KIND = "Index"
    _LAZY = ("vectors", "sketch_values", "sketch_levels")
    _SHARED = storage.ON_DISK
    _writes: Writes
    _lock: ReadWriteLock
    _dimensions: int
    _columns: Names  # of the data frame that it was built from

    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("make an Index with Index.build(items) or Index.load(path)")

    @classmethod
    def _around(cls, state: State, columns: Names, threads: int | None = None) -> Self:
        index = cls.__new__(cls)
        index._writes, index._columns = Writes(ready(state), threads), columns
        index._lock, index._dimensions = index._writes.lock, state.table.dimensions
        weakref.finalize(index, index._writes.background.abandon)
        return index

    @property
    def _state(self) -> State:
        """The settled part of the index."""
        return self._writes.snapshot.state

    @classmethod
    def build(
        cls,
        items: VectorsLike,
        *,
        queries: VectorsLike = None,
        ids: IdsLike = None,
        metric: str = "ip",
        bits: int | None = None,
        store: str | None = "float32",
        certified: bool = False,
        seed: int = 0,
        threads: int | None = None,
        device: Any = None,
    ) -> Self:
        """Index the rows of `items`, which has shape (n, dimensions) and may have n = 0.

        `queries` is a sample of the queries to come, best a few thousand. The recall holds without
        one, but queries that are unlike the items are then several times slower.
        If `items` is a data frame, the columns of every later one are matched to its by name.

        `ids` are distinct non-negative integers, by default the row numbers. `metric` is "ip"
        (inner product), "cosine" or "l2" (squared distance). `bits` overrides the code length that
        autotuning would choose. `store` is "float32", "float16", "int8", or None to keep only the
        codes and return estimated scores. `threads`, by default all, also serves later refits.

        With `certified`, a search's `recall` is a theorem: each true answer of each query is found
        with that probability. That needs the vectors, and at least as many bits as dimensions.

        If `items` is a memory-mapped array, the index keeps its vectors on disk. With
        `device="cuda"` a GPU does the build's large products, and the index is an ordinary one.
        """
        number = METRICS.index(as_metric(metric))
        kind = STORES[as_choice(store, "store", tuple(STORES))]
        seed = as_integer(seed, "seed", least=0, most=MAX_SEED)
        workers, multiply = thread_count(threads), _multiplier(device)
        items, columns = as_named(items, "items")
        items, ids = as_first_items(items, ids, None, kind)
        bits, certified = as_code_options(bits, certified, kind, items.shape[1])
        sample = items[:0] if queries is None else as_sample(queries, items.shape[1], columns)
        settings = Settings(number, kind, bits, seed, shuffled_sample(sample, seed), certified)
        with products_by(multiply):
            state = fit_index(settings, kind.incoming(number, items, "items"), ids, workers)
        return cls._around(state, columns, threads)

    def build_like(
        self, items: VectorsLike, *, ids: IdsLike = None, threads: int | None = None
    ) -> Self:
        """A new index of other `items`, with this one's settings, sample of queries and code.

        That saves choosing and fitting a code, for shards of one collection or for its next
        edition. The recall is calibrated afresh, so it holds even if the code suits them badly.
        """
        return self._build_like(as_matched(items, "items", self._columns), ids, threads, NO_ROWS)

    def _build_like(
        self, items: VectorsLike, ids: IdsLike, threads: int | None, held_out: Rows
    ) -> Self:
        self.wait()
        settings, scanner = self._state.settings, self._state.scanner
        items, ids = as_first_items(items, ids, self.dimensions, settings.store)
        vectors = settings.store.incoming(settings.metric, items, "items")
        model, workers = scanner.model.quantizer if scanner else None, thread_count(threads)
        state = fit_index(settings, vectors, ids, workers, model, held_out)
        return self._around(state, self._columns, threads)

    def to(self, device: Any) -> "DeviceIndex":
        """A read-only copy on a GPU, such as "cuda" or "cuda:1", with all writes so far.

        It needs the `gpu` extra. The copy's own search is calibrated, and writes wait for that.
        """
        self._require_vectors("to")
        from alsh.gpu.device import as_device
        from alsh.gpu.index import DeviceIndex

        card, threads = as_device(device), thread_count(self._writes.threads)
        with self._writes.settled() as state:
            return DeviceIndex(state, self._columns, card, threads)

    def search(
        self,
        queries: VectorsLike,
        k: int = 10,
        *,
        recall: float = 0.95,
        allow: FilterLike = None,
        exclude: FilterLike = None,
        threads: int | None = None,
    ) -> tuple[Scores, Ids]:
        """The float32 scores and int64 ids of each query's best k items, best first.

        Both have shape (len(queries), k), or (k,) for one vector. On average at least the share
        `recall` of the true best k is found; 1.0 is exact. Equal scores go to the smaller id.
        Missing places hold id -1 and the worst possible score.

        Only ids in `allow` are returned, and none in `exclude`. Either is ids, or a `filter`. For a
        different `allow` for each query, give a list of filters. For a different exclusion for
        each, give a sequence of sequences, or a sparse matrix whose columns are ids.
        """
        writes = self._writes
        shape = writes.snapshot.count, self._dimensions
        rows, k, recall, filters = as_search(
            queries, shape, self._columns, k, recall, allow, exclude
        )
        threads = 1 if threads is None and rows.ndim == 1 else thread_count(threads)
        try:
            with self._lock.reader():
                snapshot = writes.snapshot
                if exclude is not None:
                    refuse_positions(exclude, snapshot.count, snapshot.next_id, snapshot.holds)
                return run.best(snapshot.parts, rows, k, recall, filters, threads)
        except OutOfRange as error:
            problem = error
        as_rows(queries, "queries", self._dimensions, self._columns)  # which names the value
        raise problem

    def filter(self, ids: IdsLike) -> IdFilter:
        """Some ids, for `allow` or `exclude` in many searches, which then need not look them up.

        It holds the ids, in the index or not, so it stays right whatever is added or removed.
        """
        return as_id_filter(ids, len(self))

    def search_within(
        self,
        queries: VectorsLike,
        threshold: float,
        *,
        recall: float = 0.95,
        allow: FilterLike = None,
        exclude: FilterLike = None,
        threads: int | None = None,
    ) -> tuple[Rows, Scores, Ids]:
        """The items that score at least `threshold`; for "l2", at most that squared distance.

        Returns (offsets, scores, ids). Query i's results, best first, are those from `offsets[i]`
        to `offsets[i + 1]`. The options are those of `search`.
        """
        queries, threshold, recall, filters = as_range_search(
            queries, (len(self), self.dimensions), self._columns, threshold, recall, allow, exclude
        )
        threads = thread_count(threads)
        with self._lock.reader():
            snapshot = self._writes.snapshot
            refuse_positions(exclude, snapshot.count, snapshot.next_id, snapshot.holds)

            def counts(some: Rows) -> Rows:
                trial = queries[some], threshold, recall, filters_of(filters, some)
                return np.diff(run.within(snapshot.parts, *trial, threads)[0])

            foresee_range(counts, len(queries), snapshot.count, f"threshold {threshold}")
            return run.within(snapshot.parts, queries, threshold, recall, filters, threads)

    def neighbors(
        self, k: int = 10, *, ids: IdsLike = None, recall: float = 0.95, threads: int | None = None
    ) -> tuple[Scores, Ids]:
        """The scores and ids of each item's best k other items, as `search` gives them.

        Rows follow `ids`, by default `index.ids`. An item is never its own neighbour, but a copy of
        it is. Writes wait until this returns; searches do not.
        """
        k, recall = as_integer(k, "k", most=MAX_K), as_fraction(recall, "recall")
        self._require_vectors("neighbors")
        wanted, threads = None if ids is None else as_ids(ids, "ids"), thread_count(threads)
        with self._writes.settled() as state:
            rows = np.argsort(state.table.ids) if wanted is None else state.table.find(wanted)
            if wanted is not None:
                _require_held(wanted, rows >= 0)
            require_results_fit(len(rows), k, len(state.table))
            return joins.neighbors(state, rows, k, recall, threads)

    def pairs_within(
        self, threshold: float, *, recall: float = 0.95, threads: int | None = None
    ) -> tuple[Ids, Ids, Scores]:
        """The pairs of items that score at least `threshold`; for "l2", at most that.

        Returns (first, second, scores), in the order of the ids, with `first < second`. At least
        the share `recall` of all such pairs is found. Writes wait until this returns.
        """
        threshold, recall = as_threshold(threshold), as_fraction(recall, "recall")
        self._require_vectors("pairs_within")
        threads = thread_count(threads)
        with self._writes.settled() as state:
            return joins.pairs_within(state, threshold, recall, threads)

    def expected_recall(self, k: int = 10, *, recall: float = 0.95) -> float:
        """The recall that `search` had on held-out queries, with these arguments and no filter.

        It is below `recall` only where `store=None` puts that out of reach. It warns if there
        was no sample of queries.
        """
        k, recall = as_integer(k, "k", most=MAX_K), as_fraction(recall, "recall")
        self.wait()  # as that may calibrate again
        state = self._state
        if not state.table.store.has_vectors:
            recall = min(recall, _ALMOST_ALL)
        if (setting := state.searcher.setting(k, recall)) is None:
            return 1.0
        if isinstance(state.calibration, Calibration) and not len(state.settings.sample):
            warn_unmeasured()
        return setting.recall

    def measure_recall(
        self,
        queries: VectorsLike,
        k: int = 10,
        *,
        recall: float = 0.95,
        allow: FilterLike = None,
        exclude: FilterLike = None,
    ) -> float:
        """The share of the true best k that `search` finds for these queries and arguments.

        It searches exactly as well, so a few hundred queries are a good number.
        """
        self._require_vectors("measure_recall")
        found, exact = (
            self.search(queries, k, recall=one, allow=allow, exclude=exclude)
            for one in (recall, 1.0)
        )
        return measured_recall(self.metric, found, exact)

    def tune(self, queries: VectorsLike) -> None:
        """Calibrate on a new sample of queries, when they have drifted from the last one.

        The sample also replaces the old one for later refits. A certified index is refitted to it.
        """
        sample = as_sample(queries, self.dimensions, self._columns)
        self._require_vectors("tune")
        with self._writes.settled() as state:
            settings = state.settings._replace(sample=shuffled_sample(sample, state.settings.seed))
            state, threads = replace(state, settings=settings), thread_count(self._writes.threads)
            if settings.certified:
                # The rows' order follows the codes, and no fit may depend on their rotation.
                order = np.argsort(state.table.ids)
                vectors = settings.store.gather(state.table.store, order)
                fresh = fit_index(settings, vectors, state.table.ids[order], threads)
                tuned = replace(fresh, drift=state.drift, next_id=state.next_id)
            else:
                tuned = recalibrated(state, Extras(False, False), threads)
            self._writes.commit(Patch(tuned))

    def add(self, vectors: VectorsLike, *, ids: IdsLike = None) -> Ids:
        """Add items, and return their ids. By default those continue from the largest so far.

        Like every write, it is seen by all searches that start after it has returned.
        """
        with self._lock.writer():
            now, vectors = self._writes.snapshot, as_matched(vectors, "vectors", self._columns)
            require_items_fit("vectors", np.atleast_2d(vectors).shape, now.count)
            vectors = self._as_items(vectors)
            if ids is None:
                if now.next_id + len(vectors) - 1 > MAX_ID:
                    raise ValueError("ids is None, but no larger id is left; expected explicit ids")
                ids = min(now.next_id, MAX_ID) + np.arange(len(vectors))
            else:
                ids = as_ids(ids, "ids", count=len(vectors), distinct=True)
                if len(taken := np.flatnonzero(self._holds(ids))):
                    raise ValueError(
                        f"ids has {ids[taken[0]]} in row {taken[0]}, which is in the index "
                        "already; expected new ids (update replaces a vector)"
                    )
            self._writes.write(Change(ids[:0], vectors, ids))
        return ids

    def update(self, vectors: VectorsLike, *, ids: IdsLike) -> None:
        """Replace the vectors of items. An unknown id raises `KeyError`."""
        vectors = self._as_items(vectors)
        ids = as_ids(ids, "ids", count=len(vectors), distinct=True)
        with self._lock.writer():
            _require_held(ids, self._holds(ids))
            self._writes.write(Change(ids, vectors, ids))

    def upsert(self, vectors: VectorsLike, *, ids: IdsLike) -> None:
        """Add items, in place of any that have these ids."""
        vectors = self._as_items(vectors)
        ids = as_ids(ids, "ids", count=len(vectors), distinct=True)
        with self._lock.writer():
            leaving = ids[self._holds(ids)]
            require_items_fit("vectors", (len(ids) - len(leaving), self.dimensions), len(self))
            self._writes.write(Change(leaving, vectors, ids))

    def remove(self, ids: IdsLike, *, missing_ok: bool = False) -> None:
        """Remove items. An unknown id raises `KeyError`, unless `missing_ok`."""
        ids, missing_ok = as_listed_ids(ids, "ids", len(self)), as_flag(missing_ok, "missing_ok")
        with self._lock.writer():
            held = self._holds(ids)
            if not missing_ok:
                _require_held(ids, held)
            none = self._state.table.store.first(0)
            self._writes.write(Change(np.unique(ids[held]), none, ids[:0]))

    def wait(self) -> None:
        """Finish the work on all writes so far, which otherwise goes on in the background.

        After it, the same calls in the same order have given the same index.
        """
        self._writes.wait()

    def get(self, ids: IdsLike) -> Vectors:
        """The stored vectors of ids, or of one, as float32. An unknown id raises `KeyError`."""
        self._require_vectors("get")
        wanted = as_ids(ids, "ids")
        with self._lock.reader():
            snapshot = self._writes.snapshot
            _require_held(wanted, snapshot.holds(wanted))
            vectors = snapshot.read(wanted)
        return vectors[0] if np.ndim(ids) == 0 and not isinstance(ids, Set) else vectors

    def _as_items(self, vectors: VectorsLike) -> VectorStore:
        settings = self._state.settings
        rows = as_rows(vectors, "vectors", self.dimensions, self._columns)
        return settings.store.incoming(settings.metric, rows, "vectors")

    def _require_vectors(self, method: str) -> None:
        if not self._state.table.store.has_vectors:
            raise ValueError(f"{method} needs the vectors; this index has store=None")

    def _holds(self, ids: Ids) -> Flags:
        """For a writer, who must not wait for a search as a reader may."""
        with self._lock.brief:
            return self._writes.snapshot.holds(ids)

    def __len__(self) -> int:
        return self._writes.snapshot.count

    def __contains__(self, id: Any) -> bool:
        try:
            wanted = np.array([operator.index(id)], np.int64)
        except (TypeError, OverflowError):
            return False
        with self._lock.reader():
            return bool(self._writes.snapshot.holds(wanted)[0])

    @property
    def ids(self) -> Ids:
        """The items' ids, ascending."""
        with self._lock.reader():
            return np.sort(self._writes.snapshot.ids())

    @property
    def dimensions(self) -> int:
        """The length of a vector."""
        return self._state.table.dimensions

    @property
    def metric(self) -> str:
        """The metric: "ip", "cosine" or "l2"."""
        return METRICS[self._state.table.metric]

    @property
    def store(self) -> str | None:
        """How vectors are kept: "float32", "float16", "int8" or None."""
        return self._state.table.store.name

    @property
    def certified(self) -> bool:
        """Whether its recall is proven."""
        return self._state.settings.certified

    @property
    def bits(self) -> int:
        """The length of a code, or 0 while the items are so few that every search is exact."""
        scanner = self._state.scanner
        return scanner.model.quantizer.bits if scanner else 0

    def memory(self) -> dict[str, int]:
        """Bytes held for the "vectors", for all else that is "per_item", and "fixed" ones."""
        with self._lock.reader():
            snapshot = self._writes.snapshot
            memory = snapshot.state.memory()
        return memory | {"vectors": memory["vectors"] + snapshot.pending_bytes}

    def __repr__(self) -> str:
        return (
            f"<alsh.Index: {len(self):,} items, {self.dimensions} dimensions, "
            f"metric={self.metric!r}, bits={self.bits}, store={self.store!r}>"
        )

    @contextmanager
    def _saving(self) -> Iterator[Contents]:
        with self._writes.frozen() as state:
            fields, arrays = storage.contents(state)
            yield fields | ({"columns": self._columns} if self._columns else {}), arrays

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        state = storage.restore(archive)
        return cls._around(state, archive.names("columns", state.table.dimensions))


def _multiplier(device: Any) -> Multiply | None:
    """What takes a build's products to a `device`, if there is one."""
    if device is None:
        return None
    from alsh.gpu.device import as_device, multiplier

    return multiplier(as_device(device))


def _require_held(ids: Ids, held: Flags) -> None:
    if not held.all():
        row = np.argmin(held)
        raise KeyError(f"ids has {ids[row]} in row {row}; expected ids that are in the index")
