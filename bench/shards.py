"""ShardedIndex on two worker processes of one thread.

recall [SET ...]   answers against one index's, and the cost of more shards
build FOLDER       the client's memory and the cost of a shard, on synthetic 128-d items
serve FOLDER       speed, and recovery from a killed worker, for the largest index that build saved

Costs are the workers' CPU time, Dask's own included. Only serve reads the wall clock.
"""

import os
import signal
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import alsh
from alsh.dask import ShardedIndex
from alsh.dask.cluster import LOOPBACK
from alsh.evaluation import Truth, latencies, timed
from alsh.synthetic import synthetic_workload
from bench import harness, sets
from bench.scaling import RECALL, WIDTH, peak_bytes

QUERIES = 4000


@contextmanager
def two_workers(builds=True):
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **LOOPBACK) as cluster,
        Client(cluster) as client,
    ):
        if builds:
            client.submit(harness.warm_up, pure=False).result()  # compiles, if that is still to do
            client.gather([client.submit(warm_up, w, workers=w) for w in client.nthreads()])
        yield client


def warm_up(_worker):
    alsh.Index.build(synthetic_workload(5000, 8, queries=1, sample=0).items)


def with_cpu(client, call):
    """What `call()` returns, and the seconds of CPU that the workers spend meanwhile."""
    return timed(call, lambda: sum(client.run(time.process_time).values()))


def same(results, others):
    return all(map(np.array_equal, results, others))


