"""Each item's best k other items."""

from functools import partial

import numpy as np

from alsh.calibration.calibrator import Outcomes
from alsh.index.data.table import Table
from alsh.index.joins.sample import SPAN, Sample, best_others, least_ask
from alsh.index.search.merging import Answers, least_tied, no_results
from alsh.index.state import State
from alsh.kernels.search.joins import offer_back
from alsh.support.arrays import Rows
from alsh.support.progress import progress

_MAX_MUTUAL_K = 100  # offering an item back takes a pass over the other's whole ranking
_MAX_RETRACED = 1 / 8  # of the items, that are searched to see whether they find the sample


def neighbors(state: State, rows: Rows, k: int, recall: float, threads: int) -> Answers:
    """The scores and ids of the best k other items, for each of some rows."""
    table, places = state.table, np.argsort(rows, kind="stable")
    rows, mutual = rows[places], False  # near rows have near items, whose blocks stay in cache
    scores, ids = no_results(table.metric, (len(rows), k))
    with progress(f"neighbours of {len(rows):,} items") as report:
        report("measuring", 0.0)
        if sample := Sample.draw(state, rows, k, recall, threads):
            mutual = k <= _MAX_MUTUAL_K and np.array_equal(rows, np.arange(len(table)))
            recall = least_ask(partial(_outcomes, sample, mutual), recall)
        else:  # an item finds itself, so the search's misses all fall on the others
            recall += (1 - recall) / (k + 1)
        for start in range(0, len(rows), SPAN):
            report("searching", start / len(rows))
            some, own = rows[start : start + SPAN], places[start : start + SPAN]
            scores[own], ids[own] = best_others(state, some, k, recall, threads)
        if mutual:
            _offer_back(table, places, (scores, ids))
    return scores, ids


def _outcomes(sample: Sample, mutual: bool, ask: float) -> list[Outcomes]:
    """What the sample gets. In a `mutual` join, an answer may also find the item."""
    k = sample.ids.shape[1]
    scores, missed = sample.search(k, ask)
    right = (scores >= least_tied(sample.scores[:, -1:])).sum(axis=1)
    missed[right == k] = False
    if mutual and 0 < missed.sum() <= _MAX_RETRACED * len(sample.state.table):
        right += sample.found_from(missed, k, ask).sum(axis=1)
    return [Outcomes(np.minimum(right / k, 1)[None], k)]


def _offer_back(table: Table, places: Rows, found: Answers) -> None:
    """Offer each row to those that it found. Row i's ranking is at `places[i]`."""
    (count, k), given = found[0].shape, found[0][places]
    others = np.empty((count, k), np.int32)
    for start in range(0, count, SPAN):
        ids = found[1][places[start : start + SPAN]]
        others[start : start + SPAN] = table.find(ids.ravel()).reshape(ids.shape)
    for start in range(0, count, SPAN):
        offer_back(table.items, start, min(start + SPAN, count), k, others, given, places, *found)
