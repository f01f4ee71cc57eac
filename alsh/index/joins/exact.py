"""All pairs among some rows that reach a floor, by one triangle of their matrix product.

As in `search/exact.py`, the product only rules pairs out, and the scores come from the kernel.
"""

from collections.abc import Callable

import numpy as np

from alsh.index.data.table import Table
from alsh.kernels.common.scoring import widen
from alsh.kernels.search.joins import score_lists
from alsh.support.checks import Array, readonly
from alsh.support.threads import checkpoint, map_spans, serial_blas

_SIDE = 1024  # of one product: long enough to repay the widening of its rows

Take = Callable[[Array, Array, Array], None]


def join_exactly(table: Table, rows: Array, floor: float, threads: int, take: Take) -> None:
    """Call `take` with parts of the pairs: one row of each, the other, and the scores."""
    rows = rows[np.argsort(table.ids[rows])]

    def join(start: int, stop: int) -> None:
        queries = readonly(table.store.read(rows[start:stop]))
        wide = widen(table.metric, queries, True)[: len(queries)]
        for first in range(start, len(rows), _SIDE):
            checkpoint()
            others = rows[first : first + _SIDE]
            vectors = widen(table.metric, readonly(table.store.read(others)), False)
            possible = wide @ vectors[: len(others)].T >= floor
            numbers, places = np.divmod(np.flatnonzero(possible), len(others))
            later = start + numbers < first + places
            numbers, seconds = numbers[later], others[places[later]].astype(np.int32)
            starts = np.searchsorted(numbers, np.arange(len(queries) + 1))
            scores = score_lists(table.items, queries, (starts, seconds), -np.inf)
            reach = scores >= floor
            take(rows[start + numbers[reach]], seconds[reach], scores[reach])

    with serial_blas():
        map_spans(join, len(rows), _SIDE, threads)
