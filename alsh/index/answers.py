"""Answering checked queries: resolve the filter, take a plan from the recall policy, and run it."""

import warnings
from collections.abc import Iterator

import numpy as np

from alsh.index.data.filter import NO_FILTER, Filter, Selection
from alsh.index.limits import MAX_K_WITHOUT_VECTORS, MAX_RESULTS
from alsh.index.recall.validation import higher_is_better
from alsh.index.search.plan import Plan, no_results
from alsh.index.search.requests import excluding, plain_request, some_of
from alsh.index.state import State
from alsh.kernels.common.scoring import Request
from alsh.kernels.search.search import UNLIKE
from alsh.support.checks import Array

# A threshold search asks for so many results, and for so many times more wherever all reach it.
_FIRST_K, _FIRST_EXACT_K, _K_GROWTH = 12, 128, 6
_RESULTS_AT_ONCE = 1 << 21  # 24 MiB of scores and ids
_MAX_UNCOUNTED = 1 << 23  # results that are kept before it is known that all are within the limit
_MAX_LONE = 256  # searches of one query that a state keeps ready


def best(
    state: State,
    queries: Array,
    k: int,
    only: Filter,
    recall: float,
    threads: int,
    otherwise: float | None = None,
) -> tuple[Array, Array]:
    """Scores and ids of each query's best k.

    A query to which calibration does not apply aims at the recall `otherwise`, if that is given.
    """
    selection = state.everything if only is NO_FILTER else Selection(state.table, only)
    request, wanted = _request(queries, -np.inf, selection), min(k, max(selection.eligible, 1))
    cautious = state.policy.plan(wanted, otherwise or recall, selection.eligible)
    plan = cautious if selection.restricts else state.policy.plan(wanted, recall)
    scores, ids = _checked(plan, recall).run(request, selection, threads)
    if plan.method.screens and len(unlike := np.flatnonzero(ids[:, 0] == UNLIKE)):
        scores[unlike], ids[unlike] = cautious.run(some_of(request, unlike), selection, threads)
    repeats = len(queries) == 1 and only is NO_FILTER and wanted == k and otherwise is None
    if repeats and len(state.lone_searches) < _MAX_LONE and (lone := plan.lone(cautious)):
        state.lone_searches[k, recall] = lone
    if wanted == k:
        return scores, ids
    padded = no_results(state.table.metric, len(queries), k)
    padded[0][:, :wanted], padded[1][:, :wanted] = scores, ids
    return padded


def within(
    state: State, queries: Array, threshold: float, only: Filter, recall: float, threads: int
) -> tuple[Array, Array, Array]:
    """Offsets, scores and ids of all that reach `threshold`."""
    selection = Selection(state.table, only)
    floor = float(higher_is_better(state.table.metric, np.array(threshold)))
    request = _request(queries, floor, selection)
    first = state.policy.plan(_FIRST_K, recall, selection.eligible)
    first_k = _FIRST_K if _checked(first, recall).scanner else _FIRST_EXACT_K
    possible = len(queries) * selection.eligible - len(request.excluded)
    total = possible if floor == -np.inf and possible > MAX_RESULTS else 0
    parts: list[tuple[Array, ...]] = []
    found = _reaching(state, request, selection, first_k, recall, threads)
    while total <= MAX_RESULTS and (part := next(found, None)):
        total += len(part[0])
        parts.append(part)
        if possible > MAX_RESULTS and total > _MAX_UNCOUNTED:
            parts.clear()
    if total > MAX_RESULTS:
        raise ValueError(
            f"threshold {threshold} admits more than {MAX_RESULTS:,} results; "
            "expected at most that many in one call (search in smaller batches)"
        )
    if not parts:
        parts = list(_reaching(state, request, selection, first_k, recall, threads))
    numbers, scores, ids = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(numbers, kind="stable")
    return np.searchsorted(numbers[order], np.arange(len(queries) + 1)), scores[order], ids[order]


def _reaching(
    state: State, request: Request, selection: Selection, k: int, recall: float, threads: int
) -> Iterator[tuple[Array, Array, Array]]:
    """Parts of the queries' numbers, scores and ids that reach the request's floor."""
    yield np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.int64)
    waiting = np.arange(len(request.queries))
    while len(waiting):
        k, unfinished = min(k, max(selection.eligible, 1)), []
        plan = state.policy.plan(k, recall, selection.eligible)
        _require_k_fits(plan)
        for numbers in np.array_split(waiting, -(-len(waiting) // max(_RESULTS_AT_ONCE // k, 1))):
            scores, ids = plan.run(some_of(request, numbers), selection, threads)
            kept = (ids >= 0) & (higher_is_better(state.table.metric, scores) >= request.floor)
            full = kept[:, -1] & (k < selection.eligible)
            kept[full] = False
            yield np.repeat(numbers, kept.sum(axis=1)), scores[kept], ids[kept]
            unfinished.append(numbers[full])
        waiting, k = np.concatenate(unfinished), k * _K_GROWTH


def _request(queries: Array, floor: float, selection: Selection) -> Request:
    request = plain_request(queries, floor)
    return request if selection.pairs is None else excluding(request, *selection.pairs)


def _require_k_fits(plan: Plan) -> None:
    if plan.k > MAX_K_WITHOUT_VECTORS and not plan.table.store.has_vectors:
        raise ValueError(
            f"a query needs {plan.k:,} results; expected at most {MAX_K_WITHOUT_VECTORS:,} from an "
            "index with store=None"
        )


def _checked(plan: Plan, recall: float) -> Plan:
    """Refuse, or warn of, what an index without vectors cannot do."""
    _require_k_fits(plan)
    if not plan.suffices:
        warnings.warn(
            f"recall {recall} is out of reach with store=None: expect about {plan.recall:.2f}. "
            "Ask for less, or build with more bits or with stored vectors.",
            stacklevel=4,  # the caller of Index.search
        )
    return plan
