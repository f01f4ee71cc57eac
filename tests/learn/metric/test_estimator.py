import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist

pytest.importorskip("sklearn")

from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.utils.estimator_checks import check_estimator

import alsh
from alsh.learn import MetricEmbedding
from alsh.learn.metric import bounds, estimator
from alsh.learn.metric.loss import ACTIVATIONS


def blobs(count, seed):
    """Four classes that differ in 4 features, under louder noise in 12 more. Rows have length 1."""
    rng = np.random.default_rng(seed)
    y = rng.integers(4, size=count)
    X = rng.standard_normal((count, 16)) * np.r_[[0.1] * 4, [1] * 12]
    X[np.arange(count), y] += 1
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


(X, y), (X_TEST, Y_TEST) = blobs(300, 0), blobs(200, 1)


def model(k=8, **options):
    """The paper's margins, which gather each class at a point."""
    paper = MetricEmbedding(k, same_margin=0, different_margin=0.5, epochs=100, random_state=0)
    return paper.set_params(**options)


def agreeing(ids):
    return np.mean(y[ids] == Y_TEST[:, None])


def nearest(transform):
    return np.square(transform(X_TEST)[:, None] - transform(X)).sum(axis=2).argsort(axis=1)[:, :10]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_neighbours_come_to_share_a_class(activation):
    fitted = model(activation=activation).fit(X, y)
    assert agreeing(nearest(lambda rows: rows)) < 0.6
    assert agreeing(nearest(fitted.transform)) > 0.97
    assert fitted.loss_curve_[-1] < fitted.loss_curve_[0] / 2
    assert len(fitted.loss_curve_) == 100
    codes = fitted.encode(X)
    np.testing.assert_array_equal(
        np.unpackbits(codes, axis=1), fitted.transform(X) > fitted.thresholds_
    )
    assert agreeing(alsh.HammingIndex(codes).search(fitted.encode(X_TEST))[1]) > 0.9


def test_the_embedding_feeds_an_index():
    fitted = model().fit(X, y)
    items, queries = fitted.transform(X), fitted.transform(X_TEST)
    scores, ids = alsh.Index.build(items, metric="l2").search(queries)
    np.testing.assert_allclose(scores, np.square(queries[:, None] - items[ids]).sum(2), atol=1e-5)
    assert agreeing(ids) > 0.97


def test_labelled_pairs_teach_as_well():
    pairs = np.random.default_rng(0).integers(len(X), size=(1500, 2))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    fitted = model(epochs=30).fit_pairs(X, pairs, same)
    assert agreeing(nearest(fitted.transform)) > 0.97
    assert fitted.same_weight_ == pytest.approx((~same).sum() / same.sum())
    signed = model(epochs=30).fit_pairs(X, pairs, np.where(same, 1, -1))
    np.testing.assert_array_equal(signed.components_, fitted.components_)
    assert fitted.generalization().pairs < len(X) // 2  # they share rows
    disjoint = model(epochs=1).fit_pairs(X, np.arange(40).reshape(20, 2), np.arange(20) % 2)
    assert disjoint.generalization().pairs == 20


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.coo_array, 1e-12, 1e12])
def test_neither_the_form_nor_the_scale_of_the_features_matters(form):
    other = form(X) if callable(form) else form * X
    outputs = model(epochs=10).fit_transform(other, np.array(list("abcd"))[y])
    np.testing.assert_allclose(outputs, model(epochs=10).fit_transform(X, y), atol=2e-3)


def test_features_unseen_in_training_are_ignored():
    assert not model(epochs=3).fit(np.c_[X, np.zeros(len(X))], y).components_[:, -1].any()


def test_the_margins_and_the_weight_do_their_work():
    def means(**options):
        return model(**options).fit(X, y).evaluate(X, y)

    plain = means()
    assert means(same_weight=0.3).same_distance > 10 * plain.same_distance
    assert means(same_margin=0.2).same_distance > plain.same_distance
    assert means(different_margin=0.1).different_hinge < plain.different_hinge


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_l21_zeroes_columns(activation):
    weight = 4e-4 if activation == "sigmoid" else None
    fitted = model(32, activation=activation, penalty="l21", penalty_weight=weight, epochs=300)
    fitted.set_params(different_margin=0.1).fit(X, y)
    assert 0 < fitted.components_.any(axis=1).sum() < 28
    assert agreeing(nearest(fitted.transform)) > 0.9


