"""HammingIndex beside faiss's IndexBinaryFlat on random codes.

One thread each. faiss gets the quickest of its settings for each kind of call. The two take turns,
so that a noisy machine slows both, and the distances of every timed query are compared.
"""

import itertools
from functools import partial

import faiss
import numpy as np

import alsh
from alsh.evaluation import timed

FAISS_SETTINGS = [{"use_heap": True}] + [
    {"use_heap": False, "query_batch_size": size} for size in (32, 256)
]


def faiss_search(index, settings, k, queries):
    for name, value in settings.items():
        setattr(index, name, value)
    return index.search(queries, k)[0]


def one_by_one(search, queries):
    return np.vstack([search(query[None]) for query in queries])


def race(ours, theirs, queries, repeats):
    """The least seconds for each query: ours, and those of the quickest of `theirs`."""
    calls = [ours, *theirs]
    best, expected = np.full(len(calls), np.inf), ours(queries)
    for _, which in itertools.product(range(repeats), range(len(calls))):
        distances, seconds = timed(partial(calls[which], queries))
        np.testing.assert_array_equal(distances, expected)
        best[which] = min(best[which], seconds / len(queries))
    return best[0], best[1:].min()


def compare(bits, options):
    """The pairs of times for a batch and for single queries."""
    rng = np.random.default_rng(bits)
    codes = rng.integers(256, size=(options.codes, bits // 8), dtype=np.uint8)
    queries = rng.integers(256, size=(options.queries, bits // 8), dtype=np.uint8)
    index, peer = alsh.HammingIndex(codes), faiss.IndexBinaryFlat(bits)
    peer.add(codes)

    def ours(queries):
        return index.search(queries, options.k, threads=1)[0]

    theirs = [partial(faiss_search, peer, settings, options.k) for settings in FAISS_SETTINGS]
    alone = [partial(one_by_one, search) for search in (ours, *theirs[:2])]
    return (
        race(ours, theirs, queries, options.repeats),
        race(alone[0], alone[1:], queries[:20], 2 * options.repeats),
    )


def arguments(parser):
    parser.add_argument("--bits", type=int, nargs="+", default=[64, 128, 256, 512, 1024])
    parser.add_argument("--codes", type=int, default=1_000_000)
    parser.add_argument("--queries", type=int, default=256)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("-k", type=int, default=10)


def run(options):
    faiss.omp_set_num_threads(1)
    print(f"faiss {faiss.__version__} ({faiss.get_compile_options().strip()}); ms for each query\n")
    print("| Bits | Batch: alsh | faiss | Ratio | Single: alsh | faiss | Ratio |")
    print("|---" * 7 + "|")
    ratios = []
    for bits in options.bits:
        pairs = compare(bits, options)
        ratios.append([theirs / ours for ours, theirs in pairs])
        cells = [f"{1e3 * a:.2f} | {1e3 * b:.2f} | {b / a:.1f}" for a, b in pairs]
        print(f"| {bits:,} | {' | '.join(cells)} |", flush=True)
    batch, single = np.exp(np.log(ratios).mean(axis=0))
    print(f"| Geometric mean | | | {batch:.1f} | | | {single:.1f} |")
