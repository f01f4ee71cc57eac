"""The recall policy: the one place that turns a named recall into a search plan.

Calibration speaks for unfiltered searches by queries like the validation queries, among items like
those that it saw. Those get the cheapest parameters that it measured to suffice. Every other search
applies the stopping rule of `kernels/search/stopping.py` to its own progress: a query unlike the
sample, a filter, a threshold, a k or a recall beyond what was measured, or an index whose answers
have changed. Either gives way to exact search where that is as quick.

A plan never depends on the batch, so results do not either.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from alsh.index.data.table import Table
from alsh.index.recall.curves import EVERY_BLOCK, KS, SWEEP, OperatingPoint, RecallCurves
from alsh.index.search import costs
from alsh.index.search.plan import Plan
from alsh.index.search.scan import Method, Scanner
from alsh.kernels.search.stopping import Stopping
from alsh.kernels.search.workspace import SearchParams

# The rule's patience and leftover by the share of the answers that may be missed. They are a little
# stricter than the cheapest that gave that recall@10 on each of seven real sets, with no sample.
_MISSES = (1e-6, 0.001, 0.01, 0.05, 0.1, 0.2, 0.5)
_PATIENCES = (100, 5.0, 3.2, 2.5, 2.0, 1.4, 1.0)
_LEFTOVERS = (1e-9, 3e-4, 0.02, 0.7, 3.0, 10.0, 100.0)
_RERANK_MISSES = 0.25  # of the misses, for an answer that only just beats the k-th score
_MIN_DEPTH = 10  # results that the rule watches, since fewer change too seldom to show progress
_RULE_COST = 3  # times the blocks and rows of a calibrated search
# Calibration stands while no more of the validation queries' neighbours have come or gone. Random
# changes stay under it, since the index calibrates again when an eighth of its items have changed.
_MAX_CHURN = 0.15
_EXACT_PREFERENCE = 2  # a scan must beat exact search in a batch by this, as a lone one is slower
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
    def _plans(self) -> dict[tuple[int, float, int | None], Plan]:
        return {}

    def plan(self, k: int, recall: float, eligible: int | None = None) -> Plan:
        """How to find the best k. With a number of `eligible` items, it relies on no sample."""
        plans, key = self._plans, (k, recall, eligible)
        if (plan := plans.get(key)) is None:
            if len(plans) >= _MAX_PLANS:
                plans.clear()
            plan = plans[key] = self._choose(*key)
        return plan

    def _choose(self, k: int, recall: float, eligible: int | None) -> Plan:
        scanner, table, stored = self._scanner, self._table, self._table.store.has_vectors
        if scanner is None or self._curves is None or (recall == 1 and stored):
            return Plan(table, k)
        if recall == 1:
            raise ValueError("recall is 1.0, which needs the vectors; this index has store=None")
        point = self._curves.point(k, recall)
        sweeps = point.params.probe_threshold >= EVERY_BLOCK
        if not stored and (sweeps or not point.suffices):  # nothing less will do, under any filter
            return Plan(table, k, scanner, k, Method(SWEEP), point.recall, point.suffices)
        measured = point.suffices and not sweeps and k <= KS[-1] and self._churn <= _MAX_CHURN
        if measured and eligible is None:
            plan = Plan(table, k, scanner, k, Method(point.params, screens=True), point.recall)
            cost = self._cost(scanner, point, 1)
        else:
            stopping = stopping_for(recall)._replace(**{} if stored else {"deviations": 0.0})
            method = Method(SearchParams(0.0, 0.0, 0.0, EVERY_BLOCK), stopping)
            plan = Plan(table, k, scanner, max(k, _MIN_DEPTH), method, None)
            share = 1.0 if eligible is None else max(eligible, 1) / max(len(table), 1)
            cost = self._cost(scanner, self._curves.point(plan.depth, recall), _RULE_COST, share)
        exact = costs.exact(table.dimensions, len(table) if eligible is None else eligible)
        return (
            Plan(table, k)
            if stored and cost + costs.ranking(k) >= _EXACT_PREFERENCE * exact
            else plan
        )

    def _cost(
        self, scanner: Scanner, point: OperatingPoint, factor: float, share: float = 1
    ) -> float:
        """That of `factor` times the point's reading, where a `share` of the items is eligible."""
        blocks = min(factor * point.blocks / share**0.5, scanner.blocks.count)
        counts = 0, blocks, 0, 0, factor * point.rows
        return costs.search(
            self._table.dimensions, scanner.quantizer.bits, len(self._table), counts
        )
