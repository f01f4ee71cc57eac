"""The index whose shards live on Dask workers."""

import os
import secrets
from dataclasses import replace
from typing import Any, Self

import dask.array
import numpy as np
from distributed import Client, Future

from alsh.dask import folder, sources
from alsh.dask.build import Options, build_shards, usual_shards
from alsh.dask.calibration import MergedRecall
from alsh.dask.cluster import Cluster
from alsh.dask.search import Shards
from alsh.dask.serving import Serving
from alsh.dask.shard import Shard
from alsh.index.sharding import (
    MAX_K,
    MAX_SEED,
    STORES,
    Answers,
    Filters,
    IdFilter,
    Listed,
    as_code_options,
    as_id_filter,
    as_range_search,
    as_rows,
    as_sample,
    as_search,
    filters_of,
    foresee_range,
    held_ids,
    measured_recall,
    merged_lists,
    refuse_positions,
    require_range_fits,
    warn_unmeasured,
)
from alsh.support.arrays import Flags, Ids, Rows, Vectors
from alsh.support.atomic import FilePath
from alsh.support.checks import (
    as_choice,
    as_flag,
    as_fraction,
    as_integer,
    as_metric,
    as_named,
)
from alsh.support.sealed import Sealed
from alsh.support.threads import thread_count

_SAVE_ATTEMPTS = 4  # each but the first follows another save that ended meanwhile


