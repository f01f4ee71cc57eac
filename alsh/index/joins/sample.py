"""Items drawn at random, with their true neighbours, on which a join measures its recall."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from alsh.index.joins.efforts import Scan
from alsh.index.recall.validation import higher_is_better
from alsh.index.search.exact import search_exactly
from alsh.index.search.requests import excluding_matrix
from alsh.index.state import State
from alsh.support.checks import Array
from alsh.support.threads import map_spans

_MIN_SIZE = 800  # bounds a recall of 0.95 to about 0.01
_MIN_MISSES = 30  # items that would miss their nearest at the recall; fewer cannot vouch for it
_MAX_SHARE = 1 / 4  # of the items that are asked about, beyond which the sample costs too much
_SPAN = 64  # items for each thread at a time


class Sample(NamedTuple):
    """Ascending `rows`, with the scores (highest first) and the rows of their best other items."""

    rows: Array
    scores: Array
    answers: Array

    @classmethod
    def draw(
        cls, state: State, among: Array, k: int, recall: float, threads: int, by: Scan | None = None
    ) -> "Sample":
        """From the rows `among`, for which `can_vouch` holds. There are more than k items.

        The answers are exact, unless they come `by` a scan for k + 1.
        """
        rng, table = np.random.default_rng(state.settings.seed), state.table
        rows = np.sort(rng.choice(among, _size(recall), replace=False))
        if by is not None:
            parts = map_spans(
                lambda start, stop: by.partners(rows[start:stop], -np.inf, -np.inf),
                len(rows),
                _SPAN,
                threads,
            )
            scores, found = map(np.concatenate, zip(*parts, strict=True))
            others = np.argsort(found == rows[:, None], axis=1, kind="stable")[:, :k]
            if (found >= 0).all():
                return cls(rows, *(np.take_along_axis(one, others, 1) for one in (scores, found)))
        request = excluding_matrix(table.store.read(rows), rows[:, None])
        scores, ids = search_exactly(table.store, table.ids, request, k, threads)
        answers = table.find(ids.ravel()).reshape(ids.shape)
        return cls(rows, higher_is_better(table.metric, scores), answers)

    def seen_from(self, marked: Array, find: Callable[[Array], Array]) -> Array:
        """What `find` gives for each `marked` answer: a row of rows, in `np.nonzero`'s order."""
        distinct, places = np.unique(self.answers[marked], return_inverse=True)
        return find(distinct)[places]

    def owners(self, marked: Array) -> Array:
        """A column with the item that each `marked` answer is an answer of."""
        return self.rows[np.nonzero(marked)[0], None]

    def among(self, found: Array) -> Array:
        """Which answers are among the rows `found` for their item."""
        numbers = np.arange(len(self.rows))[:, None] << 32
        return np.isin(numbers + self.answers, numbers + found)


def _size(recall: float) -> int:
    return max(_MIN_SIZE, round(_MIN_MISSES / (1 - recall)))


def can_vouch(count: int, recall: float) -> bool:
    """Whether a small part of so many items is a sample large enough for the recall."""
    return recall < 1 and _size(recall) <= _MAX_SHARE * count
