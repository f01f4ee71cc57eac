"""The index of real vectors."""

import operator
from collections.abc import Callable, Set
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Real
from typing import Any, Self, cast

import numpy as np

from alsh.index import storage
from alsh.index.data.filter import as_filter
from alsh.index.data.table import STORES
from alsh.index.inputs import as_rows, as_stored, as_vectors
from alsh.index.limits import MAX_BITS, MAX_K, require_items_fit, require_results_fit
from alsh.index.search.plan import Search, as_before, chosen_point
from alsh.index.state import Settings, State
from alsh.index.train.build import fit_index, recalibrated, shuffled_sample
from alsh.index.updates import prepare_change
from alsh.support.archive import Archive
from alsh.support.checks import METRICS, Array, as_array, as_choice, as_fraction, as_ids, as_integer
from alsh.support.locks import ReadWriteLock
from alsh.support.saving import Contents, Saveable
from alsh.support.threads import thread_count

_LAST_ID = 2**63 - 1


class Index(Saveable):
    """Finds the items that score best for a query, at a recall that the caller names.

    Make one with `Index.build` or `Index.load`. Any number of threads may search it, and they see
    each change either whole or not at all. A call that fails changes nothing.
    """

    _KIND = "Index"
    _LAZY = ("vectors",)
    _state: State
    _lock: ReadWriteLock
    _threads: int | None

    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("make an Index with Index.build(items) or Index.load(path)")

    @classmethod
    def _around(cls, state: State, threads: int | None = None) -> Self:
        index = cls.__new__(cls)
        index._state, index._lock, index._threads = state, ReadWriteLock(), threads
        return index

    @classmethod
    def build(
        cls,
        items: Any,
        *,
        queries: Any = None,
        ids: Any = None,
        metric: str = "ip",
        bits: int | None = None,
        store: str | None = "float32",
        seed: int = 0,
        threads: int | None = None,
    ) -> Self:
        """Index the rows of `items`, which has shape (n, dimensions) and may have n = 0.

        `queries` is a sample of the queries to come, best a few thousand. Give one unless they
        resemble the items: the codes are fitted to it, and the recall is calibrated on it.

        `ids` are distinct non-negative integers, by default the row numbers. `metric` is "ip"
        (inner product), "cosine" or "l2" (squared distance). `bits` overrides the code length that
        trials would choose. `store` is "float32", "float16", or None to keep only the codes and
        return estimated scores. `threads`, by default all, also serves later refits.
        """
        number = METRICS.index(as_choice(metric, "metric", METRICS))
        store = as_choice(store, "store", tuple(STORES))
        bits = None if bits is None else as_integer(bits, "bits", most=MAX_BITS)
        seed = as_integer(seed, "seed", least=0, most=_LAST_ID)
        workers = thread_count(threads)
        items, ids = _as_first_items(items, ids, None, store)
        sample = items[:0] if queries is None else _as_sample(queries, items.shape[1])
        settings = Settings(number, store, bits, seed, shuffled_sample(sample, seed))
        state = fit_index(settings, as_stored(items, "items", store), ids, workers)
        return cls._around(state, threads)

    def build_like(self, items: Any, *, ids: Any = None, threads: int | None = None) -> Self:
        """A new index of other `items`, with this one's settings, sample of queries and code.

        That saves choosing and fitting a code, for shards of one collection or for its next
        edition. The recall is calibrated afresh, so it holds even if the code suits them badly.
        """
        items, ids = _as_first_items(items, ids, self.dimensions, self.store)
        items, workers = as_stored(items, "items", self.store), thread_count(threads)
        state = self._state
        model = state.scanner.quantizer if state.scanner else None
        return self._around(fit_index(state.settings, items, ids, workers, model), threads)

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        recall: float = 0.95,
        allow: Any = None,
        exclude: Any = None,
        threads: int | None = None,
    ) -> tuple[Array, Array]:
        """The float32 scores and int64 ids of each query's best k items, best first.

        Both have shape (len(queries), k), or (k,) for one vector. On average at least the share
        `recall` of the true best k is found; 1.0 is exact. Equal scores go to the smaller id.
        Missing places hold id -1 and the worst possible score.

        Only ids in `allow` are returned, and none in `exclude`. For a different exclusion for each
        query, give a sequence of sequences, or a sparse matrix whose columns are ids.
        """
        queries, single = as_rows(queries, "queries", self._state.table.dimensions)
        k, recall = as_integer(k, "k", most=MAX_K), as_fraction(recall, "recall")
        require_results_fit(len(queries), k)
        limits = as_filter(allow, exclude, len(queries))
        threads = 1 if single and threads is None else thread_count(threads)
        with self._lock.reader():
            found = as_before(self._state, queries, k, limits, recall, threads)
            scores, ids = found or Search(self._state, limits, recall, threads).best(queries, k)
        return (scores[0], ids[0]) if single else (scores, ids)

    def search_within(
        self,
        queries: Any,
        threshold: float,
        *,
        recall: float = 0.95,
        allow: Any = None,
        exclude: Any = None,
        threads: int | None = None,
    ) -> tuple[Array, Array, Array]:
        """The items that score at least `threshold`; for "l2", at most that squared distance.

        Returns (offsets, scores, ids). Query i's results, best first, are those from `offsets[i]`
        to `offsets[i + 1]`. The options are those of `search`.
        """
        queries, _ = as_rows(queries, "queries", self.dimensions)
        threshold = _as_threshold(threshold)
        limits, recall = as_filter(allow, exclude, len(queries)), as_fraction(recall, "recall")
        threads = thread_count(threads)
        with self._lock.reader():
            return Search(self._state, limits, recall, threads).within(queries, threshold)

    def expected_recall(self, k: int = 10, *, recall: float = 0.95) -> float:
        """The recall that `search` had on held-out queries, with these arguments and no filter.

        It is below `recall` only where `store=None` puts that out of reach.
        """
        k, recall = as_integer(k, "k", most=MAX_K), as_fraction(recall, "recall")
        state = self._state
        if not state.table.store:
            recall = min(recall, 1 - 1e-6)
        point = chosen_point(state, k, recall, False, len(state.table))
        return 1.0 if point is None else point.recall

    def tune(self, queries: Any) -> None:
        """Calibrate on a new sample of queries, when they have drifted from the last one.

        The sample also replaces the old one for later refits.
        """
        sample = _as_sample(queries, self.dimensions)
        self._require_vectors("tune")
        with self._lock.writer:
            settings = self._state.settings
            settings = settings._replace(sample=shuffled_sample(sample, settings.seed))
            state = replace(self._state, settings=settings)
            tuned = recalibrated(state, settings.sample, thread_count(self._threads))
            self._commit(lambda: tuned)

    def add(self, vectors: Any, *, ids: Any = None) -> Array:
        """Add items, and return their ids. By default those continue from the largest so far."""
        with self._lock.writer:
            state, vectors = self._state, as_array(vectors, "vectors")
            require_items_fit("vectors", np.atleast_2d(vectors).shape, len(state.table))
            vectors = self._as_items(vectors)
            if ids is None:
                if state.next_id + len(vectors) - 1 > _LAST_ID:
                    raise ValueError("ids is None, but no larger id is left; expected explicit ids")
                ids = min(state.next_id, _LAST_ID) + np.arange(len(vectors))
            ids = as_ids(ids, "ids", count=len(vectors), distinct=True)
            taken = np.flatnonzero(state.table.find(ids) >= 0)
            if len(taken):
                raise ValueError(
                    f"ids has {ids[taken[0]]} in row {taken[0]}, which is in the index already; "
                    "expected new ids (update replaces a vector)"
                )
            self._change(ids[:0], vectors, ids)
        return ids

    def update(self, vectors: Any, *, ids: Any) -> None:
        """Replace the vectors of items. An unknown id raises `KeyError`."""
        vectors = self._as_items(vectors)
        ids = as_ids(ids, "ids", count=len(vectors), distinct=True)
        with self._lock.writer:
            self._change(self._rows(ids), vectors, ids)

    def remove(self, ids: Any) -> None:
        """Remove items. An unknown id raises `KeyError`."""
        ids = as_ids(ids, "ids")
        with self._lock.writer:
            self._change(np.unique(self._rows(ids)), self._state.table.vectors[:0], ids[:0])

    def get(self, ids: Any) -> Array:
        """The stored vectors of ids, or of one, as float32. An unknown id raises `KeyError`."""
        self._require_vectors("get")
        wanted = as_ids(ids, "ids")
        with self._lock.reader():
            vectors = self._state.table.vectors[self._rows(wanted)].astype(np.float32, copy=False)
        return vectors[0] if np.ndim(ids) == 0 and not isinstance(ids, Set) else vectors

    def _as_items(self, vectors: Any) -> Array:
        return as_stored(as_rows(vectors, "vectors", self.dimensions)[0], "vectors", self.store)

    def _require_vectors(self, method: str) -> None:
        if not self.store:
            raise ValueError(f"{method} needs the vectors; this index has store=None")

    def _rows(self, ids: Array) -> Array:
        rows = self._state.table.find(ids)
        if (rows < 0).any():
            row = np.argmax(rows < 0)
            raise KeyError(f"ids has {ids[row]} in row {row}; expected ids that are in the index")
        return rows

    def _change(self, leaving: Array, vectors: Array, ids: Array) -> None:
        if len(leaving) + len(ids):
            threads = thread_count(self._threads)
            self._commit(prepare_change(self._state, leaving, vectors, ids, threads))

    def _commit(self, apply: Callable[[], State]) -> None:
        self._lock.commit(lambda: setattr(self, "_state", apply()))

    def __len__(self) -> int:
        with self._lock.reader():
            return len(self._state.table)

    def __contains__(self, id: Any) -> bool:
        try:
            wanted = np.array([operator.index(id)], np.int64)
        except (TypeError, OverflowError):
            return False
        with self._lock.reader():
            return bool(self._state.table.find(wanted)[0] >= 0)

    @property
    def ids(self) -> Array:
        """The items' ids, ascending."""
        with self._lock.reader():
            return np.sort(self._state.table.ids)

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
        """How vectors are kept: "float32", "float16" or None."""
        return self._state.table.store

    @property
    def bits(self) -> int:
        """The length of a code, or 0 while the items are so few that every search is exact."""
        scanner = self._state.scanner
        return scanner.quantizer.bits if scanner else 0

    def memory(self) -> dict[str, int]:
        """Bytes held for the "vectors", for all else that is "per_item", and "fixed" ones."""
        with self._lock.reader():
            return self._state.memory()

    def __repr__(self) -> str:
        return (
            f"<alsh.Index: {len(self):,} items, {self.dimensions} dimensions, "
            f"metric={self.metric!r}, bits={self.bits}, store={self.store!r}>"
        )

    def _unchanging(self) -> AbstractContextManager[Any]:
        return self._lock.writer

    def _to_archive(self) -> Contents:
        return storage.contents(self._state)

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        return cls._around(storage.restore(archive))


def _as_first_items(
    items: Any, ids: Any, dimensions: int | None, store: str | None
) -> tuple[Array, Array]:
    """The checked vectors and ids of a new index."""
    items = as_array(items, "items")
    require_items_fit("items", items.shape)
    items = as_vectors(items, "items", dimensions)
    count = len(items)
    if not (count or store):
        raise ValueError("items has no rows; expected some, as store=None cannot fit later")
    ids = np.arange(count) if ids is None else as_ids(ids, "ids", count=count, distinct=True)
    return items, ids


def _as_threshold(value: Any) -> float:
    """`value` rounded as scores are, so that a returned score admits its own item."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"threshold is {value!r:.60}; expected a number")
    if value != value:
        raise ValueError("threshold is nan; expected a number")
    with np.errstate(over="ignore"):
        return float(np.float32(max(min(cast(float, value), 1e39), -1e39)))


def _as_sample(queries: Any, dimensions: int) -> Array:
    sample = as_vectors(queries, "queries", dimensions)
    if not len(sample):
        raise ValueError("queries has no rows; expected a sample of queries, best 200 or more")
    return sample
