"""Which items a search may return: by id as the caller names them, and by row for one table."""

from typing import NamedTuple

import numpy as np

from alsh.index.data.table import Table
from alsh.support.checks import Array


class Filter(NamedTuple):
    """Ids that every query may return, ids that none may, and (query, id) pairs that are barred.

    `own` is for queries that are items themselves, and has the id that each must not return.
    Unlike the rest it leaves the search as easy as calibration found it.
    """

    allow: Array | None = None
    exclude: Array | None = None
    pairs: tuple[Array, Array] | None = None
    own: Array | None = None

    @property
    def restricts(self) -> bool:
        return not (self.allow is None and self.exclude is None and self.pairs is None)

    def for_queries(self, numbers: Array) -> "Filter":
        """The filter of some of the queries, whose `numbers` ascend."""
        pairs, own = self.pairs, None if self.own is None else self.own[numbers]
        if pairs is not None:
            kept = np.isin(pairs[0], numbers)
            pairs = np.searchsorted(numbers, pairs[0][kept]), pairs[1][kept]
        return self._replace(pairs=pairs, own=own)


NO_FILTER = Filter()


class Selection:
    """A filter's rows in a table.

    All queries may return only `rows`, if `inclusive`, or else all but those. That leaves
    `eligible` items. `pairs` has the (query, row) pairs that are barred besides.
    """

    def __init__(self, table: Table, only: Filter) -> None:
        self.restricts, self.inclusive = only.restricts, only.allow is not None
        self.rows = None if only.exclude is None else _distinct_rows(table, only.exclude)
        self.eligible = len(table) - (0 if self.rows is None else len(self.rows))
        if only.allow is not None:
            allowed = _distinct_rows(table, only.allow)
            self.rows = allowed if self.rows is None else np.setdiff1d(allowed, self.rows, True)
            self.eligible = len(self.rows)
        self.pairs = only.pairs if only.own is None else (np.arange(len(only.own)), only.own)
        if self.pairs is not None:
            rows = table.find(self.pairs[1])
            self.pairs = self.pairs[0][rows >= 0], rows[rows >= 0]
        self._count = len(table)

    def admitted(self) -> Array | None:
        """The ascending rows that all queries may return, or None for every row."""
        if self.rows is None or self.inclusive:
            return self.rows
        return np.delete(np.arange(self._count), self.rows)


def _distinct_rows(table: Table, ids: Array) -> Array:
    rows = np.sort(table.find(ids))
    return rows[np.diff(rows, prepend=-1) > 0]
