"""Choosing the code by trying a few, and counting the rows that held-out queries would rerank."""

from collections.abc import Callable
from functools import cache

import numpy as np

from alsh.codes.vector.residuals import ResidualCode, leading_map
from alsh.index.model.space import query_directions
from alsh.index.recall.held_out import deep_count
from alsh.index.search import costs
from alsh.index.train.autotune_cells import Partition
from alsh.kernels.search.weights import DEAD_ZONE, UNIT
from alsh.support.checks import Array
from alsh.support.lazy import cached_property
from alsh.support.threads import map_spans

_LENGTHS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
# A length within this factor of the dimensions gives way to one bit a dimension, whose hyperplanes
# are all orthogonal.
_NEAR = 1.25
# The code's metric is the queries' second moments to one of these powers. 1 suits the average
# query. But where queries resemble the items, the one that matters to an item points its way.
_POWERS = (1.0, 0.5, 0.0)
_CONDITION = 1e-8  # the least eigenvalue of the moments that counts, as a share of the largest
# The factorization sees so many rows of each side, or so many a dimension, and takes so many steps.
_FACTOR_ROWS, _FACTOR_ROWS_A_DIMENSION, _FACTOR_STEPS = 1500, 3, 2
# A fit sees so many residuals, or so many a bit, and takes so many rounds.
_TRIAL_FIT, _FINAL_FIT = (2500, 8, 1), (10_000, 20, 2)
# Trials may encode this share of what the final fit and the items take, counted in operations.
_BUDGET = 1.0
# Rows to rerank fall with at most and at least these powers of a code's length.
_STEEPEST, _FLATTEST = 2.5, 0.5
_K, _QUERIES = 10, 128
_RANKS = np.unique(np.geomspace(_K, 1000, 16).astype(int))  # of the rivals that are coded
_TAIL = 2  # the last rival also stands for so many times its rank, further down
_RECALLS = (0.92, 0.96, 0.98, 0.99)  # of reranking alone; the rows that they need are averaged
# A walk makes up for a shorter scan, and for what the shortlist misses.
_WALK_VISITS, _WALK_RECALLS = 0.5, (0.8, 0.88, 0.94, 0.97)
_SPAN, _TINY = 1024, 1e-15


