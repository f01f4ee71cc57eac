"""Validation queries: held out from every fit, and answered exactly."""

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from alsh.index.data.store import VectorStore
from alsh.index.search.exact import search_exactly
from alsh.index.search.merging import higher_is_better
from alsh.index.search.requests import excluding_matrix
from alsh.kernels.common.scoring import L2, Request
from alsh.support.checks import Array
from alsh.support.metrics import TIE, unit_rows

MAX_SAMPLE = 6000  # queries that are kept; more improve neither the codes nor the router
MAX_VALIDATION = 1500  # bounds a recall@10 of 0.9 to about 0.01
DEPTH = 100  # exact answers for each: the largest k that is calibrated
# A query is a copy of the answer that lies under this share as far from it as the median of its
# best few. So it still is one after rounding, or after its text was embedded again.
_COPY_SHARE, _COPY_DEPTH = 0.25, 10


def measured_recall(
    metric: int | str, found: tuple[Array, Array], exact: tuple[Array, Array]
) -> float:
    """The share of the `exact` scores and ids that were `found`. A tie with the last counts."""
    scores, true = (np.atleast_2d(higher_is_better(metric, one[0])) for one in (found, exact))
    real = np.atleast_2d(exact[1]) >= 0
    if not len(real):
        raise ValueError("queries has no rows; expected some to measure the recall on")
    last = np.where(real, true, np.inf).min(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):  # a query that no item is left for has no last score
        right = (np.atleast_2d(found[1]) >= 0) & (scores >= last - TIE * np.abs(last))
    return float(right.sum() / real.sum()) if real.any() else 1.0


def warn_unmeasured(reason: str) -> None:
    """For the caller of `expected_recall`."""
    warnings.warn(
        f"expected_recall was not measured on your queries, since {reason}. "
        "Use measure_recall(queries) to check it.",
        stacklevel=3,
    )


class HeldOut(NamedTuple):
    """Queries. One that is an item must not find itself, which is far easier than a search.

    If there are any, `own` has a column that names those items, and holds -1 for other queries.
    """

    queries: Array
    own: Array

    @classmethod
    def foreign(cls, queries: Array) -> "HeldOut":
        """Queries of which none is known to be an item."""
        return cls(queries, np.empty((len(queries), 0), np.int64))


def split_sample(shuffled: Array, share: float, most: int) -> tuple[Array, Array]:
    """The part of a sample to fit on, and the `share` to hold out. A lone query serves as both."""
    count = min(most, int(np.ceil(share * len(shuffled))))
    return shuffled[count:] if len(shuffled) > 1 else shuffled, shuffled[:count]


def draw_validation(
    vectors: VectorStore, sample: Array, rng: np.random.Generator
) -> tuple[Array, HeldOut]:
    """Queries to fit on, and the half that is held out. Without a sample, items stand in."""
    if len(sample):
        fitted, held = split_sample(sample, 0.5, MAX_VALIDATION)
        return fitted, HeldOut.foreign(held.copy())
    rows = rng.choice(len(vectors), min(len(vectors), MAX_SAMPLE), False)
    fitted, held = split_sample(rows, 0.5, MAX_VALIDATION)
    return vectors.read(fitted), HeldOut(vectors.read(held), held[:, None][:, : len(vectors) - 1])


@dataclass(frozen=True)
class ValidationQueries:
    """Held-out queries with the `rows` and `scores` of their answers, best and highest first."""

    queries: Array
    own: Array
    rows: Array
    scores: Array

    @classmethod
    def answered(
        cls, vectors: VectorStore, held: HeldOut, depth: int, threads: int
    ) -> "ValidationQueries":
        depth, request = min(depth, len(vectors) - held.own.shape[1]), excluding_matrix(*held)
        scores, rows = search_exactly(vectors, np.arange(len(vectors)), request, depth, threads)
        return cls(*held, rows, higher_is_better(vectors.metric, scores))

    @classmethod
    def without_copies(
        cls, vectors: VectorStore, held: HeldOut, threads: int
    ) -> "ValidationQueries":
        """`DEPTH` answers. Users often pass items as their sample, so `own` is looked for."""
        if held.own.size:
            return cls.answered(vectors, held, DEPTH, threads)
        deep = cls.answered(vectors, held, DEPTH + 1, threads)
        own = deep.copied(vectors)[:, None]
        if (own < 0).all():
            return replace(deep, rows=deep.rows[:, :DEPTH], scores=deep.scores[:, :DEPTH])
        kept = deep.rows != own
        kept[kept.all(axis=1), -1] = False
        rows, scores = (one[kept].reshape(len(own), -1) for one in (deep.rows, deep.scores))
        return cls(held.queries, own, rows, scores)

    def copied(self, vectors: VectorStore) -> Array:
        """The row that each query is a copy of, or -1. Only L2 depends on a query's length."""

        def placed(points: Array) -> Array:
            return points.astype(float) if vectors.metric == L2 else unit_rows(points)

        queries, best = placed(self.queries), self.rows[:, :_COPY_DEPTH]
        gaps = np.column_stack(
            [np.linalg.norm(placed(vectors.read(rows)) - queries, axis=1) for rows in best.T]
        )
        nearest = best[np.arange(len(best)), gaps.argmin(axis=1)]
        return np.where(gaps.min(axis=1) < _COPY_SHARE * np.median(gaps, axis=1), nearest, -1)

    def first(self, count: int) -> "ValidationQueries":
        return self.some(slice(count))

    def some(self, numbers: Array | slice) -> "ValidationQueries":
        return ValidationQueries(*(array[numbers] for array in vars(self).values()))

    def renumbered(self, new_rows: Array) -> "ValidationQueries":
        own = np.where(self.own < 0, -1, new_rows[self.own])
        return replace(self, own=own, rows=new_rows[self.rows])

    def request(self) -> Request:
        """The queries, each excluding its own row."""
        return excluding_matrix(self.queries, self.own)
