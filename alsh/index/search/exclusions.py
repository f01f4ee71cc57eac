"""The few ids that each query may not return, as the kernels take them."""

from typing import NamedTuple

import numpy as np

from alsh.kernels.search.search import MAX_EXCLUDED
from alsh.support.arrays import Ids, Rows

_BOUNDS = [np.array([0, count]) for count in range(MAX_EXCLUDED + 1)]


class Exclusions(NamedTuple):
    """Query i bars `ids[starts[each * i]:starts[each * i + 1]]`, so `each` is 0 if all bar the
    same.

    None bars more than `MAX_EXCLUDED`.
    """

    starts: Rows
    each: int
    ids: Ids

    @classmethod
    def shared(cls, ids: Ids) -> "Exclusions":
        return cls(_BOUNDS[len(ids)], 0, np.ascontiguousarray(ids, np.int64))

    @classmethod
    def paired(cls, numbers: Rows, ids: Ids, queries: int) -> "Exclusions":
        """Query `numbers[i]` bars `ids[i]`, for each i."""
        counts = np.bincount(numbers, minlength=queries)
        assert counts.max(initial=0) <= MAX_EXCLUDED
        ordered = ids[np.argsort(numbers, kind="stable")].astype(np.int64)
        return cls(np.append(0, np.cumsum(counts)), 1, ordered)

    @classmethod
    def of_matrix(cls, ids: Ids) -> "Exclusions":
        """Each query bars its row, in which -1 is no id."""
        return cls.paired(np.nonzero(ids >= 0)[0], ids[ids >= 0], len(ids))

    def from_query(self, number: int) -> "Exclusions":
        return Exclusions(self.starts[self.each * number :], self.each, self.ids)


NO_EXCLUSIONS = Exclusions.shared(np.empty(0, np.int64))