class ShardedIndex(Sealed):
    """Searches as `alsh.Index` does, over more items than one machine holds.

    Make one with `ShardedIndex.build` or `ShardedIndex.load`, and `close` it or use it in a `with`
    statement. It never changes, which is what lets Dask restore the shards of a lost worker.
    """

    _manifest: folder.Manifest
    _open: Shards | None
    _kept: list[Future]
    _last_ids: Ids  # the largest of each shard

    def __init__(self, *arguments: Any, **options: Any) -> None:
        raise TypeError("make one with ShardedIndex.build(items) or ShardedIndex.load(path)")

    @classmethod
    def _around(cls, manifest: folder.Manifest, shards: Shards, kept: list[Future]) -> Self:
        index = cls.__new__(cls)
        index._manifest, index._open, index._kept = manifest, shards, kept
        # This waits for the shards, and raises what loading them did.
        index._last_ids = np.array(shards.cluster.gather(shards.each(_last_id)))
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
        store: str = "float32",
        certified: bool = False,
        seed: int = 0,
        threads: int | None = None,
        shards: int | None = None,
        read: sources.Reader | None = None,
        client: Client | None = None,
    ) -> Self:
        """Index a Dask array of shape (n, dimensions), or the vectors in a sequence of files.

        The workers read each file with `read(path)`, by default `alsh.formats.read_vectors`; it
        may also return an array. Files bring their own ids, or their rows are numbered throughout.

        `shards` is by default one for each worker, or more if they would exceed 4 GiB. No file is
        split. `threads` is for each shard, by default its share of the workers'. Without `client`
        the current one serves, or a cluster is started on this machine. The other arguments are
        those of `Index.build`, but the vectors must be stored.
        """
        if store is None:
            raise ValueError(
                "store is None; expected 'float32', 'float16' or 'int8', as shards merge by true "
                "scores"
            )
        queries, query_columns = (None, None) if queries is None else as_named(queries, "queries")
        store = as_choice(store, "store", folder.STORES)
        bits, certified = as_code_options(
            bits, certified, STORES[store], 1
        )  # the width comes later
        options = Options(
            None if queries is None else as_sample(queries, None),
            as_metric(metric),
            bits,
            store,
            certified,
            as_integer(seed, "seed", least=0, most=MAX_SEED),
            None if threads is None else thread_count(threads),
        )
        shards = None if shards is None else as_integer(shards, "shards")
        if is_array := isinstance(items, dask.array.Array):
            sources.check_array(items)
            if read is not None:
                raise ValueError("read is given with an array; expected it only with files")
        else:
            pieces = sources.file_sources(items, read)
            if ids is not None:
                raise ValueError("ids is given with files; expected the files to hold their ids")
        cluster = Cluster(client)
        with cluster.closed_on_error():
            if is_array:
                shards = min(shards or usual_shards(cluster, int(items.size)), len(items))
                pieces = sources.array_sources(items, ids, shards)
            built = build_shards(cluster, pieces, shards, options, query_columns)
            tag, counts = secrets.randbelow(folder.TAGS), built.shards.counts
            manifest = folder.Manifest(
                tag,
                options.metric,
                store,
                certified,
                built.dimensions,
                counts,
                built.calibration,
                built.columns,
            )
            return cls._around(manifest, built.shards, built.kept)

    def search(
        self,
        queries: Any,
        k: int = 10,
        *,
        recall: float = 0.95,
        allow: Any = None,
        exclude: Any = None,
        threads: int | None = None,
    ) -> Answers:
        """The scores and ids of each query's best k over all shards, as `Index.search` gives them.

        If a worker is lost meanwhile, this waits until Dask has restored its shards, or raises.
        """
        shape = len(self), self.dimensions
        queries, k, recall, filters = as_search(
            queries, shape, self._manifest.columns, k, recall, allow, exclude
        )
        if single := queries.ndim == 1:  # whose values are still to be checked
            queries = as_rows(queries, "queries", self.dimensions, None)
        refuse_positions(exclude, len(self), int(self._last_ids.max()) + 1, self._holds)
        scores, ids = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        level, threads = self._level(k, recall), self._threads(threads)
        for some, only in filters:
            scores[some], ids[some] = self._shards.best(queries[some], k, only, level, threads)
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
    ) -> Listed:
        """The offsets, scores and ids of the items within `threshold`, as in `Index`."""
        shape = len(self), self.dimensions
        queries, threshold, recall, filters = as_range_search(
            queries, shape, self._manifest.columns, threshold, recall, allow, exclude
        )
        refuse_positions(exclude, len(self), int(self._last_ids.max()) + 1, self._holds)
        level, threads = self._level(MAX_K, recall), self._threads(threads)
        bound = f"threshold {threshold}"

        def search(rows: Vectors, filters: Filters) -> Listed:
            found: list[Listed] = []
            total = 0
            for some, only in filters:
                parts = self._shards.within(rows[some], threshold, only, level, threads)
                for numbers, scores, ids in parts:
                    require_range_fits(total := total + len(ids), bound)
                    found.append((some[numbers], scores, ids))
            return merged_lists(found, self.metric, len(rows))

        def counts(some: Rows) -> Rows:
            return np.diff(search(queries[some], filters_of(filters, some))[0])

        foresee_range(counts, len(queries), len(self), bound)
        return search(queries, filters)

    def filter(self, ids: Any) -> IdFilter:
        """Some ids, checked and sorted once, for `allow` or `exclude` as in `Index`."""
        return as_id_filter(ids, len(self))

    def expected_recall(self, k: int = 10, *, recall: float = 0.95) -> float:
        """The recall of the merged answers to held-out queries, with no filter.

        For certified shards it is the `recall` that is proven.
        """
        k, recall = as_integer(k, "k", most=MAX_K), as_fraction(recall, "recall")
        if (measured := self._manifest.calibration) is None:
            return recall
        if measured.of_items and recall < 1:
            warn_unmeasured()
        return measured.expected(k, measured.level(k, recall))

    def measure_recall(
        self,
        queries: Any,
        k: int = 10,
        *,
        recall: float = 0.95,
        allow: Any = None,
        exclude: Any = None,
    ) -> float:
        """The share of the true best k that `search` finds for these queries and arguments.

        It searches exactly as well, so a few hundred queries are a good number.
        """
        found, exact = (
            self.search(queries, k, recall=one, allow=allow, exclude=exclude)
            for one in (recall, 1.0)
        )
        return measured_recall(self.metric, found, exact)

    def _holds(self, ids: Ids) -> Flags:
        shards = self._shards
        return np.any(shards.cluster.gather(shards.each(_held, shards.cluster.share(ids))), axis=0)

    def _level(self, k: int, recall: float) -> float:
        """The recall to ask of each shard."""
        measured = self._manifest.calibration
        return measured.level(k, recall) if measured else recall

    def _threads(self, threads: int | None) -> int:
        if threads is None:
            return self._shards.cluster.threads_each(self.shards)
        return thread_count(threads)

    def save(self, path: FilePath) -> None:
        """Write a folder that all workers share. If that fails, its old index still loads.

        The old index's files are deleted, unless it is loaded somewhere. A later save then does so.
        Of saves at the same time, the last to end stays.
        """
        shards, manifest, path = self._shards, self._manifest, os.path.abspath(os.fsdecode(path))
        cluster, missing = shards.cluster, list(range(self.shards))
        for _ in range(_SAVE_ATTEMPTS):
            futures, places = shards.futures, cluster.beside(shards.futures)
            saves = [
                cluster.submit(folder.save_shard, futures[n], path, manifest.name(n), **places[n])
                for n in missing
            ]
            cluster.gather(saves)
            if not (
                missing := cluster.gather(cluster.submit(folder.save_manifest, path, manifest))
            ):
                return
        raise FileNotFoundError(
            f"a worker cannot see {manifest.name(missing[0])}, which another saved in {path}; "
            "expected a folder that all workers share, and that no other save keeps replacing"
        )

    @classmethod
    def load(cls, path: FilePath, *, mmap: bool = False, client: Client | None = None) -> Self:
        """Spread a saved folder's shards over however many workers there are.

        `mmap` is that of `Index.load`, and `client` that of `build`.
        """
        path, mmap = os.path.abspath(os.fsdecode(path)), as_flag(mmap, "mmap")
        cluster = Cluster(client)
        with cluster.closed_on_error():
            manifest = cluster.gather(cluster.submit(folder.load_manifest, path))
            cluster.install(Serving(os.path.join(path, manifest.name(0))))
            futures = [
                cluster.submit(folder.load_shard, path, manifest, number, mmap, **place)
                for number, place in enumerate(cluster.spread(len(manifest.counts)))
            ]
            shards = Shards(cluster, futures, manifest.counts, manifest.metric, manifest.certified)
            if not (manifest.calibration or manifest.certified):
                # Its shards have migrated. Under a new tag, the next save writes them anew.
                tag, measured = secrets.randbelow(folder.TAGS), MergedRecall.of_saved(shards)
                manifest = replace(manifest, tag=tag, calibration=measured)
            return cls._around(manifest, shards, [])

    def close(self) -> None:
        """Free the workers' memory, and stop the cluster if this index started it."""
        shards, self._open = self._open, None
        if shards is not None:
            for future in (*shards.futures, *self._kept):
                future.release()
            shards.cluster.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def _shards(self) -> Shards:
        """The shards, with a new attempt under way at any that could not be restored."""
        if self._open is None:
            raise ValueError("this ShardedIndex is closed")
        self._open.cluster.retry(self._open.futures)
        return self._open

    def __len__(self) -> int:
        return int(self._manifest.counts.sum())

    @property
    def shards(self) -> int:
        """The number of shards."""
        return len(self._manifest.counts)

    @property
    def dimensions(self) -> int:
        """The length of a vector."""
        return self._manifest.dimensions

    @property
    def metric(self) -> str:
        """The metric: "ip", "cosine" or "l2"."""
        return self._manifest.metric

    @property
    def store(self) -> str:
        """How vectors are kept: "float32", "float16" or "int8"."""
        return self._manifest.store

    @property
    def certified(self) -> bool:
        """Whether its recall is proven."""
        return self._manifest.certified

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a ShardedIndex lives on its cluster and cannot be pickled; use save")

    def __repr__(self) -> str:
        return (
            f"<alsh.dask.ShardedIndex: {len(self):,} items in {self.shards} shards, "
            f"{self.dimensions} dimensions, metric={self.metric!r}, store={self.store!r}>"
        )


def _held(shard: Shard, ids: Ids) -> Flags:
    return held_ids(shard.index, ids)


def _last_id(shard: Shard) -> int:
    return shard.greatest
