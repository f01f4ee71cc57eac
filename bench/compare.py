"""This checkout beside another, such as the last release.

Each runs in a process of its own, and they take turns. Speeds are this checkout's over the other's:
at the least `recall=` that delivers 0.90 or 0.99 on each side, and with both asked for 0.95.
Indexes are cached, so `--prepare` can build them beforehand on a busy machine.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import alsh
from alsh.evaluation import Truth
from bench import harness, indexes, sets
from bench.frontier import least_ask, searcher

CASES = {
    "delivering 0.90": (0.9, True),
    "delivering 0.99": (0.99, True),
    "asking 0.95": (0.95, False),
}
QUERIES, TURNS = 1000, 7


class Side:
    """What one checkout's process holds. This module and its imports must work with either."""

    index = truth = calls = None

    @classmethod
    def open(cls, name, items, sample, k):
        workload = sets.capped(sets.load(name), items)
        (cls.index, seconds), cls.truth = (
            indexes.cached(workload, sample),
            Truth(workload, k, QUERIES),
        )
        return seconds, Path(alsh.__file__).parent.parent

    @classmethod
    def aim(cls, k, recall, least):
        """Choose the search to time. Returns the recall that it delivers."""
        queries = cls.truth.queries
        search = searcher(
            cls.index, k, least_ask(cls.index, k, cls.truth, recall) if least else recall
        )
        cls.calls = {
            "alone": harness.one_by_one(search, queries),
            "batch": partial(search, queries),
        }
        return cls.truth.recall(search(queries))

    @classmethod
    def time(cls):
        return [
            seconds / len(cls.truth.queries) for seconds in harness.in_turns(cls.calls, 2).values()
        ]


def process_on(checkout):
    """A process that takes alsh from `checkout`, and the benchmarks from here."""
    start = f"import sys; sys.path.insert(0, {str(checkout)!r}); import alsh; sys.path.pop(0)"
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), exec, (start, {}))


def rows(options, checkouts, processes, ratios):
    def both(task, *given):
        return [process.submit(task, *given).result() for process in processes]

    for name in options.sets:
        for sample in options.samples:
            builds, found = zip(
                *both(Side.open, name, options.items, sample, options.k), strict=True
            )
            if list(found) != checkouts:
                raise SystemExit(f"alsh was found in {found[0]}; expected it in {checkouts[0]}")
            for case, aim in {} if options.prepare else CASES.items():
                recalls = " / ".join(f"{one:.3f}" for one in both(Side.aim, options.k, *aim))
                theirs, ours = np.min([both(Side.time) for _ in range(TURNS)], axis=0)
                ratios.setdefault((sample, case), []).append(theirs / ours)
                speeds = map(harness.times, (*theirs / ours, builds[1] / builds[0]))
                yield [name, sample, case, recalls, f"{1e6 * ours[0]:.1f}", *speeds]


def arguments(parser):
    parser.add_argument("other", type=Path, help="the other checkout's folder")
    sets.add_sets(parser)
    sets.add_cap(parser)
    indexes.add_samples(parser, ["whole", "none"])
    parser.add_argument("-k", type=int, default=10)
    parser.add_argument(
        "--prepare", action="store_true", help="build the indexes, and time nothing"
    )


def run(options):
    checkouts, ratios = [options.other.resolve(), Path(__file__).resolve().parent.parent], {}
    header = ["Set", "Sample", "Case", "Recall: other / this", "Alone, µs", "Alone", "Batch"]
    with process_on(checkouts[0]) as theirs, process_on(checkouts[1]) as ours:
        measured = rows(options, checkouts, (theirs, ours), ratios)
        harness.show(f"Speed over {checkouts[0].name}", [*header, "Build time"], measured)
    means = (
        [
            *key,
            *(
                harness.times(of(column))
                for of in (geometric_mean, min)
                for column in np.transpose(values)
            ),
        ]
        for key, values in ratios.items()
    )
    header = ["Sample", "Case", "Alone", "Batch", "Least alone", "Least in batches"]
    harness.show("Geometric means over the sets", header, means)
