"""Answering checked queries: resolve the filter, take a plan from the recall policy, and run it."""

import warnings

import numpy as np

from alsh.index.data.filter import NO_FILTER, Filter, Selection
from alsh.index.limits import MAX_K_WITHOUT_VECTORS, MAX_RESULTS
from alsh.index.search.plan import Plan, no_results
from alsh.index.search.requests import excluding, plain_request, some_of
from alsh.index.state import State
from alsh.kernels.common.scoring import L2, Request
from alsh.support.checks import Array

# A threshold search asks for so many results, and then for so many times more wherever it got all.
_FIRST_K, _K_GROWTH = 128, 8
_RESULTS_AT_ONCE = 1 << 22  # 48 MiB of scores and ids
_MAX_LONE = 256  # searches of one query that a state keeps ready


def best(
    state: State, queries: Array, k: int, only: Filter, recall: float, threads: int
) -> tuple[Array, Array]:
    """Scores and ids of each query's best k."""
    policy = state.policy
    selection = state.everything if only is NO_FILTER else Selection(state.table, only)
    request = _request(queries, -np.inf, selection)
    if not (selection.restricts or policy.stale) and k <= selection.eligible:
        plan = policy.plan(k, recall)
        if (
            len(queries) == 1
            and plan.scanner
            and plan.suffices
            and len(state.lone_searches) < _MAX_LONE
        ):
            state.lone_searches[k, recall] = plan.scanner.lone(k, plan.params)
        return _checked(plan, recall).run(request, selection, threads)
    scores, ids = no_results(state.table.metric, len(queries), k)
    depths = policy.depths(k, recall, selection, request)
    for depth in set(depths.tolist()):
        numbers = np.flatnonzero(depths == depth)
        some = request if len(numbers) == len(queries) else some_of(request, numbers)
        plan = policy.plan(depth, recall, selection.eligible if selection.restricts else None)
        found = _checked(plan, recall).run(some, selection, threads)
        scores[numbers, :depth], ids[numbers, :depth] = (part[:, :k] for part in found)
    return scores, ids


def within(
    state: State, queries: Array, threshold: float, only: Filter, recall: float, threads: int
) -> tuple[Array, Array, Array]:
    """Offsets, scores and ids of all that reach `threshold`."""
    selection = Selection(state.table, only)
    request = _request(queries, -threshold if state.table.metric == L2 else threshold, selection)
    parts = [(np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, np.int64))]
    waiting, k, total = np.arange(len(queries)), _FIRST_K, 0
    while len(waiting):
        k = min(k, max(selection.eligible, 1))
        plan = state.policy.plan(k, recall, selection.eligible, request.floor > -np.inf)
        _checked(plan, recall)
        unfinished = []
        for numbers in np.array_split(waiting, -(-len(waiting) // max(_RESULTS_AT_ONCE // k, 1))):
            scores, ids = plan.run(some_of(request, numbers), selection, threads)
            full = (ids[:, -1] >= 0) & (k < selection.eligible)
            kept = (ids >= 0) & ~full[:, None]
            parts.append((np.repeat(numbers, kept.sum(axis=1)), scores[kept], ids[kept]))
            unfinished.append(numbers[full])
            total += len(parts[-1][0])
            if total + k * sum(map(len, unfinished)) > MAX_RESULTS:
                raise ValueError(
                    f"threshold {threshold} admits more than {MAX_RESULTS:,} results; "
                    "expected at most that many in one call (search in smaller batches)"
                )
        waiting, k = np.concatenate(unfinished), k * _K_GROWTH
    numbers, scores, ids = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(numbers, kind="stable")
    return np.searchsorted(numbers[order], np.arange(len(queries) + 1)), scores[order], ids[order]


def _request(queries: Array, floor: float, selection: Selection) -> Request:
    request = plain_request(queries, floor)
    return request if selection.pairs is None else excluding(request, *selection.pairs)


def _checked(plan: Plan, recall: float) -> Plan:
    """Refuse, or warn of, what an index without vectors cannot do."""
    if plan.k > MAX_K_WITHOUT_VECTORS and not plan.table.store.has_vectors:
        raise ValueError(
            f"a query needs {plan.k:,} results; expected at most {MAX_K_WITHOUT_VECTORS:,} from an "
            "index with store=None"
        )
    if not plan.suffices:
        warnings.warn(
            f"recall {recall} is out of reach with store=None: expect about {plan.recall:.2f}. "
            "Ask for less, or build with more bits or with stored vectors.",
            stacklevel=4,  # the caller of Index.search
        )
    return plan
