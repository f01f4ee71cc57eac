"""Where a lone query's time goes, stage by stage.

A traced search counts what it reads, and the processor's ticks in each stage. These figures are
the source of the prices in alsh/index/search/costs.py. "Python" is the time of a call whose
kernel returns at once.
"""

from dataclasses import replace
from functools import partial
from unittest import mock

import numpy as np

from alsh.index.search.exclusions import NO_EXCLUSIONS
from alsh.index.search.scan import Scan
from alsh.kernels.search.layout import FEATURES, ROUNDS, STAGES, TRACED, Trace
from bench import harness, indexes, sets

COUNTS = TRACED[TRACED.index("centres") :]


def traced(index, queries, k, recall):
    """Each stage's share of the ticks; and the mean of the rounds and of `COUNTS`."""
    state = index._state
    effort = state.calibration.effort(k, state.searcher.setting(k, recall))
    rounds = np.zeros((len(queries), ROUNDS, FEATURES + len(TRACED)), np.float32)
    ticks, goals = np.zeros((len(queries), len(STAGES) + 1), np.int64), np.zeros(1, np.float32)
    # The scans are made beforehand, so that little runs between them to empty the caches.
    traces = (Trace(True, goals, *own) for own in zip(rounds, ticks, strict=True))
    scans = [Scan(state.scanner.layout, replace(effort, trace=trace)) for trace in traces]
    for _ in range(2):  # the first pass warms up
        ticks[:] = 0
        for scan, query in zip(scans, queries, strict=True):
            scan.run(query, state.scanner.admitted(), NO_EXCLUSIONS, 1)
    # A query that another process interrupted would outweigh all the others.
    spent = np.minimum(ticks[:, :-1], np.percentile(ticks[:, :-1], 99, axis=0)).sum(axis=0)
    read = rounds[:, :, -len(COUNTS) :]
    return spent / spent.sum(), [
        read.any(axis=2).sum(axis=1).mean(),
        *read.max(axis=1).mean(axis=0),
    ]


def python_seconds(index, queries, k, recall):
    """Of the same calls, with the kernel entered and given no queries to search."""
    search = partial(index.search, k=k, recall=recall)
    search(queries[0])
    scan = index._state.searcher._plans[k, recall, 0]
    kernel = scan._kernel
    with mock.patch.object(scan, "_kernel", wraps=kernel) as watched:
        search(queries[0])
    watched.assert_called_once()  # or the whole search would be timed
    with mock.patch.object(scan, "_kernel", lambda *given: kernel(*given[:5], 0, *given[6:])):
        return harness.best_time(harness.one_by_one(search, queries))


def rows(options):
    for workload in sets.each(options):
        queries, given = np.ascontiguousarray(workload.queries[:1000]), (options.k, options.recall)
        for sample in options.samples:
            index = indexes.cached(workload, sample)[0]
            if index._state.searcher.setting(*given) is None:
                yield [workload.name, sample, "searched exactly"]
                continue
            search = partial(index.search, k=options.k, recall=options.recall)
            seconds = harness.best_time(harness.one_by_one(search, queries))
            times = (
                1e6 * one / len(queries)
                for one in (seconds, python_seconds(index, queries, *given))
            )
            shares, counts = traced(index, queries, *given)
            cells = [*(f"{us:.1f}" for us in times), *(f"{share:.0%}" for share in shares)]
            yield [workload.name, sample, *cells, *(f"{count:.1f}" for count in counts)]


def arguments(parser):
    sets.add_sets(parser)
    sets.add_cap(parser)
    indexes.add_samples(parser, ["whole"])
    parser.add_argument("--recall", type=float, default=0.9)
    parser.add_argument("-k", type=int, default=10)


def run(options):
    header = [
        "Set",
        "Sample",
        "µs",
        "Python, µs",
        *map(str.capitalize, (*STAGES, "rounds", *COUNTS)),
    ]
    harness.show(f"A lone query at {options.recall}", header, rows(options))
