"""Single adds, from an empty index, beside hnswlib.

alsh gets its adds as fast as it takes them, while its background refits. hnswlib is filled with
the same items, and a hundredth of its adds are made and timed one by one.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import alsh
from alsh.evaluation import Truth, latencies, timed
from alsh.support.checks import optional
from bench import harness, sets
from bench.frontier import least_ask, searcher
from bench.peers import comparable
from bench.search import QUERIES, in_turns, measure_single

RECALL = 0.95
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
    waited = timed(grown.wait)[1]
    fresh, whole = timed(partial(build, workload.items))
    peer, truth = np.median(hnswlib_adds(workload)), Truth(workload, 10, QUERIES)
    with threadpool_limits(1):
        searches = [searcher(one, 10, least_ask(one, 10, truth, RECALL)) for one in (grown, fresh)]
        old, new = in_turns([partial(measure_single, one, truth.queries) for one in searches])
    return [
        f"{workload.name}, {len(grown):,}",
        f"{1e6 * np.median(seconds):.0f} ({np.median(seconds) / peer:.2f}×)",
        f"{1e3 * seconds.max():.0f} ({seconds.max() / whole:.2%})",
        f"{(seconds.sum() + waited) / whole:.1f}",
        f"{old['qps'] / new['qps']:.2f}×",
        f"{truth.recall(grown.search(truth.queries, recall=RECALL)[1]):.3f}",
    ]


def arguments(parser):
    sets.add_sets(parser, ["gpt2-attn-64", "tokens-384"])
    parser.add_argument("--items", type=int, default=200_000, help="at most (200,000)")


def run(options):
    rows = []
    harness.warm_up()
    for name in options.sets:
        workload = comparable(sets.load(name, options.data))
        rows.append(
            run_set(replace(workload, items=workload.items[: options.items], neighbors=None))
        )
    header = ["Set", "Median add, µs (of hnswlib's)", "Worst, ms (of a build)"]
    header += ["Until `wait` returns, in builds", "Speed over a fresh build", f"Recall at {RECALL}"]
    print(harness.table(header, rows))