def test_zeroing_every_column_is_reported():
    with pytest.warns(UserWarning, match="zeroed every column"):
        fitted = model(penalty="l21", penalty_weight=10).fit(X, y)
    assert fitted.generalization().operator_norm == 0


def test_l2inf_shortens_the_longest_column_and_a_cap_holds_exactly():
    def longest(**options):
        return model(**options).fit(X, y).generalization().longest_column

    assert longest(penalty="l2inf", penalty_weight=1e-4) < 0.8 * longest()
    for cap in (0.1, 3.3):
        assert 0.999 * cap < longest(cap=cap) <= cap
        assert longest(cap=cap, penalty="l21", penalty_weight=1e-6) <= cap


@pytest.mark.parametrize("dense_side", [1000, 2])
def test_the_report_follows_its_formulas(dense_side, monkeypatch):
    monkeypatch.setattr(bounds, "DENSE_SIDE", dense_side)
    fitted = model(activation="linear", same_weight=3).fit(X, y)
    report, A = fitted.generalization(failure=0.05, radius=2), fitted.components_.T
    lengths, top, root = np.linalg.norm(A, axis=0), np.linalg.norm(A, 2), 150**0.5
    R = 8 * lengths.max() ** 2 * 4 / root
    expected = {
        "longest_column": lengths.max(),
        "column_sum": lengths.sum(),
        "operator_norm": top,
        "sparse_term": 4 * top * lengths.sum() / (8 * root),
        "linear_term": 4 * np.linalg.norm(A @ A.T) / (8 * root),
        "rademacher": R,
        "gap": 2 * 3 * R + (np.log(20) / 300) ** 0.5,
    }
    assert {name: getattr(report, name) for name in expected} == pytest.approx(expected, rel=1e-4)
    assert "vacuous" in str(report)
    assert "not a guarantee" in str(report)


def test_a_cap_gives_a_bound_that_says_something():
    report = model(cap=1, same_weight=1).fit(X, y).generalization()
    assert report.rademacher == pytest.approx(8 / 16 / 150**0.5)
    assert (report.capped, report.vacuous, report.linear_term) == (True, False, None)
    assert "vacuous" not in str(report)
    assert "not a guarantee" not in str(report)


@pytest.mark.parametrize("activation", ["sigmoid", "linear"])
def test_a_cut_keeps_its_guarantee(activation):
    whole = model(200, activation=activation, epochs=20).fit(X, y)
    outputs = whole.transform(X_TEST)
    cut = whole.cut(50, X_TEST, random_state=0)
    kept = cut.embedding.transform(X_TEST)
    np.testing.assert_allclose(kept, outputs[:, cut.coordinates], atol=1e-5)
    moves = abs(pdist(kept, "sqeuclidean") / 50 - pdist(outputs, "sqeuclidean") / 200)
    M = 1 if activation == "sigmoid" else 4 * whole.generalization().longest_column ** 2
    assert cut.guarantee == pytest.approx(M * (np.log(4 * len(moves)) / 100) ** 0.5, rel=1e-5)
    assert cut.distortion == pytest.approx(moves.max(), abs=1e-5)
    assert cut.distortion <= cut.guarantee
    listed = whole.cut(50, X_TEST, pairs=[[0, 1], [0, 2]], random_state=0)
    assert listed.distortion == pytest.approx(moves[:2].max(), abs=1e-5)
    assert cut.embedding.encode(X).shape == (len(X), 7)
    assert (whole.n_components, len(whole.components_)) == (200, 200)


def test_a_bad_draw_is_drawn_again(monkeypatch):
    whole = model(40, epochs=20).fit(X, y)
    first = whole.cut(5, X_TEST, random_state=0)
    monkeypatch.setattr(estimator, "cut_guarantee", lambda *_: 0.99 * first.distortion)
    assert whole.cut(5, X_TEST, random_state=0).distortion <= 0.99 * first.distortion


@pytest.mark.parametrize("hidden", [(32,), (32, 16)])
def test_hidden_layers_learn_what_one_layer_cannot(hidden):
    rows = np.random.default_rng(0).standard_normal((600, 3))
    classes = rows[:, 0] * rows[:, 1] > 0
    flat, deep = (model(hidden=h, epochs=200).fit(rows[:400], classes[:400]) for h in ((), hidden))
    assert (
        deep.evaluate(rows[400:], classes[400:]).loss < -flat.score(rows[400:], classes[400:]) / 3
    )
    assert [len(W) for W in deep.hidden_components_] == list(hidden)
    cut = deep.cut(4, rows, random_state=0)
    kept = deep.transform(rows)[:, cut.coordinates]
    np.testing.assert_allclose(cut.embedding.transform(sparse.csr_array(rows)), kept, atol=1e-6)


