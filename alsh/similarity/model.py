"""Predict a query's scores as a mixture of the sample queries' scores, refitted as it is scored.

An item's vector is its column of the sample's scores, less what the proxy explains. A new query's
score for it is `vector @ mixture + weight * proxy + constant`, and Bayesian ridge regression on the
items scored so far gives those unknowns. This is the adaptive CUR of Yadav and others.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from alsh.index.index import Index
from alsh.support.arrays import Flags, Ids, Matrix, Reals, Rows, Vectors
from alsh.support.threads import serial_blas

MIN_ROUND = 10  # items scored between two fits; a later round adds an eighth to those before it
MAX_FITTED = 500  # after this many items the fit barely moves, and the rest keep one order
MIN_SCALE = 1e-3  # of the scores' spread; keeps the fit well posed where the proxy is near perfect
MAX_WEIGHT = 1e9  # keeps predictions finite for a query whose scores dwarf those of the sample
# With an `Index`, a round rates only its best candidates and the items that looked best at first.
# It cannot see the proxy's part of a score, so it is asked for several times what the round takes.
CANDIDATES_PER_ITEM, FIRST_FAVOURITES = 8, 1000
INDEX_RECALL = 0.9  # what one round misses, the next can find


class Model(NamedTuple):
    """`scores == scale * vectors.T + offset + slope * proxies`, for the sample."""

    vectors: Vectors  # items × sample queries
    offset: float
    scale: float
    slope: float
    noise: float = 0.01  # the variance that no mixture explains, in units of scale²
    shortlister: Index | None = None  # of the vectors

    def vectors_of(self, scores: Matrix, proxies: Matrix | None) -> Vectors:
        """The vectors of the items that have these columns."""
        vectors = np.empty(scores.shape[::-1], np.float32)
        for row, values in enumerate(scores):
            explained = 0.0 if proxies is None else self.slope * proxies[row].astype(np.float64)
            vectors[:, row] = (values.astype(np.float64) - self.offset - explained) / self.scale
        return vectors

    def proxies_of(self, scores: Matrix) -> Matrix | None:
        """The proxy's table, from the scores that the vectors were made of, if it is used."""
        if not self.slope:
            return None
        proxies = np.empty_like(scores)
        for row, values in enumerate(scores):
            unexplained = self.scale * self.vectors[:, row].astype(np.float64)
            proxies[row] = (values.astype(np.float64) - self.offset - unexplained) / self.slope
        return proxies


def fit_model(scores: Matrix, proxies: Matrix | None) -> Model:
    """From tables of sample queries × items. They are read a row at a time, to spare memory."""
    offset, slope = float(scores.mean(dtype=np.float64)), 0.0
    spread = unexplained = sum(row @ row for row in _interactions(scores))
    if proxies is not None:
        pairs = zip(_interactions(scores), _interactions(proxies), strict=True)
        together, own = np.sum([(row @ proxy, proxy @ proxy) for row, proxy in pairs], axis=0)
        slope = float(together / own) if own else 0.0
        unexplained -= slope * together
    # Where all queries rank the items alike there is no spread, and only rounding is left to fit.
    rounding = np.finfo(np.float32).eps * float(max(scores.max(), -scores.min()))
    scale = float(max(np.sqrt(max(unexplained, MIN_SCALE**2 * spread) / scores.size), rounding))
    model = Model(scores[:0], offset, scale or 1.0, slope)
    return model._replace(vectors=model.vectors_of(scores, proxies))


def _interactions(table: Matrix) -> Iterator[Reals]:
    """Each row, less its columns' means and then its own."""
    means = table.mean(axis=0, dtype=np.float64)
    for row in table:
        centred = row - means
        yield centred - centred.mean()


