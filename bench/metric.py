"""Kozdoba and Mannor's experiments, run on `MetricEmbedding`, and its codes beside faiss's."""

import json

import numpy as np
from matplotlib.figure import Figure

from alsh.codes.hyperplanes import hyperplanes
from alsh.index.hamming import HammingIndex
from alsh.learn import MetricEmbedding
from bench import harness
from bench.labelled import Split, add_learning_options, mnist, newsgroups, save_plot

PAPER = {"same_weight": 9, "same_margin": 0, "different_margin": 0.5}
NEWSGROUPS = {"penalty": "l2inf", "different_margin": 0.1}
WIDTH_SETS = [
    ("MNIST", mnist, {}),
    ("MNIST, l2inf", mnist, {"penalty": "l2inf"}),
    ("newsgroups, l2inf", newsgroups, NEWSGROUPS),
]
WIDTHS = (1, 10, 50, 500)
EVALUATED = 10_000  # training rows whose pairs give the training loss
MEASURES = ("test loss", "test − train loss", "‖A‖₂,∞", "‖A‖₂,₁ / k", "‖A‖op / √k")


def fit(data, k, **options):
    return MetricEmbedding(k, **PAPER | {"random_state": 0} | options).fit(*data[:2])


def losses(model, data):
    """On training pairs, and on test pairs."""
    train = model.evaluate(data.X[:EVALUATED], data.y[:EVALUATED])
    return train, model.evaluate(data.X_test, data.y_test)


def vote(data, transform=lambda X: X, metric="euclidean"):
    """The accuracy of ten neighbours on the test set."""
    from sklearn.neighbors import KNeighborsClassifier

    voter = KNeighborsClassifier(10, metric=metric, algorithm="brute")
    return voter.fit(transform(data.X), data.y).score(transform(data.X_test), data.y_test)


def run_vote(options):
    """The defaults against the raw features, on the whole training sets and on their start."""
    rows = []
    for name, load in ("MNIST", mnist), ("newsgroups", newsgroups):
        whole = load(options.data)
        for count in len(whole.y), 4000:
            data = whole._replace(X=whole.X[:count], y=whole.y[:count])
            settings = [{"random_state": seed} for seed in range(3)]
            settings += [{"random_state": 0, "hidden": (128,)}]
            scores = [vote(data), vote(data, metric="cosine")]
            scores += [
                vote(data, MetricEmbedding(**one).fit(*data[:2]).transform) for one in settings
            ]
            rows.append([name, count, *(f"{score:.3f}" for score in scores)])
    harness.show(
        "Accuracy of ten neighbours",
        ["Set", "Rows", "Raw, L2", "Raw, cosine", "Seed 0", "1", "2", "hidden=(128,)"],
        rows,
    )


def run_rings(_):
    """Three concentric rings among eight features of noise."""
    rng = np.random.default_rng(0)
    y, angles = rng.integers(3, size=3000), rng.uniform(0, 2 * np.pi, 3000)
    X = np.c_[(1 + y) * np.cos(angles), (1 + y) * np.sin(angles), rng.normal(size=(3000, 8))]
    data = Split(X[:2000], y[:2000], X[2000:], y[2000:])
    rows = [["raw", f"{vote(data):.3f}"]]
    for hidden in (), (32,), (32, 32):
        model = MetricEmbedding(hidden=hidden, random_state=0).fit(*data[:2])
        rows.append([hidden, f"{vote(data, model.transform):.3f}"])
    harness.show("Rings", ["hidden", "Accuracy of the vote"], rows)


def run_mnist(options):
    """Each activation at k = 10, and the distances that sigmoid and linear give test pairs."""
    from scipy.spatial.distance import pdist

    data, rows = mnist(options.data), []
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    panels = dict(zip(("sigmoid", "linear"), figure.subplots(1, 2, sharey=True), strict=True))
    same = pdist(data.y_test[:3000, None], "hamming") == 0
    for activation in ("sigmoid", "linear", "tanh", "relu"):
        model = fit(data, 10, activation=activation)
        train, test = losses(model, data)
        values = (test.same_distance, test.different_hinge, test.loss, train.loss)
        rows.append(
            [activation, *(f"{v:.3f}" for v in values), f"{model.generalization().gap:,.0f}"]
        )
        if axes := panels.get(activation):
            distances = pdist(model.transform(data.X_test[:3000]), "sqeuclidean") / 10
            for chosen, label in ((same, "same digit"), (~same, "different digits")):
                axes.hist(
                    distances[chosen], 50, range=(0, 1.25), density=True, alpha=0.6, label=label
                )
            axes.set(title=activation, xlabel="ρ on MNIST test pairs", yscale="log")
            axes.legend()
    header = ["φ", "Same-class distance", "Different-class hinge", "Test loss", "Training loss"]
    harness.show("MNIST, by activation", [*header, "Bound on the gap"], rows)
    save_plot(figure, options.plots / "metric-mnist.png")


