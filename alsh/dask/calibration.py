"""Which recall to ask of each shard, so that the merged answers have the one the caller names.

A shard's own promise is about its best k, averaged over all queries. Only some of those are among
the best k overall. Where items are spread at random these are the shard's very best, which it
hardly misses, so a lower recall does. Where they are sorted, they belong to particular queries,
which may be the shard's hardest. So the merged recall is measured, on queries that no shard saw.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from distributed import Future

from alsh.dask.search import Shards
from alsh.dask.shard import Batch, Shard
from alsh.index.sharding import (
    KS,
    NO_FILTER,
    Filter,
    HeldOut,
    copied_ids,
    higher_is_better,
    lower_bound,
    merged,
    nearest_ks,
)
from alsh.support.checks import Array

LEVELS = (0.3, 0.5, 0.64, 0.74, 0.81, 0.865, 0.88, 0.9, 0.93, 0.95, 0.965, 0.975, 0.983, 0.99)
MAX_VALIDATION = 1000


@dataclass(frozen=True)
class Calibration:
    """For each of `KS` and each of the `levels` asked of the shards: the merged recall, and a
    lower confidence bound on it. `of_items` says that items stood in for queries."""

    levels: Array
    recalls: Array
    bounds: Array
    of_items: bool = False

    @classmethod
    def exact(cls) -> Self:
        """For shards so small that they always search exactly."""
        return cls(np.ones(1), np.ones((len(KS), 1)), np.ones((len(KS), 1)))

    @classmethod
    def measure(cls, shards: Shards, validation: Future, of_items: bool, threads: int) -> Self:
        """`validation`, a `HeldOut`, stays on the workers, since its queries may be items."""
        cluster, most = shards.cluster, max(KS)
        if not of_items:
            copies = cluster.narrowed(_any_copy, shards.each(_copies, validation, threads))
            validation = cluster.submit(_with_copies, validation, copies)
        exact = shards.each(_exact, validation, threads)
        exact = cluster.narrowed(merged, exact, shards.metric, most)
        thresholds = cluster.submit(_thresholds, exact, shards.metric)
        depths = [shards.depth(k) for k in KS]
        counts = shards.each(_count_found, validation, thresholds, depths, threads)
        found = _total(cluster.gather(cluster.narrowed(_total, counts)))
        shares = [np.minimum(rows / k, 1, dtype=float) for k, rows in zip(KS, found, strict=True)]
        bounds = [[lower_bound(row, k) for row in rows] for k, rows in zip(KS, shares, strict=True)]
        return cls(np.array(LEVELS), np.mean(shares, axis=2), np.array(bounds), of_items)

    def level(self, k: int, recall: float, filtered: bool) -> float:
        """The recall to ask of each shard.

        A filter can leave every answer in one shard, so then none is asked for less than `recall`.
        """
        least = recall if filtered or recall == 1 or k > KS[-1] else 0.0
        return max(least, *(self._climb(bounds, recall) for bounds in self.bounds[nearest_ks(k)]))

    def _climb(self, bounds: Array, recall: float) -> float:
        if (bounds >= recall).any():
            return float(self.levels[np.argmax(bounds >= recall)])
        # Beyond what was measured, the shards' misses must shrink as the whole's are to.
        shrink = (1 - recall) / (1 - bounds[-1])
        return max(float(1 - shrink * (1 - self.levels[-1])), recall)

    def expected(self, k: int, level: float) -> float:
        """The merged recall when each shard is asked for `level`, interpolated between `KS`."""
        levels = np.append(self.levels, 1)
        recalls = [np.interp(level, levels, np.append(row, 1)) for row in self.recalls]
        return float(np.interp(np.log(k), np.log(KS), recalls))


def _copies(shard: Shard, validation: HeldOut, threads: int) -> Array:
    return copied_ids(shard.index, validation.queries, threads)


def _any_copy(parts: list[Array]) -> Array:
    return np.max(parts, axis=0)


def _with_copies(validation: HeldOut, parts: list[Array]) -> HeldOut:
    return validation._replace(own=_any_copy(parts)[:, None])


def _batch(validation: HeldOut, recall: float, threads: int) -> Batch:
    own = validation.own[:, 0] if validation.own.size else None
    return Batch(validation.queries, Filter(own=own), recall, threads)


def _exact(shard: Shard, validation: HeldOut, threads: int) -> tuple[Array, Array]:
    return shard.search(_batch(validation, 1.0, threads), NO_FILTER, max(KS))


def _thresholds(parts: list[tuple[Array, Array]], metric: str) -> Array:
    """Each query's true k-th score for each of `KS`."""
    return merged(parts, metric, max(KS))[0][:, np.array(KS) - 1].T


def _count_found(
    shard: Shard, validation: HeldOut, thresholds: Array, depths: list[int], threads: int
) -> Array:
    """How many of each query's true best k this shard finds: `KS` × `LEVELS` × queries."""
    found = np.empty((len(KS), len(LEVELS), len(validation.queries)), np.float32)
    for counts, k, depth, threshold in zip(found, KS, depths, thresholds, strict=True):
        least = higher_is_better(shard.index.metric, threshold)[:, None]
        for row, level in zip(counts, LEVELS, strict=True):
            batch = _batch(validation, level, threads)
            answers = shard.search(batch, NO_FILTER, depth)
            if depth < k:
                answers = shard.deepen(batch, NO_FILTER, k, answers, threshold)
            row[:] = np.sum(higher_is_better(shard.index.metric, answers[0]) >= least, axis=1)
    return found


def _total(counts: list[Array]) -> Array:
    return np.sum(counts, axis=0)
