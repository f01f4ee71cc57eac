"""Answering checked queries: by a scan at the calibrated effort, or exactly if that is as fast."""

import warnings

import numpy as np

from alsh.index.data.filter import NO_FILTER, Filter
from alsh.index.limits import MAX_K_WITHOUT_VECTORS, MAX_RESULTS
from alsh.index.recall.curves import OperatingPoint
from alsh.index.search import costs
from alsh.index.search.exact import search_exactly
from alsh.index.search.requests import excluding, plain_request, some_of
from alsh.index.state import State
from alsh.kernels.common.scoring import L2, Request
from alsh.kernels.search.workspace import Admission
from alsh.support.checks import Array

_FIRST_K, _GROWTH = 128, 8  # of the searches that a threshold search makes
_RESULTS_AT_ONCE = 1 << 22
# Below a query's best items, scores lie ever closer together, and the codes tell fewer of them
# apart. The wary effort was measured for 10 results behind 90 that were excluded, so a filtered
# search keeps to that proportion: it finds one of these numbers of results, and returns the first.
_WIDTHS = np.array([10, 16, 32, 64, 128])
_EXCLUDED_A_RESULT = 8


def chosen_point(
    state: State, k: int, recall: float, filtered: bool, eligible: int
) -> OperatingPoint | None:
    """How to scan for the best k of so many eligible items, or None to search them exactly.

    The choice never depends on the batch, so results do not either.
    """
    scanner, table = state.scanner, state.table
    if scanner is None or state.calibration is None or (recall == 1 and table.store):
        return None
    if recall == 1:
        raise ValueError("recall is 1.0, which needs the vectors; this index has store=None")
    point = state.calibration.curves.point(k, recall, filtered or state.stale, state.drift.churn)
    if not table.store:
        return point
    blocks = min(point.blocks * (len(table) / max(eligible, 1)) ** 0.5, scanner.blocks.count)
    cost = costs.scan(table.dimensions, scanner.quantizer.bits, blocks, point.rows) + costs.ranking(
        k
    )
    return point if point.suffices and cost < 2 * costs.exact(table.dimensions, eligible) else None


def as_before(
    state: State, queries: Array, k: int, limits: Filter, recall: float, threads: int
) -> tuple[Array, ...] | None:
    """`Search.best`, if its effort is known already. Choosing one takes as long as a quick scan."""
    params = state.efforts.get((k, recall))
    if params and state.scanner and limits is NO_FILTER and len(queries):
        return state.scanner.search(plain_request(queries), k, params, threads)[:2]
    return None


