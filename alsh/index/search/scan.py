"""Blocks of codes with the rule for visiting them, ready for the search kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.router import Router
from alsh.index.search.requests import excluding, in_spans
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.kernels.common.scoring import Items, Request
from alsh.kernels.jit import specialized
from alsh.kernels.search.routing import Routes
from alsh.kernels.search.scan import search_blocks
from alsh.kernels.search.workspace import Admission, Layout, SearchParams
from alsh.support.checks import Array

_EVERY_SLOT = np.empty(0, np.int64)
_MAX_PAIRS = 1 << 21  # of a query and a block or a result, in one call of the kernel


def block_traits(summary: Array, lengths: Array) -> Array:
    """What a `Rule` knows of blocks, from their summaries and their centres' lengths."""
    return np.column_stack([summary[2], summary[3], lengths[:, 1], lengths[:, 0]])


class Scanner:
    """Searches `blocks`. After they or the items change, `refresh` must follow."""

    def __init__(self, quantizer: Quantizer, router: Router, blocks: Blocks, items: Items) -> None:
        self.quantizer, self.router, self.blocks = quantizer, router, blocks
        self._terms = np.zeros((3, len(blocks.cells)), np.float32)
        self._terms[:, : blocks.count] = router.terms(self._traits(np.arange(blocks.count)))
        self._search_one: Callable[..., Any] | None = None
        self.refresh(_EVERY_SLOT, items)

    def _traits(self, blocks: Array) -> Array:
        lengths = self.quantizer.lengths[self.blocks.cells[blocks]]
        return block_traits(self.blocks.summary[:, blocks], lengths)

    @property
    def nbytes(self) -> int:
        """The bytes that grow with the items."""
        centres = len(self.quantizer.lengths) * 4 * (self.quantizer.projection.panels.shape[1] + 4)
        return self.blocks.nbytes + self._terms.nbytes + centres

    def refresh(self, slots: Array, items: Items) -> None:
        """Take account of new items, and of changes in some slots."""
        blocks = self.blocks
        changed = np.unique(slots // BLOCK)
        blocks.summarize(changed)
        self._terms[:, changed] = self.router.terms(self._traits(changed))
        count = blocks.count + -blocks.count % 16
        fills, least, greatest, _ = blocks.summary[:, :count]
        routes = Routes(blocks.cells[:count], least, greatest, *self._terms[:, :count])
        self._layout = Layout(
            self.quantizer.space, self.quantizer.projection, routes, blocks.codes, items
        )
        self._everything = Admission(fills, _EVERY_SLOT)

    def admit(self, rows: Array, *, only: bool) -> Admission:
        """Admit `only` these distinct rows, or else all but them."""
        count = len(self._everything.fills)
        slots = self.blocks.slots[rows].astype(np.int64)
        marks = np.zeros(count * WORDS, np.int64)
        np.add.at(marks, slots >> 6, 1 << (slots & 63))
        fills = (np.bincount(slots // BLOCK, minlength=count) / BLOCK).astype(np.float32)
        return (
            Admission(fills, marks) if only else Admission(self._everything.fills - fills, ~marks)
        )

    def search(
        self,
        request: Request,
        k: int,
        params: SearchParams,
        threads: int,
        admission: Admission | None = None,
    ) -> tuple[Any, ...]:
        """Scores, ids, and the number of blocks and of rows read."""
        layout, admitted = self._layout, admission or self._everything
        count = len(request.queries)
        if len(request.excluded):
            numbers = np.repeat(np.arange(count), np.diff(request.starts))
            request = excluding(request, numbers, self.blocks.slots[request.excluded])
        elif count == 1 and admission is None:
            if self._search_one is None:
                self._search_one = specialized(search_blocks, layout, admitted, params, request, k)
            return self._search_one(layout, admitted, params, request, k)
        span = 256 if threads == 1 else min(max(count // (16 * threads) * 4, 16), 256)
        span = min(span, 1 + _MAX_PAIRS // (len(admitted.fills) + k))
        return in_spans(
            lambda some: search_blocks(layout, admitted, params, some, k), request, span, threads
        )
