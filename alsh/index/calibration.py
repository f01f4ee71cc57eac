"""Measuring which effort delivers which recall, on queries that the codes were not fitted to.

An answer is missed if its block is not visited, or if its ceiling falls short. The first chance
follows from the exact answers, and the second from a few searches. The cheapest pairings of the
two are then run for real, and only those runs decide what is promised.
"""

from dataclasses import dataclass, replace

import numpy as np

from alsh.index import costs
from alsh.index.blocks import Blocks
from alsh.index.coder import Coder
from alsh.index.ladders import BOUND, EVERY_BLOCK, KS, RECALL, ROWS, Ladders
from alsh.index.probes import Probes, higher_is_better
from alsh.index.rule import Rule
from alsh.index.scanner import Scanner, block_traits
from alsh.index.state import WATCHED, Calibration
from alsh.index.table import Table
from alsh.kernels.batch import Effort
from alsh.kernels.counters import BLOCK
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
    reach = np.sqrt(weight * mean * (1 - mean) + weight**2 / 4)
    return float((mean + weight / 2 - reach) / (1 + weight))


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
    probes: Probes
    k: int
    skip: int
    threads: int

    def measure(self, effort: Effort, independent: bool = False) -> Array:
        """A row of a ladder."""
        probes, last = self.probes, self.skip + self.k
        request = probes.request(self.skip)
        scores, ids, blocks, rows = self.scanner.search(request, self.k, effort, self.threads)
        if self.table.store:
            found = higher_is_better(self.table.metric, scores) >= probes.scores[:, last - 1, None]
        else:
            answers = self.table.ids[probes.rows[:, self.skip : last]]
            found = (ids[:, :, None] == answers[:, None]).any(axis=2)
        shares = found.mean(axis=1)
        bound = lower_bound(shares, self.k, independent)
        return np.array([bound, shares.mean(), blocks / len(ids), rows / len(ids), *effort])

    def margins(self, effort: Effort) -> tuple[Array, Array, Array]:
        """Margins, the share of the answers in visited blocks that each keeps, and its rows."""
        if not self.table.store:
            return np.zeros(1), np.ones(1), np.zeros(1)
        task = replace(self, probes=self.probes.first(int(1500 / self.k**0.45)))
        noise = self.scanner.coder.code.noise
        margins, runs = [0.0], [task.measure(effort._replace(margin=0.0))]
        while len(runs) < 4 or (runs[-1][RECALL] > runs[-2][RECALL] + 1e-3 and len(runs) < 16):
            margins.append(max(margins[-1] + 0.55 * noise, 1.35 * margins[-1]))
            runs.append(task.measure(effort._replace(margin=margins[-1])))
        recalls, rows = np.maximum.accumulate(np.array(runs)[:, [RECALL, ROWS]]).T
        # Misses too rare to be seen still dwindle with the margin.
        misses = 1 - recalls / max(recalls[-1], 1e-9) + 4e-3 / 2 ** np.arange(len(runs))
        misses, rows = np.append(misses, misses[-1] / 10), np.append(rows, 2 * rows[-1])
        margins.append(1.35 * margins[-1])
        fine = np.interp(np.arange(0, len(runs) + 0.01, 1 / 8), np.arange(len(margins)), margins)
        misses, rows = (np.exp(np.interp(fine, margins, np.log(v + 1e-9))) for v in (misses, rows))
        return fine, 1 - misses, rows

    def ladder(self, axis: _Axis, knob: str, start: Effort, usual: Effort) -> Array:
        """Efforts along `knob` and the margin, from `start` to where nothing is missed.

        Margins are tried on the blocks that `usual` visits.
        """
        margins, kept, rows = self.margins(usual)
        width, bits = self.table.width, self.scanner.coder.bits
        prices = costs.scan(width, bits, axis.blocks[:, None], rows)
        recalls = axis.shares[:, None] * kept
        ladder = [self.measure(start)]
        for miss in _MISSES:
            enough = recalls >= min(1 - miss, recalls.max())
            value, margin = divmod(np.where(enough, prices, np.inf).argmin(), len(margins))
            effort = start._replace(
                **{knob: float(axis.values[value])}, margin=float(margins[margin])
            )
            if ladder[-1][BOUND] < min(1 - miss, 0.996) and effort != tuple(ladder[-1][ROWS + 1 :]):
                ladder.append(self.measure(effort))
        return np.array(ladder)


def calibrate(
    coder: Coder, blocks: Blocks, table: Table, probes: Probes, threads: int
) -> tuple[Scanner, Calibration]:
    """Fit the visiting rule to the probes, and measure the ladders."""
    open_blocks = np.flatnonzero(blocks.summary[0])
    summary, cells = blocks.summary[:, open_blocks], blocks.cells[open_blocks]
    traits, fills = block_traits(summary, coder.lengths[cells]), summary[0]
    hits = np.searchsorted(open_blocks, blocks.slots[probes.rows] // BLOCK)
    centres, shifts, factors = coder.project(probes.queries)
    rule = Rule.fit(
        traits, fills, centres[: max(128, (1 << 20) // len(cells)), cells], hits[:, :10]
    )
    scanner = Scanner(coder, rule, blocks, table.items)

    needed = np.empty(hits.shape, np.float32)
    for first in range(0, len(hits), 128):
        span = slice(first, first + 128)
        breadths = rule.breadths(traits, fills, centres[span, cells])
        needed[span] = np.take_along_axis(breadths, hits[span], axis=1)
    visited = rule.breadths(traits, fills, centres[:256, cells])
    scores = (probes.scores - shifts[:, None]) / factors[:, None]
    reaches = (scores - np.take_along_axis(centres, cells[hits], axis=1)) / summary[2, hits]
    reached = (scores[:256, -1:] - centres[:256, cells]) / summary[2]

    start = Effort(0.0, _GUARD * coder.code.spread, 0.0)
    usual = Effort(float(np.quantile(needed, 0.9)), -EVERY_BLOCK, 0.0)
    depth = hits.shape[1]
    tasks = [_Task(scanner, table, probes, min(k, depth), 0, threads) for k in KS]
    tasks[-1] = replace(tasks[-1], probes=probes.first(1000))
    ladders = [
        t.ladder(_Axis.of(needed[:, : t.k], visited), "breadth", start, usual) for t in tasks
    ]
    wary = replace(tasks[1], skip=depth - tasks[1].k, probes=probes.first(600))
    ladders.append(wary.ladder(_Axis.of(reaches, reached), "reach", start, usual))

    # A scan of every block misses by the codes' noise alone, which no two answers share.
    margin = 1.3 * max(ladder[-1, -1] for ladder in ladders)
    sweep = Effort(EVERY_BLOCK, start.reach, float(margin))
    if table.store:
        tops = [replace(tasks[-1], probes=probes.first(100)).measure(sweep, True)] * len(ladders)
    else:
        tops = [task.measure(sweep) for task in (*tasks, wary)]
    *plain, wary_ladder = (_rising(np.vstack(pair)) for pair in zip(ladders, tops, strict=True))
    bars = probes.scores[:WATCHED, tasks[1].k - 1].copy()
    ladder_set = Ladders(tuple(plain), wary_ladder)
    return scanner, Calibration(ladder_set, probes.queries, bool(probes.own.size), bars)


def _rising(ladder: Array) -> Array:
    best_before = np.maximum.accumulate(np.append(-1, ladder[:-1, BOUND]))
    return ladder[ladder[:, BOUND] > best_before]
