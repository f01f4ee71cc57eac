"""The router's rating: how likely each block is to hold one of a query's best items.

It is a softmax over the blocks, fitted to sample queries. Its dozen weights are shared by all
blocks, so a few queries suffice, and it applies to blocks that are filled later.
"""

from dataclasses import dataclass

import numpy as np

from alsh.support.arrays import Cells, Matrix, Reals

TRAITS = 4
FEATURES = 12
# Misses lie in the model's tails, which are heavier than it thinks. Flattening it allows for that.
_SHARPNESS = np.log2(np.e) / 1.5
_MAX_PAIRS, _MIN_QUERIES = 1 << 18, 128  # to fit on: pairs of a query and a block, and queries
_TRAIT_FLOOR = 0.05  # of a trait's typical value, which keeps its inverse and logarithm bounded
_TINY = 1e-20  # stands for a typical value of zero
_MIN_FEATURE = 1e-6  # a feature that varies less is left out
_MAX_GAP = 60  # in an exponent, beyond which float32 would go subnormal and slow
_RIDGE = 0.01  # only keeps the weights finite where a feature separates the blocks
_MAX_STEPS, _MAX_HALVINGS = 30, 12  # of Newton's method; it usually stops after six steps
_MIN_GAIN = 2e-3  # nats a query, under which the blocks visited no longer change


def block_traits(summary: Matrix, lengths: Matrix) -> Matrix:
    """What a `Rating` knows of blocks, from their summaries and their centres' lengths."""
    return np.column_stack([summary[2], summary[3], lengths[:, 1], lengths[:, 0]])


@dataclass(frozen=True)
class Rating:
    """`ranges` has the least, typical and greatest value of each trait of a block.

    The traits are its items' greatest and root-mean-square scale, and its centre's length with and
    without the queries' metric.
    """

    weights: Reals
    ranges: Matrix

    @staticmethod
    def queries_to_fit(blocks: int) -> int:
        """How many queries a rating of so many blocks is fitted on."""
        return max(_MAX_PAIRS // blocks, _MIN_QUERIES)

    @classmethod
    def fit(cls, traits: Matrix, fills: Reals, bases: Matrix, hits: Cells) -> "Rating":
        """`bases` is queries × blocks, in lengths of the weights; `hits` has answers' blocks."""
        typical = np.sqrt(np.mean(np.square(traits, dtype=np.float64), axis=0))
        ranges = np.stack([traits.min(axis=0), np.maximum(typical, _TINY), traits.max(axis=0)])
        count = cls.queries_to_fit(len(traits))
        best = bases[:count].max(axis=1, keepdims=True).astype(np.float64)
        terms = [bases[:count] - best, best, np.ones_like(best)]
        return cls(_fit_softmax(terms, _features(traits, ranges), fills, hits[:count]), ranges)

    def terms(self, traits: Matrix) -> tuple[Reals, Reals, Reals]:
        """Each block's slope, pull and bias, as a `Level` has them."""
        gaps, bests, ones = (_features(traits, self.ranges) * self.weights).sum(axis=2) * _SHARPNESS
        return gaps.astype("f4"), (bests - gaps).astype("f4"), ones.astype("f4")

    def probe_thresholds(self, traits: Matrix, fills: Reals, bases: Matrix) -> Matrix:
        """For each query and block, -log2 of the block's share of the odds, or 0 for the best."""
        slopes, pulls, biases = self.terms(traits)
        priorities = slopes * bases + pulls * bases.max(axis=1, keepdims=True) + biases
        gaps = priorities.max(axis=1, keepdims=True) - priorities
        doubts = np.log2(np.exp2(-np.minimum(gaps, _MAX_GAP)) @ fills.astype(np.float32))
        return np.where(gaps > 0, gaps + doubts[:, None], 0)


NO_RATING = Rating(np.zeros(FEATURES), np.ones((3, TRAITS)))


def _features(traits: Matrix, ranges: Matrix) -> Matrix:
    """What multiplies `base - best`, `best` and 1 in each feature: 3 × blocks × FEATURES."""
    least, typical, greatest = ranges
    sizes = np.clip(traits, least, greatest) / typical + _TRAIT_FLOOR
    spread, mean_spread, length, raw_length = sizes.T
    features = np.zeros((3, len(traits), FEATURES))
    features[0, :, 0] = 1
    features[0, :, 1:4] = 1 / np.column_stack([spread, length, raw_length])
    features[1, :, 4:6] = 1 / np.column_stack([length, raw_length])
    features[:2] /= typical[0]
    features[2, :, 6:] = np.column_stack([np.log(sizes), 1 / spread, mean_spread])
    return features


def _fit_softmax(terms: list[Matrix], features: Matrix, fills: Reals, hits: Cells) -> Matrix:
    """Newton's method, with steps halved until the likelihood rises. No array has three axes."""
    count = len(hits)
    features = features.copy()
    features[1:] -= features[1:].mean(axis=1, keepdims=True)  # the softmax ignores the difference
    squares = [
        np.mean(term**2) * np.mean(f**2, axis=0) for term, f in zip(terms, features, strict=True)
    ]
    sizes = np.sqrt(np.sum(squares, axis=0))
    sizes = np.where(sizes > _MIN_FEATURE, sizes, np.inf)
    features /= sizes
    observed = (
        sum(
            np.einsum(
                "qh,qhf->f",
                np.take_along_axis(np.broadcast_to(term, terms[0].shape), hits, 1),
                f[hits],
            )
            for term, f in zip(terms, features, strict=True)
        )
        / hits.shape[1]
    )

    def evaluate(weights: Reals) -> tuple[float, Matrix]:
        gaps, bests, ones = features @ weights
        values = terms[0] * gaps + terms[1] * bests + ones
        top = values.max(axis=1, keepdims=True)
        shares = np.exp(np.maximum(values - top, -_MAX_GAP).astype(np.float32)) * fills
        totals = shares.sum(axis=1, keepdims=True)
        loss = np.sum(top + np.log(totals)) - observed @ weights + _RIDGE * weights @ weights / 2
        return loss, shares / totals

    weights = np.zeros(FEATURES)
    loss, shares = evaluate(weights)
    for _ in range(_MAX_STEPS):
        weighted = [shares * term for term in terms]
        means = np.sum([part @ f for part, f in zip(weighted, features, strict=True)], axis=0)
        hessian = _RIDGE * np.eye(FEATURES) - means.T @ means
        for i, j in np.ndindex(3, 3):
            sums = np.einsum("qb,qb->b", weighted[i], np.broadcast_to(terms[j], shares.shape))
            hessian += features[i].T * sums @ features[j]
        gradient = means.sum(axis=0) - observed + _RIDGE * weights
        change = np.linalg.lstsq(hessian, gradient)[0]
        for _ in range(_MAX_HALVINGS):
            trial, trial_shares = evaluate(weights - change)
            if trial < loss:
                break
            change /= 2
        else:
            break
        gain, weights, loss, shares = loss - trial, weights - change, trial, trial_shares
        if gain < _MIN_GAIN * count:
            break
    return weights / sizes
