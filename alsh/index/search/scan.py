"""Blocks of codes with their quantizer and router, ready for the search kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.data.filter import Selection
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.router import Router
from alsh.index.search.requests import excluding, in_spans
from alsh.index.search.workspace import workspace
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.scoring import Items, Request
from alsh.kernels.jit import specialized
from alsh.kernels.search.scan import search_blocks
from alsh.kernels.search.workspace import Admission, Layout, SearchParams
from alsh.support.checks import Array

_NOTHING = np.empty(0, np.int64)
_MAX_PAIRS = 1 << 19  # of a query and a block or a result in one call: 24 MiB of workspace
_MIN_SPAN, _MAX_SPAN = 16, 256  # queries in one call: enough to share blocks, few enough for L2
_SPANS_A_THREAD = 4  # so that threads finish together


class Scanner:
    """Searches `blocks`. After they or the items change, `refresh` must follow."""

    def __init__(self, quantizer: Quantizer, router: Router, blocks: Blocks, items: Items) -> None:
        self.quantizer, self.router, self.blocks = quantizer, router, blocks
        self._terms = np.zeros((3, len(blocks.cells)), np.float32)
        self._terms[:, : blocks.count] = router.terms(blocks, np.arange(blocks.count))
        self._kernel: Callable[..., Any] | None = None
        self.refresh(_NOTHING, items)

    @property
    def nbytes(self) -> int:
        """The bytes that grow with the items."""
        return self.blocks.nbytes + self._terms.nbytes + self.router.centres.nbytes

    def refresh(self, slots: Array, items: Items) -> None:
        """Take account of new items, and of changes in some slots."""
        blocks, quantizer, changed = self.blocks, self.quantizer, np.unique(slots // BLOCK)
        blocks.summarize(changed)
        self._terms[:, changed] = self.router.terms(blocks, changed)
        routes = self.router.routes(blocks, self._terms)
        self._layout = Layout(quantizer.space, quantizer.projection, routes, blocks.codes, items)
        self._everything = Admission(blocks.summary[0, : blocks.padded], _NOTHING)

    def admit(self, selection: Selection) -> Admission:
        """The slots of the rows that a filter leaves to all queries."""
        if selection.rows is None:
            return self._everything
        count, slots = self.blocks.padded, self.blocks.slots[selection.rows].astype(np.int64)
        marks = np.zeros(count * WORDS, np.int64)
        np.add.at(marks, slots // 64, 1 << slots % 64)
        fills = (np.bincount(slots // BLOCK, minlength=count) / BLOCK).astype(np.float32)
        if selection.inclusive:
            return Admission(fills, marks)
        return Admission(self._everything.fills - fills, ~marks)

    def search(
        self,
        request: Request,
        k: int,
        params: SearchParams,
        threads: int,
        admission: Admission | None = None,
    ) -> tuple[Any, ...]:
        """Scores, ids, and the number of blocks and of rows read."""
        admitted, count = admission or self._everything, len(request.queries)
        if len(request.excluded):
            numbers = np.repeat(np.arange(count), np.diff(request.starts))
            request = excluding(request, numbers, self.blocks.slots[request.excluded])
        if count == 1:
            return self._run(request, k, params, admitted)
        even = count // (_SPANS_A_THREAD * threads) // 4 * 4  # four are projected together
        span = _MAX_SPAN if threads == 1 else min(max(even, _MIN_SPAN), _MAX_SPAN)
        span = min(span, 1 + _MAX_PAIRS // (len(admitted.fills) + k))
        return in_spans(lambda some: self._run(some, k, params, admitted), request, span, threads)

    def _run(self, request: Request, k: int, params: SearchParams, admitted: Admission) -> Any:
        shape = len(request.queries), k
        scores, ids = np.empty(shape, np.float32), np.empty(shape, np.int64)
        arguments = self._layout, admitted, params, request, scores, ids
        if self._kernel is None:
            self._kernel = specialized(search_blocks, *arguments, workspace.memory)
        lacking, blocks, rows = self._kernel(*arguments, workspace.memory)
        if lacking:
            _, blocks, rows = self._kernel(*arguments, workspace.enlarged(lacking))
        return scores, ids, blocks, rows
