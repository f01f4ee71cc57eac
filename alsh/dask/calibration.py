"""Which recall to ask of each shard, so that the merged answers have the one the caller names.

A shard's own promise is about its best k, averaged over all queries. Only some of those are among
the best k overall. Where items are spread at random these are the shard's very best, which it
hardly misses, so less effort does. Where they are sorted, they belong to particular queries, which
may be the shard's hardest. So the merged recall is measured, on queries that no shard has seen.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from distributed import Future

from alsh.dask.search import Shards
from alsh.dask.shard import Batch, Limits, Shard, goodness, merged
from alsh.index.recall.calibration import lower_bound
from alsh.index.recall.curves import KS
from alsh.support.checks import Array

LEVELS = (0.3, 0.5, 0.64, 0.74, 0.81, 0.865, 0.9, 0.93, 0.95, 0.965, 0.975, 0.983, 0.99)
MAX_VALIDATION = 1000


@dataclass(frozen=True)
class ValidationQueries:
    """Held-out queries. Where items stand in for them, `own` has their ids, and otherwise -1."""

    queries: Array
    own: Array


@dataclass(frozen=True)
class Calibration:
    """For each of `KS` and each of the `levels` asked of the shards: the merged recall, and a
    lower confidence bound on it."""

    levels: Array
    recalls: Array
    bounds: Array

    @classmethod
    def exact(cls) -> Self:
        """For shards so small that they always search exactly."""
        return cls(np.ones(1), np.ones((len(KS), 1)), np.ones((len(KS), 1)))

    @classmethod
    def measure(cls, shards: Shards, validation: Future, threads: int) -> Self:
        """`probes` stay on the workers, since they may be items."""
        cluster, most = shards.cluster, max(KS) + 1
        exact = shards.each(_exact, validation, threads)
        exact = cluster.narrowed(merged, exact, shards.metric, most)
        thresholds = cluster.submit(_thresholds, exact, shards.metric, validation)
        depths = [shards.depth(k) for k in KS]
        counts = shards.each(_count_found, validation, thresholds, depths, threads)
        found = _total(cluster.gather(cluster.narrowed(_total, counts)))
        shares = [np.minimum(rows / k, 1, dtype=float) for k, rows in zip(KS, found, strict=True)]
        bounds = [[lower_bound(row, k) for row in rows] for k, rows in zip(KS, shares, strict=True)]
        return cls(np.array(LEVELS), np.mean(shares, axis=2), np.array(bounds))

    def level(self, k: int, recall: float, filtered: bool) -> float:
        """The recall to ask of each shard.

        A filter can leave every answer in one shard, so then none is asked for less than `recall`.
        """
        least = recall if filtered or recall == 1 or k > KS[-1] else 0.0
        return max(least, *(self._climb(bounds, recall) for bounds in self.bounds[_around(k)]))

    def _climb(self, bounds: Array, recall: float) -> float:
        if (bounds >= recall).any():
            return float(self.levels[np.argmax(bounds >= recall)])
        # Beyond what the probes can show, the shards' misses must shrink as the whole's are to.
        shrink = (1 - recall) / (1 - bounds[-1])
        return max(float(1 - shrink * (1 - self.levels[-1])), recall)

    def expected(self, k: int, level: float) -> float:
        """The merged recall when each shard is asked for `level`, interpolated between `KS`."""
        levels = np.append(self.levels, 1)
        recalls = [np.interp(level, levels, np.append(row, 1)) for row in self.recalls]
        return float(np.interp(np.log(k), np.log(KS), recalls))


def _around(k: int) -> slice:
    """The nearest of `KS` on either side."""
    above = min(int(np.searchsorted(KS, k)), len(KS) - 1)
    return slice(above - (k < KS[above]), above + 1)


def _exact(shard: Shard, validation: ValidationQueries, threads: int) -> tuple[Array, Array]:
    return shard.search(Batch(validation.queries, None, 1.0, threads), Limits(), max(KS) + 1)


def _thresholds(
    parts: list[tuple[Array, Array]], metric: str, validation: ValidationQueries
) -> Array:
    """Each probe's true k-th score for each of `KS`, not counting the probe itself."""
    scores, ids = merged(parts, metric, max(KS) + 1)
    others = np.argsort(ids == validation.own[:, None], axis=1, kind="stable")
    return np.take_along_axis(scores, others[:, np.array(KS) - 1], axis=1).T


def _count_found(
    shard: Shard, validation: ValidationQueries, thresholds: Array, depths: list[int], threads: int
) -> Array:
    """How many of each probe's true best k this shard finds: `KS` × `LEVELS` × probes.

    An item is too easy a query for its own shard, whose cells were drawn around it. Such a probe
    is credited with what the shard promises for its items instead.
    """
    index = shard.index
    home = np.array([own in index for own in validation.own.tolist()])
    scores, ids = _exact(
        shard, ValidationQueries(validation.queries[home], validation.own[home]), threads
    )
    others = np.where(ids == validation.own[home, None], -np.inf, goodness(index.metric, scores))
    found = np.empty((len(KS), len(LEVELS), len(home)), np.float32)
    for counts, k, depth, threshold in zip(found, KS, depths, thresholds[:, :, None], strict=True):
        least = goodness(index.metric, threshold)
        held = np.minimum(np.sum(others >= least[home], axis=1), k)
        for row, level in zip(counts, LEVELS, strict=True):
            batch = Batch(validation.queries[~home], None, level, threads)
            answers = shard.search(batch, Limits(), depth)
            if depth < k:
                answers = shard.deepen(batch, Limits(), k, answers, threshold[~home, 0])
            row[~home] = np.sum(goodness(index.metric, answers[0]) >= least[~home], axis=1)
            row[home] = held * (level if index.expected_recall(k, recall=level) < 1 else 1)
    return found


def _total(counts: list[Array]) -> Array:
    return np.sum(counts, axis=0)
