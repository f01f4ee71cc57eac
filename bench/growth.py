"""Single adds, from an empty index, beside hnswlib.

alsh gets its adds as fast as it takes them, while its background refits. hnswlib is filled with
the same items, and a hundredth of its adds are made and timed one by one.
"""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import alsh
from alsh.evaluation import Truth, latencies
from alsh.support.checks import optional
from bench import harness, sets
from bench.frontier import least_ask, searcher
from bench.peers import comparable

RECALL, QUERIES = 0.95, 500
RUN, TIMED = 1000, 10  # of each run of hnswlib's adds, so many are single


def hnswlib_adds(workload):
    """Seconds of single adds, at its default settings."""
    space, items = "l2" if workload.metric == "l2" else "ip", workload.items
    index = optional("hnswlib", "bench").Index(space, items.shape[1])
    index.init_index(len(items))
    seconds = []
    for run in np.array_split(items, len(items) // RUN):
        index.add_items(run[TIMED:])
        seconds.append(latencies(partial(index.add_items, num_threads=1), run[:TIMED, None]))
    return np.concatenate(seconds)


def run_set(workload):
    build = partial(alsh.Index.build, queries=workload.sample, metric=workload.metric)
    grown = build(workload.items[:0])
    seconds = latencies(grown.add, workload.items)
    waited = harness.timed(grown.wait)[1]
    fresh, whole = harness.timed(build, workload.items)
    peer, truth = np.median(hnswlib_adds(workload)), Truth(workload, 10, QUERIES)
    with threadpool_limits(1):
        searches = [searcher(one, 10, least_ask(one, 10, truth, RECALL)) for one in (grown, fresh)]
        old, new = harness.in_turns(
            {one: harness.one_by_one(one, truth.queries) for one in searches}
        ).values()
    return [
        f"{workload.name}, {len(grown):,}",
        f"{1e6 * np.median(seconds):.0f} ({np.median(seconds) / peer:.2f}×)",
        f"{1e3 * seconds.max():.0f} ({seconds.max() / whole:.2%})",
        f"{(seconds.sum() + waited) / whole:.1f}",
        harness.times(new / old),
        f"{truth.recall(grown.search(truth.queries, recall=RECALL)[1]):.3f}",
    ]


def arguments(parser):
    sets.add_sets(parser, ["gpt2-attn-64", "tokens-384"])
    sets.add_cap(parser, 200_000)


def run(options):
    harness.warm_up()
    rows = (run_set(comparable(workload)) for workload in sets.each(options))
    header = ["Set", "Median add, µs (of hnswlib's)", "Worst, ms (of a build)"]
    header += ["Until `wait` returns, in builds", "Speed over a fresh build", f"Recall at {RECALL}"]
    harness.show("Single adds", header, rows)
