"""The ways to search for items' own neighbours, from the least effort to the most."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from alsh.index.data.neighbours import for_reading
from alsh.index.recall.curves import EVERY_BLOCK
from alsh.index.recall.policy import stopping_for
from alsh.index.recall.validation import higher_is_better
from alsh.index.search import costs
from alsh.index.search.requests import plain_request
from alsh.index.search.scan import Method, Scanner
from alsh.index.state import State
from alsh.kernels.build.graph import nearest_slots, squared_lengths
from alsh.kernels.search.joins import score_lists
from alsh.kernels.search.workspace import SearchParams
from alsh.support.checks import Array, readonly

T = TypeVar("T")

# The shares of the answers that the efforts are meant to miss. A step costs about a fifth more.
_CURVE_MISSES, _RULE_MISSES = 0.75 ** np.arange(1, 21), np.geomspace(0.5, 1e-4, 10)
_RULE_COST = 3  # of the stopping rule, over a calibrated search
_WIDTH_STEP = 1.15
_FRESH_LINKS = 14  # of a list of 32 lead to items that the walk has not met
_FIRST_KEPT = 4  # by a first walk for partners: most items have none, and a short beam is quicker
_STRIDE = 4  # efforts that are passed over at a time, before the least is found by halving
_VALUES_AT_ONCE = 1 << 20  # of vectors and results in one span: 4 MiB, and Ctrl-C is soon heard


def span_of(state: State, k: int) -> int:
    """How many items to search for at a time."""
    return 1 + _VALUES_AT_ONCE // (state.table.dimensions + 3 * k)


class Scan(NamedTuple):
    """A search of the codes for each item's best k, among which it may find itself."""

    state: State
    scanner: Scanner
    k: int
    method: Method

    def partners(self, rows: Array, floor: float, loose: float) -> tuple[Array, Array]:
        """The scores and rows of each item's best k that reach `loose`, which is at most `floor`.

        Higher scores are better, and a missing place has the row -1.
        """
        table = self.state.table
        request = plain_request(readonly(table.store.read(rows)), loose)
        scores, ids = self.scanner.search(request, self.k, self.method, 1)
        scores, found = higher_is_better(table.metric, scores), np.full(ids.shape, -1, np.int32)
        wanted = (ids >= 0) & (scores >= loose)
        found[wanted] = table.find(ids[wanted])
        return scores, found

    def candidates(self, rows: Array) -> Array:
        """The rows of each item's likely neighbours, filled up with its own."""
        found = self.partners(rows, -np.inf, -np.inf)[1]
        return np.where(found >= 0, found, rows[:, None].astype(np.int32))


class Walk(NamedTuple):
    """A walk along the index's lists from each item's own, which needs no routing and no scan."""

    state: State
    scanner: Scanner
    squares: Array
    k: int
    width: int

    def candidates(self, rows: Array) -> Array:
        """The rows of each item's likely neighbours, filled up with its own."""
        blocks = self.scanner.blocks
        slots = nearest_slots(
            for_reading(blocks.sketches), self.squares, blocks.slots[rows], self.width, self.k
        )
        return blocks.codes.rows.reshape(-1)[slots]

    def partners(self, rows: Array, floor: float, loose: float) -> tuple[Array, Array]:
        """As `Scan.partners`, but only about in order, and with few that are under `floor`."""
        table, shape = self.state.table, (len(rows), self.k)
        scores, found = np.full(shape, -np.inf, np.float32), np.full(shape, -1, np.int32)
        waiting, followed = np.arange(len(rows)), 0
        while len(waiting):  # An item walks again until it has followed its partners' lists too.
            some, kept = rows[waiting], self.k if followed else _FIRST_KEPT
            met = self._replace(k=kept, width=self.width + followed).candidates(some)
            queries, starts = readonly(table.store.read(some)), kept * np.arange(len(some) + 1)
            values = score_lists(table.items, queries, (starts, met.ravel()), floor)
            values = values.reshape(met.shape)
            met[(met == some[:, None]) | (values < loose) | (values == -np.inf)] = -1
            scores[waiting, :kept], found[waiting, :kept] = values, met
            counts = np.count_nonzero((met >= 0) & (values >= floor), axis=1)
            busy = counts > followed + min(self.width, kept) // 2
            waiting, followed = waiting[busy & (counts < self.k)], 3 * followed + _FIRST_KEPT
        return scores, found


def scan_cost(state: State, k: int, recall: float) -> float:
    """Rough nanoseconds for a calibrated search, or infinity if the index has no codes."""
    if state.scanner is None or state.calibration is None:
        return np.inf
    point, table = state.calibration.curves.point(k, recall), state.table
    bits, counts = state.scanner.quantizer.bits, (0, point.blocks, 0, 0, point.rows)
    reading = costs.search(table.dimensions, bits, len(table), counts)
    return costs.weights(table.dimensions, bits) + reading + costs.ranking(k)


def rule_cost(state: State, k: int, recall: float) -> float:
    """Likewise for a search by the stopping rule."""
    return _RULE_COST * scan_cost(state, k, recall)


def by_rule(state: State, k: int, recall: float) -> Scan:
    """The scan whose stopping rule aims at `recall` for each item by itself."""
    assert state.scanner
    method = Method(SearchParams(0.0, 0.0, 0.0, EVERY_BLOCK), stopping_for(recall))
    return Scan(state, state.scanner, k, method)


def scans(state: State, k: int, usual: int) -> list[Scan]:
    """Scans for the best k, of which a `usual` number count, while exact search is slower.

    They follow the recall curve, and go on by the stopping rule.
    """
    if state.scanner is None or state.calibration is None:
        return []
    exact, curves = costs.exact(state.table.dimensions, len(state.table)), state.calibration.curves
    cheap = [recall for recall in 1 - _CURVE_MISSES if scan_cost(state, usual, recall) < exact]
    distinct = dict.fromkeys(curves.point(usual, recall).params for recall in cheap)
    return [Scan(state, state.scanner, k, Method(params)) for params in distinct] + [
        by_rule(state, k, recall)
        for recall in 1 - _RULE_MISSES
        if rule_cost(state, k, recall) < exact
    ]


def walks(state: State, k: int, recall: float, narrowest: int, kept: int) -> list[Walk]:
    """Ever wider walks that keep so many, while they are quicker than a search for the best k."""
    scanner, dimensions = state.scanner, state.table.dimensions
    if scanner is None or not len(scanner.blocks.sketches.lists):
        return []
    budget = min(scan_cost(state, k, recall), costs.exact(dimensions, len(state.table)))
    widest = budget / costs.search(dimensions, 0, 0, (0, 0, _FRESH_LINKS, 1, 0))
    sketches, widths = for_reading(scanner.blocks.sketches), [narrowest]
    squares = squared_lengths(sketches, np.arange(len(sketches.values)))
    while widths[-1] <= widest:
        widths.append(int(widths[-1] * _WIDTH_STEP) + 1)
    return [Walk(state, scanner, squares, kept, width) for width in widths[:-1]]


def least(efforts: Sequence[T], suffices: Callable[[T], bool]) -> T | None:
    """An effort that suffices, and whose predecessor does not; or None if the last does not."""
    low, high = -1, -1
    while high < 0 or not suffices(efforts[high]):
        if high == len(efforts) - 1:
            return None
        low, high = high, min(high + _STRIDE, len(efforts) - 1)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if suffices(efforts[middle]) else (middle, high)
    return efforts[high]
