"""Measuring which search parameters deliver which recall, on the validation queries.

A curve starts from the least search. Each step raises the parameter that finds the most missed
answers for its cost, as tried on queries that still miss some. Whenever the misses have about
halved, the recall is measured over all queries, and only that decides what is promised.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from alsh.calibration.confidence import lower_bound
from alsh.index.data.store import VectorStore
from alsh.index.data.table import Table
from alsh.index.model.space import query_lengths
from alsh.index.recall.curves import BOUND, KS, PARAMS, SWEEP, RecallCurves, far_apart
from alsh.index.recall.routing import Routing
from alsh.index.recall.validation import ValidationQueries, higher_is_better
from alsh.index.search import costs
from alsh.index.search.exact import search_exactly
from alsh.index.search.requests import plain_request
from alsh.index.search.scan import Method, Scanner
from alsh.kernels.search.workspace import COUNTS, SearchParams
from alsh.support.checks import Array, readonly
from alsh.support.metrics import TIE

_WATCHED = 256  # validation queries against which each change is scored
_DEEP_QUERIES = 400  # a query's recall@100 varies little, so fewer queries bound it
_TRIED_QUERIES, _TRIED_ANSWERS = 160, 2400  # at most, on which each step is chosen
# A query that found all its answers seldom loses one to a larger search. Of those queries, each
# point searches only a random share, or so many, and these stand for the rest.
_RECHECKED_SHARE, _MIN_RECHECKED = 1 / 8, 64
_PROGRESS = 0.55  # the share of its misses that is left when a point is measured
_BISECTIONS = 2  # levels of points that are added between two far apart
_ENOUGH = 0.998  # a measured recall; no validation set bounds a higher one any better
# Any step counts as gaining this, and costing that, so that an axis gets past a flat stretch.
_HOPED_GAIN, _MIN_COST = 0.02, 0.005
_FEW_MISSES = 4  # with no more left, nothing tells the parameters apart, and all of them rise
# Each step of the router's thresholds leaves this share of the answers that lay beyond the last.
_FIRST_MISS, _MISS_STEP, _ROUTING_STEPS = 0.6, 0.65, 20
_FIRST_FOUND = 0.1  # of the answers beyond the best block or group, by the least threshold
_GROUP_MISS = 0.4  # of the share that the blocks miss: a group costs as much as a few blocks
_BEYOND = 1.15  # the step of a threshold, once no validation answer lies beyond it
# The rerank slack rises by this share of the code's noise, or by this factor if that is more.
_SLACK_STEP, _SLACK_FACTOR, _SLACK_STEPS = 0.3, 1.2, 30
_BEAMS = (0, 3, 5, 8, 12, 18, 27, 40, 60, 90, 135, 200, 300, 450)
# Beyond k, a beam is what the median query has in reach. Others may have so many times the excess.
_BEAM_ROOM = 4
_GUARD = 1.0  # every search visits a block whose items score this many deviations short, or less

Axis = Sequence[dict[str, float]]


class Calibration(NamedTuple):
    """Recall curves, and the queries that they were measured on, which may be `of_items`.

    `thresholds` has the tenth best score of the first few queries.
    """

    curves: RecallCurves
    queries: Array
    thresholds: Array
    of_items: bool = False

    def churn(self, vectors: VectorStore) -> float:
        """The share of those queries' best ten that these vectors make up."""
        if not len(vectors):
            return 0.0
        k, request = KS[1], plain_request(readonly(self.queries[: len(self.thresholds)]))
        rows = np.arange(len(vectors))
        scores, _ = search_exactly(vectors, rows, request, min(len(vectors), k), 1)
        among = higher_is_better(vectors.metric, scores) >= self.thresholds[:, None]
        return np.count_nonzero(among) / (k * len(self.thresholds))


class _Run(NamedTuple):
    """The share of its answers that each query found, and what a query read and cost."""

    shares: Array
    counts: Array
    cost: float


