"""The recall policy: the one place that turns a named recall into a search plan.

Calibration speaks for queries like the validation queries, among items like those that it saw.
Those get the cheapest parameters that it measured to suffice. The best k of a filter that admits a
share s at random are a sample of the best k / s, so they get the parameters for that depth, and
each query checks that no more barred items beat them than chance explains.

A query that fails its checks gets a stricter plan with wider ones. Every other search applies the
stopping rule of `kernels/search/stopping.py` to its own progress: a query unlike the sample, a
narrow filter, a threshold, a k or a recall beyond what was measured, or an index whose answers have
changed. Each gives way to exact search where that is as quick.

A plan never depends on the batch, so results do not either.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from alsh.index.data.filter import share_of
from alsh.index.data.table import Table
from alsh.index.recall.curves import EVERY_BLOCK, KS, SWEEP, OperatingPoint, RecallCurves
from alsh.index.search import costs
from alsh.index.search.plan import Plan
from alsh.index.search.scan import Method, Scanner
from alsh.kernels.search.stopping import Stopping
from alsh.kernels.search.workspace import SearchParams
from alsh.support.lazy import cached_property

# The rule's patience and leftover by the share of the answers that may be missed. They are a little
# stricter than the cheapest that gave that recall@10 on each of seven real sets, with no sample.
_MISSES = (1e-6, 0.001, 0.01, 0.05, 0.1, 0.2, 0.5)
_PATIENCES = (100, 5.0, 3.2, 2.5, 2.0, 1.4, 1.0)
_LEFTOVERS = (1e-9, 3e-4, 0.02, 0.7, 3.0, 10.0, 100.0)
_RERANK_MISSES = 0.25  # of the misses, for an answer that only just beats the k-th score
_MIN_DEPTH = 10  # results that are watched, since fewer change too seldom to show progress
_RULE_COST = 3  # times the blocks and rows of a calibrated search
# Calibration stands while no more of the validation queries' neighbours have come or gone. Random
# changes stay under it, since the index calibrates again when an eighth of its items have changed.
_MAX_CHURN = 0.15
# Until then, an answer that came since is taken to be missed so many times as often as the others.
# That was seen for items unlike those that the codes were fitted to.
_CHURN_MISSES = 4
_EXACT_PREFERENCE = 2  # a scan must beat exact search in a batch by this, as a lone one is slower
_CHANCE = 0.97  # of the queries pass the count of barred items, if the filter is random
# The second plan allows this share of the misses, for a filter that admits this share as much, and
# for queries that lie so much beyond the validation queries.
_SECOND_MISSES, _SECOND_SHARE, _LEEWAY = 0.33, 0.5, 0.75
# Queries of another kind can lie at that edge too. Their best results are crowded by near misses,
# so the second plan leaves out a query that scores over so many times the calibrated rows.
_CROWDED = 2.5
# The far end of a curve is paid for a few hard queries. There the rule is quicker, even if it costs
# this many times its estimate.
_MAX_SECOND_COST = 2
# A fifth of the validation queries would take it too, so the first may miss this much more.
_FIRST_MISSES = 1.1
_MAX_DEPTH = 1.1 * KS[-1]  # so near the deepest calibration that its parameters serve
_MAX_PLANS = 256  # that are remembered


class Drift(NamedTuple):
    """How far an index has come from the number of items that it was `fitted` to.

    `unchecked` counts the items that came or went since the last calibration, and `churn` is the
    share of the validation queries' neighbours that were among them.
    """

    fitted: int
    added: int = 0
    removed: int = 0
    unchecked: int = 0
    churn: float = 0.0


def stopping_for(recall: float) -> Stopping:
    """The stopping rule's strictness for a recall under 1."""
    patience, leftover = (
        float(np.exp(np.interp(np.log(1 - recall), np.log(_MISSES), np.log(values))))
        for values in (_PATIENCES, _LEFTOVERS)
    )
    # The codes fit some items worse than others, so their error has about Laplace's tail.
    deviations = -np.log(2 * _RERANK_MISSES * (1 - recall)) / np.sqrt(2)
    return Stopping(patience, leftover, float(deviations))


