"""Reference queries: held out from every fit, and answered exactly."""

from dataclasses import dataclass, replace

import numpy as np

from alsh.calibration.calibrator import first_of_each
from alsh.index.data.store import VectorStore
from alsh.index.search.efforts import DEPTHS
from alsh.index.search.exact import search_exactly
from alsh.index.search.merging import higher_is_better
from alsh.kernels.common.scoring import COSINE, L2
from alsh.support.arrays import Matrix, Rows, Scores, Vectors
from alsh.support.checks import readonly

MAX_SAMPLE = 6000  # queries that are kept; more improve neither the codes nor the router
# There is a reference query for so many items, within limits. The most bound a recall@10 of 0.9 to
# about 0.01.
_ITEMS_A_QUERY, _MIN_REFERENCE, MAX_REFERENCE = 32, 400, 1000
DEEP_SHARE = 1 / 8  # of the queries are answered to the greatest depth, and the rest to the least
# An item is a copy of a query if its squared distance is under this share of the greatest among the
# query's best so many. So it still is one after rounding, or after its text was embedded again.
_COPY_SHARE, MAX_COPIES = 0.04, 64


def reference_count(items: int) -> int:
    return int(np.clip(items // _ITEMS_A_QUERY, _MIN_REFERENCE, MAX_REFERENCE))


def shuffled_sample(queries: Vectors, seed: int) -> Vectors:
    """A copy of as many distinct queries as a fit uses, in random order."""
    some = queries[np.random.default_rng(seed).permutation(len(queries))[: 4 * MAX_SAMPLE]]
    return some[first_of_each(some)[:MAX_SAMPLE]]


def split_sample(shuffled: Matrix, share: float, most: int) -> tuple[Matrix, Matrix]:
    """The part of a sample to fit on, and the `share` to hold out. A lone query serves as both."""
    count = min(most, int(np.ceil(share * len(shuffled))))
    return shuffled[count:] if len(shuffled) > 1 else shuffled, shuffled[:count]


def draw_reference(
    vectors: VectorStore, sample: Vectors, rng: np.random.Generator
) -> tuple[Vectors, Vectors, Rows]:
    """Queries to fit on, and those that are held out. Without a sample, items stand in, and the
    rows of the held-out ones are returned too."""
    most = reference_count(len(vectors))
    if len(sample):
        fitted, held = split_sample(sample, 0.5, most)
        return fitted, held.copy(), np.empty(0, np.int64)
    rows = rng.choice(len(vectors), min(len(vectors), MAX_SAMPLE), False)
    fitted, held = split_sample(rows, 0.5, most)
    queries = vectors.read(held)
    return vectors.read(fitted), queries[first_of_each(queries)], held


@dataclass(frozen=True)
class Answered:
    """Queries with the `rows` and `scores` of their answers, best and highest first.

    The `barred` rows are no answers. Missing places have the row -1.
    """

    queries: Vectors
    barred: Rows
    rows: Rows
    scores: Scores

    def __len__(self) -> int:
        return len(self.queries)

    def some(self, numbers: Rows | slice) -> "Answered":
        return Answered(*(array[numbers] for array in vars(self).values()))

    def renumbered(self, new_rows: Rows) -> "Answered":
        barred, rows = (np.where(one < 0, -1, new_rows[one]) for one in (self.barred, self.rows))
        return replace(self, barred=barred, rows=rows)

    def without(self, gone: Matrix) -> "Answered":
        """These queries with the answers that are marked `gone`, among the first few, barred
        too."""
        marks = np.zeros(self.rows.shape, bool)
        marks[:, : gone.shape[1]] = gone
        order, width = (
            np.argsort(marks, axis=1, kind="stable"),
            int(marks.sum(axis=1).max(initial=0)),
        )
        marks, rows, scores = (
            np.take_along_axis(one, order, 1) for one in (marks, self.rows, self.scores)
        )
        barred = np.where(marks, rows, -1)[:, rows.shape[1] - width :]
        rows, scores = np.where(marks, -1, rows), np.where(marks, -np.inf, scores)
        return Answered(self.queries, np.hstack([self.barred, barred]), rows, scores)

    @classmethod
    def joined(cls, parts: "list[Answered]") -> "Answered":
        def stacked(arrays: list[Matrix], filler: float) -> Matrix:
            width = max(array.shape[1] for array in arrays)
            return np.vstack(
                [
                    np.pad(one, [(0, 0), (0, width - one.shape[1])], constant_values=filler)
                    for one in arrays
                ]
            )

        fields = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(stacked, map(list, fields), (0, -1, -1, -np.inf)))


def answer(
    vectors: VectorStore, queries: Vectors, depth: int, threads: int, among: Rows | None = None
) -> Answered:
    """At least the best `depth` of each query, `among` some rows or all, that are not its copies.

    A query that is an item, or has been stored as one, finds that far more easily than an answer.
    """
    items, count = vectors.items(np.arange(len(vectors))), min(depth + MAX_COPIES, len(vectors))
    scores, rows = search_exactly(vectors, items, readonly(queries), count, threads, rows=among)
    found = Answered(queries, rows[:, :0], rows, higher_is_better(vectors.metric, scores))
    first = found.scores[:, : min(MAX_COPIES, count // 2)].astype(np.float64)
    gaps = -first if vectors.metric == L2 else 1 - first
    if vectors.metric not in (L2, COSINE):  # where only a query's direction counts
        lengths = [
            np.linalg.norm(vectors.read(column), axis=1) for column in rows[:, : first.shape[1]].T
        ]
        products = (
            np.reshape(lengths, first.shape[::-1]).T * np.linalg.norm(queries, axis=1)[:, None]
        )
        gaps = 1 - first / np.where(products > 0, products, 1)
    gaps = np.where(np.isfinite(gaps), gaps, np.nan)
    return found.without(
        gaps < _COPY_SHARE * np.fmax.reduce(gaps, axis=1, keepdims=True, initial=0)
    )


def deep_count(queries: int) -> int:
    """How many of some queries, the first, are answered to the greatest depth."""
    return int(np.ceil(DEEP_SHARE * queries))


def answer_reference(vectors: VectorStore, queries: Vectors, threads: int) -> Answered:
    """`answer`, to the greatest depth for the first few queries."""
    deep = deep_count(len(queries))
    parts = (queries[:deep], DEPTHS[-1] + 1), (queries[deep:], DEPTHS[0])
    return Answered.joined([answer(vectors, *part, threads) for part in parts])
