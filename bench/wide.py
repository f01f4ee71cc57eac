"""Building on few, wide vectors, beside faiss's HNSW.

A vector joins several random items of a set, so it is harder to index than an embedding of that
width, whose variance falls off faster. There is no sample of queries.
"""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

import alsh
from alsh.evaluation import Truth, Workload
from alsh.support.metrics import unit_rows
from bench import harness, sets
from bench.peers import FaissHNSW

QUERIES = 500
HNSW = {"links": 32, "construction": 100, "store": "Flat"}


def row(items, count, dimensions, turns):
    rng, pieces = np.random.default_rng(0), -(-dimensions // items.shape[1])
    drawn = np.resize(rng.permutation(len(items)), (count + QUERIES) * pieces)
    rows = unit_rows(items[rng.permutation(drawn)].reshape(count + QUERIES, -1)[:, :dimensions])
    workload, built = Workload("wide", rows[:count], rows[count:]), {}
    peer = FaissHNSW(workload)
    peer.library  # noqa: B018  (imported now, so that the limit finds its threads)
    builds = {
        "alsh": lambda: built.update(index=alsh.Index.build(workload.items, threads=1)),
        "HNSW": partial(peer.build, HNSW),
    }
    with threadpool_limits(1):
        ours, theirs = harness.in_turns(builds, turns).values()
        query = harness.best_time(harness.one_by_one(built["index"].search, workload.queries))
    recall = Truth(workload, 10).recall(built["index"].search(workload.queries)[1])
    times = f"{ours:.1f}", f"{theirs:.1f}", harness.times(ours / theirs)
    return [f"{count:,} × {dimensions:,}", *times, f"{1e6 * query / QUERIES:.0f}", f"{recall:.3f}"]


def arguments(parser):
    parser.add_argument("set", nargs="?", default="tokens-384", help="a set's name, or its file")
    shapes = [(5000, 1536), (25_000, 3072)]
    parser.add_argument("--shapes", type=sets.shape, nargs="+", default=shapes, metavar="5000x1536")
    parser.add_argument("--turns", type=int, default=1, help="builds of each (1)")


def run(options):
    items = sets.load(options.set).items
    harness.warm_up()
    header = ["Shape", "alsh, s", "HNSW, s", "Ratio", "Query at 0.95, µs", "Recall@10"]
    rows = (row(items, *one, options.turns) for one in options.shapes)
    harness.show(f"Wide vectors from {options.set}", header, rows)