def run_hidden(options):
    """MNIST at k = 10, with and without a hidden layer."""
    from sklearn.neighbors import KNeighborsClassifier

    data, rows = mnist(options.data), []
    for hidden, seed in (((), 0), ((128,), 0), ((128,), 1)):
        model = fit(data, 10, hidden=hidden, random_state=seed)
        voter = KNeighborsClassifier(1, algorithm="brute").fit(model.transform(data.X), data.y)
        error = 1 - voter.score(model.transform(data.X_test), data.y_test)
        train, test = losses(model, data)
        rows.append([hidden, seed, f"{test.loss:.3f}", f"{train.loss:.3f}", f"{error:.2%}"])
    harness.show(
        "A hidden layer",
        ["hidden", "Seed", "Test loss", "Training loss", "Nearest-neighbour error"],
        rows,
    )


def run_settling(options):
    """‖A‖₂,∞ at k = 10 against the length of the run."""
    lengths, rows = (2, 10, 30, 90), []
    for name, load, settings in WIDTH_SETS:
        data = load(options.data)
        for activation in ("sigmoid", "linear"):
            models = (fit(data, 10, activation=activation, epochs=n, **settings) for n in lengths)
            norms = (f"{model.generalization().longest_column:.3g}" for model in models)
            rows.append([name, activation, *norms])
    harness.show("The longest column", ["Set", "φ", *(f"{n} epochs" for n in lengths)], rows)


def measure_width(data, k, **options):
    model = fit(data, k, **options)
    (train, test), norms = losses(model, data), model.generalization()
    scaled = norms.longest_column, norms.column_sum / k, norms.operator_norm / k**0.5
    return test.loss, test.loss - train.loss, *scaled


def run_width(options):
    """The gap and the norms as k grows."""
    path = options.results / "metric-width.json"
    results = json.loads(path.read_text())["runs"] if options.resume and path.exists() else {}
    figure = Figure(figsize=(11, 6.6), layout="constrained")
    for (name, load, settings), panels in zip(WIDTH_SETS, figure.subplots(3, 5), strict=True):
        data = load(options.data)
        for activation in ("sigmoid", "linear"):
            runs = results.setdefault(f"{name}, {activation}", [])
            for k in WIDTHS[len(runs) :]:
                runs.append(measure_width(data, k, activation=activation, **settings))
                harness.save(path, {"runs": results})
            rows = [[k, *(f"{v:.3g}" for v in run)] for k, run in zip(WIDTHS, runs, strict=True)]
            harness.show(f"{name}, {activation}", ["k", *MEASURES], rows)
            for axes, values in zip(panels, np.transpose(runs), strict=True):
                axes.semilogx(WIDTHS, values, "o-", markersize=3, label=activation)
        for axes, measure in zip(panels, MEASURES, strict=True):
            axes.axhline(0, color="grey", linewidth=0.5)
            axes.set(title=measure, xlabel="k")
        panels[0].set_ylabel(name)
        panels[0].legend()
    save_plot(figure, options.plots / "metric-width.png")


