"""Searches that record their rounds.

A search takes the same rounds whatever its limit, which only says where it stops. So one run to a
strict limit shows exactly what the search delivers, and costs, at every looser one.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from alsh.index.data.filter import Selection
from alsh.index.data.table import Table
from alsh.index.recall.kinds import Kind
from alsh.index.search import costs
from alsh.index.search.exclusions import Exclusions
from alsh.index.search.merging import least_tied
from alsh.index.search.scan import Scan, Scanner
from alsh.kernels.search.layout import FEATURES, ROUNDS, STAGES, TRACED, Admitted, Effort, Trace
from alsh.support.arrays import Matrix, Reals, Scores, Vectors
from alsh.support.checks import readonly

_PREDICTED, _FOUND, _COUNTS = (
    FEATURES + TRACED.index(name) for name in ("predicted", "found", "centres")
)
_BLOCKS = FEATURES + TRACED.index("blocks")


class Rounds(NamedTuple):
    """For each query and round: the rule's `features`, the share of the answers `found` by then,
    what that `cost`, and what the rule `predicted`, which is infinite where the search could not
    stop.

    A query made only its `counts` of the rounds, and later ones repeat its last.
    """

    features: Matrix
    found: Matrix
    cost: Matrix
    predicted: Matrix
    counts: Reals

    def at(self, limits: Reals) -> tuple[Matrix, Matrix]:
        """The shares found and the costs at some limits: limits × queries."""
        lowest = np.minimum.accumulate(self.predicted, axis=1)
        stops = np.minimum((lowest > limits[:, None, None]).sum(axis=2), self.counts - 1)
        queries = np.arange(len(self.counts))
        return self.found[queries, stops], self.cost[queries, stops]


class Trial(NamedTuple):
    """Queries of one kind, with the scores that their best `depth` reach."""

    name: str
    depth: int
    queries: Vectors
    goals: Scores
    barred: Exclusions
    admitted: Admitted

    @classmethod
    def of(cls, kind: Kind, depth: int, most: int, scanner: Scanner, table: Table) -> "Trial":
        """At `most` so many of the queries that were answered to this depth."""
        answered, among = kind.answered, None
        last = answered.rows[:, depth - 1 : depth]
        answered = answered.some(np.flatnonzero((last >= 0).any(axis=1))[:most])
        if kind.among is not None:
            among = Selection.whole(table, scanner.blocks).under(table.ids[kind.among], None, None)
        barred = Exclusions.of_matrix(np.where(answered.barred < 0, -1, table.ids[answered.barred]))
        goals = least_tied(answered.scores[:, depth - 1 : depth].ravel()).astype(np.float32)
        return cls(
            kind.name, depth, readonly(answered.queries), goals, barred, scanner.admitted(among)
        )

    def run(self, scanner: Scanner, effort: Effort, threads: int) -> Rounds:
        rows = np.zeros((len(self.queries), ROUNDS, FEATURES + len(TRACED)), np.float32)
        trace, layout = (
            Trace(True, self.goals, rows, np.zeros(len(STAGES) + 1, np.int64)),
            scanner.layout,
        )
        Scan(layout, replace(effort, trace=trace)).run(
            self.queries, self.admitted, self.barred, threads
        )
        counts = np.maximum(np.count_nonzero(rows[:, :, _BLOCKS], axis=1), 1)
        rounds = np.minimum(np.arange(counts.max(initial=1)), counts[:, None] - 1)
        found = np.minimum(np.cumsum(rows[:, : rounds.shape[1], _FOUND], axis=1) / self.depth, 1)
        rows = rows[np.arange(len(rows))[:, None], rounds]
        sizes = layout.items.dimensions, layout.codes.bits, 256 * layout.codes.blocks
        cost = costs.search(*sizes, rows[:, :, _COUNTS:]) + costs.ROUND * rounds
        return Rounds(rows[:, :, :FEATURES], found, cost, rows[:, :, _PREDICTED], counts)


# Runs a trial by another search of the same blocks, which has no walk: that of a GPU.
Tracer = Callable[[Trial, Effort], Rounds]
