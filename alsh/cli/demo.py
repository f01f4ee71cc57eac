"""`alsh demo`: build an index, search it, and compare with exact search."""

import argparse
from typing import Any

import alsh
from alsh.cli.options import counted

SYNTHETIC_SHAPE = (200_000, 128)
# Exact search is slow, so it is timed on a batch just large enough to run at full speed.
EXACT_QUERIES_A_THREAD = 256
MAX_QUERIES = 5000


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "demo",
        help="build an index and compare it with exact search",
        description="Build an index, and print its recall, speed and memory beside exact search.",
    )
    parser.add_argument(
        "set",
        nargs="?",
        metavar="SET.hdf5",
        help="an ann-benchmarks or VIBE set (default: synthetic vectors, made on the spot)",
    )
    parser.add_argument("--recall", type=float, default=0.95, help="recall to ask for (0.95)")
    parser.add_argument("-k", type=int, default=10, help="results for each query (10)")
    parser.add_argument("--threads", type=int, help="threads for both searches (every core)")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from alsh.evaluation import ExactSearch, Truth, best_time, timed
    from alsh.formats.hdf5 import read_set
    from alsh.support.checks import as_fraction, as_integer
    from alsh.support.threads import thread_count
    from alsh.synthetic import synthetic_workload

    recall = as_fraction(options.recall, "--recall")
    k = as_integer(options.k, "-k")
    threads = thread_count(options.threads)
    workload = (
        synthetic_workload(*SYNTHETIC_SHAPE) if options.set is None else read_set(options.set)
    )
    items, queries, sample = workload.items, workload.queries[:MAX_QUERIES], workload.sample
    k = min(k, len(items))
    _say("data", f"{workload.name}: {len(items):,} × {items.shape[1]}, metric {workload.metric}")
    _say("queries", f"{len(queries):,} to test, {0 if sample is None else len(sample):,} to learn")

    index, seconds = timed(
        lambda: alsh.Index.build(items, queries=sample, metric=workload.metric, threads=threads)
    )
    _say("build", f"{seconds:.1f} s on {counted(threads, 'thread')}: {index!r}")

    def search() -> Any:
        return index.search(queries, k, recall=recall, threads=threads)[1]

    measured = Truth(workload, k, len(queries), threads).recall(search())
    _say(f"recall@{k}", f"{measured:.3f} measured, {recall:g} asked")

    speed = len(queries) / best_time(search)
    exact = ExactSearch(items, workload.metric)
    batch = queries[: EXACT_QUERIES_A_THREAD * threads]
    exact_speed = len(batch) / best_time(lambda: exact.search(batch, k, threads=threads))
    _say("search", f"{speed:,.0f} queries/s")
    _say("exact search", f"{exact_speed:,.0f} queries/s (NumPy's BLAS, on the same threads)")
    _say("speed-up", f"{speed / exact_speed:.1f}×")

    memory = index.memory()
    _say(
        "memory",
        f"{memory['vectors'] / 1e6:,.1f} MB of vectors, {memory['per_item'] / 1e6:,.1f} MB of "
        f"index ({memory['per_item'] / len(items):.0f} bytes an item), "
        f"{memory['fixed'] / 1e6:,.1f} MB fixed",
    )


def _say(label: str, text: str) -> None:
    print(f"{label:<13} {text}", flush=True)
