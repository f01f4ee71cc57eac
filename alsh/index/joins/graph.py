"""Each item's best k other items."""

import numpy as np

from alsh.index.data.filter import Filter
from alsh.index.search.merging import Answers, no_results
from alsh.index.state import State
from alsh.support.arrays import Rows
from alsh.support.checks import readonly
from alsh.support.progress import progress

_SPAN = 4096  # items whose vectors are read at a time


def neighbors(state: State, rows: Rows, k: int, recall: float, threads: int) -> Answers:
    """The scores and ids of the best k other items, for each of some rows."""
    table, order = state.table, np.argsort(rows, kind="stable")
    scores, ids = no_results(table.metric, (len(rows), k))
    with progress(f"neighbours of {len(rows):,} items") as report:
        for start in range(0, len(rows), _SPAN):
            report("searching", start / len(rows))
            some = order[start : start + _SPAN]
            others = Filter(pairs=(np.arange(len(some)), table.ids[rows[some]]))
            queries = readonly(table.store.read(rows[some]))
            scores[some], ids[some] = state.searcher.best(queries, k, recall, others, threads)
    return scores, ids
