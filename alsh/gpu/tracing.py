"""The card's search as the calibrator sees it: the rounds of queries whose answers are known."""

import numpy as np
import torch

from alsh.gpu import costs
from alsh.gpu.codes import Codes
from alsh.gpu.device import Tensor, in_batches, put
from alsh.gpu.items import Items
from alsh.gpu.results import scores_of
from alsh.gpu.rounds import bytes_a_query, rounds
from alsh.index.recall.traces import Rounds, Trial
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.search.layout import FEATURES, ROUNDS, Effort


def trace(items: Items, codes: Codes, trial: Trial, effort: Effort) -> Rounds:
    """What `Trial.run` gives for the processor's search."""
    count, device = len(trial.queries), items.device
    flags = np.unpackbits(trial.admitted.mask.view(np.uint8), bitorder="little").view(bool)
    slots = put(flags[: codes.count * BLOCK].reshape(-1, BLOCK), device)
    admitted = codes.admitted(slots, trial.admitted.share)
    queries, goals = items.prepared(put(trial.queries, device)), put(trial.goals, device)
    barred, counts = _barred(items, trial), np.zeros(count, np.int64)
    rows = np.zeros((count, ROUNDS, FEATURES + 4), np.float32)

    def run(some: slice) -> None:
        for at, one in enumerate(
            rounds(items, codes, admitted, effort, queries[some], barred[some])
        ):
            found = (scores_of(one.best) >= goals[some][one.numbers, None]).float().mean(1)
            columns = one.features, found, one.predicted, one.visits.float(), one.scored.float()
            numbers = some.start + one.numbers.cpu().numpy()
            rows[numbers, at], counts[numbers] = torch.column_stack(columns).cpu().numpy(), at + 1

    in_batches(run, count, bytes_a_query(codes, items.dimensions, effort.depth))
    made = np.minimum(np.arange(counts.max(initial=1)), counts[:, None] - 1)
    rows = rows[np.arange(count)[:, None], made]
    found, predicted, visits, scored = np.moveaxis(rows[:, :, FEATURES:], 2, 0)
    cost = costs.scan(items.dimensions, codes.count, made + 1, visits, scored)
    return Rounds(rows[:, :, :FEATURES], found, cost, predicted, counts)


def _barred(items: Items, trial: Trial) -> Tensor:
    """Each query's barred rows, ascending, after as many -1 as fill its row."""
    starts, each, ids = trial.barred
    numbers = each * np.arange(len(trial.queries))[:, None]
    first, stop = starts[numbers], starts[numbers + 1]
    places = first + np.arange((stop - first).max(initial=0))
    listed = np.append(ids, -1)[np.where(places < stop, places, -1)]
    return items.find(put(listed, items.device)).sort(1).values
