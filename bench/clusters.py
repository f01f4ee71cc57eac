"""`CoClustering` beside scikit-learn's, and its relaxations' bounds."""

import numpy as np
from matplotlib.figure import Figure
from scipy import sparse
from sklearn.cluster import SpectralCoclustering
from sklearn.metrics import adjusted_rand_score

from alsh.learn import CoClustering
from alsh.learn.cluster.graph import known_entries
from alsh.learn.cluster.solve import RELAXATIONS
from bench import harness, movielens
from bench.labelled import add_learning_options, save_plot
from bench.scaling import peak_bytes


def planted(shape, k, flipped, rng):
    """A ±1 matrix of k biclusters with a share of its signs flipped, and its true labels."""
    rows, columns = (rng.integers(k, size=side) for side in shape)
    agree = (rows[:, None] == columns) ^ (rng.random(shape) < flipped)
    return np.where(agree, 1.0, -1.0), rows, columns


def planted_sparse(side, entries, k, flipped, rng):
    """The same, with only `entries` of a square matrix known."""
    rows, columns = rng.integers(k, size=(2, side))
    places = np.divmod(rng.choice(side * side, entries, replace=False), side)
    agree = (rows[places[0]] == columns[places[1]]) ^ (rng.random(entries) < flipped)
    return sparse.csr_array((np.where(agree, 1.0, -1.0), places), (side, side)), rows, columns


def recovery(model, rows, columns):
    """The adjusted Rand index over rows and columns together."""
    found = np.concatenate([model.row_labels_, model.column_labels_])
    return adjusted_rand_score(np.concatenate([rows, columns]), found)


def against_spectral(ratings, k):
    """Ours fitted on the centred ratings, and the best objective of `SpectralCoclustering`.

    That takes no negative entries, so it gets three forms of the ratings, with three seeds each.
    """
    ratings = sparse.csr_array(ratings)
    centred, liked, rated = ratings.copy(), ratings.copy(), ratings.copy()
    centred.data -= centred.data.mean()
    liked.data, rated.data = centred.data.clip(1e-3), np.ones(ratings.nnz)
    peers = (
        SpectralCoclustering(k, n_init=3, random_state=seed).fit(form)
        for form in (ratings, liked, rated)
        for seed in range(3)
    )
    known = known_entries(centred)
    best = max(known.agreement(peer.row_labels_, peer.column_labels_) for peer in peers)
    return CoClustering(k, random_state=0).fit(centred), best


def run_bounds(options):
    """Each relaxation's bound over the best objective found: means of five 16 × 14 matrices."""
    shape, rng, rows = (16, 14), np.random.default_rng(0), []
    kinds = {
        "planted, a quarter flipped": lambda k: planted(shape, k, 0.25, rng)[0],
        "the same, half unknown": lambda k: np.where(
            rng.random(shape) < 0.5, np.nan, planted(shape, k, 0.25, rng)[0]
        ),
        "Gaussian": lambda k: rng.standard_normal(shape),
        "Gaussian, log-normal row scales": lambda k: (
            rng.standard_normal(shape) * rng.lognormal(size=(shape[0], 1))
        ),
    }
    for kind, make in kinds.items():
        for k in (2, 4):
            ratios = []
            for sim in (make(k) for _ in range(5)):
                fits = [CoClustering(k, relaxation=r, random_state=0).fit(sim) for r in RELAXATIONS]
                best = max(fit.objective_ for fit in fits)
                ratios.append([*(fit.bound_ / best for fit in fits), np.nansum(abs(sim)) / best])
            rows.append([kind, k, *(f"{ratio:.2f}" for ratio in np.mean(ratios, axis=0))])
    harness.show(
        "Bounds over the best objective", ["Matrix", "k", *RELAXATIONS, "sum of sizes"], rows
    )


def run_planted(options):
    """Ten 300 × 200 matrices of four biclusters, with a quarter of the signs flipped."""
    figure, rows = Figure(figsize=(8, 3.2), layout="constrained"), []
    for k in (4, None):
        scores, gaps, counts = [], [], set()
        for seed in range(10):
            sim, *truth = planted((300, 200), 4, 0.25, np.random.default_rng(seed))
            model = CoClustering(k, random_state=0).fit(sim)
            scores.append(recovery(model, *truth))
            gaps.append(model.bound_ / model.objective_ - 1)
            counts.add(model.n_clusters_)
        rows.append([k, sorted(counts), f"{min(scores):.3f}", f"{max(gaps):.3%}"])
    harness.show(
        "Planted biclusters",
        ["n_clusters", "Clusters found", "Least adjusted Rand", "Widest gap"],
        rows,
    )
    before, after = figure.subplots(1, 2)
    before.imshow(sim, cmap="RdBu_r", aspect="auto", interpolation="nearest")
    before.set(xlabel="columns, as given", ylabel="rows, as given")
    model.plot(sim, ax=after)
    save_plot(figure, options.plots / "clusters-planted.png")


def run_movielens(options):
    ratings, rows = movielens.ratings(options.data), []
    for k in (2, 4, 8):
        model, peer = against_spectral(ratings, k)
        rows.append([k, *(f"{v:,.0f}" for v in (model.objective_, model.bound_, peer))])
    harness.show("MovieLens", ["k", "objective_", "bound_", "SpectralCoclustering"], rows)


def run_million(options):
    """A million known entries, a tenth flipped. The peak is the whole process's, so far."""
    rows = []
    for side, k in ((20_000, 2), (20_000, 4), (1_000_000, 4)):
        sim, *truth = planted_sparse(side, 1_000_000, k, 0.1, np.random.default_rng(0))
        model, seconds = harness.cpu_timed(CoClustering(k, random_state=0).fit, sim)
        peak = peak_bytes()
        scores = (
            f"{model.objective_:,.0f}",
            f"{model.bound_:,.0f}",
            f"{recovery(model, *truth):.3f}",
        )
        rows.append([f"{side:,}²", k, *scores, f"{seconds:.0f} s", f"{peak / 1e9:.2f} GB"])
    harness.show(
        "A million entries",
        ["Shape", "k", "objective_", "bound_", "Adjusted Rand", "CPU", "Peak"],
        rows,
    )


PARTS = {
    "bounds": run_bounds,
    "planted": run_planted,
    "movielens": run_movielens,
    "million": run_million,
}


def arguments(parser):
    harness.add_parts(parser, PARTS)
    add_learning_options(parser)


def run(options):
    for name in options.parts:
        PARTS[name](options)
