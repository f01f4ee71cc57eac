"""What a proven recall costs: a certified index against exact search, rabitqlib and the default.

Speeds are for the best 10 on one thread, as multiples of the rival's. Exact search is the faster of
NumPy's and alsh's own. rabitqlib's IVF probes every cell, which is the nearest that it comes to a
guarantee. For a quick run: `python -m bench certified gpt2-attn-64`.
"""

from dataclasses import replace
from functools import partial

import numpy as np

import alsh
from alsh.evaluation import Truth
from alsh.index.search.exclusions import NO_EXCLUSIONS
from alsh.index.search.scan import Scan
from alsh.kernels.search.layout import FEATURES, ROUNDS, STAGES, TRACED, Trace
from alsh.support.threads import serial_blas
from bench import harness, peers, sets

K, LARGE = 10, 100_000
SLOW_QUERIES = 20  # for exact search one at a time, whose cost is the same for any query
RATIOS = {
    "alone": "Over exact, alone",
    "batch": "In batches",
    "rabitqlib": "Over rabitqlib",
    "build": "Build over the default's",
}


def rescored(index, queries, recall):
    """The mean number of vectors that the search of a query scores."""
    scanner, proven = index._state.scanner, index._state.calibration
    rounds = np.zeros((len(queries), ROUNDS, FEATURES + len(TRACED)), np.float32)
    goals, ticks = np.full(len(queries), np.nan, np.float32), np.zeros(len(STAGES) + 1, np.int64)
    effort = proven.effort(K, proven.setting(K, recall))
    scan = Scan(scanner.layout, replace(effort, trace=Trace(True, goals, rounds, ticks)))
    scan.run(np.ascontiguousarray(queries, np.float32), scanner.admitted(), NO_EXCLUSIONS, 1)
    return float(rounds[:, :, FEATURES + TRACED.index("rows")].max(axis=1).mean())


def seconds_a_query(workload, index, truth, options):
    """For each way to search, by name; and the recall of rabitqlib, if it is installed."""
    plain, own = peers.comparable(workload), partial(index.search, k=K, threads=1)
    queries, theirs = truth.queries, plain.queries[: len(truth.queries)]
    numpy, rabitqlib, recall = peers.Numpy(plain), peers.RabitqlibCells(plain), None
    matrix, exact = numpy.build({}), partial(own, recall=1.0)
    batches = {
        "batch": (partial(own, recall=options.recall), queries),
        "exact batch": (exact, queries),
        "numpy batch": (numpy.batch(matrix, K), theirs),
    }
    singles = {
        "alone": batches["batch"],
        "exact alone": (exact, queries[:SLOW_QUERIES]),
        "numpy alone": (numpy.single(matrix, K), theirs[:SLOW_QUERIES]),
    }
    if rabitqlib.applies():
        settings = rabitqlib.start
        cells, every = peers.open_index(rabitqlib, settings)[0], rabitqlib.cells(settings)
        recall = truth.recall(rabitqlib.batch(cells, K, every)(theirs))
        singles["rabitqlib"] = rabitqlib.single(cells, K, breadth=every), theirs
    calls = {name: partial(*call) for name, call in batches.items()}
    calls |= {name: harness.one_by_one(*call) for name, call in singles.items()}
    with serial_blas():
        seconds = harness.in_turns(calls, options.turns)
    return {
        name: seconds[name] / len(call[1]) for name, call in (batches | singles).items()
    }, recall


def measure(workload, options):
    truth = Truth(workload, K, options.queries)
    build = partial(alsh.Index.build, workload.items, metric=workload.metric, threads=1)
    usual = harness.timed(build, queries=workload.sample)[1]
    unsampled = rescored(build(certified=True), truth.queries, options.recall)
    index, built = harness.timed(build, queries=workload.sample, certified=True)
    delivered = truth.recall(index.search(truth.queries, K, recall=options.recall)[1])
    seconds, theirs = seconds_a_query(workload, index, truth, options)
    result = {"set": workload.name, "items": len(index), "bits": index.bits, "seconds": seconds}
    for way in "alone", "batch":
        result[way] = min(seconds[f"exact {way}"], seconds[f"numpy {way}"]) / seconds[way]
    return result | {
        "rabitqlib": seconds.get("rabitqlib", np.nan) / seconds["alone"],
        "build": built / usual,
        "recalls": [delivered, theirs],
        "rescored": [rescored(index, truth.queries, options.recall), unsampled],
    }


def rows(options):
    large = []
    for name in options.sets:
        result = measure(sets.load(name, options.data), options)
        harness.save(options.results / "certified" / f"{result['set']}.json", result)
        ratios = [result[key] for key in RATIOS]
        large += [ratios] * (result["items"] >= LARGE)
        recalls = ("–" if one is None else f"{one:.4f}" for one in result["recalls"])
        counts = (f"{count:,.0f}" for count in result["rescored"])
        yield [result["set"], *map(harness.times, ratios), *recalls, *counts]
    if len(large) > 1:
        means = map(harness.times, np.exp(np.log(large).mean(axis=0)))
        yield [f"Geometric mean, from {LARGE:,} items", *means, "", "", "", ""]


def arguments(parser):
    sets.add_sets(parser)
    parser.add_argument("--recall", type=float, default=0.99)
    parser.add_argument("--queries", type=int, default=500, help="test queries at most (500)")
    parser.add_argument("--turns", type=int, default=3, help="of each timing (3)")


def run(options):
    harness.warm_up()
    header = ["Set", *RATIOS.values(), "Recall", "rabitqlib's", "Rescored", "With no sample"]
    harness.show(f"Certified, at {options.recall}", header, rows(options))
