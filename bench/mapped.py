"""A mapped index under a cap on memory.

A process whose own memory (Linux's RLIMIT_DATA) is capped at a quarter of the vectors' bytes builds
from a mapped array, saves, loads, searches, writes until the index repacks, and saves again. Pages
that the system caches for files are not its own, and can be dropped at any time. faiss's IVF and
HNSW indexes get the same array under the same cap.
"""

import os
import resource
import tempfile
from pathlib import Path

import numpy as np

import alsh
from alsh.evaluation import latencies, timed
from alsh.support.checks import optional
from alsh.support.metrics import unit_rows
from bench import harness

FACTOR, RANK, TOPICS, SPAN = 4, 48, 2000, 2000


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


def arguments(parser):
    parser.add_argument("--items", type=int, default=700_000)
    parser.add_argument("--dimensions", type=int, default=1536)


def run(options):
    harness.warm_up()
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # each reserves a buffer
    with tempfile.TemporaryDirectory(dir=harness.cache_folder()) as name:
        folder, shape = Path(name), (options.items, options.dimensions)
        items = np.lib.format.open_memmap(folder / "items.npy", "w+", np.float32, shape)
        for start in range(0, len(items), SPAN):
            items[start : start + SPAN] = draw(min(SPAN, len(items) - start), shape[1], start)
        items.flush()
        rows = [["cap", f"{items.nbytes // FACTOR / 1e9:.2f} GB"], *harness.apart(run_alsh, folder)]
        rows += [harness.apart(run_faiss, folder, one) for one in ("IVF32,Flat", "HNSW16,Flat")]
    print(harness.table([f"{shape[0]:,} × {shape[1]:,}", ""], rows))
