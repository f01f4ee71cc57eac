"""How good the codes of a matrix are: python -m bench.hashing

Tight α against the exact optimum on random 6 × 6 matrices, then error against bits on the Dice
matrix of MovieLens users, as a table and a plot.
"""

import argparse
from functools import partial

import numpy as np
from matplotlib.figure import Figure

import alsh
from alsh.evaluation import timed
from bench import movielens
from bench.common import table
from bench.labelled import add_learning_options, save_plot

BITS = [8, 16, 32, 64, 128, 256]
SEEDS = 3


def excess_alpha(count=200):
    matrices = np.random.default_rng(0).uniform(-1, 1, (count, 6, 6))
    best = np.array([alsh.cluster_ratio(sim).alpha for sim in matrices])
    for rounding in ("tight", "krivine"):
        ratios = [alsh.hash_family(sim, rounding=rounding).alpha for sim in matrices] / best
        print(
            f"{rounding} α over the optimum, {count} uniform 6 × 6 matrices: "
            f"median {np.median(ratios):.3f}, from {ratios.min():.3f} to {ratios.max():.3f}"
        )


def error(sim, codes_of, bits):
    """The RMS error over all entries and a few seeds."""
    estimates = [codes_of(bits, seed=seed).estimate() for seed in range(SEEDS)]
    return float(np.sqrt(np.mean((np.array(estimates) - sim) ** 2)))


def error_curves(sim):
    krivine, tight = (alsh.hash_family(sim, rounding=name) for name in ("krivine", "tight"))
    methods = {
        f"Krivine, α = {krivine.alpha:.2f}": krivine.sample,
        f"tight, α = {tight.alpha:.2f}": tight.sample,
        "refined, symmetric": partial(alsh.embed, sim, symmetric=True),
        "refined, asymmetric": partial(alsh.embed, sim),
    }
    return {name: [error(sim, method, bits) for bits in BITS] for name, method in methods.items()}


def plot(curves, constant, path):
    figure = Figure((6.5, 4.2), layout="constrained")
    axes = figure.subplots()
    for name, errors in curves.items():
        axes.loglog(BITS, errors, marker="o", markersize=4, label=name)
    axes.axhline(constant, color="grey", linestyle=":", label="best constant")
    axes.minorticks_off()
    axes.set_xticks(BITS, map(str, BITS))
    ticks = [0.02, 0.05, 0.1, 0.2, 0.5]
    axes.set_yticks(ticks, map(str, ticks))
    axes.set(xlabel="bits", ylabel="RMS error", title="Dice similarity of MovieLens users")
    axes.legend()
    save_plot(figure, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_learning_options(parser)
    options = parser.parse_args()
    sim = movielens.user_similarity(options.data)
    excess_alpha()
    curves = error_curves(sim)
    rows = [[name, *(f"{value:.4f}" for value in errors)] for name, errors in curves.items()]
    print(table(["Codes", *BITS], rows))
    print(f"best constant: {sim.std():.4f}")
    print(f"embed at 32 bits: {timed(lambda: alsh.embed(sim, 32))[1]:.1f} s")
    plot(curves, sim.std(), options.plots / "hashing-error.png")


if __name__ == "__main__":
    main()
