"""Held-out queries with their exact answers."""

from dataclasses import dataclass, replace

import numpy as np

from alsh.index.data.table import as_items
from alsh.index.search.exact import search_exactly
from alsh.index.search.requests import excluding_matrix
from alsh.kernels.common.scoring import L2, Request
from alsh.support.checks import Array

MAX_SAMPLE = 6000
MAX_VALIDATION = 1500
DEPTH = 100


def higher_is_better(metric: int, scores: Array) -> Array:
    return -scores if metric == L2 else scores


@dataclass(frozen=True)
class ValidationQueries:
    """`rows` and `scores` are each query's answers, best and highest first.

    A query that is itself an item must not find itself: `own` has a column with its row, or none.
    """

    queries: Array
    own: Array
    rows: Array
    scores: Array

    @classmethod
    def answered(
        cls, metric: int, vectors: Array, queries: Array, own: Array, depth: int, threads: int
    ) -> "ValidationQueries":
        items = as_items(metric, vectors, np.arange(len(vectors)))
        depth = min(depth, len(vectors) - own.shape[1])
        scores, rows = search_exactly(items, excluding_matrix(queries, own), depth, threads)
        return cls(queries, own, rows, higher_is_better(metric, scores))

    def first(self, count: int) -> "ValidationQueries":
        return ValidationQueries(
            self.queries[:count], self.own[:count], self.rows[:count], self.scores[:count]
        )

    def renumbered(self, new_rows: Array) -> "ValidationQueries":
        return replace(self, own=new_rows[self.own], rows=new_rows[self.rows])

    def request(self, skip: int = 0) -> Request:
        """The queries, each excluding its own row and its best `skip` answers."""
        return excluding_matrix(self.queries, np.hstack([self.own, self.rows[:, :skip]]))


def draw_validation(
    vectors: Array, sample: Array, rng: np.random.Generator
) -> tuple[Array, Array, Array]:
    """Queries to fit on, queries to hold out, and the `own` rows of those.

    The sample is in random order. Without one, items stand in for queries.
    """
    source, rows = sample, np.arange(len(sample))
    if not len(sample):
        source, rows = vectors, rng.choice(len(vectors), min(len(vectors), MAX_SAMPLE), False)
    count = min(MAX_VALIDATION, -(-len(rows) // 2))
    held, fitted = rows[:count], rows[count:] if len(rows) > 1 else rows
    own = held[:, None][:, : int(not len(sample) and len(vectors) > 1)]
    return source[fitted].astype(np.float32), source[held].astype(np.float32), own
