"""A search plan: what the recall policy chose, and how that is run."""

from typing import NamedTuple

import numpy as np

from alsh.index.data.filter import Selection
from alsh.index.data.table import Table
from alsh.index.search.exact import search_exactly
from alsh.index.search.scan import Scanner
from alsh.kernels.common.scoring import L2, Request
from alsh.kernels.search.workspace import SearchParams
from alsh.support.checks import Array


class Plan(NamedTuple):
    """Find the best k of a table by a scan with `params`, or without a scanner exactly.

    `recall` was measured on the validation queries. It `suffices` unless the caller asked for more
    than an index without vectors can give.
    """

    table: Table
    k: int
    scanner: Scanner | None = None
    params: SearchParams = SearchParams(0.0, 0.0, 0.0)
    recall: float = 1.0
    suffices: bool = True

    def run(self, request: Request, selection: Selection, threads: int) -> tuple[Array, Array]:
        """Each query's scores and ids, best first."""
        table, k, scanner = self.table, self.k, self.scanner
        if not (selection.eligible and len(request.queries)):
            return no_results(table.metric, len(request.queries), k)
        if scanner is None:
            return search_exactly(table.store, table.ids, request, k, threads, selection.admitted())
        return scanner.search(request, k, self.params, threads, scanner.admit(selection))[:2]


def no_results(metric: int, count: int, k: int) -> tuple[Array, Array]:
    """Scores and ids with every place missing."""
    worst = np.inf if metric == L2 else -np.inf
    return np.full((count, k), worst, np.float32), np.full((count, k), -1, np.int64)
