"""Blocks of codes with their quantizer and router, ready for the search kernel."""

from typing import Any, NamedTuple

import numba
import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.data.filter import NO_MASK, Selection
from alsh.index.data.neighbours import for_reading
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.router import Router, RouteTable
from alsh.index.search.requests import LoneSearch, excluding, in_spans
from alsh.index.search.workspace import workspace
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.frozen import Freezer, Frozen
from alsh.kernels.common.scoring import Items, Request
from alsh.kernels.jit import specialized
from alsh.kernels.search.search import REFUSED, UNLIKE, search_blocks
from alsh.kernels.search.stopping import Gauges, Stopping
from alsh.kernels.search.workspace import COUNTS, STAGES, Call, Layout, SearchParams
from alsh.support.checks import Array, readonly

_NOTHING = np.empty(0, np.int64)
_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_MAX_PAIRS = 1 << 18  # of a query and a block or a result in one call: 15 MiB of workspace
_MIN_SPAN, _MAX_SPAN = 16, 256  # queries in one call: enough to share blocks, few enough for L2
_SPANS_A_THREAD = 4  # so that threads finish together


class Method(NamedTuple):
    """How to scan: by calibrated `params`, or by a `stopping` rule if that has any patience.

    By the other fields, it gives `UNLIKE` as the first id of a query that its calibration does not
    cover. `Call` says how.
    """

    params: SearchParams
    stopping: Stopping = Stopping()
    leeway: float = -1.0
    max_barred: int = -1
    prices: tuple[float, float, float] = (0.0, 0.0, 0.0)


class _Compiled:
    """The kernel for one type of layout, and the means to freeze its arguments."""

    def __init__(self, layout: Layout, call: Call) -> None:
        self.layout, self.call = Freezer(layout), Freezer(call)
        flat = readonly(np.empty(0, _FLOAT32)), np.empty(0, _FLOAT32), np.empty(0, _INT64)
        self.kernel = specialized(
            search_blocks, self.layout, self.call, NO_MASK, *flat, *workspace.arrays
        )


_compiled: dict[Any, _Compiled] = {}


class Scanner:
    """Searches `blocks`. After they or the items change, `refresh` must follow."""

    def __init__(
        self, quantizer: Quantizer, router: Router, gauges: Gauges, blocks: Blocks, items: Items
    ) -> None:
        self.quantizer, self.router, self.gauges, self.blocks = quantizer, router, gauges, blocks
        self._table = RouteTable(router, blocks)
        layout = self._lay_out(items)
        if (kind := numba.typeof(layout)) not in _compiled:
            _compiled[kind] = _Compiled(layout, self._call(1, Method(SearchParams(0, 0, 0))))
        self._compiled = _compiled[kind]
        self._layout = self._compiled.layout(layout)

    @property
    def nbytes(self) -> int:
        """The bytes that grow with the items."""
        return self.blocks.nbytes + self._table.nbytes

    def refresh(self, slots: Array, items: Items) -> None:
        """Take account of new items, and of changes in some slots."""
        changed = np.unique(slots // BLOCK)
        self.blocks.summarize(changed)
        self._table.refresh(changed)
        self._layout = self._compiled.layout(self._lay_out(items))

    def _lay_out(self, items: Items) -> Layout:
        self._everything = self._table.admission()
        blocks, space, weights = self.blocks, self.quantizer.space, self.quantizer.projection
        # An equal item can only be scored if there are vectors.
        equals = blocks.fingerprints if len(items.vectors) else _NOTHING
        return Layout(
            space,
            weights,
            self._table.routes,
            blocks.codes,
            for_reading(blocks.sketches),
            equals,
            self.gauges,
            items,
        )

    def around(self, blocks: Blocks, items: Items) -> "Scanner":
        """A scanner of other blocks or items, with the same model."""
        return Scanner(self.quantizer, self.router, self.gauges, blocks, items)

    def _call(self, k: int, method: Method) -> Call:
        params, stopping = (
            SearchParams(*map(float, method.params)),
            Stopping(*map(float, method.stopping)),
        )
        screens = float(method.leeway), int(method.max_barred), method.prices
        return Call(self._everything, params, stopping, *screens, int(k), *[_NOTHING] * 3)

    def search(
        self,
        request: Request,
        k: int,
        method: Method,
        threads: int,
        allowed: Array = NO_MASK,
        tallied: bool = False,
    ) -> tuple[Any, ...]:
        """Scores and ids; and if `tallied`, a row for each span with its `COUNTS` and `STAGES`.

        `allowed` is the mask of a `Selection` of these blocks.
        """
        call, count = self._call(k, method), len(request.queries)
        if len(request.excluded):
            numbers = np.repeat(np.arange(count), np.diff(request.starts))
            request = excluding(request, numbers, self.blocks.slots[request.excluded])

        def run(some: Request) -> tuple[Array, ...]:
            shape = len(some.queries), k
            scores, ids = np.empty(shape, _FLOAT32), np.empty(shape, _INT64)
            tally = np.zeros((len(COUNTS) + len(STAGES) + 1) * tallied, np.int64)
            told = call._replace(starts=some.starts, excluded=some.excluded, tally=tally)
            flat = some.queries.ravel(), scores.ravel(), ids.ravel()
            if self._run(self._compiled.call(told), allowed, *flat) == REFUSED:
                raise ValueError(
                    "a query has a value out of range; was it changed during the call?"
                )
            return (scores, ids, tally[None, :-1]) if tallied else (scores, ids)

        even = count // (_SPANS_A_THREAD * threads) // 4 * 4  # four are projected together
        span = _MAX_SPAN if threads == 1 else min(max(even, _MIN_SPAN), _MAX_SPAN)
        span = min(span, 1 + _MAX_PAIRS // (len(call.admission.fills) + k))
        return in_spans(run, request, span, threads)

    def _run(self, call: Frozen, allowed: Array, queries: Array, scores: Array, ids: Array) -> int:
        """Run the kernel on flat arrays. Returns 0, `REFUSED` or `UNLIKE`."""
        arguments = self._layout.address, call.address, allowed, queries, scores, ids
        needed = self._compiled.kernel(*arguments, *workspace.arrays)
        if needed > 0:
            arrays = workspace.enlarged(needed, len(self.blocks.sketches.lists))
            needed = self._compiled.kernel(*arguments, *arrays)
        return needed

    def lone(self, k: int, method: Method, otherwise: LoneSearch | None = None) -> LoneSearch:
        """A search for one vector among a selection, with nothing left to decide.

        It serves until the next `refresh`. A query that it leaves out goes to `otherwise`.
        """
        layout, call = self._layout, self._compiled.call(self._call(k, method))
        kernel, empty = self._compiled.kernel, np.empty

        def search(query: Array, among: Selection) -> tuple[Array, Array] | None:
            scores, ids, (memory, seen) = empty(k, _FLOAT32), empty(k, _INT64), workspace.arrays
            mask = among.mask
            status = kernel(layout.address, call.address, mask, query, scores, ids, memory, seen)
            if status > 0:
                status = self._run(call, mask, query, scores, ids)
            if not status:
                return scores, ids
            return otherwise(query, among) if otherwise and status == UNLIKE else None

        return search