@pytest.mark.parametrize("hidden", [(32,), (32, 16)])
@pytest.mark.parametrize(("scale", "centre"), [(1, 0), (1e-3, 0), (1, 100)])
def test_hidden_layers_part_concentric_rings(hidden, scale, centre):
    rng = np.random.default_rng(0)
    rings, angles = rng.integers(3, size=600), rng.uniform(0, 2 * np.pi, 600)
    radii = scale * (1 + rings + 0.05 * rng.standard_normal(600))
    rows = centre + radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]
    fitted = MetricEmbedding(16, hidden=hidden, random_state=0).fit(rows[:400], rings[:400])
    distances = pdist(fitted.transform(rows[400:]))
    assert roc_auc_score(pdist(rings[400:, None]) > 0, distances) > 0.99


def test_the_defaults_give_a_better_vote_than_raw_features_or_the_papers_settings():
    digits, labels = load_digits(return_X_y=True)
    noisy = np.c_[digits, np.random.default_rng(0).normal(8, 12, (len(digits), 16))]

    def vote(rows):
        return KNeighborsClassifier(10).fit(rows[::2], labels[::2]).score(rows[1::2], labels[1::2])

    fitted = MetricEmbedding(random_state=0).fit(noisy[::2], labels[::2])
    paper = model(10, epochs=None).fit(noisy[::2], labels[::2])
    assert vote(fitted.transform(noisy)) > max(vote(noisy), vote(paper.transform(noisy))) + 0.03


def test_a_pickle_of_hidden_layers_without_intercepts_keeps_its_outputs():
    state = model(hidden=(8,), epochs=1).fit(X, y).__getstate__()
    del state["hidden_intercepts_"]
    (old := MetricEmbedding()).__setstate__(state)
    products = (X @ old.hidden_components_[0].T).clip(0) @ old.components_.T
    np.testing.assert_allclose(old.transform(X), ACTIVATIONS["sigmoid"].apply(products))


def test_penalties_and_caps_act_on_every_layer():
    def longest(**options):
        report = model(hidden=(24, 12), **options).fit(X, y).generalization()
        return np.array([layer.longest_column for layer in (*report.hidden, report)])

    assert longest(cap=0.7) == pytest.approx(0.7, rel=1e-3) and longest(cap=0.7).max() <= 0.7
    assert (longest(penalty="l2inf", penalty_weight=1e-2) < 0.8 * longest()).all()
    pruned = model(hidden=(64,), penalty="l21", epochs=300).fit(X, y)
    assert 0 < pruned.hidden_components_[0].any(axis=1).sum() < 48
    assert agreeing(nearest(pruned.transform)) > 0.9


def test_the_report_stretches_the_radius_by_the_hidden_layers():
    fitted = model(hidden=(24, 12), epochs=20).fit(X, y)
    report = fitted.generalization()
    for norms, W in zip(report.hidden, fitted.hidden_components_, strict=True):
        lengths = np.linalg.norm(W, axis=1)
        assert norms == pytest.approx((lengths.max(), lengths.sum(), np.linalg.norm(W, 2)), 1e-4)
    reach, outputs = 1, X
    for W, b in zip(fitted.hidden_components_, fitted.hidden_intercepts_, strict=True):
        reach = reach * np.linalg.norm(W, 2) + np.linalg.norm(b.clip(0))
        outputs = (outputs @ W.T + b).clip(0)
    assert np.linalg.norm(outputs, axis=1).max() <= reach
    abL = report.longest_column * reach / 4
    assert abL > 1 and report.rademacher == pytest.approx(4 * abL / 150**0.5)
    assert "hidden layer 2: ‖W‖₂,∞" in str(report) and "hidden layers as fixed" in str(report)


@pytest.mark.parametrize("activation", ["sigmoid", "tanh"])
@pytest.mark.parametrize("cap", [0.3, 3, 30])
def test_no_column_follows_random_signs_better_than_the_bound_allows(activation, cap):
    """In the plane, a fine grid of columns stands for all that the cap admits."""
    rng = np.random.default_rng(0)
    rows = np.exp(2j * np.pi * rng.random(4000)).view(float).reshape(-1, 2)
    fitted = model(activation=activation, cap=cap, epochs=1).fit(rows, np.arange(4000) % 2)
    grid = np.outer(cap * np.linspace(0.1, 1, 5), np.exp(2j * np.pi * np.arange(90) / 90)).ravel()
    outputs = ACTIVATIONS[activation].apply(rows @ [grid.real, grid.imag])
    signs = rng.choice([-1, 1], (100, 2000))
    measured = (signs @ (outputs[::2] - outputs[1::2]) ** 2).max(axis=1).mean() / 2000
    abL, span = (cap / 4, 1) if activation == "sigmoid" else (cap, 2)
    R = fitted.generalization().rademacher
    assert 0 < measured < R == pytest.approx(4 * abL * min(2 * abL, span) / 2000**0.5, rel=1e-5)


