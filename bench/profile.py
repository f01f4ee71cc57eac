"""Where a lone query's time goes.

The kernel counts what it reads, and the processor's ticks in each stage. These figures are the
source of the prices in alsh/index/search/costs.py.
"""

import numpy as np
from alsh.index.search.requests import plain_request

import alsh
from alsh.evaluation import best_time
from alsh.kernels.search.workspace import COUNTS, STAGES
from alsh.support.checks import readonly
from bench import harness, sets

HEADER = ["Set", "µs", *(name.capitalize() for name in (*STAGES, *COUNTS))]


def stages(index, queries, recall):
    """Microseconds of a call, each stage's share of the kernel's ticks, and the mean counts."""
    plan, queries = index._state.policy.plan(10, recall), readonly(queries.astype(np.float32))
    if plan.scanner is None:
        return None
    method = plan.method._replace(leeway=-1)
    tallies = [
        plan.scanner.search(plain_request(one[None]), 10, method, 1, tallied=True)[2]
        for one in queries
    ]
    counts, ticks = np.split(np.concatenate(tallies).mean(axis=0), [len(COUNTS)])
    seconds = best_time(lambda: [index.search(query, recall=recall) for query in queries])
    return {
        "us": 1e6 * seconds / len(queries),
        "shares": (ticks / ticks.sum()).tolist(),
        "counts": counts.tolist(),
    }


def row(name, profile):
    shares = (f"{share:.0%}" for share in profile["shares"])
    return [name, f"{profile['us']:.1f}", *shares, *(f"{count:.0f}" for count in profile["counts"])]


def python_cost(index, query):
    """Microseconds of a call in which the kernel is entered, and then does nothing."""
    compiled, repeats = index._state.scanner._compiled, range(10_000)
    kernel, nothing = compiled.kernel, np.full(1, np.nan, np.float32)  # which it refuses at once
    compiled.kernel = lambda layout, call, mask, _, scores, ids, memory, seen: (
        kernel(layout, call, mask, nothing, scores, ids, memory, seen) + 1
    )
    try:
        index._state.lone_searches[10, 0.5, 0] = index._state.scanner.lone(
            10, index._state.policy.plan(10, 0.5).method
        )
        return (
            1e6
            * best_time(lambda: [index.search(query, recall=0.5) for _ in repeats], 5)
            / len(repeats)
        )
    finally:
        compiled.kernel = kernel
        index._state.lone_searches.clear()


def arguments(parser):
    sets.add_sets(parser)
    parser.add_argument("--recall", type=float, default=0.9)


def run(options):
    rows = []
    for name in options.sets:
        workload = sets.load(name, options.data)
        index = alsh.Index.build(workload.items, queries=workload.sample, metric=workload.metric)
        if profile := stages(index, workload.queries[:1000], options.recall):
            cost = python_cost(index, workload.queries[0].astype(np.float32))
            rows.append([*row(workload.name, profile), f"{cost:.1f}"])
    print(harness.table([*HEADER, "Python, µs"], rows))
