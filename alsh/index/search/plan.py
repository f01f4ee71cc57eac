"""A search plan: what the recall policy chose, and how that is run."""

from typing import NamedTuple

import numpy as np

from alsh.index.data.filter import Selection
from alsh.index.data.table import Table
from alsh.index.search.exact import search_exactly
from alsh.index.search.scan import LoneSearch, Method, Scanner
from alsh.kernels.common.scoring import L2, Request
from alsh.kernels.search.workspace import SearchParams
from alsh.support.checks import Array


class Plan(NamedTuple):
    """Find the best k of a table, as the first of a scan for the best `depth`, or else exactly.

    `recall` was measured on the validation queries, if at all. It `suffices` unless the caller
    asked for more than an index without vectors can give.
    """

    table: Table
    k: int
    scanner: Scanner | None = None
    depth: int = 0
    method: Method = Method(SearchParams(0.0, 0.0, 0.0))
    recall: float | None = 1.0
    suffices: bool = True

    def run(self, request: Request, selection: Selection, threads: int) -> tuple[Array, Array]:
        """Each query's scores and ids, best first."""
        table, k, scanner = self.table, self.k, self.scanner
        if not (selection.eligible and len(request.queries)):
            return no_results(table.metric, len(request.queries), k)
        if scanner is None:
            return search_exactly(table.store, table.ids, request, k, threads, selection.admitted())
        scores, ids = scanner.search(
            request, self.depth, self.method, threads, scanner.admit(selection)
        )
        return np.ascontiguousarray(scores[:, :k]), np.ascontiguousarray(ids[:, :k])

    def lone(self, otherwise: "Plan") -> LoneSearch | None:
        """`Scanner.lone` for this plan, if it scans and has nothing to warn of."""
        if self.scanner is None or not self.suffices:
            return None
        second = otherwise.lone(otherwise) if self.method.screens else None
        search, k = self.scanner.lone(self.depth, self.method, second), self.k

        def first_k(query: Array) -> tuple[Array, Array] | None:
            found = search(query)
            return found and (found[0][..., :k], found[1][..., :k])

        return search if self.depth == k else first_k


def no_results(metric: int, count: int, k: int) -> tuple[Array, Array]:
    """Scores and ids with every place missing."""
    worst = np.inf if metric == L2 else -np.inf
    return np.full((count, k), worst, np.float32), np.full((count, k), -1, np.int64)
