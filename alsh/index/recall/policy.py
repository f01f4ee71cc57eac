"""The recall policy: the one place that turns a named recall into a search plan.

Its model is that a search misses as the validation queries did, unless something has moved its
answers from where the router expects them. Three things can:

- A filter, which may admit only unlikely items. The search then follows the filtered curve, which
  visits blocks by a bound on their scores, and it looks deeper the more items are barred.
- A threshold, which picks out extreme scores. The codes underestimate those, so more is reranked.
- Changes since calibration. They are measured as churn: the share of the validation queries'
  neighbours that came or went. The search aims higher in proportion, and if the churn is well
  above what random changes would cause, it searches as if filtered.

A plan never depends on the batch, so results do not either.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from alsh.index.data.filter import Selection
from alsh.index.data.table import Table
from alsh.index.recall.curves import EVERY_BLOCK, OperatingPoint, RecallCurves
from alsh.index.search import costs
from alsh.index.search.plan import Plan
from alsh.index.search.scan import Scanner
from alsh.kernels.common.scoring import Request
from alsh.support.checks import Array

# Below a query's best items, scores lie ever closer together, and the codes tell fewer of them
# apart. The filtered curve was measured for 10 results behind 90 that were excluded, so a filtered
# search keeps to that proportion: it finds one of these numbers of results, and returns the first.
_DEPTHS = np.array([10, 16, 32, 64, 128])
_EXCLUDED_A_RESULT = 8
_THRESHOLD_SLACK = 2  # times the rerank slack of a search for the best k
# Random changes to a share s of the items cause a churn of about s. This allows for its noise.
_CHANCE_CHURN, _CHANCE_FACTOR = 0.1, 1.1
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


class RecallPolicy:
    """The plans of one state of an index. Without a scanner, every plan is exact."""

    def __init__(
        self, table: Table, scanner: Scanner | None, curves: RecallCurves | None, drift: Drift
    ) -> None:
        self._table, self._scanner, self._curves, self._churn = table, scanner, curves, drift.churn
        chance = drift.unchecked / max(len(table), 1)
        self.stale = drift.churn > _CHANCE_CHURN + _CHANCE_FACTOR * chance

    @cached_property
    def _plans(self) -> dict[tuple[int, float, int | None, bool], Plan]:
        return {}

    def plan(
        self, k: int, recall: float, eligible: int | None = None, threshold: bool = False
    ) -> Plan:
        """How to find the best k, among so many `eligible` items if there is a filter."""
        plans, key = self._plans, (k, recall, eligible, threshold)
        if (plan := plans.get(key)) is None:
            if len(plans) >= _MAX_PLANS:
                plans.clear()
            plan = plans[key] = self._choose(*key)
        return plan

    def depths(self, k: int, recall: float, selection: Selection, request: Request) -> Array:
        """How many results each query looks for, given the items that are barred to it."""
        depths = np.ones(len(request.queries), np.int64)
        if recall < 1 and self._scanner and self._table.store.has_vectors:
            barred = np.full(len(depths), len(self._table) - selection.eligible)
            if len(request.excluded):
                barred += np.diff(request.starts)
            depths = _DEPTHS[np.searchsorted(_EXCLUDED_A_RESULT * _DEPTHS[:-1], barred)]
        return np.minimum(np.maximum(depths, k), max(selection.eligible, 1))

    def _choose(self, k: int, recall: float, eligible: int | None, threshold: bool) -> Plan:
        scanner, table, stored = self._scanner, self._table, self._table.store.has_vectors
        if scanner is None or self._curves is None or (recall == 1 and stored):
            return Plan(table, k)
        if recall == 1:
            raise ValueError("recall is 1.0, which needs the vectors; this index has store=None")
        point = self._point(self._curves, k, recall, eligible is not None or self.stale)
        eligible = len(table) if eligible is None else eligible
        blocks = min(point.blocks * (len(table) / max(eligible, 1)) ** 0.5, scanner.blocks.count)
        cost = costs.search(
            table.dimensions, scanner.quantizer.bits, len(table), (0, blocks, 0, 0, point.rows)
        )
        quicker = cost + costs.ranking(k) < _EXACT_PREFERENCE * costs.exact(
            table.dimensions, eligible
        )
        if stored and not (point.suffices and quicker):
            return Plan(table, k)
        params = point.params
        if threshold:
            params = params._replace(rerank_slack=_THRESHOLD_SLACK * params.rerank_slack)
        return Plan(table, k, scanner, params, point.recall, point.suffices)

    def _point(self, curves: RecallCurves, k: int, recall: float, filtered: bool) -> OperatingPoint:
        point = curves.point(k, recall, filtered)
        if filtered or not self._churn:
            return point
        raised = curves.point(k, _with_allowance(recall, self._churn), False)
        if raised.suffices and raised.params.probe_threshold < EVERY_BLOCK:
            return raised._replace(recall=point.recall)
        return curves.point(k, recall, True)


def _with_allowance(recall: float, churn: float) -> float:
    """The recall to aim at, so that `recall` is left once the changed neighbours are counted.

    When new items drift away from the old, a search that misses a share m of the old neighbours
    misses about √m of the new. That underestimates the highest recalls, so the misses are at most
    halved.
    """
    misses = 1 - recall
    root = 2 * misses / (churn + np.sqrt(churn**2 + 4 * (1 - churn) * misses))
    return float(1 - max(root**2, misses / 2))
