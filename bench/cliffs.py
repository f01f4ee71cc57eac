"""Whether a small change to a search makes a large one to its time.

Each cell is a ratio of times at `recall=0.95`, with one query a call and then in a batch. The 30
excluded ids are a plain array, drawn at random; "own" ones are each query's best 30.
"""

from functools import partial

import numpy as np

from bench import harness, indexes, sets

QUERIES, FEW_QUERIES, EXCLUDED = 300, 40, 30
# Each column is the time of the first search over that of the second.
COLUMNS = {
    "k = 101 over 100": ("k=101", "k=100"),
    "k = 1,000 over exact": ("k=1000", "exact"),
    "30 excluded over none": ("excluded", "plain"),
    "Own 30 excluded over none": ("own excluded", "plain"),
    "No sample over a sample": ("no sample", "plain"),
}


def searches(workload, without_sample):
    """For each case: a call that searches one query at a time, and one for a batch."""
    index, queries = indexes.cached(workload)[0], workload.queries[:QUERIES]
    search = partial(index.search, threads=1)
    some = np.random.default_rng(0).choice(len(index), EXCLUDED, replace=False)
    cases = {"plain": search, "excluded": partial(search, exclude=some)}
    cases |= {f"k={k}": partial(search, k=k) for k in (100, 101, 1000)}
    cases["exact"] = partial(search, k=1000, recall=1.0)
    if without_sample:
        cases["no sample"] = partial(indexes.cached(workload, "none")[0].search, threads=1)
    for name, case in cases.items():
        alone = queries[:FEW_QUERIES] if name in ("k=1000", "exact") else queries
        yield name, harness.one_by_one(case, alone), partial(case, queries)
    best = search(queries, EXCLUDED)[1]
    pairs = list(zip(queries, best, strict=True))
    alone = harness.one_by_one(lambda pair: search(pair[0], exclude=pair[1]), pairs)
    yield "own excluded", alone, partial(search, queries, exclude=best)


def row(workload, without_sample):
    calls = {}
    for name, alone, batch in searches(workload, without_sample):
        calls[name, "alone"], calls[name, "batch"] = alone, batch
    seconds = harness.in_turns(calls, 4)

    def cell(one, other):
        ratios = (
            seconds.get((one, way), np.nan) / seconds[other, way] for way in ("alone", "batch")
        )
        return " / ".join(map(harness.times, ratios))

    return [workload.name, *(cell(*pair) for pair in COLUMNS.values())]


def arguments(parser):
    sets.add_sets(parser)
    sets.add_cap(parser)
    parser.add_argument("--one-build", action="store_true", help="leave out that with no sample")


def run(options):
    rows = (row(workload, not options.one_build) for workload in sets.each(options))
    harness.show("Ratios of times, alone / in a batch", ["Set", *COLUMNS], rows)
