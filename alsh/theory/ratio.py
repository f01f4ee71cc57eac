"""The best α of a small matrix, exactly, with a hash family that attains it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from alsh.codes.embedding import Embedding, draw_codes
from alsh.factor.units import in_units
from alsh.support.checks import Array
from alsh.theory.labellings import (
    as_cluster_count,
    best_few,
    cheapest_mixture,
    distinct_rows,
    labellings,
    most_things,
)

MAX_ENTRIES = 150


@dataclass(frozen=True, eq=False)
class ClusterRatio:
    """An optimal ALSH: with probability `weights[t]`, hash by `row_labels[t]`, `column_labels[t]`.

    With K(i, j) = +1 where the labels of row i and column j are equal, else -1,
    `alpha * E[K] - theta == sim`, and no family with `n_clusters` labels has a smaller alpha.
    """

    alpha: float
    theta: float
    n_clusters: int | None
    weights: Array = field(repr=False)
    row_labels: Array = field(repr=False)
    column_labels: Array = field(repr=False)

    def expected(self) -> Array:
        """`alpha * E[K] - theta`, from the mixture: `sim`, up to rounding."""
        mixture = zip(self.weights, self.row_labels, self.column_labels, strict=True)
        together = sum(weight * (rows[:, None] == columns) for weight, rows, columns in mixture)
        return self.alpha * (2 * np.asarray(together) - 1) - self.theta

    def sample(self, bits: int, *, seed: int = 0) -> Embedding:
        """Unbiased binary codes of independent bits.

        Beyond two clusters each label gets a random sign, which doubles the codes' alpha.
        """
        labels = np.hstack([self.row_labels, self.column_labels])
        binary = self.n_clusters == 2

        def draw(generator: np.random.Generator, count: int) -> Array:
            chosen = labels[generator.choice(len(labels), count, p=self.weights)]
            signs = generator.choice([-1, 1], (count, 1 if binary else labels.max() + 1))
            if binary:
                signs = signs * [1, -1]
            return np.take_along_axis(signs, chosen, axis=1).T

        shape = self.row_labels.shape[1], self.column_labels.shape[1]
        extra = 0.0 if binary else self.alpha
        return draw_codes(draw, shape, self.alpha + extra, self.theta + extra, bits, seed)


def cluster_ratio(sim: Any, *, n_clusters: int | None = 2, center: bool = True) -> ClusterRatio:
    """The least α of any ALSH for `sim` with `n_clusters` hash values (None: unlimited).

    This is a linear programme over all biclusterings. Once repeated rows and columns are left out,
    it takes at most 150 entries, and beyond two clusters a shorter side of 10 or so. For larger
    matrices `alpha_bounds` encloses the answer. Without `center`, theta is 0.
    """
    n_clusters = as_cluster_count(n_clusters)
    units = in_units(sim, center)
    rows, row_kinds = distinct_rows(units.matrix)
    columns, column_kinds = distinct_rows(units.matrix.T)
    shortest = most_things(n_clusters)
    if len(rows) * len(columns) > MAX_ENTRIES or min(len(rows), len(columns)) > shortest:
        raise ValueError(
            f"sim has {len(rows)} × {len(columns)} distinct rows and columns; the exact programme "
            f"takes at most {MAX_ENTRIES} entries, with at most {shortest} on the shorter side "
            f"for n_clusters={n_clusters}. Use alpha_bounds for bounds, hash_family for a family"
        )
    Z = units.matrix[np.ix_(rows, columns)]
    tall = len(rows) > len(columns)
    Z = Z.T if tall else Z
    if units.scale:
        # One entry can be changed by a mixture of weight 1, so a dearer shortfall is never chosen.
        offer = _Biclusterings(Z.shape, n_clusters)
        mixture = cheapest_mixture(Z.ravel(), offer, cost=1, shortfall_cost=2, shift=center)
        weights, labels, shift = mixture.weights, mixture.labels.astype(np.int64), mixture.shift
    else:
        weights, labels, shift = np.ones(1), np.zeros((1, 2), np.int64), 0.0
    row_labels, column_labels = np.hsplit(labels, [len(Z)])[:: -1 if tall else 1]
    return ClusterRatio(
        float(units.scale * weights.sum()),
        units.theta(shift),
        n_clusters,
        weights / weights.sum(),
        row_labels[:, row_kinds],
        column_labels[:, column_kinds],
    )


class _Biclusterings:
    """Finds the best biclusterings: each labelling of the rows, with the columns that suit it."""

    def __init__(self, shape: tuple[int, ...], n_clusters: int | None) -> None:
        self.shape = shape
        self.labels = labellings(shape[0], n_clusters)
        # One label more than the rows use, if that is allowed, lets a column match no row.
        names = np.arange(min(n_clusters or shape[0] + 1, shape[0] + 1))
        self.members = (self.labels[:, None] == names[:, None]) @ (1 << np.arange(shape[0]))
        self.subsets = np.arange(1 << shape[0])[:, None] >> np.arange(shape[0]) & 1

    def __call__(self, prices: Array) -> tuple[Array, Array]:
        gains = self.subsets @ prices.reshape(self.shape)
        best = gains[self.members[:, 0]]
        for members in self.members.T[1:]:
            np.maximum(best, gains[members], out=best)
        chosen = best_few(best.sum(axis=1), 2 * len(prices))
        rows, columns = self.labels[chosen], gains[self.members[chosen]].argmax(axis=1)
        together = rows[:, :, None] == columns[:, None, :]
        return np.hstack([rows, columns]), 2.0 * together.reshape(len(chosen), -1) - 1
