"""Measuring which effort delivers which recall, on queries that the codes were not fitted to.

An answer is missed if its block is not visited, or if its ceiling falls short. The first chance
follows from the exact answers, and the second from a few searches. The cheapest pairings of the
two are then run for real, and only those runs decide what is promised.
"""

from dataclasses import dataclass, replace

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.data.table import Table
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.router import Router
from alsh.index.recall.curves import BOUND, EVERY_BLOCK, KS, RECALL, ROWS, RecallCurves
from alsh.index.recall.validation import ValidationQueries, higher_is_better
from alsh.index.search import costs
from alsh.index.search.scan import Scanner, block_traits
from alsh.index.state import WATCHED, Calibration
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.search.workspace import SearchParams
from alsh.support.checks import Array

_CONFIDENCE = 3.0  # standard errors, since one build promises many recalls at once
_MISSES = (0.5, 0.3, 0.2, 0.14, 0.095, 0.065, 0.042, 0.026, 0.015, 0.008, 0.004, 0.0015, 0.0)
_GUARD = 1.0  # every search visits a block whose items score this many deviations short, or less


def lower_bound(shares: Array, k: int, independent: bool = False) -> float:
    """Wilson's bound on the mean of each query's share of its k answers.

    One query's misses come together, so they count as fewer trials than there are answers.
    """
    trials = len(shares) * k / 2
    if not independent:
        doubted = np.append(shares, 1 - 1 / np.sqrt(k))  # as if one more query had gone badly
        spread = max(doubted.var(), 1e-12)
        trials = len(shares) * float(np.clip(doubted.mean() * (1 - doubted.mean()) / spread, 1, k))
    mean, weight = shares.mean(), _CONFIDENCE**2 / trials
    bound_slack = np.sqrt(weight * mean * (1 - mean) + weight**2 / 4)
    return float((mean + weight / 2 - bound_slack) / (1 + weight))


@dataclass(frozen=True)
class _Axis:
    """Breadths or reaches, with the share of the answers and the blocks that each visits."""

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
    """Finding each probe's answers `skip` to `skip + k`, with those before them excluded."""

    scanner: Scanner
    table: Table
    validation: ValidationQueries
    k: int
    skip: int
    threads: int

    def measure(self, params: SearchParams, independent: bool = False) -> Array:
        """A row of a ladder."""
        validation, last = self.validation, self.skip + self.k
        request = validation.request(self.skip)
        scores, ids, blocks, rows = self.scanner.search(request, self.k, params, self.threads)
        if self.table.store:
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
        """Margins, the share of the answers in visited blocks that each keeps, and its rows."""
        if not self.table.store:
            return np.zeros(1), np.ones(1), np.zeros(1)
        task = replace(self, validation=self.validation.first(int(1500 / self.k**0.45)))
        noise = self.scanner.quantizer.code.noise
        slacks, runs = [0.0], [task.measure(params._replace(rerank_slack=0.0))]
        while len(runs) < 4 or (runs[-1][RECALL] > runs[-2][RECALL] + 1e-3 and len(runs) < 16):
            slacks.append(max(slacks[-1] + 0.55 * noise, 1.35 * slacks[-1]))
            runs.append(task.measure(params._replace(rerank_slack=slacks[-1])))
        recalls, rows = np.maximum.accumulate(np.array(runs)[:, [RECALL, ROWS]]).T
        # Misses too rare to be seen still dwindle with the margin.
        misses = 1 - recalls / max(recalls[-1], 1e-9) + 4e-3 / 2 ** np.arange(len(runs))
        misses, rows = np.append(misses, misses[-1] / 10), np.append(rows, 2 * rows[-1])
        slacks.append(1.35 * slacks[-1])
        fine = np.interp(np.arange(0, len(runs) + 0.01, 1 / 8), np.arange(len(slacks)), slacks)
        misses, rows = (np.exp(np.interp(fine, slacks, np.log(v + 1e-9))) for v in (misses, rows))
        return fine, 1 - misses, rows

    def curve(self, axis: _Axis, knob: str, start: SearchParams, usual: SearchParams) -> Array:
        """Efforts along `knob` and the margin, from `start` to where nothing is missed.

        Margins are tried on the blocks that `usual` visits.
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
    quantizer: Quantizer, blocks: Blocks, table: Table, validation: ValidationQueries, threads: int
) -> tuple[Scanner, Calibration]:
    """Fit the visiting rule to the probes, and measure the ladders."""
    open_blocks = np.flatnonzero(blocks.summary[0])
    summary, cells = blocks.summary[:, open_blocks], blocks.cells[open_blocks]
    traits, fills = block_traits(summary, quantizer.lengths[cells]), summary[0]
    hits = np.searchsorted(open_blocks, blocks.slots[validation.rows] // BLOCK)
    centres, shifts, factors = quantizer.project(validation.queries)
    router = Router.fit(
        traits, fills, centres[: max(128, (1 << 20) // len(cells)), cells], hits[:, :10]
    )
    scanner = Scanner(quantizer, router, blocks, table.items)

    needed = np.empty(hits.shape, np.float32)
    for first in range(0, len(hits), 128):
        span = slice(first, first + 128)
        probe_thresholds = router.probe_thresholds(traits, fills, centres[span, cells])
        needed[span] = np.take_along_axis(probe_thresholds, hits[span], axis=1)
    visited = router.probe_thresholds(traits, fills, centres[:256, cells])
    scores = (validation.scores - shifts[:, None]) / factors[:, None]
    reaches = (scores - np.take_along_axis(centres, cells[hits], axis=1)) / summary[2, hits]
    reached = (scores[:256, -1:] - centres[:256, cells]) / summary[2]

    start = SearchParams(0.0, _GUARD * quantizer.code.spread, 0.0)
    usual = SearchParams(float(np.quantile(needed, 0.9)), -EVERY_BLOCK, 0.0)
    depth = hits.shape[1]
    tasks = [_Task(scanner, table, validation, min(k, depth), 0, threads) for k in KS]
    tasks[-1] = replace(tasks[-1], validation=validation.first(1000))
    curves = [t.curve(_Axis.of(needed[:, : t.k], visited), "probe_threshold", start, usual) for t in tasks]
    filtered = replace(tasks[1], skip=depth - tasks[1].k, validation=validation.first(600))
    curves.append(filtered.curve(_Axis.of(reaches, reached), "bound_slack", start, usual))

    # A scan of every block misses by the codes' noise alone, which no two answers share.
    rerank_slack = 1.3 * max(curve[-1, -1] for curve in curves)
    sweep = SearchParams(EVERY_BLOCK, start.bound_slack, float(rerank_slack))
    if table.store:
        tops = [replace(tasks[-1], validation=validation.first(100)).measure(sweep, True)] * len(
            curves
        )
    else:
        tops = [task.measure(sweep) for task in (*tasks, filtered)]
    *plain, filtered_curve = (_rising(np.vstack(pair)) for pair in zip(curves, tops, strict=True))
    thresholds = validation.scores[:WATCHED, tasks[1].k - 1].copy()
    ladder_set = RecallCurves(tuple(plain), filtered_curve)
    return scanner, Calibration(
        ladder_set, validation.queries, bool(validation.own.size), thresholds
    )


def _rising(curve: Array) -> Array:
    best_before = np.maximum.accumulate(np.append(-1, curve[:-1, BOUND]))
    return curve[curve[:, BOUND] > best_before]
