"""The max-norm solver against SCS and against the SVD.

Everything runs on one thread. An SVD is numpy.linalg.svd(matrix, full_matrices=False).
"""

import tracemalloc
from functools import partial

import numpy as np

import alsh
from alsh.factor.matrix import certify
from alsh.factor.sdp import Programme
from alsh.factor.units import in_units
from alsh.factor.weighted import Weighted
from alsh.support.threads import serial_blas
from bench import harness, movielens
from bench.harness import best_time, timed

TOL = 1e-3


def scs(sim, budgets):
    """The seconds of the longest run of SCS that misses TOL, and of the shortest that meets it.

    Its own stopping rule can run on long after that, so it is stopped from outside.
    """
    units, missed = in_units(sim, False), 0.0
    for budget in sorted(budgets):
        solve = Programme(units.matrix, False).solve
        answer, seconds = timed(
            partial(solve, solver="SCS", eps_abs=1e-9, eps_rel=1e-9, max_iters=budget)
        )
        gap = certify(units, Weighted(units.matrix, center=False, tol=TOL), *answer).gap
        print(f"  SCS, {budget} iterations: gap {gap:.1e} in {seconds:.1f} s", flush=True)
        if gap <= TOL:
            return missed, seconds
        missed = seconds
    return missed, np.inf


def against_scs(name, sim, options):
    ours = best_time(lambda: alsh.factorize(sim, tol=TOL), turns=5)
    missed, met = scs(sim, options.iterations)
    bounds = (f"{seconds / ours:,.0f}×" if seconds < np.inf else "–" for seconds in (missed, met))
    row = [f"{alsh.factorize(sim, tol=TOL).gap:.1e}", f"{1000 * ours:.1f}", *bounds]
    harness.show(name, ["Gap", "ms", "SCS takes more than", "And at most"], [row])


def against_svd(name, sim, calls):
    svd, rows = best_time(lambda: np.linalg.svd(sim, full_matrices=False), turns=2), []
    for label, call in calls.items():
        tracemalloc.start()
        result, seconds = timed(call, sim)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        outcome = f"gap {result.gap:.1e}" if hasattr(result, "gap") else f"α {result.alpha:.4f}"
        rows.append(
            [label, outcome, *(f"{one:.1f}" for one in (seconds, seconds / svd, peak / sim.nbytes))]
        )
    harness.show(name, ["Call", "Outcome", "Seconds", "In SVDs", "Peak memory, in matrices"], rows)


def uniform(side):
    return np.random.default_rng(0).uniform(-1, 1, (side, side))


def rank_ten():
    left, right = np.random.default_rng(0).normal(size=(2, 200, 10))
    return left @ right.T


def large(options):
    for side in (1000, 2000):
        against_svd(f"uniform {side:,}²", uniform(side), PLAIN | CENTRED)


PLAIN = {"plain": alsh.factorize}
CENTRED = {"centred": partial(alsh.factorize, center=True)}
PARTS = {
    "uniform": lambda options: against_scs("uniform 200²", uniform(200), options),
    "low-rank": lambda options: against_scs("rank 10, 200²", rank_ten(), options),
    "large": large,
    "ratings": lambda options: against_svd("ratings", movielens.ratings(options.data), CENTRED),
    "dice": lambda options: against_svd(
        "Dice", movielens.user_similarity(options.data), CENTRED | {"hash_family": alsh.hash_family}
    ),
}


def arguments(parser):
    harness.add_parts(parser, PARTS)
    parser.add_argument(
        "--iterations",
        type=int,
        nargs="+",
        default=[round(100 * 1.4**step) for step in range(14)],
        help="the numbers of iterations to try SCS with",
    )


def run(options):
    with serial_blas():
        alsh.factorize(np.eye(3), solver="cvxpy")  # imports are not part of any timing
        for part in options.parts:
            PARTS[part](options)
