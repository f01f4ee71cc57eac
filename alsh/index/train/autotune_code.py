"""Choosing the code by trying a few, and counting the rows that held-out queries would rescore."""

from functools import cache, cached_property

import numpy as np

from alsh.codes.vector.residuals import ResidualCode, leading_map
from alsh.index.model.space import query_directions
from alsh.index.recall.validation import HeldOut, ValidationQueries
from alsh.index.search import costs
from alsh.index.train.autotune_cells import CellTuner, Partition
from alsh.kernels.search.weights import DEAD_ZONE, UNIT
from alsh.support.checks import Array
from alsh.support.threads import map_spans

_LENGTHS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048)
# The code's metric is the queries' second moments to one of these powers. 1 suits the average
# query. But where queries resemble the items, the one that matters to an item points its way.
_POWERS = (1.0, 0.5, 0.0)
_RANKS = np.unique(np.geomspace(10, 1000, 22).astype(int))  # of the rivals that are coded


class CodeTuner:
    """Codes for the residuals of a partition. `directions` are the queries to fit on."""

    def __init__(self, cells: CellTuner, partition: Partition, directions: Array) -> None:
        self._cells, self._partition, self._directions = cells, partition, directions
        self._width = len(cells.metric)
        values, self._axes = np.linalg.eigh(cells.metric.astype(np.float64))
        self._values = np.maximum(values, 1e-8 * values[-1])

    def _residuals(self, count: int) -> Array:
        return self._cells.residuals(self._partition.cells, self._partition.centres, count)

    def _moments_to(self, power: float) -> Array:
        return ((self._axes * self._values**power) @ self._axes.T).astype(np.float32)

    def _factorized(self, power: float, steps: int) -> tuple[Array, Array]:
        """The metric for a power, and the max-norm map for its queries × residuals.

        Draws from the queries' moments join the sample, which alone may not span the space.
        """
        count = max(1500, 3 * self._width)
        real = self._directions[: count - self._width] @ self._moments_to((power - 1) / 2)
        draws = self._cells.rng.standard_normal((count - len(real), self._width), np.float32)
        queries = np.vstack([real, draws @ self._moments_to(power / 2)])
        return self._moments_to(power), leading_map(queries, self._residuals(count), steps)

    def _fit(self, factors: tuple[Array, Array], bits: int, rows: int, rounds: int) -> ResidualCode:
        rng, threads = self._cells.rng, self._cells.threads
        return ResidualCode.fit(
            self._residuals(rows), *factors, bits, rounds=rounds, rng=rng, threads=threads
        )

    def final(self, power: float, bits: int) -> ResidualCode:
        """The code, fitted with care."""
        code = self._fit(self._factorized(power, 6), bits, max(12_000, 24 * bits), 3)
        return code.measured(self._residuals(1024), self._cells.metric)

    def best(self, bits: int | None) -> tuple[float, int]:
        """The cheapest power and, unless `bits` fixes it, length.

        Longer codes scan more slowly, and leave fewer rows to rescore.
        """
        whole = -(-min(self._width, _LENGTHS[-1]) // 32) * 32
        lengths = sorted({n for n in _LENGTHS if not 0.8 < n / whole < 1.25} | {whole})
        lengths = [bits] if bits else lengths
        factorized = cache(lambda power: self._factorized(power, 1))

        @cache
        def rows(power: float, place: int) -> float:
            length = lengths[place]
            return self._rows(self._fit(factorized(power), length, max(4000, 10 * length), 1))

        def price(place: int, count: float) -> float:
            scan = costs.scan(self._width, lengths[place], self._partition.visits, count)
            return scan + costs.setup(self._width, lengths[place], 0, 0)

        def pays(place: int, other: int) -> bool:
            """Whether another length is cheaper. It is fitted only if at best it could be."""
            if not 0 <= other < len(lengths):
                return False
            count = rows(power, place)
            fewest = count * (lengths[place] / lengths[other]) ** (2.5 if other > place else 0.5)
            now = price(place, count)
            return price(other, fewest) < now and price(other, rows(power, other)) < now

        place = start = min(
            int(np.searchsorted(lengths, np.clip(whole, 128, 512))), len(lengths) - 1
        )
        power = _POWERS[0]
        for other in _POWERS[1:]:
            if rows(other, place) >= rows(power, place):
                break
            power = other
        for move in (1, -1):
            while pays(place, place + move):
                place += move
            if place != start:
                break
        return power, lengths[place]

    @cached_property
    def _pairs(self) -> tuple[Array, Array, Array, Array]:
        """Queries; the residuals of their best ten and of some rivals; what each of those must add
        to its centre's score to reach the tenth; and how many items each stands for."""
        cells = self._cells
        some = cells.validation.first(200)
        deep = ValidationQueries.answered(
            cells.vectors, HeldOut(some.queries, some.own), _RANKS[-1] + 1, cells.threads
        )
        ranks = np.concatenate([np.arange(10), _RANKS])
        ranks = ranks[ranks < deep.rows.shape[1]]
        rows = deep.rows[:, ranks]
        queries = query_directions(cells.space, some.queries)
        places = cells.places(rows.ravel()).reshape(*rows.shape, -1)
        tenth = np.einsum("qrd,qd->qr", places[:, :10], queries).min(axis=1, keepdims=True)
        centres = self._partition.centres[self._partition.cells[rows]]
        gaps = tenth - np.einsum("qrd,qd->qr", centres, queries)
        shares = np.diff(ranks, append=ranks[-1] + 1 + 2 * ranks[-1] * (len(ranks) > 30))
        return queries, (places - centres).reshape(-1, self._width), gaps, shares

    def _rows(self, code: ResidualCode) -> float:
        """How many rows a query rescores at high recalls."""
        queries, residuals, gaps, shares = self._pairs
        parts = map_spans(
            lambda start, stop: code.encode(residuals[start:stop]),
            len(residuals),
            1024,
            self._cells.threads,
        )
        signs, scales = (np.concatenate(part) for part in zip(*parts, strict=True))
        weights = _rounded(queries @ code.decoder.T)
        products = np.einsum("qrb,qb->qr", signs.reshape(*gaps.shape, -1), weights)
        lengths = np.maximum(np.linalg.norm(weights, axis=1, keepdims=True), 1e-15)
        slacks = (gaps / np.maximum(scales.reshape(gaps.shape), 1e-15) - products) / lengths
        needed = np.maximum(np.quantile(slacks[:, :10], [0.92, 0.96, 0.98, 0.99]), 0)
        counts = [np.mean((slacks <= rerank_slack) @ shares) for rerank_slack in needed]
        return float(np.exp(np.mean(np.log(counts))))


def _rounded(weights: Array) -> Array:
    """Queries' weights, rounded about as the scan rounds them."""
    sizes = np.abs(weights) / (np.sqrt(np.mean(weights**2, axis=1, keepdims=True)) + 1e-30)
    powers = np.exp2(np.floor(np.log2(np.maximum(sizes / UNIT / 0.75, 1))))
    whole = np.where(sizes < DEAD_ZONE, 0, powers) * np.sign(weights)
    squares, products = (
        np.sum(weights * other, axis=1, keepdims=True) for other in (weights, whole)
    )
    return whole * (squares / np.maximum(products, 1e-30))
