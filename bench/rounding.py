"""`round_factors` at millions of rows, and on real sets.

The peer is the same rounding in NumPy, by float32 BLAS products on pieces that stay in the cache.
"""

import argparse
from functools import partial

import numpy as np

import alsh
from alsh.evaluation import timed
from alsh.support.threads import serial_blas
from bench.harness import table
from bench.sets import load

TESTED = 200  # unseen queries
SEEDS = 100  # the pairs of one seed share hyperplanes, and so miss together


def by_numpy(factors, bits, piece):
    planes = np.random.default_rng(0).standard_normal((factors.shape[1] + 1, bits), np.float32)
    squares = np.einsum("ij,ij->i", factors, factors)
    paddings, codes = np.sqrt(squares.max() - squares), np.empty((len(factors), bits // 8), "u1")
    for start in range(0, len(factors), piece):
        rows = slice(start, start + piece)
        codes[rows] = np.packbits(np.column_stack([factors[rows], paddings[rows]]) @ planes > 0, 1)
    return codes


def speed(count=2_000_000, dimensions=64):
    rng, rows = np.random.default_rng(0), []
    queries, items = (rng.standard_normal((n, dimensions), np.float32) for n in (10_000, count))
    factors, seconds = timed(lambda: alsh.factorize_product(queries, items, tol=0.01))
    print(f"{count:,} items of {dimensions} dimensions; factorized in {seconds:.1f} s\n")
    alsh.round_factors(alsh.factorize_product(queries, queries, tol=0.1), 8).encode_rows(queries)
    for bits in 256, 1024:
        run = partial(alsh.round_factors, factors, bits, threads=1)
        codes, ours = min(timed(run), timed(run), key=lambda pair: pair[1])
        unseen = timed(partial(codes.encode_columns, items, threads=1))[1]
        with serial_blas():
            theirs = min(timed(partial(by_numpy, factors.V, bits, n))[1] for n in (256, 2048))
        rows.append([bits, *(f"{one:.2f}" for one in (ours, theirs, theirs / ours, unseen))])
    print(table(["Bits", "round_factors, s", "NumPy, s", "Ratio", "encode_columns, s"], rows))


def quality(name, bits=4096):
    """Coverage of random pairs by 256 bits, and the true top 10 among the 100 nearest codes."""
    data = load(name)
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
        name,
        *(f"{one:.3f}" for one in (plain / factors.upper, headroom, np.mean(covered), recall)),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", help="speed, or the names of sets")
    parts = parser.parse_args().parts
    if "speed" in parts:
        speed()
    if rows := [quality(name) for name in parts if name != "speed"]:
        print(table(["Set", "Plain lengths over max-norm", "Headroom", "Coverage", "Recall"], rows))