class Search:
    """One query's way through the items, the most promising first.

    `without` marks sample queries to leave out of the mixture, which can then stand for new ones.
    """

    def __init__(self, model: Model, proxies: Reals | None, without: Flags | None = None) -> None:
        count, sample = model.vectors.shape
        self._model, self._usable = model, np.ones(sample, bool) if without is None else ~without
        usable = max(int(self._usable.sum()), 1)
        self._prior = self._usable / usable
        self._root = usable**0.5
        proxies = np.zeros(count) if proxies is None else proxies.astype(np.float64)
        self._proxies = proxies * (model.slope / model.scale)
        # The unknowns have the mean `_fit` and the covariance `I - _learned.T @ _learned`.
        self._fit, self._learned = np.zeros(sample + 2), np.zeros((0, sample + 2))
        self._unseen = np.ones(count, bool)
        self._favourites: Ids | None = None

    def run(
        self, score: Callable[[Ids], Reals], allowed: Callable[[Reals], int]
    ) -> tuple[Ids, Reals]:
        """The ids scored and their scores, in an order that does not depend on where it stops.

        `allowed(scores)` says how many calls may be made in all, given the scores so far.
        """
        count, fitted = len(self._unseen), 0
        order, scores = np.zeros(0, np.int64), np.zeros(0)
        while (spent := len(scores)) < (limit := min(allowed(scores), count)):
            if spent == len(order):
                size = max(MIN_ROUND, spent // 8) if spent < MAX_FITTED else count
                with serial_blas():
                    if spent:
                        self._observe(order[fitted:], scores[fitted:])
                    order, fitted = np.append(order, self._most_promising(size, spent)), spent
                self._unseen[order[fitted:]] = False
            scores = np.append(scores, score(order[spent:limit]))
        return order[: len(scores)], scores

    def mixture(self) -> Reals:
        """The weight of each sample query, as fitted so far."""
        return (self._prior + self._fit[:-2] / self._root).astype(np.float32)

    def _most_promising(self, size: int, spent: int) -> Ids:
        vectors, index = self._model.vectors, self._model.shortlister
        mixture, weight = self.mixture(), 1 + self._fit[-2]
        if index is None or self._favourites is None or spent >= MAX_FITTED:
            ids = np.flatnonzero(self._unseen)
            predicted = (vectors @ mixture + weight * self._proxies)[ids]
        else:
            wanted = min(spent + CANDIDATES_PER_ITEM * size, len(vectors))
            found = index.search(mixture, wanted, recall=INDEX_RECALL)[1]
            ids = np.union1d(found[found >= 0], self._favourites)
            ids = ids[self._unseen[ids]]
            predicted = vectors[ids] @ mixture + weight * self._proxies[ids]
        if index is not None and self._favourites is None:
            self._favourites = ids[best_first(predicted, FIRST_FAVOURITES)]
        return ids[best_first(predicted, size)]

    def _observe(self, ids: Ids, scores: Reals) -> None:
        """Condition on these scores, as a Kalman filter does."""
        model = self._model
        vectors, proxies = model.vectors[ids].astype(np.float64), self._proxies[ids]
        typical = vectors @ self._prior
        deviations = (vectors - typical[:, None]) * self._usable / self._root
        features = np.column_stack([deviations, proxies, np.ones(len(ids))])
        misses = (scores - model.offset) / model.scale - typical - proxies - features @ self._fit
        gains = features - features @ self._learned.T @ self._learned
        variances, axes = np.linalg.eigh(gains @ features.T)
        whiten = axes.T / np.sqrt(np.maximum(variances, 0) + model.noise)[:, None]
        learned = whiten @ gains
        self._fit = np.clip(self._fit + whiten @ misses @ learned, -MAX_WEIGHT, MAX_WEIGHT)
        self._learned = np.vstack([self._learned, learned])


def best_first(values: Reals, count: int) -> Rows:
    """The places of the `count` largest values, in falling order, and equal ones by place."""
    least = np.partition(values, -count)[-count] if count < len(values) else -np.inf
    places = np.flatnonzero(~(values < least))
    return places[np.argsort(-values[places], kind="stable")[:count]]
