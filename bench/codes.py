"""Binary codes: `Hasher` beside Simple-LSH, and `HammingIndex` beside faiss, on one thread.

hasher   The share of the true top 10 among the 100 items with the nearest codes. Simple-LSH gets
         the better of independent and orthogonal hyperplanes.
hamming  Random codes. faiss's IndexBinaryFlat gets the quickest of its settings for each kind of
         call, and must give the same distances.
"""

import dataclasses
from functools import partial

import numpy as np

import alsh
from alsh.codes.hyperplanes import hyperplanes
from alsh.evaluation import Truth
from alsh.support.checks import optional
from alsh.support.metrics import unit_rows
from bench import harness, sets

TOP, SHORTLIST = 10, 100
FAISS_SETTINGS = [{"use_heap": True}] + [
    {"use_heap": False, "query_batch_size": size} for size in (32, 256)
]


def share_found(truth, item_codes, query_codes):
    shortlists = alsh.HammingIndex(item_codes).search(query_codes, SHORTLIST)[1]
    return (shortlists[:, :, None] == truth.neighbors[:, None, :]).any(axis=1).mean()


def simple_lsh(items, queries, metric, planes):
    """Neyshabur and Srebro's codes: items are padded to the longest one's length.

    L2 is first turned into an inner product, on centred vectors of unit mean length.
    """
    if metric == "cosine":
        items = unit_rows(items)
    elif metric == "l2":
        centre = items.mean(axis=0)
        scale = np.linalg.norm(items - centre, axis=1).mean()
        items, queries = (items - centre) / scale, (queries - centre) / scale
        items = np.column_stack([items, (1 - np.sum(items**2, axis=1)) / 2])
        queries = np.column_stack([queries, np.ones(len(queries))])
    squares = np.einsum("ij,ij->i", items, items)
    padding = np.sqrt(squares.max() - squares)[:, None]
    sides = items @ planes[:-1] + padding * planes[-1], queries @ planes[:-1]
    return [np.packbits(side > 0, axis=1) for side in sides]


def best_simple_lsh(truth, bits):
    workload, rng = truth.workload, np.random.default_rng(0)
    size = workload.items.shape[1] + 1 + (workload.metric == "l2")
    return max(
        share_found(truth, *simple_lsh(workload.items, truth.queries, workload.metric, planes))
        for planes in (rng.standard_normal((size, bits), np.float32), hyperplanes(size, bits, rng))
    )


def measure(truth, **options):
    """The hasher, the share it finds, the seconds to fit it and the seconds to encode an item."""
    items = truth.workload.items
    fit = partial(alsh.Hasher.fit, items, metric=truth.workload.metric, threads=1, **options)
    hasher, fitting = harness.timed(fit)
    codes, encoding = harness.timed(hasher.encode_items, items, threads=1)
    found = share_found(truth, codes, hasher.encode_queries(truth.queries))
    return hasher, found, fitting, encoding / len(items)


def hasher_row(workload, options):
    if options.metric not in (None, workload.metric):
        workload = dataclasses.replace(workload, metric=options.metric, neighbors=None)
    truth = Truth(workload, TOP, 1000)
    fit = partial(measure, truth, bits=options.bits, queries=workload.sample)
    fitted, found, fitting, encoding = fit()
    others = (fit(**change)[1] for change in ({"refine": False}, {"queries": None}))
    shares = (f"{share:.2f}" for share in (best_simple_lsh(truth, options.bits), found, *others))
    chosen = repr(fitted)[:-1].split(": ")[1]
    return [workload.name, *shares, f"{fitting:.0f}", f"{1e6 * encoding:.0f}", chosen]


def hasher(options):
    alsh.Hasher.fit(np.eye(8)).encode_items(np.eye(8))  # compiles
    header = ["Set", "Simple-LSH", "Hasher", "`refine=False`", "No queries", "Fit, s", "µs an item"]
    rows = (hasher_row(workload, options) for workload in sets.each(options))
    harness.show(f"Codes of {options.bits} bits", [*header, "Chosen"], rows)


def faiss_search(index, settings, queries):
    for name, value in settings.items():
        setattr(index, name, value)
    return index.search(queries, TOP)


def hamming_row(bits, count):
    rng, faiss = np.random.default_rng(bits), optional("faiss", "bench")
    faiss.omp_set_num_threads(1)
    codes, queries = (rng.integers(256, size=(n, bits // 8), dtype=np.uint8) for n in (count, 256))
    peer = faiss.IndexBinaryFlat(bits)
    peer.add(codes)
    searches = [partial(alsh.HammingIndex(codes).search, k=TOP, threads=1)]
    searches += [partial(faiss_search, peer, settings) for settings in FAISS_SETTINGS]
    for search in searches[1:]:
        np.testing.assert_array_equal(search(queries)[0], searches[0](queries)[0])
    cells = [f"{bits:,}"]
    for batches in queries[None], queries[:20, None]:
        calls = {search: harness.one_by_one(search, batches) for search in searches}
        ours, *theirs = harness.in_turns(calls, 3).values()
        each = (1e3 * one / (batches.size // (bits // 8)) for one in (ours, min(theirs)))
        cells += [*(f"{one:.2f}" for one in each), harness.times(min(theirs) / ours)]
    return cells


def hamming(options):
    header = ["Bits", "Batch: alsh", "faiss", "Ratio", "Alone: alsh", "faiss", "Ratio"]
    rows = (hamming_row(bits, options.codes) for bits in (64, 128, 256, 512, 1024))
    harness.show(f"ms a query, among {options.codes:,} codes", header, rows)


PARTS = {"hasher": hasher, "hamming": hamming}


def arguments(parser):
    sets.add_sets(parser)
    sets.add_cap(parser)
    harness.add_parts(parser, PARTS)
    parser.add_argument("--bits", type=int, default=256, help="of the hasher (256)")
    parser.add_argument("--metric", help="another metric than the set's own")
    parser.add_argument("--codes", type=int, default=1_000_000, help="for hamming (a million)")


def run(options):
    for part in options.parts:
        PARTS[part](options)
