"""Which items a call means, by their ids and by a condition."""

from typing import Any, NamedTuple

import numpy as np

from alsh.collection.database import Database
from alsh.collection.inputs import as_names
from alsh.collection.view import EVERYTHING, View
from alsh.collection.where import Condition, compile_where
from alsh.support.arrays import Ids, IdsLike

# Sorting an id in Python takes as long as SQLite takes to pass so many in its index.
_PASSED_A_SORT = 8


class Choice(NamedTuple):
    """The items that have one of the ids, unless those are None, and that meet the condition."""

    ids: list[str] | None
    condition: Condition

    @classmethod
    def of(cls, ids: IdsLike, where: Any, *, empty: bool = True) -> "Choice":
        condition = EVERYTHING if where is None else compile_where(where, empty=empty)
        return cls(None if ids is None else as_names(ids), condition)

    def numbers(self, view: View, database: Database) -> Ids:
        """Ascending."""
        if self.ids is None:
            return view.numbers[view.admitted(self.condition, database)]
        found = np.sort(np.fromiter(database.find(self.ids).values(), np.int64))
        if self.condition is EVERYTHING:
            return found
        return found[view.admitted(self.condition, database)[view.rows_of(found)]]

    def page(self, view: View, database: Database, after: str, limit: int | None) -> Ids:
        """The ascending numbers of the first few in the order of the ids, beyond the id `after`."""
        if self.ids is None and limit is not None:
            admitted = view.admitted(self.condition, database)
            count = int(np.count_nonzero(admitted))
            if limit * view.count < _PASSED_A_SORT * count**2:
                return np.sort(database.page(view.bitmap_of(admitted), after, min(limit, count)))
        numbers = self.numbers(view, database)
        ids = view.ids[view.rows_of(numbers)]
        later = ids > np.array(after, object)
        return np.sort(numbers[later][np.argsort(ids[later])[:limit]])
