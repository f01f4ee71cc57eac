"""Answering checked queries from one state: resolve the filter, take plans, and run them."""

import warnings
from collections.abc import Iterator

import numpy as np

from alsh.index.data.filter import Filter, Selection, grade_of, share_of
from alsh.index.limits import MAX_K_WITHOUT_VECTORS, max_range_results, require_range_fits
from alsh.index.recall.validation import higher_is_better
from alsh.index.search.exact import no_results
from alsh.index.search.plan import Plan
from alsh.index.search.requests import LoneSearch, excluding, plain_request, some_of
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
    selection, request = _resolved(state, queries, -np.inf, only)
    wanted, grades = min(k, max(selection.eligible, 1)), [selection.grade]
    if only.pairs is not None and len(request.excluded):
        barred, which = np.unique(np.diff(request.starts), return_inverse=True)
        each = np.array([grade_of(selection.eligible - n, len(state.table)) for n in barred])[which]
        grades = np.unique(each).tolist()
    chains = [state.policy.plans(wanted, recall, grade, otherwise) for grade in grades]
    _checked(chains[0][0], recall)
    if len(queries) == 1 and wanted == k and otherwise is None:
        _keep_ready(state, (k, recall, grades[0]), chains[0])
    if len(grades) == 1 and wanted == k:
        return _run(chains[0], request, selection, threads)
    scores, ids = no_results(state.table.metric, len(queries), k)
    for grade, plans in zip(grades, chains, strict=True):
        some = np.flatnonzero(each == grade) if len(grades) > 1 else np.arange(len(queries))
        found = _run(plans, some_of(request, some), selection, threads)
        scores[some, :wanted], ids[some, :wanted] = found
    return scores, ids


def _run(
    plans: tuple[Plan, ...], request: Request, selection: Selection, threads: int
) -> tuple[Array, Array]:
    scores, ids = plans[0].run(request, selection, threads)
    if len(plans) > 1 and len(left := np.flatnonzero(ids[:, 0] == UNLIKE)):
        scores[left], ids[left] = _run(plans[1:], some_of(request, left), selection, threads)
    return scores, ids


def _keep_ready(state: State, key: tuple[int, float, int], plans: tuple[Plan, ...]) -> None:
    if key not in state.lone_searches and len(state.lone_searches) < _MAX_LONE:
        search: LoneSearch | None = None
        for plan in reversed(plans):
            search = plan.lone(search)
        if search:
            state.lone_searches[key] = search


def within(
    state: State, queries: Array, threshold: float, only: Filter, recall: float, threads: int
) -> tuple[Array, Array, Array]:
    """Offsets, scores and ids of all that reach `threshold`."""
    floor = float(higher_is_better(state.table.metric, np.array(threshold)))
    selection, request = _resolved(state, queries, floor, only)
    first = state.policy.by_rule(_FIRST_K, recall, share_of(selection.grade))
    first_k = _FIRST_K if _checked(first, recall).scanner else _FIRST_EXACT_K
    most = max_range_results()
    possible = len(queries) * selection.eligible - len(request.excluded)
    total = possible if floor == -np.inf and possible > most else 0
    parts: list[tuple[Array, ...]] = []
    found = _reaching(state, request, selection, first_k, recall, threads)
    while total <= most and (part := next(found, None)):
        total += len(part[0])
        parts.append(part)
        if possible > most and total > _MAX_UNCOUNTED:
            parts.clear()
    require_range_fits(total, f"threshold {threshold}")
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
        plan = state.policy.by_rule(k, recall, share_of(selection.grade))
        _require_k_fits(plan)
        for numbers in np.array_split(waiting, -(-len(waiting) // max(_RESULTS_AT_ONCE // k, 1))):
            scores, ids = plan.run(some_of(request, numbers), selection, threads)
            kept = (ids >= 0) & (higher_is_better(state.table.metric, scores) >= request.floor)
            full = kept[:, -1] & (k < selection.eligible)
            kept[full] = False
            yield np.repeat(numbers, kept.sum(axis=1)), scores[kept], ids[kept]
            unfinished.append(numbers[full])
        waiting, k = np.concatenate(unfinished), k * _K_GROWTH


def _resolved(
    state: State, queries: Array, floor: float, only: Filter
) -> tuple[Selection, Request]:
    """What a filter leaves to all the queries, and their request with what it bars for each."""
    selection = state.everything.under(only.allow, only.exclude, only.hidden)
    request = plain_request(queries, floor)
    pairs = only.pairs if only.own is None else (np.arange(len(only.own)), only.own)
    if pairs is None:
        return selection, request
    rows = state.table.find(pairs[1])
    kept = selection.admits(rows)
    return selection, excluding(request, pairs[0][kept], rows[kept])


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
            stacklevel=5,  # the caller of Index.search
        )
    return plan
