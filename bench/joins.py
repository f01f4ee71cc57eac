"""Self-joins beside PyNNDescent and faiss, on one thread.

The graph: from raw vectors to each item's 15 nearest others at a recall of 0.95, build included.
The pairs: 0.95 of all pairs within a threshold, beside the range search of faiss's IndexIVFFlat,
which gets credit for a pair that it finds from either end.

Items are scaled to unit length. Recall is measured on a sample of them. faiss's searches are timed
on 20,000 items and scaled up. Each peer's settings are tried on the first --tune-on items, and the
quickest is run on all. If that then falls short of the recall, its time is a lower bound.
"""

import multiprocessing
import time
from functools import partial

import faiss
import faiss.contrib.ivf_tools
import numba
import numpy as np
from numba.core import event
from threadpoolctl import threadpool_limits

import alsh
from alsh.formats import read_vectors
from alsh.support.metrics import ExactSearch, true_scores, unit_rows
from bench.harness import save, show, times
from bench.sets import add_sets, locate

K, RECALL, TIMED = 15, 0.95, 20_000
FORK = multiprocessing.get_context("fork")


class Clock(event.Listener):
    """CPU time, less numba's for compiling and loading code.

    No small run warms PyNNDescent up, since it takes other kernels for more items.
    """

    def __init__(self):
        self.depth, self.paused = FORK.Value("i", 0), 0.0  # a forked process shares the depth
        event.register("numba:compiler_lock", self)

    def on_start(self, _):
        self.depth.value += 1
        self.paused -= time.process_time() * (self.depth.value == 1)

    def on_end(self, _):
        self.paused += time.process_time() * (self.depth.value == 1)
        self.depth.value -= 1

    def __call__(self):
        return time.process_time() - self.paused


clock = Clock()


class Truth:
    """Unit vectors, and the exact answers of a sample of them."""

    def __init__(self, items, sampled):
        self.items, rng = items, np.random.default_rng(1)
        self.rows = np.sort(rng.choice(len(items), min(sampled, len(items)), replace=False))
        self.scores = self.best(ExactSearch(items).search(items[self.rows], K + 1, threads=1))

    def best(self, found):
        """The best K scores among the sample's `found` rows, each item itself left out."""
        found = np.where(found == self.rows[:, None], -1, found)
        return -np.sort(-true_scores(self.items, self.items[self.rows], found, "ip"))[:, :K]

    def recall(self, found):
        return float(np.mean(self.best(found) >= self.scores[:, -1:] - 1e-6))

    def pairs(self, threshold):
        """Both rows of each pair whose first is in the sample."""
        queries, parts = self.items[self.rows], []
        for start in range(0, len(self.items), 2048):
            near = queries @ self.items[start : start + 2048].T >= threshold
            numbers, places = np.divmod(np.flatnonzero(near), near.shape[1])
            parts.append([self.rows[numbers], start + places])
        pairs = np.concatenate(parts, axis=1)
        return pairs[:, pairs[0] != pairs[1]]


def timed(function, *arguments, **options):
    start = clock()
    return function(*arguments, **options), clock() - start


def descent(truth, neighbours, trees):
    from pynndescent import NNDescent

    # Between unit vectors, "dot" ranks as cosine does and takes no lengths.
    options = {"n_neighbors": neighbours, "n_trees": trees or None, "n_jobs": 1}
    index, seconds = timed(NNDescent, truth.items.copy(), "dot", random_state=0, **options)
    recall = truth.recall(index.neighbor_graph[0][truth.rows])
    return {"build": seconds, "join": 0.0, "recall": recall}


