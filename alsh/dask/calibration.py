"""Which recall to ask of each shard, so that the merged answers have the one the caller names.

None is asked for less, since a topic or a filter can leave all of a query's answers in one shard.
That may still be too little. A shard's promise is an average over all queries, and where items are
sorted, those whose answers it holds may be its hardest. So the merged answers to held-out queries
are measured, and the calibrator chooses.
"""

from dataclasses import dataclass
from operator import getitem
from typing import Self

import numpy as np
from distributed import Future

from alsh.calibration.calibrator import Outcomes, cheapest, first_of_each, vouched_recalls
from alsh.dask.search import Shards
from alsh.dask.shard import Batch, Shard
from alsh.index.sharding import (
    MAX_REFERENCE,
    NO_FILTER,
    Answers,
    Filter,
    has_sample,
    higher_is_better,
    merged,
    reference_queries,
    true_answers,
)
from alsh.support.arrays import Matrix, Reals, Scores, Vectors

KS = (1, 10, 100)
LEVELS = (0.5, 0.7, 0.8, 0.9, 0.95, 0.975, 0.99, 0.997)


@dataclass(frozen=True)
class MergedRecall:
    """For each of `KS` and each of the `levels` asked of the shards: the merged recall, and the one
    that can be promised. `of_items` says that items stood in for queries."""

    levels: Reals
    recalls: Matrix
    bounds: Matrix
    of_items: bool = False

    @classmethod
    def measure(cls, shards: Shards, queries: Future, of_items: bool, threads: int) -> Self:
        """On distinct held-out `queries`, which stay on the workers, since they may be items."""
        cluster = shards.cluster
        if not any(cluster.gather(shards.each(_has_codes))):
            return cls(np.zeros(1), np.ones((len(KS), 1)), np.ones((len(KS), 1)))
        truths = shards.each(_truth, queries, threads)
        exact = [cluster.submit(getitem, truth, 0) for truth in truths]
        exact = cluster.narrowed(merged, exact, shards.metric, KS[-1])
        thresholds = cluster.submit(_thresholds, exact, shards.metric)
        depths, places = [shards.depth(k) for k in KS], cluster.beside(shards.futures)
        counts = [
            cluster.submit(_count_found, shard, queries, own, thresholds, depths, threads, **place)
            for shard, own, place in zip(shards.futures, truths, places, strict=True)
        ]
        found = _total(cluster.gather(cluster.narrowed(_total, counts)))
        shares = [np.minimum(rows / k, 1, dtype=float) for k, rows in zip(KS, found, strict=True)]
        bounds = [vouched_recalls([Outcomes(rows, k)]) for k, rows in zip(KS, shares, strict=True)]
        return cls(np.array(LEVELS), np.mean(shares, axis=2), np.array(bounds), of_items)

    @classmethod
    def of_saved(cls, shards: Shards) -> Self:
        """Measured on queries that the shards supply, for those that an older release saved."""
        cluster, first = shards.cluster, shards.futures[0]
        of_items = not cluster.gather(cluster.submit(_has_sample, first))
        if of_items:
            parts = shards.each(_queries, MAX_REFERENCE / shards.counts.sum())
        else:  # all have the same sample
            parts = [cluster.submit(_queries, first, MAX_REFERENCE)]
        threads = cluster.threads_each(len(shards.counts))
        return cls.measure(shards, cluster.submit(distinct_rows, parts), of_items, threads)

    def level(self, k: int, recall: float) -> float:
        """The recall to ask of each shard: between two of `KS`, enough for both."""
        after = int(np.searchsorted(KS, min(k, KS[-1])))
        nearest = self.bounds[after - (KS[after] > k) : after + 1]
        return max(recall, *(self._needed(bounds, recall) for bounds in nearest))

    def _needed(self, bounds: Reals, recall: float) -> float:
        if (at := int(cheapest(bounds, np.array(recall)))) >= 0:
            return float(self.levels[at])
        # Beyond what was measured, the shards' misses must shrink as the whole's are to.
        return float(1 - (1 - recall) / (1 - bounds[-1]) * (1 - self.levels[-1]))

    def expected(self, k: int, level: float) -> float:
        """The merged recall when each shard is asked for `level`, interpolated between `KS`."""
        levels = np.append(self.levels, 1)
        recalls = [np.interp(level, levels, np.append(row, 1)) for row in self.recalls]
        return float(np.interp(np.log(k), np.log(KS), recalls))


def distinct_rows(parts: list[Vectors]) -> Vectors:
    rows = np.vstack(parts)
    return rows[first_of_each(rows)]


def _has_codes(shard: Shard) -> bool:
    return shard.index.bits > 0


def _has_sample(shard: Shard) -> bool:
    return has_sample(shard.index)


def _queries(shard: Shard, for_each_item: float) -> Vectors:
    return reference_queries(shard.index)[: int(np.ceil(for_each_item * len(shard.index)))]


def _truth(shard: Shard, queries: Vectors, threads: int) -> tuple[Answers, Filter]:
    return true_answers(shard.index, queries, KS[-1], threads)


def _thresholds(parts: list[Answers], metric: str) -> Scores:
    """Each query's true k-th score for each of `KS`."""
    return merged(parts, metric, KS[-1])[0][:, np.array(KS) - 1].T


def _count_found(
    shard: Shard,
    queries: Vectors,
    truth: tuple[Answers, Filter],
    thresholds: Scores,
    depths: list[int],
    threads: int,
) -> Matrix:
    """How many of each query's true best k this shard finds: `KS` × `LEVELS` × queries."""
    found, metric = np.empty((len(KS), len(LEVELS), len(queries)), np.float32), shard.index.metric
    for counts, k, depth, threshold in zip(found, KS, depths, thresholds, strict=True):
        least = higher_is_better(metric, threshold)[:, None]
        for row, level in zip(counts, LEVELS, strict=True):
            batch = Batch(queries, truth[1], level, threads)
            answers = shard.search(batch, NO_FILTER, depth)
            if depth < k:
                answers = shard.deepen(batch, NO_FILTER, k, answers, threshold)
            row[:] = np.sum(higher_is_better(metric, answers[0]) >= least, axis=1)
    return found


def _total(counts: list[Matrix]) -> Matrix:
    return np.sum(counts, axis=0)
