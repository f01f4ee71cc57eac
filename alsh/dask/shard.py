"""One shard, as a worker holds it, and the searches that it answers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from alsh.index.sharding import (
    Answers,
    Filter,
    Index,
    Listed,
    higher_is_better,
    merged,
    search_shard,
    search_shard_within,
)
from alsh.support.arrays import Ids, Rows, Scores, Vectors
from alsh.support.checks import readonly


@dataclass(frozen=True)
class Batch:
    """Checked queries, the part of the filter that differs among them, and what each shard is
    asked. The part that all share travels to the workers only once."""

    queries: Vectors
    each: Filter
    recall: float
    threads: int

    @property
    def rows(self) -> Vectors:
        """The queries, contiguous and aligned again after their journey."""
        return readonly(self.queries)

    def only(self, rows: Rows) -> Self:
        return replace(self, queries=self.queries[rows], each=self.each.for_queries(rows))


class Shard:
    """An index that never changes. `path` names its file if that is mapped."""

    def __init__(self, index: Index, path: str | None = None) -> None:
        self.index, self._path = index, path
        ids = index.ids
        self.least, self.greatest = int(ids[0]), int(ids[-1])

    def __sizeof__(self) -> int:
        """Dask weighs this when it chooses between moving a task and moving its data."""
        memory = self.index.memory()
        return sum(memory.values()) - (memory["vectors"] if self._path else 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return (_mapped, (self._path,)) if self._path else (Shard, (self.index,))

    def _own(self, ids: Any) -> Ids | None:
        if ids is None:
            return None
        return ids[np.searchsorted(ids, self.least) : np.searchsorted(ids, self.greatest, "right")]

    def _filter(self, batch: Batch, shared: Filter) -> Filter:
        """The whole filter. `shared` has ascending ids, of which most belong to other shards."""
        return batch.each._replace(allow=self._own(shared.allow), exclude=self._own(shared.exclude))

    def search(self, batch: Batch, shared: Filter, k: int) -> Answers:
        """The best k, in fewer columns if the shard has fewer items."""
        k, only = min(k, len(self.index)), self._filter(batch, shared)
        return search_shard(self.index, batch.rows, k, only, batch.recall, batch.threads)

    def deepen(
        self, batch: Batch, shared: Filter, k: int, own: Answers, thresholds: Scores
    ) -> Answers:
        """This shard's `own` answers, with k for each query where even the last of them reaches
        the k-th score of all shards, its threshold. Elsewhere it has nothing more to offer."""
        scores, ids = own
        metric = self.index.metric
        reaches = higher_is_better(metric, scores[:, -1]) >= higher_is_better(metric, thresholds)
        rows = np.flatnonzero(reaches & (ids[:, -1] >= 0))
        if not len(rows):
            return own
        deeper = self.search(batch.only(rows), shared, k)
        scores, ids = merged([own], metric, deeper[1].shape[1])
        scores[rows], ids[rows] = deeper
        return scores, ids

    def search_within(self, batch: Batch, shared: Filter, threshold: float) -> Listed:
        """Each result's query, score and id."""
        offsets, scores, ids = search_shard_within(
            self.index,
            batch.rows,
            threshold,
            self._filter(batch, shared),
            batch.recall,
            batch.threads,
        )
        return np.repeat(np.arange(len(batch.queries)), np.diff(offsets)), scores, ids


def _mapped(path: str) -> Shard:
    return Shard(Index.load(path, mmap=True), path)