def hnsw(truth, links, construction):
    items = truth.items
    index = faiss.IndexHNSWFlat(items.shape[1], links, faiss.METRIC_INNER_PRODUCT)
    index.hnsw.efConstruction, index.hnsw.efSearch = construction, K // 2
    build, recall = timed(index.add, items)[1], 0
    while recall < RECALL and index.hnsw.efSearch < 1000:
        index.hnsw.efSearch = int(1.15 * index.hnsw.efSearch) + 1
        recall = truth.recall(index.search(items[truth.rows], K + 1)[1])
    join = timed(index.search, items[:TIMED], K + 1)[1] * max(len(items) / TIMED, 1)
    return {"build": build, "join": join, "recall": recall, "found": f"ef {index.hnsw.efSearch}"}


def inverted_file(truth, threshold, pairs, factor):
    items, cells = truth.items, int(factor * len(truth.items) ** 0.5)
    index = faiss.index_factory(items.shape[1], f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
    index.cp.max_points_per_centroid = 64
    train = timed(index.train, items)[1]
    own, assign = timed(lambda: index.quantizer.assign(items, 1)[:, 0])
    add = timed(faiss.contrib.ivf_tools.add_preassigned, index, items, own)[1]
    # A pair is found if either item's cell is among the other's first nprobe.
    rows, ends = np.unique(pairs, return_inverse=True)
    probed, ends = index.quantizer.assign(items[rows], min(cells, 256)), ends.reshape(pairs.shape)
    found, index.nprobe = np.zeros(pairs.shape[1], bool), 0
    while found.mean() < RECALL and index.nprobe < probed.shape[1]:
        found |= (probed[ends, index.nprobe] == own[pairs[::-1]]).any(axis=0)
        index.nprobe += 1
    # Runs of items from one cell, which is the order in which the whole job is quickest.
    runs = np.array_split(np.argsort(own, kind="stable"), max(len(items) // 200, 1))
    some = np.concatenate(runs[:: max(len(items) // TIMED, 1)])
    join = timed(index.range_search, items[some], threshold)[1] * len(items) / len(some)
    result = {"build": train + assign + add, "join": join, "recall": float(found.mean())}
    return result | {"found": f"nprobe {index.nprobe}"}


def limited(seconds, function, *arguments):
    """A peer's result from a forked process, which is stopped after so many seconds."""
    receiver, sender = FORK.Pipe(False)
    process, waited = FORK.Process(target=lambda: sender.send(function(*arguments))), 0
    process.start()
    sender.close()
    try:
        while not receiver.poll(1):
            waited += clock.depth.value == 0
            if waited > seconds:
                return {"build": seconds, "join": 0.0, "recall": 0.0, "found": "stopped"}
        return receiver.recv()
    finally:
        process.kill()
        process.join()
        clock.depth.value = 0


def total(result):
    return result["build"] + result["join"]


def at_its_best(peer, grid, truth, small, limit):
    """A grid has rows of settings. In each, the first that reaches the recall is the quickest."""
    tried = {}
    for row in grid if sum(map(len, grid)) > 1 else ():
        for settings in row:
            tried[settings] = result = peer(small, *settings)
            print(f"  {peer.__name__} {settings} on {len(small.items):,}: {result}", flush=True)
            if result["recall"] >= RECALL:
                break
    order = sorted(tried, key=lambda one: (-min(tried[one]["recall"], RECALL), total(tried[one])))
    best = order[0] if order else grid[0][0]
    result = tried[best] if tried and small is truth else limited(limit, peer, truth, *best)
    return result | {"settings": best}


def graph_rows(index, build, truth, small, options):
    (_, ids), join = timed(index.neighbors, K, recall=RECALL, threads=1)
    rows = {"alsh": {"build": build, "join": join, "recall": truth.recall(ids[truth.rows])}}
    print(f"  alsh: {rows['alsh']}", flush=True)
    limit = options.patience * (build + join)
    if "hnsw" in options.peers:
        grid = [[(links, each)] for links in options.links for each in options.construction]
        rows["faiss HNSW"] = at_its_best(hnsw, grid, truth, small, limit)
    if "descent" in options.peers:
        grid = [[(each, trees) for each in options.neighbours] for trees in options.trees]
        rows["PyNNDescent"] = at_its_best(descent, grid, truth, small, limit)
    return rows


def pair_rows(index, build, truth, options):
    threshold = options.threshold or float(np.quantile(truth.scores[:, 0], 1 - options.paired))
    pairs, count = truth.pairs(threshold), len(truth.items)
    if not pairs.size:
        raise SystemExit(f"the sample has no pair within {threshold}; lower --threshold")
    (first, second, _), join = timed(index.pairs_within, threshold, recall=RECALL, threads=1)
    recall = np.isin(pairs.min(axis=0) * count + pairs.max(axis=0), first * count + second).mean()
    found = f"{len(first):,} pairs within {threshold:.4f}"
    rows = {"alsh": {"build": build, "join": join, "recall": float(recall), "found": found}}
    if "ivf" in options.peers:
        peer = partial(inverted_file, truth, threshold, pairs)
        rows |= {f"faiss IVF, {factor:g}√n cells": peer(factor) for factor in options.cells}
    return rows


def compare(title, rows):
    def line(name, one):
        bound, ours = "≥ " if one["recall"] < RECALL and name != "alsh" else "", rows["alsh"]
        alone = bound + times(one["join"] / ours["join"]) if one["join"] else ""
        notes = " ".join(str(one[key]) for key in ("settings", "found") if key in one)
        figures = f"{one['build']:.1f}", f"{one['join']:.1f}", f"{one['recall']:.3f}"
        return name, notes, *figures, bound + times(total(one) / total(ours)), alone

    header = ["Method", "Settings", "Build, s", "Join, s", "Recall", "Over alsh", "Join alone"]
    show(title, header, [line(*row) for row in rows.items()])
    return rows


def arguments(parser):
    add_sets(parser, ["roberta-768", "resnet18-128"])
    add = parser.add_argument
    add("--items", type=int, help="take only the first so many")
    add("--tasks", nargs="+", choices=["graph", "pairs"], default=["graph", "pairs"])
    peers = ["descent", "hnsw", "ivf"]
    add("--peers", nargs="*", choices=peers, default=peers)
    add("--sample", type=int, default=2000, help="items on which recall is measured")
    add("--tune-on", type=int, default=50_000, help="items on which settings are tried")
    add("--patience", type=float, default=10, help="stop a graph's peer at so many times alsh's")
    add(
        "--neighbours",
        type=int,
        nargs="+",
        default=[16, 18, 21, 25, 30, 40, 55, 75],
        help="descent",
    )
    add("--trees", type=int, nargs="+", default=[0], help="descent; 0 is its default")
    add("--links", type=int, nargs="+", default=[24, 40], help="HNSW's M")
    add("--construction", type=int, nargs="+", default=[24, 48], help="HNSW's efConstruction")
    add("--cells", type=float, nargs="+", default=[1, 4], help="IVF's cells, in units of √n")
    add("--paired", type=float, default=0.1, help="the share of the items that are near-duplicates")
    add("--threshold", type=float, help="a cosine, in place of --paired")


def run(options):
    threadpool_limits(1)
    faiss.cvar.distance_compute_blas_threshold = 20
    numba.config.THREADING_LAYER = "workqueue"  # `limited` forks, which OpenMP does not survive
    for name in options.sets:
        path = locate(name, options.data)
        items = read_vectors(path, key="train").values[: options.items]
        truth = Truth(unit_rows(items.astype(np.float32)), options.sample)
        small = truth
        if len(items) > options.tune_on:
            small = Truth(truth.items[: options.tune_on], options.sample)
        print(f"{path.stem}: {len(items):,} items", flush=True)
        index, build = timed(alsh.Index.build, truth.items, metric="cosine", threads=1)
        result = {"items": len(items)}
        if "pairs" in options.tasks:
            result["pairs"] = compare("Pairs", pair_rows(index, build, truth, options))
        if "graph" in options.tasks:
            result["graph"] = compare("Graph", graph_rows(index, build, truth, small, options))
        save(options.results / "joins" / f"{path.stem}.json", result)