class RecallPolicy:
    """The plans of one state of an index. Without a scanner, every plan is exact."""

    def __init__(
        self, table: Table, scanner: Scanner | None, curves: RecallCurves | None, drift: Drift
    ) -> None:
        self._table, self._scanner, self._curves, self._churn = table, scanner, curves, drift.churn

    @cached_property
    def _plans(self) -> dict[tuple[int, float, int, float | None], tuple[Plan, ...]]:
        return {}

    def plans(
        self, k: int, recall: float, grade: int = 0, otherwise: float | None = None
    ) -> tuple[Plan, ...]:
        """How to find the best k of a selection. Each plan takes what the one before leaves out.

        The later ones aim at the recall `otherwise`, if that is given.
        """
        known, key = self._plans, (k, recall, grade, otherwise)
        if (plans := known.get(key)) is None:
            if len(known) >= _MAX_PLANS:
                known.clear()
            plans = known[key] = self._choose(k, recall, share_of(grade), otherwise or recall)
        return plans

    def plan(self, k: int, recall: float) -> Plan:
        """The first plan with no filter."""
        return self.plans(k, recall)[0]

    def _choose(self, k: int, recall: float, share: float, otherwise: float) -> tuple[Plan, ...]:
        # The first few admitted items may lie at any depth, and too few barred ones beat them to
        # tell a filter that is not random. So the more is barred, the more results are sought.
        watched = max(k, math.ceil(_MIN_DEPTH * (1 - share)))
        # A shard that is already asked for less than its caller's recall is not eased again.
        eased = _FIRST_MISSES if otherwise <= recall else 1
        first = self._calibrated(k, watched, recall, share, 0.0, eased)
        if first is None or not first.suffices:
            return (self.by_rule(k, otherwise, share),)
        if not self._pays(first, share):
            return (Plan(self._table, k),)
        stricter = 1 - _SECOND_MISSES * (1 - otherwise)
        fewer = min(max(_SECOND_SHARE * share, watched / KS[-1]), share) if share < 1 else 1.0
        second = self._calibrated(k, watched, stricter, fewer, _LEEWAY, 1)
        last = self.by_rule(k, otherwise, share)
        if not (second and self._table.store.has_vectors and self._pays(second, share)):
            return first, last
        if last.scanner and second.cost > _MAX_SECOND_COST * last.cost:
            return first, last
        return first, second._replace(suffices=True), last

    def _calibrated(
        self, k: int, watched: int, recall: float, share: float, leeway: float, eased: float
    ) -> Plan | None:
        scanner, table, depth = self._scanner, self._table, watched / share
        if scanner is None or self._curves is None or recall == 1 or self._churn > _MAX_CHURN:
            return None
        if k > KS[-1] or depth > _MAX_DEPTH or (share < 1 and not table.store.has_vectors):
            return None
        at = partial(self._curves.point, min(depth, KS[-1]), cautious=watched not in KS)
        worse = 1 + (_CHURN_MISSES - 1) * self._churn
        point = at(max(1 - eased * (1 - recall) / worse, 0.0))
        if point.params.probe_threshold >= EVERY_BLOCK:
            return None
        # The barred items before the k-th admitted one follow the negative binomial law.
        chances = special.nbdtr(np.arange(8 * int(depth)), watched, share)
        most = int(np.searchsorted(chances, _CHANCE)) if share < 1 else -1
        method, cost = Method(point.params, Stopping(), leeway, most), self._cost(scanner, point, 1)
        if leeway:
            method = method._replace(prices=costs.shares(table.dimensions, _CROWDED * point.rows))
        expected = max(1 - worse / eased * (1 - point.recall), recall)
        return Plan(table, k, scanner, watched, method, expected, at(recall).suffices, cost)

    def by_rule(self, k: int, recall: float, share: float) -> Plan:
        """A plan that relies on no sample, where a `share` of the items is eligible."""
        scanner, table, stored = self._scanner, self._table, self._table.store.has_vectors
        if scanner is None or self._curves is None or (recall == 1 and stored):
            return Plan(table, k)
        if recall == 1:
            raise ValueError("recall is 1.0, which needs the vectors; this index has store=None")
        point = self._curves.point(k, recall)
        if not stored and (point.params.probe_threshold >= EVERY_BLOCK or not point.suffices):
            # Nothing less will do, under any filter.
            return Plan(table, k, scanner, k, Method(SWEEP), point.recall, point.suffices)
        stopping = stopping_for(recall)._replace(**{} if stored else {"deviations": 0.0})
        method, depth = Method(SearchParams(0, 0, 0, EVERY_BLOCK), stopping), max(k, _MIN_DEPTH)
        cost = self._cost(scanner, self._curves.point(depth, recall), _RULE_COST, share)
        plan = Plan(table, k, scanner, depth, method, None, True, cost)
        return plan if self._pays(plan, share) else Plan(table, k)

    def _pays(self, plan: Plan, share: float) -> bool:
        """Whether a scan is quicker than exact search, or there is none."""
        table = self._table
        exact = costs.exact(table.dimensions, round(share * len(table)))
        quicker = plan.cost + costs.ranking(plan.k) < _EXACT_PREFERENCE * exact
        return quicker or not table.store.has_vectors

    def _cost(
        self, scanner: Scanner, point: OperatingPoint, factor: float, share: float = 1
    ) -> float:
        """That of `factor` times the point's reading, where a `share` of the items is eligible."""
        blocks = min(factor * point.blocks / share**0.5, scanner.blocks.count)
        counts = 0, blocks, 0, 0, factor * point.rows
        return costs.search(
            self._table.dimensions, scanner.quantizer.bits, len(self._table), counts
        )
