"""factorize_product on each set's sample queries × items."""

import time

import numpy as np

import alsh
from alsh.evaluation import timed
from bench import sets
from bench.harness import table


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
    factors, seconds = timed(
        lambda: alsh.factorize_product(queries, items, tol=tol), time.process_time
    )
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


def arguments(parser):
    sets.add_sets(parser)
    parser.add_argument("--tol", type=float, default=0.01)


def run(options):
    rows = [measure(sets.load(name, options.data), options.tol) for name in options.sets]
    print(table(["Set", "Product", "Norm", "Gap", "Error of U Vᵀ / norm", "CPU seconds"], rows))
