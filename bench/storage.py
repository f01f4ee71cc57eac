"""What the stores cost, saving and loading, and a mapped index under a cap on memory.

stores  The recall of float16 and int8, against the original vectors.
waits   The time of saving and loading, and the longest wait for a Ctrl-C.
mapped  A process whose own memory (Linux's RLIMIT_DATA) is capped at a quarter of the vectors'
        bytes builds from a mapped array of synthetic ones, saves, loads, searches, writes until the
        index repacks, and saves again. Pages that the system caches for files are not its own.
        faiss's IVF and HNSW indexes get the same array under the same cap.
"""

import os
import resource
import signal
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import alsh
from alsh.evaluation import Truth, latencies
from alsh.support.checks import optional
from alsh.support.metrics import unit_rows
from bench import harness, indexes, sets
from bench.harness import timed

QUERIES = 1000
FACTOR, RANK, TOPICS, SPAN = 4, 48, 2000, 2000


def store_rows(workload):
    truth = Truth(workload, 10, QUERIES)
    for store in ("float32", "float16", "int8"):
        index = indexes.build(workload, store=store)[0]
        found = (index.search(truth.queries, recall=recall)[1] for recall in (0.95, 1.0))
        recalls = [f"{truth.recall(ids):.3f}" for ids in found]
        query = harness.best_time(harness.one_by_one(index.search, truth.queries)) / len(
            truth.queries
        )
        sizes = [f"{index.memory()[part] / len(index):.0f}" for part in ("vectors", "per_item")]
        yield [workload.name, f"`{store}`", *recalls, f"{1e6 * query:.0f}", *sizes]


def stores(options):
    header = ["Set", "Store", "Recall at 0.95", "At 1.0", "One query, µs", "Vector bytes an item"]
    rows = (row for workload in sets.each(options) for row in store_rows(workload))
    harness.show("Stores", [*header, "Other bytes"], rows)


def longest_deafness(call):
    """The result, and the longest time in which Python would not have heard a signal."""
    heard = [time.process_time()]
    previous = signal.signal(signal.SIGPROF, lambda *_: heard.append(time.process_time()))
    signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
    try:
        return call(), np.diff([*heard, time.process_time()]).max()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def wait_row(workload):
    (index, _), building = longest_deafness(partial(indexes.build, workload))
    queries = np.resize(workload.queries, (4 * QUERIES, index.dimensions))
    searches = (partial(index.search, queries, recall=recall, threads=1) for recall in (0.99, 1.0))
    seconds = [building, max(longest_deafness(search)[1] for search in searches)]
    with tempfile.TemporaryDirectory(dir=harness.cache_folder()) as folder:
        load = partial(alsh.Index.load, path := Path(folder) / "index")
        seconds += map(
            harness.best_time, (partial(index.save, path), load, partial(load, mmap=True))
        )
    return [workload.name, *(f"{1e3 * one:.1f}" for one in seconds)]


def waits(options):
    header = ["Set", "Ctrl-C in a build", "In a search", "`save`", "`load`", "`load(mmap=True)`"]
    harness.show("Waits, in ms", header, map(wait_row, sets.each(options)))


def draw(count, dimensions, seed):
    """Unit vectors around topics in a few directions, with a little noise in all the others."""
    shared, rng = np.random.default_rng(0), np.random.default_rng(seed + 1)
    topics = shared.standard_normal((TOPICS, RANK), np.float32)
    basis = shared.standard_normal((RANK, dimensions), np.float32)
    near = topics[rng.integers(TOPICS, size=count)] + rng.standard_normal((count, RANK), np.float32)
    return unit_rows(near @ basis + 4 * rng.random((count, dimensions), np.float32) - 2)


def capped(folder):
    items = np.load(folder / "items.npy", mmap_mode="r")
    resource.setrlimit(resource.RLIMIT_DATA, (items.nbytes // FACTOR,) * 2)
    return items


def run_alsh(folder):
    items, path, seconds = capped(folder), folder / "index", {}
    (count, dimensions), queries = items.shape, draw(200, items.shape[1], 10**6)
    index, seconds["build"] = timed(lambda: alsh.Index.build(items))
    seconds["save"] = timed(lambda: index.save(path))[1]
    index, seconds["load"] = timed(lambda: alsh.Index.load(path, mmap=True))
    recalls = [index.measure_recall(queries)]
    query = np.median(latencies(index.search, queries))

    def write():
        for turn in range(count // (7 * SPAN) + 1):
            index.add(draw(SPAN, dimensions, 2 * 10**6 + turn))
            index.remove(turn)
        index.save(path)

    seconds["add a seventh, repack and save"] = timed(write)[1]
    recalls.append(index.measure_recall(queries))
    return [
        *([name, f"{value:.1f} s"] for name, value in seconds.items()),
        ["one query at 0.95", f"{1e6 * query:.0f} µs"],
        ["recall before and after the writes", " and ".join(f"{one:.3f}" for one in recalls)],
        ["file", f"{path.stat().st_size / 1e9:.2f} GB"],
    ]


def run_faiss(folder, layout):
    faiss = optional("faiss", "bench")
    items = capped(folder)
    index = faiss.index_factory(items.shape[1], layout)
    try:
        index.train(items[:SPAN])
        index.add(items)
    except MemoryError:
        return [f"faiss {layout}", "out of memory"]
    return [f"faiss {layout}", "built"]


def mapped(options):
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each reserves a buffer
    with tempfile.TemporaryDirectory(dir=harness.cache_folder()) as name:
        folder, shape = Path(name), options.shape
        items = np.lib.format.open_memmap(folder / "items.npy", "w+", np.float32, shape)
        for start in range(0, len(items), SPAN):
            items[start : start + SPAN] = draw(min(SPAN, len(items) - start), shape[1], start)
        items.flush()
        rows = [["cap", f"{items.nbytes // FACTOR / 1e9:.2f} GB"], *harness.apart(run_alsh, folder)]
        rows += [harness.apart(run_faiss, folder, one) for one in ("IVF32,Flat", "HNSW16,Flat")]
    harness.show("A mapped index", [f"{shape[0]:,} × {shape[1]:,}", ""], rows)


PARTS = {"stores": stores, "waits": waits, "mapped": mapped}


def arguments(parser):
    sets.add_sets(parser, ["gowalla-128", "roberta-768"])
    sets.add_cap(parser)
    harness.add_parts(parser, PARTS)
    parser.add_argument(
        "--shape", type=sets.shape, default="700000x1536", help="of the mapped array"
    )


def run(options):
    harness.warm_up()
    for part in options.parts:
        PARTS[part](options)
