"""Sending queries to every shard, and merging what comes back.

An answer is a task that depends on all the shards, so Dask delivers it whole or not at all.
"""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed import Future

from alsh.dask.cluster import Cluster
from alsh.dask.shard import Batch, Shard
from alsh.index.sharding import NO_FILTER, Answers, Filter, IdFilter, Listed, merged
from alsh.support.arrays import Ids, Rows, Scores, Vectors

_MAX_QUERIES, _MAX_RESULTS = 4096, 1 << 20  # in a batch
_IN_FLIGHT = 2  # batches, so that workers search one while another travels
_LEAST_DEPTH = 10  # asking a shard for fewer saves nothing


@dataclass(frozen=True)
class Shards:
    """Shards on a cluster, with the number of items in each."""

    cluster: Cluster
    futures: list[Future]
    counts: Rows
    metric: str
    certified: bool

    def each(self, task: Callable[..., Any], *arguments: Any) -> list[Future]:
        """`task(shard, *arguments)` where each shard is."""
        places = zip(self.futures, self.cluster.beside(self.futures), strict=True)
        return [self.cluster.submit(task, shard, *arguments, **place) for shard, place in places]

    def depth(self, k: int) -> int:
        """How many to ask each shard for at first: its share of the best k, and four deviations.

        A miss among those few can hide that a shard has more, so certified ones are asked for k.
        """
        share = k * self.counts.max() / self.counts.sum()
        depth = max(int(share + 4 * np.sqrt(share)) + 1, _LEAST_DEPTH)
        return depth if 2 * depth <= k and not self.certified else k

    def best(self, queries: Vectors, k: int, only: Filter, recall: float, threads: int) -> Answers:
        """The best k of the answers that the shards give when each is asked for `recall`."""
        scores, ids = np.empty((len(queries), k), np.float32), np.empty((len(queries), k), np.int64)
        size = int(np.clip(_MAX_RESULTS // k, 1, _MAX_QUERIES))
        shared = self._shared(only)
        batches = _batches(queries, only, size, recall, threads)
        for start, parts in self._in_turn(batches, lambda batch: self._best(batch, shared, k)):
            span = slice(start, start + size)
            scores[span], ids[span] = merged(parts, self.metric, k)
        return scores, ids

    def _best(self, batch: Future, shared: Future | Filter, k: int) -> list[Future]:
        cluster, depth = self.cluster, self.depth(k)
        parts = self.each(Shard.search, batch, shared, depth)
        if depth < k:
            few = cluster.narrowed(merged, parts, self.metric, k)
            thresholds = cluster.submit(_thresholds, few, self.metric, k)
            parts = [
                cluster.submit(Shard.deepen, shard, batch, shared, k, own, thresholds, **place)
                for shard, own, place in zip(
                    self.futures, parts, cluster.beside(self.futures), strict=True
                )
            ]
        return cluster.narrowed(merged, parts, self.metric, k)

    def within(
        self, queries: Vectors, threshold: float, only: Filter, recall: float, threads: int
    ) -> Iterator[Listed]:
        """Parts that list the query, score and id of all that is found within `threshold`."""
        shared = self._shared(only)
        answered = self._in_turn(
            _batches(queries, only, _MAX_QUERIES, recall, threads),
            lambda batch: self.each(Shard.search_within, batch, shared, threshold),
        )
        return ((start + one[0], *one[1:]) for start, parts in answered for one in parts)

    def _shared(self, only: Filter) -> Future | Filter:
        shared = Filter(_ascending(only.allow), _ascending(only.exclude))
        return self.cluster.share(shared) if shared.restricts else NO_FILTER

    def _in_turn(
        self, batches: Iterator[tuple[int, Batch]], submit: Callable[[Future], list[Future]]
    ) -> Iterator[tuple[int, Any]]:
        running: deque[tuple[int, list[Future]]] = deque()
        for start, batch in batches:
            running.append((start, submit(self.cluster.share(batch))))
            if len(running) == _IN_FLIGHT:
                yield self.cluster.gather(running.popleft())
        yield from map(self.cluster.gather, running)


def _ascending(ids: Ids | IdFilter | None) -> Ids | None:
    if isinstance(ids, IdFilter):
        return ids.ids
    return None if ids is None else np.sort(ids)


def _thresholds(parts: list[Answers], metric: str, k: int) -> Scores:
    return merged(parts, metric, k)[0][:, -1].copy()


def _batches(
    queries: Vectors, only: Filter, size: int, recall: float, threads: int
) -> Iterator[tuple[int, Batch]]:
    """Each batch with its first query's number. No queries make one empty batch."""
    each = Filter(pairs=only.pairs)
    for start in range(0, max(len(queries), 1), size):
        some = queries[start : start + size]
        yield start, Batch(some, each.for_queries(start + np.arange(len(some))), recall, threads)