class Search:
    """One call's filter and recall, resolved against the items."""

    def __init__(self, state: State, limits: Filter, recall: float, threads: int) -> None:
        self._state, self._limits, self._recall, self._threads = state, limits, recall, threads
        self._rows: Array | None = None
        self._eligible, self._excluded = len(state.table), 0
        if limits.allow is not None:
            self._rows = allowed = self._find(limits.allow)
            if limits.exclude is not None:
                self._rows = np.setdiff1d(allowed, self._find(limits.exclude), True)
            self._eligible, self._excluded = len(self._rows), len(allowed) - len(self._rows)
        elif limits.exclude is not None:
            self._rows = self._find(limits.exclude)
            self._eligible, self._excluded = self._eligible - len(self._rows), len(self._rows)

    def _find(self, ids: Array) -> Array:
        rows = np.sort(self._state.table.find(ids))
        return rows[np.diff(rows, prepend=-1) > 0]

    def _request(self, queries: Array, floor: float) -> Request:
        request = plain_request(queries, floor)
        if self._limits.pairs is None:
            return request
        numbers, ids = self._limits.pairs
        rows = self._state.table.find(ids)
        return excluding(request, numbers[rows >= 0], rows[rows >= 0])

    def _run(self, request: Request, k: int, filtered: bool) -> tuple[Array, Array]:
        state, rows, only = self._state, self._rows, self._limits.allow is not None
        point = chosen_point(state, k, self._recall, filtered, self._eligible)
        if not (self._eligible and len(request.queries)):
            return self._missing(len(request.queries), k)
        if point is None or state.scanner is None:
            if rows is not None and not only:
                rows = np.delete(np.arange(len(state.table)), rows)
            return search_exactly(state.table.items, request, k, self._threads, rows)
        if not state.table.store:
            _check_codes_alone(k, self._recall, point)
        params = point.params
        if request.floor > -np.inf:  # A threshold can pick out extreme scores, which codes shrink.
            params = params._replace(rerank_slack=2 * params.rerank_slack)
        elif not filtered and state.table.store and len(state.efforts) < 256:
            state.efforts[k, self._recall] = params
        admission: Admission | None = None if rows is None else state.scanner.admit(rows, only=only)
        scores, ids, _, _ = state.scanner.search(request, k, params, self._threads, admission)
        return scores, ids

    def _missing(self, count: int, k: int) -> tuple[Array, Array]:
        worst = np.inf if self._state.table.metric == L2 else -np.inf
        return np.full((count, k), worst, np.float32), np.full((count, k), -1, np.int64)

    def best(self, queries: Array, k: int) -> tuple[Array, Array]:
        """Scores and ids of each query's best k."""
        request, eligible = self._request(queries, -np.inf), max(self._eligible, 1)
        if self._limits is NO_FILTER and not self._state.stale and k <= eligible:
            return self._run(request, k, False)
        scores, ids = self._missing(len(queries), k)
        widths = np.minimum(np.maximum(self._widths(request), k), eligible)
        for dimensions in set(widths.tolist()):
            numbers = np.flatnonzero(widths == dimensions)
            some = request if len(numbers) == len(queries) else some_of(request, numbers)
            found = self._run(some, dimensions, self._limits is not NO_FILTER)
            scores[numbers, :dimensions], ids[numbers, :dimensions] = (
                part[:, :k] for part in found
            )
        return scores, ids

    def _widths(self, request: Request) -> Array:
        """How many results to look for, going by each query's own exclusions alone."""
        if self._recall == 1 or not (self._state.scanner and self._state.table.store):
            return np.ones(len(request.queries), np.int64)
        excluded = np.full(len(request.queries), self._excluded)
        if len(request.excluded):
            excluded += np.diff(request.starts)
        return _WIDTHS[np.searchsorted(_EXCLUDED_A_RESULT * _WIDTHS[:-1], excluded)]

    def within(self, queries: Array, threshold: float) -> tuple[Array, Array, Array]:
        """Offsets, scores and ids of all that reach `threshold`.

        These are searches for the best k above a floor, again with a larger k where k were found.
        """
        request = self._request(
            queries, -threshold if self._state.table.metric == L2 else threshold
        )
        parts = [(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.int64))]
        waiting, k, total = np.arange(len(queries)), _FIRST_K, 0
        while len(waiting):
            k = min(k, max(self._eligible, 1))
            unfinished = []
            for numbers in np.array_split(
                waiting, -(-len(waiting) // max(_RESULTS_AT_ONCE // k, 1))
            ):
                scores, ids = self._run(some_of(request, numbers), k, True)
                full = (ids[:, -1] >= 0) & (k < self._eligible)
                kept = (ids >= 0) & ~full[:, None]
                parts.append((np.repeat(numbers, kept.sum(axis=1)), scores[kept], ids[kept]))
                unfinished.append(numbers[full])
                total += len(parts[-1][0])
                if total + k * sum(map(len, unfinished)) > MAX_RESULTS:
                    raise ValueError(
                        f"threshold {threshold} admits more than {MAX_RESULTS:,} results; "
                        "expected at most that many in one call (search in smaller batches)"
                    )
            waiting, k = np.concatenate(unfinished), k * _GROWTH
        numbers, scores, ids = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(numbers, kind="stable")
        return (
            np.searchsorted(numbers[order], np.arange(len(queries) + 1)),
            scores[order],
            ids[order],
        )


def _check_codes_alone(k: int, recall: float, point: OperatingPoint) -> None:
    if k > MAX_K_WITHOUT_VECTORS:
        raise ValueError(
            f"a query needs {k:,} results; expected at most {MAX_K_WITHOUT_VECTORS:,} from an "
            "index with store=None"
        )
    if not point.suffices:
        warnings.warn(
            f"recall {recall} is out of reach with store=None: expect about {point.recall:.2f}. "
            "Ask for less, or build with more bits or with stored vectors.",
            stacklevel=5,
        )