def run_tsne(options):
    """The newsgroups' test set, before and after embedding."""
    from sklearn.manifold import TSNE
    from sklearn.neighbors import KNeighborsClassifier

    data = newsgroups(options.data)
    model = fit(data, 50, **NEWSGROUPS)
    views = {
        "raw": (data.X, data.X_test),
        "embedded, k = 50": (model.transform(data.X), model.transform(data.X_test)),
    }
    figure = Figure(figsize=(10, 4), layout="constrained")
    for axes, (name, (train, test)) in zip(figure.subplots(1, 2), views.items(), strict=True):
        # A post without a known token is a zero row, which L2 would make everyone's neighbour.
        metric = "cosine" if name == "raw" else "euclidean"
        voter = KNeighborsClassifier(10, metric=metric).fit(train, data.y)
        accuracy = voter.score(test, data.y_test)
        print(f"{name}: 10-nearest-neighbour accuracy {accuracy:.3f}")
        points = TSNE(metric=metric, init="random", max_iter=600, random_state=0).fit_transform(
            test
        )
        for label in np.unique(data.y_test):
            axes.scatter(*points[data.y_test == label].T, s=4, label=label)
        axes.set(title=name, xticks=[], yticks=[])
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", markerscale=3)
    save_plot(figure, options.plots / "metric-tsne.png")


def run_codes(options):
    """The share of each test digit's 100 nearest training codes that show the same digit."""
    import faiss

    data = mnist(options.data)
    centre, normals = data.X.mean(axis=0), hyperplanes(784, 32, np.random.default_rng(0))
    itq = faiss.index_factory(784, "ITQ32,LSH")
    itq.train(data.X)
    encoders = {
        "random hyperplanes": lambda X: np.packbits((X - centre) @ normals > 0, axis=1),
        "faiss ITQ": itq.sa_encode,
    }
    encoders |= {f"learned, w = {w}": fit(data, 32, same_weight=w).encode for w in (9, 3, 1)}
    figure, rows = Figure(figsize=(6.5, 3), layout="constrained"), []
    axes, depths = figure.subplots(), np.arange(1, 1001)
    for name, encode in encoders.items():
        ids = HammingIndex(encode(data.X)).search(encode(data.X_test), len(depths), threads=1)[1]
        precision = (data.y[ids] == data.y_test[:, None]).mean(axis=0).cumsum() / depths
        rows.append([name, f"{precision[99]:.3f}", f"{precision[999]:.3f}"])
        axes.semilogx(depths, precision, label=name)
    axes.set(
        xlabel="neighbours retrieved", ylabel="share of the same digit", title="MNIST, 32 bits"
    )
    figure.legend(loc="outside right center")
    harness.show("Codes of MNIST", ["32-bit codes", "Precision@100", "Precision@1000"], rows)
    save_plot(figure, options.plots / "metric-codes.png")


def run_penalties(options):
    """On MNIST, in 5 epochs: the columns that ‖A‖₂,₁ zeroes, the price of a cap, and a cut."""
    data, rows = mnist(options.data), []
    settings = [
        {"activation": activation, "penalty": "l21", "penalty_weight": weight}
        for activation, weights in (("linear", (0, 0.005, 0.02)), ("sigmoid", (0, 0.002, 0.005)))
        for weight in weights
    ]
    for setting in settings + [{"cap": cap} for cap in (1, 0.2, 0.05)]:
        model = fit(data, 32, epochs=5, **setting)
        columns, loss = model.components_.any(axis=1).sum(), -model.score(data.X_test, data.y_test)
        rows.append([setting, columns, f"{loss:.3f}", f"{model.generalization().gap:.3g}"])
    harness.show("Penalties", ["k = 32", "Columns left", "Test loss", "Bound on the gap"], rows)
    wide, rows = fit(data, 500, epochs=5), []
    for kept in (500, 200, 50, 10):
        cut = wide.cut(kept, data.X_test[:2000], random_state=0)
        values = (cut.distortion, cut.guarantee, -cut.embedding.score(data.X_test, data.y_test))
        rows.append([kept, *(f"{value:.3f}" for value in values)])
    harness.show("Cutting", ["Coordinates of 500", "Distortion", "Guarantee", "Test loss"], rows)


PARTS = {
    "vote": run_vote,
    "rings": run_rings,
    "mnist": run_mnist,
    "hidden": run_hidden,
    "settling": run_settling,
    "width": run_width,
    "tsne": run_tsne,
    "codes": run_codes,
    "penalties": run_penalties,
}


def arguments(parser):
    harness.add_parts(parser, PARTS)
    parser.add_argument("--resume", action="store_true", help="keep the widths already measured")
    add_learning_options(parser)


def run(options):
    for name in options.parts:
        PARTS[name](options)
