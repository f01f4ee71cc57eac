"""How good the codes of a matrix are.

alpha: each rounding against the exact optimum, and mixtures against their certificates.
error: error against bits on the Dice matrix of MovieLens users, as a table and a plot.
unseen: the recall of codes for users that the embedding has not seen.
"""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

import alsh
from bench import harness, movielens
from bench.labelled import add_learning_options, save_plot

BITS = [8, 16, 32, 64, 128, 256]
SEEDS = 3


def excess_alpha(count=100):
    """On uniform, Gaussian and 0/1 matrices of 4 to 12 rows and columns."""
    rng = np.random.default_rng(0)
    draws = [rng.random, rng.standard_normal, partial(rng.integers, 0, 2)]
    matrices = [draws[n % 3](rng.integers(4, 13, 2)) for n in range(count)]
    best = np.array([alsh.cluster_ratio(sim).alpha for sim in matrices])
    for rounding in ("mixture", "tight", "krivine"):
        ratios = [alsh.hash_family(sim, rounding=rounding).alpha for sim in matrices] / best
        print(
            f"{rounding} α over the optimum, {count} matrices: "
            f"median {np.median(ratios):.4f}, from {ratios.min():.4f} to {ratios.max():.4f}"
        )


def run_alpha(dice, options):
    excess_alpha()
    rng, rows = np.random.default_rng(0), []
    for side in (20, 30, 100, 150):
        unit = rng.standard_normal((2, side, 5))
        unit /= np.linalg.norm(unit, axis=2, keepdims=True)
        matrices = {
            "uniform": rng.uniform(-1, 1, (side, side)),
            "rank-5 cosine": unit[0] @ unit[1].T,
            "Dice": dice[:side, :side],
        }
        for name, sim in matrices.items():
            family = partial(alsh.hash_family, sim)
            mixture, seconds = harness.timed(family, rounding="mixture")
            alphas = (f"{alpha:.3f}" for alpha in (family().alpha, mixture.alpha, mixture.lower))
            slower = seconds / harness.best_time(family)
            gap = f"{mixture.alpha / mixture.lower - 1:.1%}"
            rows.append([f"{name}, {side}²", *alphas, gap, f"{seconds:.1f}", f"{slower:.0f}×"])
    harness.show(
        "Mixtures", ["Matrix", "Tight α", "Mixture", "lower", "Gap", "Seconds", "Over tight"], rows
    )


def run_unseen(dice, options, unseen=171, known=100):
    """Each user's 10 most similar among the other users, of whom the embedding has the matrix."""
    rng, rows = np.random.default_rng(0), []
    new, old = np.split(rng.permutation(len(dice)), [unseen])
    sim, full = dice[np.ix_(old, old)], dice[np.ix_(new, old)]
    partly = np.where(rng.random(full.shape).argsort(axis=1) < known, full, np.nan)
    others = np.where(np.eye(len(sim), dtype=bool), -np.inf, sim)

    def recall(index, codes, truth):
        ids = index.search(codes, 11, threads=1)[1]
        scores = np.take_along_axis(truth, ids, axis=1)
        first_ten = np.array([row[row > -np.inf][:10] for row in scores])  # never the user itself
        return np.mean(first_ten >= np.sort(truth, axis=1)[:, -10, None])

    for bits in (64, 256, 1024):
        codes = alsh.embed(sim, bits)
        index = alsh.HammingIndex(codes.column_codes)
        recalls = [recall(index, codes.row_codes, others)]
        recalls += [recall(index, codes.encode_rows(given), full) for given in (full, partly)]
        rows.append([bits, *(f"{value:.3f}" for value in recalls)])
    harness.show(
        "Recall of the top 10",
        ["Bits", "Known rows", "Unseen, all known", f"Unseen, {known} known"],
        rows,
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


def run_error(sim, options):
    curves = error_curves(sim)
    rows = [[name, *(f"{value:.4f}" for value in errors)] for name, errors in curves.items()]
    harness.show("RMS error, by bits", ["Codes", *BITS], rows)
    print(f"best constant: {sim.std():.4f}")
    print(f"embed at 32 bits: {harness.timed(alsh.embed, sim, 32)[1]:.1f} s")
    plot(curves, sim.std(), options.plots / "hashing-error.png")


PARTS = {"alpha": run_alpha, "error": run_error, "unseen": run_unseen}


def arguments(parser):
    harness.add_parts(parser, PARTS)
    add_learning_options(parser)


def run(options):
    sim = movielens.user_similarity(options.data)
    for name in options.parts:
        PARTS[name](sim, options)