def with_entry(value):
    spoilt = X.copy()
    spoilt[7, 2] = value
    return spoilt


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: model().fit(X, 0 * y), "one class only"),
        (lambda: model().fit(X, np.arange(300)), "a class of its own"),
        (lambda: model().fit(X, y[1:]), "299 labels; expected 300"),
        (lambda: model().fit(X, X), r"y has shape \(300, 16\)"),
        (lambda: model().fit(X, y + 0.5), "in row 0; expected the label of a class"),
        (lambda: model().fit(X, np.r_[y[1:], np.nan]), "nan in row 299"),
        (lambda: model().fit(X, np.r_[y[1:], np.inf]), "inf in row 299"),
        (lambda: model().fit(X[:3], ["a", None, "a"]), "mixes kinds"),
        (lambda: model().fit(with_entry(np.inf), y), "inf in row 7, column 2"),
        (lambda: model().fit(with_entry(1e60), y), "row 7, column 2"),
        (lambda: model().fit(sparse.csc_array(with_entry(np.nan)), y), "NaN in row 7, column 2"),
        (
            lambda: model(activation="linear", learning_rate=1e4).fit(X, y),
            "diverged: the loss rose",
        ),
        (lambda: model(activation="relu", learning_rate=1e30).fit(X, y), "diverged.*overflowed"),
        (lambda: model().fit_pairs(X, [[0, 1], [2, 300]], [1, 0]), r"\[2, 300\] in row 1"),
        (lambda: model().fit_pairs(X, [[0, 1], [2, -1]], [1, 0]), r"\[2, -1\] in row 1"),
        (lambda: model().fit_pairs(X, [[0.0, 1.0]], [1]), "expected integers"),
        (lambda: model().fit_pairs(X, [0, 1], [1]), r"expected \(n, 2\)"),
        (lambda: model().fit_pairs(X, [[0, 1], [2, 3]], [1]), "expected 2, one a pair"),
        (lambda: model().fit_pairs(X, [[0, 1], [2, 3]], [1, 2]), "same has 2 in row 1"),
        (lambda: model().fit_pairs(X, [[0, 1], [2, 3]], [1, 1]), "both kinds"),
        (lambda: model(hidden=64).fit(X, y), "hidden is 64; expected widths"),
        (lambda: model(hidden=(8, 0)).fit(X, y), r"hidden\[1\] is 0"),
        (lambda: model(0).fit(X, y), "n_components is 0"),
        (lambda: model(activation="gelu").fit(X, y), "activation is 'gelu'"),
        (lambda: model(penalty="l1").fit(X, y), "penalty is 'l1'"),
        (lambda: model(penalty_weight=-1).fit(X, y), "penalty_weight is -1"),
        (lambda: model(cap=0).fit(X, y), "cap is 0"),
        (lambda: model(same_weight="9").fit(X, y), "same_weight is '9'"),
        (lambda: model(same_margin=0.6).fit(X, y), "at most different_margin"),
        (lambda: model(epochs=0).fit(X, y), "epochs is 0"),
        (lambda: model(learning_rate=np.nan).fit(X, y), "learning_rate is nan"),
        (lambda: model(epochs=1).fit(X, y).cut(9, X), "n_components is 9; expected at most 8"),
        (lambda: model(epochs=1).fit(X, y).generalization(radius=0.5), "longest training row"),
        (lambda: model(epochs=1).fit(X, y).encode(X[:, :5]), "5 features"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_a_failed_fit_leaves_no_stale_model():
    fitted = model(epochs=1).fit(X, y)
    with pytest.raises(ValueError, match="one class"):
        fitted.fit(X[:, :5], 0 * y)
    with pytest.raises(NotFittedError):
        fitted.transform(X[:, :5])


@pytest.mark.parametrize("hidden", [(), (8,)])
def test_scikit_learns_checks(hidden):
    check_estimator(MetricEmbedding(hidden=hidden, epochs=10), on_skip=None)
