"""One shard, as a worker holds it, and the searches that it answers."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from alsh.index.index import Index
from alsh.support.checks import Array

Answers = tuple[Array, Array]


@dataclass(frozen=True)
class Batch:
    """Checked queries, perhaps with the ids that each excludes, and what each shard is asked."""

    queries: Array
    barred: list[Array] | None
    recall: float
    threads: int

    def only(self, rows: Array) -> Self:
        barred = None if self.barred is None else [self.barred[row] for row in rows]
        return replace(self, queries=self.queries[rows], barred=barred)


@dataclass(frozen=True)
class Limits:
    """The ascending ids that all queries allow and exclude."""

    allow: Array | None = None
    exclude: Array | None = None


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

    def _own(self, ids: Array | None) -> Array | None:
        if ids is None:
            return None
        return ids[np.searchsorted(ids, self.least) : np.searchsorted(ids, self.greatest, "right")]

    def _options(self, batch: Batch, limits: Limits) -> dict[str, Any]:
        exclude = self._own(limits.exclude) if batch.barred is None else batch.barred
        params = {"recall": batch.recall, "threads": batch.threads}
        return params | {"allow": self._own(limits.allow), "exclude": exclude}

    def search(self, batch: Batch, limits: Limits, k: int) -> Answers:
        """The best k, in fewer columns if the shard has fewer items."""
        k = min(k, len(self.index))
        return self.index.search(batch.queries, k, **self._options(batch, limits))

    def deepen(
        self, batch: Batch, limits: Limits, k: int, own: Answers, thresholds: Array
    ) -> Answers:
        """This shard's `own` answers, with k for each query where even the last of them reaches
        the bar, which is the k-th score of all shards. Elsewhere it has nothing more to offer."""
        scores, ids = own
        metric = self.index.metric
        reaches = goodness(metric, scores[:, -1]) >= goodness(metric, thresholds)
        rows = np.flatnonzero(reaches & (ids[:, -1] >= 0))
        if not len(rows):
            return own
        deeper = self.search(batch.only(rows), limits, k)
        scores, ids = merged([own], metric, deeper[1].shape[1])
        scores[rows], ids[rows] = deeper
        return scores, ids

    def search_within(self, batch: Batch, limits: Limits, threshold: float) -> tuple[Array, ...]:
        """Each result's query, score and id."""
        options = self._options(batch, limits)
        offsets, scores, ids = self.index.search_within(batch.queries, threshold, **options)
        return np.repeat(np.arange(len(batch.queries)), np.diff(offsets)), scores, ids


def _mapped(path: str) -> Shard:
    return Shard(Index.load(path, mmap=True), path)


def goodness(metric: str, scores: Array) -> Array:
    """Scores with their sign turned where that makes higher better."""
    return -scores if metric == "l2" else scores


def merged(parts: list[Answers], metric: str, k: int) -> Answers:
    """The best k of several shards' answers, ordered and filled up as `Index.search` does."""
    scores, ids = map(np.hstack, zip(*parts, strict=True))
    order = np.lexsort((ids, -goodness(metric, scores)))[:, :k]
    missing = (0, 0), (0, k - order.shape[1])
    worst = np.inf if metric == "l2" else -np.inf
    return (
        np.pad(np.take_along_axis(scores, order, axis=1), missing, constant_values=worst),
        np.pad(np.take_along_axis(ids, order, axis=1), missing, constant_values=-1),
    )
