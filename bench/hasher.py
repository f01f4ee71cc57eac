"""Hasher beside Simple-LSH.

The figure is the share of the true top 10 among the 100 items with the nearest codes. Simple-LSH
gets the better of independent and orthogonal hyperplanes. Times are CPU time on one thread.
"""

import dataclasses
import time
from functools import partial

import numpy as np

import alsh
from alsh.codes.hyperplanes import hyperplanes
from alsh.evaluation import Truth, timed
from alsh.support.metrics import unit_rows
from bench import sets

TOP, SHORTLIST = 10, 100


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
    items, clock = truth.workload.items, time.process_time
    fit = partial(alsh.Hasher.fit, items, metric=truth.workload.metric, threads=1, **options)
    hasher, fitting = timed(fit, clock)
    codes, encoding = timed(partial(hasher.encode_items, items, threads=1), clock)
    found = share_found(truth, codes, hasher.encode_queries(truth.queries))
    return hasher, found, fitting, encoding / len(items)


def arguments(parser):
    sets.add_sets(parser)
    parser.add_argument("--bits", type=int, default=256)
    parser.add_argument("--metric", help="another metric than the set's own")
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--quick", action="store_true", help="only the default Hasher")


def run(options):
    alsh.Hasher.fit(np.eye(8)).encode_items(np.eye(8))  # compiles
    print(
        "| Set | Simple-LSH | Hasher | `refine=False` | No queries | Fit, s | µs an item | Chosen |"
    )
    print("|---" * 8 + "|")
    for name in options.sets:
        workload = sets.load(name, options.data)
        if options.metric not in (None, workload.metric):
            workload = dataclasses.replace(workload, metric=options.metric, neighbors=None)
        truth = Truth(workload, TOP, options.queries)
        run = partial(measure, truth, bits=options.bits, queries=workload.sample)
        hasher, found, fitting, encoding = run()
        others = [
            "" if options.quick else f"{run(**change)[1]:.2f}"
            for change in ({"refine": False}, {"queries": None})
        ]
        cells = [workload.name, f"{best_simple_lsh(truth, options.bits):.2f}", f"{found:.2f}"]
        cells += [
            *others,
            f"{fitting:.0f}",
            f"{1e6 * encoding:.0f}",
            repr(hasher)[:-1].split(": ")[1],
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