def sorted_rows(items):
    """Rows by their first principal component, so that each shard has a region of its own."""
    some = items[:: max(len(items) // 10_000, 1)]
    return np.argsort(items @ np.linalg.eigh(np.cov(some.T))[1][:, -1])


def recall_rows(client, workload, counts):
    items, metric, truth = workload.items, workload.metric, Truth(workload, 100, 2000)
    queries = truth.queries
    single = alsh.Index.build(items, queries=workload.sample, metric=metric, threads=1)
    exact = single.search(queries[:500], recall=1.0)
    seconds = min(harness.cpu_timed(single.search, queries, threads=1)[1] for _ in range(3))
    recalls = [f"{truth.recall(single.search(queries, k)[1]):.3f}" for k in (1, 10, 100)]
    yield [workload.name, "`Index`", "", *recalls, "", f"{seconds / len(queries) * 1e6:.0f}"]
    orders = {
        "mixed": np.random.default_rng(0).permutation(len(items)),
        "sorted": sorted_rows(items),
    }
    for count, order in [*((count, "mixed") for count in counts), (counts[-1], "sorted")]:
        rows = orders[order]
        options = {"ids": rows, "queries": workload.sample, "metric": metric, "shards": count}
        with tempfile.TemporaryDirectory() as folder:
            da.to_npy_stack(folder, da.from_array(items[rows], (20_000, -1)))
            with ShardedIndex.build(da.from_npy_stack(folder), **options) as index:
                equal = same(index.search(queries[:500], recall=1.0), exact)
                yield [workload.name, f"{count} {order}", equal, *measured(client, index, truth)]


def measured(client, index, truth):
    """Recalls, what the shards are asked for, and the cost of a query."""
    recalls = [f"{truth.recall(index.search(truth.queries, k)[1]):.3f}" for k in (1, 10, 100)]
    queries = truth.workload.queries[:QUERIES]
    cost = min(with_cpu(client, lambda: index.search(queries))[1] for _ in range(3))
    return [*recalls, f"{index._level(10, RECALL):.3f}", f"{cost / len(queries) * 1e6:.0f}"]


def recall(options):
    header = ["Set", "Shards", "Same at 1.0", "Recall@1", "@10", "@100", "Asked of a shard"]
    with two_workers() as client:
        workloads = map(sets.load, options.sets)
        rows = (row for one in workloads for row in recall_rows(client, one, options.shards))
        harness.show(f"Shards, asked for {RECALL}", [*header, "CPU µs a query"], rows)


def write_items(folder, count):
    items = synthetic_workload(count, WIDTH, queries=1, sample=0).items
    da.to_npy_stack(folder, da.from_array(items, (50_000, -1), name=False))


def synthetic_queries():
    workload = synthetic_workload(1, WIDTH, queries=5 * QUERIES)
    return workload.queries, workload.sample


def build_row(source, target):
    """Run in a process of its own, which is the client and the scheduler."""
    queries, sample = synthetic_queries()
    queries = queries[:QUERIES]
    with two_workers() as client:
        idle = peak_bytes()
        index, seconds = with_cpu(
            client, lambda: ShardedIndex.build(da.from_npy_stack(source), queries=sample)
        )
        found, exact = (index.search(queries[:1000], recall=r)[0] for r in (RECALL, 1.0))
        cost = min(with_cpu(client, lambda: index.search(queries))[1] for _ in range(3))
        index.save(target)
        size = sum(path.stat().st_size for path in target.iterdir())
        return [
            f"{len(index):,}",
            f"{idle / 1e6:.0f}",
            f"{peak_bytes() / 1e6:.0f}",
            f"{max(client.run(peak_bytes).values()) / 1e6:,.0f}",
            f"{size / len(index):.0f}",
            f"{seconds / index.shards:.0f}",
            f"{cost / index.shards / len(queries) * 1e6:.0f}",
            f"{np.mean(found >= exact[:, -1:]):.3f}",
        ]


def build(options):
    rows = []
    for count in sorted(options.sizes):
        with tempfile.TemporaryDirectory() as source:
            harness.apart(write_items, source, count)
            rows.append(harness.apart(build_row, source, options.folder))
    header = ["Items", "Client before, MB", "Client's peak, MB", "A worker's peak, MB"]
    header += ["Saved bytes an item", "Build, CPU s a shard", "Query, CPU µs a shard", "Recall"]
    harness.show("Building shards", header, rows)


def serve(options):
    queries, _ = synthetic_queries()
    with two_workers(builds=False) as client:
        index, loading = harness.timed(ShardedIndex.load, options.folder)
        index.search(queries[:100])
        expected, seconds = harness.timed(index.search, queries)
        seconds = min(seconds, harness.best_time(lambda: index.search(queries), 2))
        rows = [
            [f"Loading {len(index):,} items", f"{loading:.1f} s"],
            [f"Queries a second, {len(queries):,} a call", f"{len(queries) / seconds:,.0f}"],
            ["One query", f"{np.median(latencies(index.search, queries[:50])) * 1e3:.0f} ms"],
        ]
        with ShardedIndex.build(da.from_array(queries[:640]), shards=64) as tiny:
            waits = latencies(tiny.search, queries[:15])
            rows.append(["One query to 64 tiny shards", f"{np.median(waits) * 1e3:.0f} ms"])
        before = client.run(os.getpid)
        threading.Timer(seconds / 3, os.kill, (min(before.values()), signal.SIGKILL)).start()
        results, recovery = harness.timed(index.search, queries)
        if before.keys() <= client.nthreads().keys():
            raise SystemExit("the search ended before the worker was lost")
        outcome = "the same answers" if same(results, expected) else "OTHER ANSWERS"
        rows.append(["The call with a worker killed", f"{recovery:.1f} s, {outcome}"])
    harness.show("Serving shards", ["Measure", "Value"], rows)


def arguments(parser):
    commands = parser.add_subparsers(required=True)
    on_sets = commands.add_parser("recall", help="on real sets")
    sets.add_sets(on_sets)
    on_sets.add_argument("--shards", type=int, nargs="+", default=[2, 8])
    on_sets.set_defaults(part=recall)
    for run in (build, serve):
        command = commands.add_parser(run.__name__)
        command.add_argument("folder", type=Path, help="for the saved index")
        command.set_defaults(part=run)
        if run is build:
            command.add_argument("--sizes", type=int, nargs="+", default=[200_000, 2_000_000])


def run(options):
    options.part(options)
