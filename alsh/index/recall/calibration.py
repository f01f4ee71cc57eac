"""Measuring which search parameters deliver which recall, on the validation queries.

An answer is missed if its block is not visited, or if its ceiling falls short. The first chance
follows from the exact answers, and the second from a few searches. The cheapest pairings of the
two are then run for real, and only those runs decide what is promised.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.data.store import VectorStore
from alsh.index.data.table import Table
from alsh.index.model.centres import Centres
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.rating import Rating, block_traits, fitting_queries
from alsh.index.model.router import Router
from alsh.index.recall.confidence import lower_bound
from alsh.index.recall.curves import BOUND, EVERY_BLOCK, KS, RECALL, ROWS, RecallCurves
from alsh.index.recall.validation import ValidationQueries, higher_is_better
from alsh.index.search import costs
from alsh.index.search.exact import search_exactly
from alsh.index.search.requests import plain_request
from alsh.index.search.scan import Scanner
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.search.workspace import SearchParams
from alsh.support.checks import Array, readonly

_MISSES = (0.5, 0.3, 0.2, 0.14, 0.095, 0.065, 0.042, 0.026, 0.015, 0.008, 0.004, 0.0015, 0.0)
_GUARD = 1.0  # every search visits a block whose items score this many deviations short, or less
_WATCHED = 256  # validation queries against which each change is scored


class Calibration(NamedTuple):
    """Recall curves, and the queries that they were measured on, which may be `of_items`.

    `thresholds` has the tenth best score of the first few queries.
    """

    curves: RecallCurves
    queries: Array
    of_items: bool
    thresholds: Array

    def churn(self, vectors: VectorStore) -> float:
        """The share of those queries' best ten that these vectors make up."""
        if not len(vectors):
            return 0.0
        k, request = KS[1], plain_request(readonly(self.queries[: len(self.thresholds)]))
        scores, _ = search_exactly(
            vectors, np.arange(len(vectors)), request, min(len(vectors), k), 1
        )
        among = higher_is_better(vectors.metric, scores) >= self.thresholds[:, None]
        return np.count_nonzero(among) / (k * len(self.thresholds))


@dataclass(frozen=True)
class _Axis:
    """Values of one parameter, with the share of the answers and the blocks that each visits."""

    values: Array
    shares: Array
    blocks: Array

    @classmethod
    def of(cls, needed: Array, visited: Array) -> "_Axis":
        """From the value that each answer needs, and at which some queries visit each block."""
        shares = 1 - np.geomspace(0.7, 0.3 / max(needed.size, 10), 60)
        values = np.maximum(np.quantile(needed, shares), 0)
        blocks = np.searchsorted(np.sort(visited, axis=None), values, side="right") / len(visited)
        shares = np.maximum(shares, np.mean(needed <= 0))
        return cls(
            np.append(values, 1.25 * values[-1]),
            np.append(shares, 1),
            np.append(blocks, 2 * blocks[-1]),
        )


@dataclass(frozen=True)
class _Task:
    """Finding each query's answers `skip` to `skip + k`, with those before them excluded."""

    scanner: Scanner
    table: Table
    validation: ValidationQueries
    k: int
    skip: int
    threads: int

    def measure(self, params: SearchParams, independent: bool = False) -> Array:
        """A row of a curve."""
        validation, last = self.validation, self.skip + self.k
        request = validation.request(self.skip)
        scores, ids, blocks, rows = self.scanner.search(request, self.k, params, self.threads)
        if self.table.store.has_vectors:
            found = (
                higher_is_better(self.table.metric, scores) >= validation.scores[:, last - 1, None]
            )
        else:
            answers = self.table.ids[validation.rows[:, self.skip : last]]
            found = (ids[:, :, None] == answers[:, None]).any(axis=2)
        shares = found.mean(axis=1)
        bound = lower_bound(shares, self.k, independent)
        return np.array([bound, shares.mean(), blocks / len(ids), rows / len(ids), *params])

    def slacks(self, params: SearchParams) -> tuple[Array, Array, Array]:
        """Slacks, the share of the answers in visited blocks that each keeps, and its rows."""
        if not self.table.store.has_vectors:
            return np.zeros(1), np.ones(1), np.zeros(1)
        task = replace(self, validation=self.validation.first(int(1500 / self.k**0.45)))
        noise = self.scanner.quantizer.code.noise
        slacks, runs = [0.0], [task.measure(params._replace(rerank_slack=0.0))]
        while len(runs) < 4 or (runs[-1][RECALL] > runs[-2][RECALL] + 1e-3 and len(runs) < 16):
            slacks.append(max(slacks[-1] + 0.55 * noise, 1.35 * slacks[-1]))
            runs.append(task.measure(params._replace(rerank_slack=slacks[-1])))
        recalls, rows = np.maximum.accumulate(np.array(runs)[:, [RECALL, ROWS]]).T
        # Misses too rare to be seen still dwindle with the rerank slack.
        misses = 1 - recalls / max(recalls[-1], 1e-9) + 4e-3 / 2 ** np.arange(len(runs))
        misses, rows = np.append(misses, misses[-1] / 10), np.append(rows, 2 * rows[-1])
        slacks.append(1.35 * slacks[-1])
        fine = np.interp(np.arange(0, len(runs) + 0.01, 1 / 8), np.arange(len(slacks)), slacks)
        misses, rows = (np.exp(np.interp(fine, slacks, np.log(v + 1e-9))) for v in (misses, rows))
        return fine, 1 - misses, rows

    def curve(self, axis: _Axis, knob: str, start: SearchParams, usual: SearchParams) -> Array:
        """Points along `knob` and the rerank slack, from `start` to where nothing is missed.

        Rerank slacks are tried on the blocks that `usual` visits.
        """
        slacks, kept, rows = self.slacks(usual)
        dimensions, bits = self.table.dimensions, self.scanner.quantizer.bits
        prices = costs.scan(dimensions, bits, axis.blocks[:, None], rows)
        recalls = axis.shares[:, None] * kept
        curve = [self.measure(start)]
        for miss in _MISSES:
            enough = recalls >= min(1 - miss, recalls.max())
            value, rerank_slack = divmod(np.where(enough, prices, np.inf).argmin(), len(slacks))
            params = start._replace(
                **{knob: float(axis.values[value])}, rerank_slack=float(slacks[rerank_slack])
            )
            if curve[-1][BOUND] < min(1 - miss, 0.996) and params != tuple(curve[-1][ROWS + 1 :]):
                curve.append(self.measure(params))
        return np.array(curve)


