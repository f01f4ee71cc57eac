"""A search plan: what the recall policy chose, and how that is run."""

from typing import NamedTuple

import numpy as np

from alsh.index.data.filter import Selection
from alsh.index.data.table import Table
from alsh.index.search.exact import lone_exactly, no_results, search_exactly
from alsh.index.search.requests import LoneSearch
from alsh.index.search.scan import Method, Scanner
from alsh.kernels.common.scoring import Request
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
    cost: float = 0.0  # of a scan, in the units of `costs`

    def run(self, request: Request, selection: Selection, threads: int) -> tuple[Array, Array]:
        """Each query's scores and ids, best first."""
        table, k, scanner = self.table, self.k, self.scanner
        if not (selection.eligible and len(request.queries)):
            return no_results(table.metric, len(request.queries), k)
        if scanner is None:
            rows = selection.rows if len(selection.mask) else None
            return search_exactly(table.store, table.ids, request, k, threads, rows)
        scores, ids = scanner.search(request, self.depth, self.method, threads, selection.mask)
        return np.ascontiguousarray(scores[:, :k]), np.ascontiguousarray(ids[:, :k])

    def lone(self, otherwise: LoneSearch | None) -> LoneSearch | None:
        """`Scanner.lone` for this plan, if it has nothing to warn of."""
        if self.scanner is None:
            return lone_exactly(self.table.metric, self.table.dimensions, self.k)
        if not self.suffices:
            return None
        search, k = self.scanner.lone(self.depth, self.method, otherwise), self.k

        def first_k(query: Array, among: Selection) -> tuple[Array, Array] | None:
            found = search(query, among)
            return found and (found[0][..., :k], found[1][..., :k])

        return search if self.depth == k else first_k
