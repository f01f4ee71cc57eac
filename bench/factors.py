"""The max-norm factors of queries × items, and `round_factors`' codes of them.

product  `factorize_product` on each set's sample × items, with its gap computed again.
quality  How often the intervals of 256 bits hold, and the recall of 4,096 bits.
speed    Rounding millions of rows, beside NumPy's float32 products on pieces that stay in cache.
"""

from functools import partial

import numpy as np

import alsh
from alsh.support.threads import serial_blas
from bench import harness, sets
from bench.harness import timed

TESTED = 200  # unseen queries
SEEDS = 100  # the pairs of one seed share hyperplanes, and so miss together


def recomputed_gap(queries, items, factors):
    """The gap from the weights and maps alone, without the solver's code."""
    roots, longest = [], []
    sides = (
        (queries, factors.row_weights, factors.query_map),
        (items, factors.column_weights, factors.item_map),
    )
    for rows, weights, linear in sides:
        gram, length = 0, 0
        for start in range(0, len(rows), 8192):
            piece = rows[start : start + 8192].astype(np.float64)
            length = max(length, np.linalg.norm(piece @ linear, axis=1).max())
            piece *= np.sqrt(weights[start : start + 8192, None] / weights.sum())
            gram += piece.T @ piece
        values, vectors = np.linalg.eigh(gram)
        roots.append(vectors * np.sqrt(values.clip(0)))
        longest.append(length)
    return 1 - np.linalg.svdvals(roots[0].T @ roots[1]).sum() / np.prod(longest)


def measure(workload, tol):
    queries, items = workload.sample, workload.items
    factors, seconds = harness.cpu_timed(alsh.factorize_product, queries, items, tol=tol)
    exact = queries[:200].astype(np.float64) @ items[:2000].T
    error = np.abs(factors.U[:200] @ factors.V[:2000].T - exact).max() / factors.upper
    return [
        workload.name,
        f"{len(queries):,} × {len(items):,}",
        f"{factors.lower:.4g} to {factors.upper:.4g}",
        f"{recomputed_gap(queries, items, factors):.2%}",
        f"{error:.0e}",
        f"{seconds:.1f}",
    ]


def by_numpy(factors, bits, piece):
    planes = np.random.default_rng(0).standard_normal((factors.shape[1] + 1, bits), np.float32)
    squares = np.einsum("ij,ij->i", factors, factors)
    paddings, codes = np.sqrt(squares.max() - squares), np.empty((len(factors), bits // 8), "u1")
    for start in range(0, len(factors), piece):
        rows = slice(start, start + piece)
        codes[rows] = np.packbits(np.column_stack([factors[rows], paddings[rows]]) @ planes > 0, 1)
    return codes


def speed(options):
    rng, rows, (count, dimensions) = np.random.default_rng(0), [], options.shape
    queries, items = (rng.standard_normal((n, dimensions), np.float32) for n in (10_000, count))
    factors, seconds = timed(lambda: alsh.factorize_product(queries, items, tol=0.01))
    title = f"{count:,} items of {dimensions} dimensions, factorized in {seconds:.1f} s"
    alsh.round_factors(alsh.factorize_product(queries, queries, tol=0.1), 8).encode_rows(queries)
    for bits in 256, 1024:
        rounding = partial(alsh.round_factors, factors, bits, threads=1)
        codes, ours = min(timed(rounding), timed(rounding), key=lambda pair: pair[1])
        unseen = timed(partial(codes.encode_columns, items, threads=1))[1]
        with serial_blas():
            theirs = min(timed(partial(by_numpy, factors.V, bits, n))[1] for n in (256, 2048))
        rows.append([bits, *(f"{one:.2f}" for one in (ours, theirs, theirs / ours, unseen))])
    harness.show(
        title, ["Bits", "round_factors, s", "NumPy, s", "Ratio", "encode_columns, s"], rows
    )


def quality_row(data, bits=4096):
    """Coverage of random pairs by 256 bits, and the true top 10 among the 100 nearest codes."""
    queries, items = data.queries[:TESTED], data.items
    factors = alsh.factorize_product(data.sample, items, tol=0.01)
    longest = (
        np.linalg.norm(rows, axis=1).max() for rows in (queries @ factors.query_map, factors.U)
    )
    headroom = max(next(longest) / next(longest), 1)
    codes = alsh.round_factors(factors, bits, headroom=headroom)
    truth, covered = queries @ items.T, []
    for seed in range(SEEDS):
        short = alsh.round_factors(factors, 256, headroom=headroom, seed=seed)
        some = np.random.default_rng(seed).choice(len(items), 500)
        differing = short.encode_rows(queries)[:, None] ^ short.column_codes[some]
        low, high = short.interval(np.bitwise_count(differing).sum(axis=2))
        covered.append((low <= truth[:, some]) & (truth[:, some] <= high))
    nearest = alsh.HammingIndex(codes.column_codes).search(codes.encode_rows(queries), 100)[1]
    best = np.argpartition(-truth, 10)[:, :10]
    recall = (best[:, :, None] == nearest[:, None]).any(axis=2).mean()
    plain = np.linalg.norm(data.sample, axis=1).max() * np.linalg.norm(items, axis=1).max()
    return [
        data.name,
        *(f"{one:.3f}" for one in (plain / factors.upper, headroom, np.mean(covered), recall)),
    ]


def product(options):
    header = ["Set", "Product", "Norm", "Gap", "Error of U Vᵀ / norm", "CPU seconds"]
    harness.show("Factors", header, (measure(one, options.tol) for one in sets.each(options)))


def quality(options):
    header = ["Set", "Plain lengths over max-norm", "Headroom", "Coverage", "Recall"]
    harness.show("Rounded factors", header, map(quality_row, sets.each(options)))


PARTS = {"product": product, "quality": quality, "speed": speed}


def arguments(parser):
    sets.add_sets(parser, ["gowalla-128", "gpt2-attn-64"])
    sets.add_cap(parser)
    harness.add_parts(parser, PARTS)
    parser.add_argument("--tol", type=float, default=0.01, help="for product (0.01)")
    parser.add_argument("--shape", type=sets.shape, default="2000000x64", help="for speed")


def run(options):
    for part in options.parts:
        PARTS[part](options)