def calibrate(
    quantizer: Quantizer,
    centres: Centres,
    blocks: Blocks,
    table: Table,
    validation: ValidationQueries,
    threads: int,
) -> tuple[Scanner, Calibration]:
    """Fit the router to the validation queries, and measure the recall curves."""
    open_blocks = np.flatnonzero(blocks.summary[0])
    summary, cells = blocks.summary[:, open_blocks], blocks.cells[open_blocks]
    traits, fills = block_traits(summary, centres.lengths[cells]), summary[0]
    hits = np.searchsorted(open_blocks, blocks.slots[validation.rows] // BLOCK)
    bases, shifts, factors = quantizer.project(validation.queries, centres)
    rating = Rating.fit(traits, fills, bases[: fitting_queries(len(cells)), cells], hits[:, :10])
    scanner = Scanner(quantizer, Router(centres, rating), blocks, table.items)

    needed = np.empty(hits.shape, np.float32)
    for first in range(0, len(hits), 128):
        span = slice(first, first + 128)
        probe_thresholds = rating.probe_thresholds(traits, fills, bases[span, cells])
        needed[span] = np.take_along_axis(probe_thresholds, hits[span], axis=1)
    visited = rating.probe_thresholds(traits, fills, bases[:256, cells])
    scores = (validation.scores - shifts[:, None]) / factors[:, None]
    reaches = (scores - np.take_along_axis(bases, cells[hits], axis=1)) / summary[2, hits]
    reached = (scores[:256, -1:] - bases[:256, cells]) / summary[2]

    start = SearchParams(0.0, _GUARD * quantizer.code.spread, 0.0)
    usual = SearchParams(float(np.quantile(needed, 0.9)), -EVERY_BLOCK, 0.0)
    depth = hits.shape[1]
    tasks = [_Task(scanner, table, validation, min(k, depth), 0, threads) for k in KS]
    tasks[-1] = replace(tasks[-1], validation=validation.first(1000))
    curves = [
        t.curve(_Axis.of(needed[:, : t.k], visited), "probe_threshold", start, usual) for t in tasks
    ]
    filtered = replace(tasks[1], skip=depth - tasks[1].k, validation=validation.first(600))
    curves.append(filtered.curve(_Axis.of(reaches, reached), "bound_slack", start, usual))

    # A scan of every block misses by the codes' noise alone, which no two answers share.
    rerank_slack = 1.3 * max(curve[-1, -1] for curve in curves)
    sweep = SearchParams(EVERY_BLOCK, start.bound_slack, float(rerank_slack))
    if table.store.has_vectors:
        tops = [replace(tasks[-1], validation=validation.first(100)).measure(sweep, True)] * len(
            curves
        )
    else:
        tops = [task.measure(sweep) for task in (*tasks, filtered)]
    *plain, filtered_curve = (_rising(np.vstack(pair)) for pair in zip(curves, tops, strict=True))
    thresholds = validation.scores[:_WATCHED, tasks[1].k - 1].copy()
    measured = RecallCurves(tuple(plain), filtered_curve)
    return scanner, Calibration(measured, validation.queries, bool(validation.own.size), thresholds)


def _rising(curve: Array) -> Array:
    best_before = np.maximum.accumulate(np.append(-1, curve[:-1, BOUND]))
    return curve[curve[:, BOUND] > best_before]