class CodeTuner:
    """Codes for the residuals of a partition."""

    def __init__(self, partition: Partition, sketched: bool, walks: bool) -> None:
        self._sketched, self._walks = sketched, walks
        self._partition, self._training = partition, partition.training
        self._rank = self._training.subspace.rank
        values, axes = np.linalg.eigh(self._training.moments.astype(np.float64))
        self._values = np.maximum(values, _CONDITION * values[-1]).astype(np.float32)
        self._axes = axes.astype(np.float32)
        self._factorized = cache(self._factorize)
        self._spent = 0.0

    def _residuals(self, count: int) -> Array:
        return self._partition.residuals(self._training.random_rows(count))

    def _moments_to(self, power: float) -> Array:
        if not power:
            return np.eye(self._rank, dtype=np.float32)
        return (self._axes * self._values**power) @ self._axes.T

    def _factorize(self, power: float) -> tuple[Array, Array]:
        """The metric for a power, and the max-norm map for its queries × residuals.

        Draws from the queries' moments join the sample, which alone may not span the space.
        """
        count = max(_FACTOR_ROWS, _FACTOR_ROWS_A_DIMENSION * self._rank)
        real = self._training.fitted[: count - self._rank] @ self._moments_to((power - 1) / 2)
        draws = self._training.rng.standard_normal((count - len(real), self._rank), np.float32)
        queries = np.vstack([real, draws @ self._moments_to(power / 2)])
        return self._moments_to(power), leading_map(queries, self._residuals(count), _FACTOR_STEPS)

    def _fit(self, power: float, bits: int, effort: tuple[int, int, int]) -> ResidualCode:
        rng, threads, (rows, rows_a_bit, rounds) = (
            self._training.rng,
            self._training.threads,
            effort,
        )
        residuals = self._residuals(max(rows, rows_a_bit * bits))
        return ResidualCode.fit(
            residuals, *self._factorized(power), bits, rounds=rounds, rng=rng, threads=threads
        )

    def _operations(self, bits: int, effort: tuple[int, int, int], encoded: int) -> float:
        rows = min(max(effort[0], effort[1] * bits), len(self._training))
        return (rows * (effort[2] + 1) + encoded) * (self._rank + bits) ** 2

    def final(self, power: float, bits: int) -> ResidualCode:
        """The code, fitted with care."""
        return self._fit(power, bits, _FINAL_FIT)

    def best(self, bits: int | None) -> tuple[float, int]:
        """The cheapest power and, unless `bits` fixes it, length.

        Longer codes scan more slowly, and leave fewer rows to rerank.
        """
        dimensions = len(self._training.space.gains)
        visits = self._partition.visits * (_WALK_VISITS if self._walks else 1)
        whole = min(self._rank + -self._rank % _LENGTHS[0], _LENGTHS[-1])
        lengths = sorted({n for n in _LENGTHS if not 1 / _NEAR < n / whole < _NEAR} | {whole})
        lengths = [bits] if bits else lengths
        place = start = int(np.abs(np.log(np.divide(lengths, costs.usual_bits(whole)))).argmin())

        def affordable(length: int) -> bool:
            trial = self._operations(length, _TRIAL_FIT, _QUERIES * (_K + len(_RANKS)))
            final = self._operations(lengths[place], _FINAL_FIT, len(self._training))
            return self._spent + trial <= _BUDGET * final

        @cache
        def rows(power: float, place: int) -> float:
            length = lengths[place]
            self._spent += self._operations(length, _TRIAL_FIT, _QUERIES * (_K + len(_RANKS)))
            return self._rows(self._fit(power, length, _TRIAL_FIT))

        def price(place: int, count: float) -> float:
            reading = costs.sketch(dimensions) if self._sketched else costs.row(dimensions)
            scanning = costs.weights(dimensions, lengths[place]) + visits * costs.block(
                lengths[place], len(self._training)
            )
            return scanning + count * reading

        def pays(other: int) -> bool:
            """Whether another length is cheaper. It is fitted only if at best it could be."""
            if not (0 <= other < len(lengths) and affordable(lengths[other])):
                return False
            count = rows(power, place)
            slope = _STEEPEST if other > place else _FLATTEST
            fewest, now = count * (lengths[place] / lengths[other]) ** slope, price(place, count)
            return price(other, fewest) < now and price(other, rows(power, other)) < now

        power = self._best_power(lambda power: rows(power, place))
        for move in (1, -1):
            while pays(place + move):
                place += move
            if place != start:
                break
        return power, lengths[place]

    def _best_power(self, rows: Callable[[float], float]) -> float:
        power, *others = _POWERS[self._walks :]
        for other in others:
            if rows(other) >= rows(power):
                break
            power = other
        return power

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array, Array]:
        """Queries; the residuals of their best ten and of some rivals; what each of those must add
        to its centre's score to reach the tenth; and how many items each stands for."""
        training, reference = self._training, self._training.reference
        some = reference.some(slice(min(deep_count(len(reference)), _QUERIES)))
        ranks = np.concatenate([np.arange(_K), _RANKS])
        ranks = ranks[ranks < max((some.rows >= 0).sum(axis=1).min(), 1)]
        rows, queries = some.rows[:, ranks], training.directions(some.queries)
        residuals = self._partition.residuals(rows.ravel())
        whole = training.whole_places(rows.ravel()).reshape(*rows.shape, -1)
        scores = np.einsum("qrd,qd->qr", whole, query_directions(training.space, some.queries))
        centres = self._partition.centres[self._partition.cells[rows]]
        gaps = scores[:, :_K].min(axis=1, keepdims=True) - np.einsum("qrd,qd->qr", centres, queries)
        beyond = _TAIL * ranks[-1] * (ranks[-1] == _RANKS[-1])
        return queries, residuals, gaps, np.diff(ranks, append=ranks[-1] + 1 + beyond)

    def _rows(self, code: ResidualCode) -> float:
        """How many rows a query reranks at high recalls."""
        queries, residuals, gaps, shares = self._pairs
        parts = map_spans(
            lambda start, stop: code.encode(residuals[start:stop]),
            len(residuals),
            _SPAN,
            self._training.threads,
        )
        signs, scales = (np.concatenate(part) for part in zip(*parts, strict=True))
        weights = _rounded(queries @ code.decoder.T)
        products = np.einsum("qrb,qb->qr", signs.reshape(*gaps.shape, -1), weights)
        lengths = np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), _TINY)
        slacks = (gaps / np.maximum(scales.reshape(gaps.shape), _TINY) - products) / lengths
        needed = np.maximum(
            np.quantile(slacks[:, :_K], _WALK_RECALLS if self._walks else _RECALLS), 0
        )
        return float(np.exp(np.mean([np.log(np.mean((slacks <= one) @ shares)) for one in needed])))


def _rounded(weights: Array) -> Array:
    """Queries' weights, rounded about as the scan rounds them: upwards from 1.5 times a power."""
    sizes = np.abs(weights) / (np.sqrt(np.mean(weights**2, axis=1, keepdims=True)) + _TINY**2)
    powers = np.exp2(np.floor(np.log2(np.maximum(2 / 1.5 * sizes / UNIT, 1))))
    whole = np.where(sizes < DEAD_ZONE, 0, powers) * np.sign(weights)
    squares, products = (np.sum(weights * one, axis=1, keepdims=True) for one in (weights, whole))
    return whole * (squares / np.maximum(products, _TINY**2))
