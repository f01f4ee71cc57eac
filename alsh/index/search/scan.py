"""Blocks of codes with their model, ready for the search kernel."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.data.filter import Selection
from alsh.index.data.table import Table
from alsh.index.model.quantizer import Quantizer
from alsh.index.model.router import Router, RouteTable
from alsh.index.search.exclusions import Exclusions
from alsh.index.search.merging import Answers, OutOfRange
from alsh.index.search.workspace import Needs, workspaces
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.sketches import Sketcher
from alsh.kernels.search.layout import Admitted, Codes, Effort, Gauges, Layout, Trace
from alsh.kernels.search.masks import count_fills
from alsh.kernels.search.search import search_blocks
from alsh.support.arrays import Slots, Vectors
from alsh.support.threads import map_spans

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)
_empty = np.empty  # NumPy's own attributes are slow to look up
# Queries in one call of the kernel: a tile or more, but so few that threads finish together, and
# that Ctrl-C is heard if each reads every block.
_MIN_SPAN, _MAX_SPAN, _SPANS_A_THREAD, _MAX_VISITS = 16, 256, 4, 1 << 20
NO_TRACE = Trace(False, np.empty(0, _FLOAT32), np.empty(0, _FLOAT32), np.empty(0, _INT64))


class Model(NamedTuple):
    """All that was fitted for scanning, and that stays as it is while items come and go."""

    quantizer: Quantizer
    router: Router
    gauges: Gauges
    sketcher: Sketcher


class Scanner:
    """Searches the `blocks` of a table. After either changes, `refresh` must follow."""

    def __init__(self, model: Model, blocks: Blocks, table: Table) -> None:
        self.model, self.blocks = model, blocks
        self._routes = RouteTable(model.quantizer, model.router, blocks)
        self._lay_out(table)

    @property
    def nbytes(self) -> int:
        """The bytes that grow with the items."""
        return self.blocks.nbytes + self._routes.nbytes + self._everything.mask.nbytes

    def refresh(self, slots: Slots, table: Table) -> None:
        """Take account of a changed table, and of changes in some slots."""
        changed = np.unique(slots // BLOCK)
        self.blocks.summarize(changed)
        self._routes.refresh(changed)
        self._lay_out(table)

    def _lay_out(self, table: Table) -> None:
        (quantizer, _, gauges, sketcher), blocks, routes = self.model, self.blocks, self._routes
        self._everything = Admitted(1.0, blocks.codes.planes[:, -1].flatten(), *routes.fills)
        misfits = len(routes.misfits), routes.misfits
        codes = Codes(
            blocks.bits, blocks.count, *blocks.codes, routes.extremes, blocks.slots, *misfits
        )
        self.layout = Layout(
            space=quantizer.space,
            decoder=quantizer.projection,
            gauges=gauges,
            proof=quantizer.proof,
            routes=routes.routes,
            codes=codes,
            sketcher=sketcher,
            sketches=blocks.sketches.for_kernels(),
            fingerprint_count=len(blocks.fingerprints) * table.store.has_vectors,
            fingerprints=blocks.fingerprints,
            id_table=table.id_table,
            items=table.items,
            longest=quantizer.longest,
        )

    def admitted(self, selection: Selection | None = None) -> Admitted:
        """A selection of these blocks, by default the whole, as the kernel takes it."""
        if selection is None or not selection.grade:
            return self._everything
        whole, mask = self._everything, selection.mask
        fills, groups = np.empty_like(whole.blocks), np.empty_like(whole.groups)
        count_fills.unchecked(self.layout.routes, whole.blocks, mask, fills, groups)
        return Admitted(selection.eligible / len(selection.table), mask, fills, groups)


class Scan:
    """One effort at searching one layout."""

    def __init__(self, layout: Layout, effort: Effort) -> None:
        self._layout, self._effort, self._needs = layout, effort, Needs.of(layout, effort.depth)
        self._kernel, self._k = search_blocks.unchecked, effort.k

    def run(
        self, queries: Vectors, admitted: Admitted, barred: Exclusions, threads: int
    ) -> Answers:
        """The best k of contiguous float32 queries, or of one vector."""
        if queries.ndim > 1:
            return self._run_batch(queries, admitted, barred, threads)
        scores, ids = _empty(self._k, _FLOAT32), _empty(self._k, _INT64)
        work = workspaces.fitting.get(self._needs) or workspaces.meeting(self._needs)
        layout, effort, (starts, each, excluded) = self._layout, self._effort, barred
        if self._kernel(
            layout, effort, admitted, work, queries, 1, starts, each, excluded, scores, ids
        ):
            return scores, ids
        raise OutOfRange

    def _run_batch(
        self, queries: Vectors, admitted: Admitted, barred: Exclusions, threads: int
    ) -> Answers:
        count = len(queries)
        scores, ids = np.empty((count, self._k), _FLOAT32), np.empty((count, self._k), _INT64)

        def search(start: int, stop: int) -> None:
            effort, work = self._effort, workspaces.meeting(self._needs)
            if (trace := effort.trace).kept:
                part = replace(trace, goals=trace.goals[start:], rounds=trace.rounds[start:])
                effort = replace(effort, trace=part)
            asked = queries[start:], stop - start, *barred.from_query(start)
            found = scores[start:], ids[start:]
            if not self._kernel(self._layout, effort, admitted, work, *asked, *found):
                raise OutOfRange

        span = _MAX_SPAN if threads == 1 else count // (_SPANS_A_THREAD * threads) // 4 * 4
        span = max(min(span, _MAX_SPAN, _MAX_VISITS // (self._layout.codes.blocks + 1)), _MIN_SPAN)
        map_spans(search, count, span, threads)
        return scores, ids
