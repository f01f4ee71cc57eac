"""Building on few, wide vectors, beside faiss's HNSW.

A vector joins the states of several random tokens of tokens-384, so it is harder to index than an
embedding of that width, whose variance falls off faster. There is no sample of queries.
"""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

import alsh
from alsh.evaluation import Truth, Workload, timed
from alsh.support.metrics import unit_rows
from bench import harness, sets
from bench.peers import FaissHNSW
from bench.search import QUERIES, measure_single

SHAPES = [(5000, 1536), (25_000, 3072)]
HNSW = {"links": 32, "construction": 100, "store": "Flat"}


def run(tokens, count, dimensions):
    rows = unit_rows(tokens.reshape(-1, dimensions)[: count + QUERIES])
    workload = Workload("wide", rows[:count], rows[count:])
    peer, truth = FaissHNSW(workload), Truth(workload, 10)
    peer.library  # noqa: B018  (imported now, so that the limit finds its threads)
    with threadpool_limits(1):
        index, ours = timed(lambda: alsh.Index.build(workload.items, threads=1))
        _, theirs = timed(lambda: peer.build(HNSW))
        single = measure_single(index.search, workload.queries)
    recall = truth.recall(index.search(workload.queries)[1])
    times = f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}×"
    return [f"{count:,} × {dimensions:,}", *times, f"{single['p50_us']:.0f}", f"{recall:.3f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the folder of sources (default: $ALSH_DATA)")
    tokens = np.ascontiguousarray(sets.load("tokens-384", parser.parse_args().data).items)
    harness.warm_up()
    header = ["Shape", "alsh, s", "HNSW, s", "Ratio", "Query at 0.95, µs", "Recall@10"]
    print(harness.table(header, [run(tokens, *shape) for shape in SHAPES]))
