"""Time and memory as the items grow.

Builds an index of each size on synthetic 128-d items, each in a process of its own so that its
peak memory can be read, and then one for each other `store` at the smallest size.
"""

import resource
import sys

import alsh
from alsh.evaluation import Truth
from alsh.synthetic import synthetic_workload
from bench import harness

WIDTH = 128
RECALL = 0.95


def peak_bytes():
    """The most memory this process has held: the input, Python and the libraries included."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def measure(count, store, threads):
    harness.warm_up(store=store)
    workload = synthetic_workload(count, WIDTH, queries=500)
    index, seconds = harness.timed(
        lambda: alsh.Index.build(
            workload.items, queries=workload.sample, store=store, threads=threads
        )
    )
    peak = peak_bytes()
    run = {"items": count, "store": store, "bits": index.bits, "memory": index.memory()}
    run |= {"build": seconds, "input": workload.items.nbytes, "peak": peak}

    def search():
        return index.search(workload.queries, 10, recall=RECALL, threads=1)[1]

    run["recall"] = Truth(workload, 10).recall(search())
    run["expected"] = float(index.expected_recall(10, recall=RECALL))
    run["query_us"] = harness.best_time(search) / len(workload.queries) * 1e6
    return run


def row(run, first):
    memory = run["memory"]
    return [
        f"{run['items']:,}",
        f"`{run['store']}`",
        run["bits"],
        f"{run['build']:.1f} ({run['build'] / first['build']:.1f}×)",
        f"{run['query_us']:.0f} ({run['query_us'] / first['query_us']:.1f}×)",
        f"{run['recall']:.3f} ({run['expected']:.3f})",
        f"{run['peak'] / 1e9:.2f} ({2 * run['input'] / 1e9 + 1:.2f})",
        f"{memory['vectors'] / run['items']:.0f}",
        f"{memory['per_item'] / run['items']:.1f} ({1.25 * run['bits'] / 8 + 24:.0f})",
    ]


def arguments(parser):
    parser.add_argument("--sizes", type=int, nargs="+", default=[500_000, 5_000_000])
    parser.add_argument("--threads", type=int, help="for the builds (default: every core)")
    parser.add_argument("--no-stores", action="store_true", help="leave out float16 and None")


def run(options):
    cases = [(size, "float32") for size in sorted(options.sizes)]
    if not options.no_stores:
        cases += [(min(options.sizes), store) for store in ("float16", None)]
    runs = [harness.apart(measure, size, store, options.threads) for size, store in cases]
    harness.save(options.results / "scaling.json", {"runs": runs})
    header = ["Items", "`store`", "Bits", "Build, s", "Query, µs", "Recall (expected)"]
    header += ["Peak GB (limit)", "Vector bytes an item", "Other bytes an item (limit)"]
    harness.show("Synthetic items", header, [row(run, runs[0]) for run in runs])