@dataclass(frozen=True)
class _Task:
    """Finding each validation query's best k."""

    scanner: Scanner
    table: Table
    validation: ValidationQueries
    k: int
    threads: int

    def run(self, params: SearchParams) -> _Run:
        validation, table, last = self.validation, self.table, self.k
        request = validation.request()
        scores, ids, tally = self.scanner.search(
            request, self.k, Method(params), self.threads, tallied=True
        )
        if table.store.has_vectors:
            kth = validation.scores[:, last - 1, None]
            found = higher_is_better(table.metric, scores) >= kth - TIE * np.abs(kth)
        else:
            answers = table.ids[validation.rows[:, :last]]
            found = (ids[:, :, None] == answers[:, None]).any(axis=2)
        counts = tally[:, : len(COUNTS)].sum(axis=0) / len(ids)
        cost = costs.search(table.dimensions, self.scanner.quantizer.bits, len(table), counts)
        return _Run(found.mean(axis=1), counts, cost)

    def point(self, params: SearchParams, run: _Run) -> Array:
        """A row of a curve. What the search read besides blocks is priced as rows."""
        bits, dimensions, blocks = self.scanner.quantizer.bits, self.table.dimensions, run.counts[1]
        rows = costs.search(dimensions, bits, 0, (0, 0, *run.counts[2:])) / costs.row(dimensions)
        bound = lower_bound(run.shares, self.k)
        return np.array([bound, run.shares.mean(), blocks, rows, *params])

    def _some(self, numbers: Array) -> "_Task":
        return replace(self, validation=self.validation.some(numbers))

    def _measure(self, params: SearchParams, shares: Array, rng: np.random.Generator) -> _Run:
        """A run over all queries, given their last `shares`, which it brings up to date."""
        perfect = rng.permutation(np.flatnonzero(shares == 1))
        checked = perfect[: max(int(_RECHECKED_SHARE * len(perfect)), _MIN_RECHECKED)]
        parts, counts = [], np.zeros(len(COUNTS))
        others = np.flatnonzero(shares < 1)
        for numbers, count in (others, len(others)), (checked, len(perfect)):
            if count:
                run = self._some(numbers).run(params)
                shares[numbers] = run.shares
                parts.append(np.resize(run.shares, count))
                counts += run.counts * count / len(shares)
        return _Run(np.concatenate(parts), counts, 0.0)

    def curve(self, start: SearchParams, axes: list[Axis]) -> Array:
        """Operating points, from `start` until next to nothing is missed or no axis goes on."""

        def at(place: Array) -> SearchParams:
            values = (axis[level] for axis, level in zip(axes, place, strict=True))
            return start._replace(**{name: one[name] for one in values for name in one})

        place, last = np.zeros(len(axes), int), np.array([len(axis) - 1 for axis in axes])
        shares, rng = np.zeros(len(self.validation.rows)), np.random.default_rng(0)
        points: list[Array] = []
        while True:
            before = shares.copy()
            run = self._measure(at(place), shares, rng)
            point = self.point(at(place), run)
            if points:
                points += self._between(points[-1], point, before, rng, _BISECTIONS)
            points.append(point)
            if run.shares.mean() >= _ENOUGH or (place == last).all():
                return np.array(points)
            missing = np.flatnonzero(shares < 1)[: min(_TRIED_QUERIES, _TRIED_ANSWERS // self.k)]
            place = self._some(missing)._advance(at, place, last)

    def _between(
        self, low: Array, high: Array, shares: Array, rng: np.random.Generator, levels: int
    ) -> list[Array]:
        """Points that close the gap between two, given the `shares` at the lower."""
        if not (levels and far_apart(low, high)):
            return []
        params, later = SearchParams(*((low + high)[PARAMS:] / 2).tolist()), shares.copy()
        middle = self.point(params, self._measure(params, later, rng))
        return [
            *self._between(low, middle, shares, rng, levels - 1),
            middle,
            *self._between(middle, high, later, rng, levels - 1),
        ]

    def _advance(self, at: Callable[[Array], SearchParams], place: Array, last: Array) -> Array:
        """The place on the axes at which these queries' misses have about halved.

        A step gains less once others were taken, so its last known worth is a bound. It is tried
        again only when that bound is the highest.
        """
        now, steps = self.run(at(place)), np.eye(len(place), dtype=int)
        goal, worths = _PROGRESS * np.sum(1 - now.shares), np.full(len(place), np.inf)
        runs: dict[int, _Run] = {}
        while (place < last).any() and (misses := np.sum(1 - now.shares)) > goal:
            worths[place == last] = 0
            axis = int(worths.argmax())
            if self.k * misses <= _FEW_MISSES:
                place, runs = np.minimum(place + 1, last), {}
                now, worths[:] = self.run(at(place)), np.inf
            elif axis in runs:
                place, now, runs = place + steps[axis], runs[axis], {}
            else:
                runs[axis] = self.run(at(place + steps[axis]))
                worths[axis] = _worth(now, runs[axis])
        return place


def _worth(before: _Run, after: _Run) -> float:
    """The share of the misses that a step finds, for each share that it adds to the cost."""
    gain = max(1 - np.sum(1 - after.shares) / np.sum(1 - before.shares), 0) + _HOPED_GAIN
    return gain / max(after.cost / before.cost - 1, _MIN_COST)


def _levels(needed: Array, share: float = 1.0) -> Array:
    """Rising values of a threshold, given the value that each answer needs."""
    misses = share * _FIRST_MISS * _MISS_STEP ** np.arange(_ROUTING_STEPS)
    unseen = np.cumsum(misses * needed.size < 1)
    # The best block is visited anyway, and no other until the threshold is well above 0. A curve
    # must not start in that flat stretch, as it is interpolated.
    least = np.quantile(needed[needed > 0], _FIRST_FOUND) if (needed > 0).any() else 0.0
    return np.maximum(np.quantile(needed, 1 - misses), least) * _BEYOND**unseen


def _axis(**levels: Array) -> Axis:
    """The distinct steps of parameters that rise together."""
    steps = np.unique(np.column_stack(list(levels.values())), axis=0)
    return [dict(zip(levels, step, strict=True)) for step in steps.tolist()]


def _routing_axis(routing: Routing, k: int) -> Axis:
    blocks = _levels(routing.blocks.thresholds[:, :k])
    groups = (
        _levels(routing.groups.thresholds[:, :k], _GROUP_MISS) if routing.groups else 0 * blocks
    )
    return _axis(probe_threshold=blocks, group_threshold=groups)


def _slack_axis(scanner: Scanner, table: Table) -> Axis:
    slacks, noise = [0.0], scanner.quantizer.code.noise
    for _ in range(_SLACK_STEPS * table.store.has_vectors):
        slacks.append(max(slacks[-1] + _SLACK_STEP * noise, _SLACK_FACTOR * slacks[-1]))
    return _axis(rerank_slack=np.array(slacks))


def _beam_axis(scanner: Scanner, validation: ValidationQueries, k: int) -> Axis:
    """A query's gap to a perfect match grows about as a power of the rank, which gives the reach
    that takes in so many items."""
    if not len(scanner.blocks.sketches.lists):
        return [{"reach": 0.0}]
    lengths, scores = query_lengths(scanner.quantizer.space, validation.queries), validation.scores
    perfect = float(np.max(scores[:, 0] / np.where(lengths > 0, lengths, np.inf), initial=0))
    near, far = (perfect * lengths - scores[:, rank - 1] for rank in KS[1:])
    ratio = np.median(far[near > 0] / near[near > 0]) if (near > 0).any() else 1.0
    beams, power = np.array(_BEAMS, float), np.log(ratio) / np.log(KS[2] / KS[1])
    return _axis(
        beam=beams + (_BEAM_ROOM - 1) * np.maximum(beams - k, 0),
        reach=np.maximum(beams / k, 1) ** power - 1,
        perfect=np.full(len(beams), perfect),
    )


def calibrate(
    scanner: Scanner, routing: Routing, table: Table, validation: ValidationQueries, threads: int
) -> Calibration:
    """Measure the recall curves of a scanner, whose router is that of `routing`."""
    depth, slacks = validation.rows.shape[1], _slack_axis(scanner, table)
    start = SearchParams(0.0, _GUARD * scanner.quantizer.code.spread, 0.0)
    tasks = [_Task(scanner, table, validation, min(k, depth), threads) for k in KS]
    tasks[-1] = replace(tasks[-1], validation=validation.first(_DEEP_QUERIES))
    curves = [
        task.curve(
            start, [_routing_axis(routing, task.k), slacks, _beam_axis(scanner, validation, task.k)]
        )
        for task in tasks
    ]
    if not table.store.has_vectors:  # A scan of every block is then the most that can be done.
        tops = (task.point(SWEEP, task.run(SWEEP)) for task in tasks)
        curves = [np.vstack(pair) for pair in zip(curves, tops, strict=True)]
    thresholds = validation.scores[:_WATCHED, tasks[1].k - 1].copy()
    measured = RecallCurves(tuple(map(_rising, curves)))
    return Calibration(measured, validation.queries, thresholds)


def _rising(curve: Array) -> Array:
    best_before = np.maximum.accumulate(np.append(-1, curve[:-1, BOUND]))
    return curve[curve[:, BOUND] > best_before]
