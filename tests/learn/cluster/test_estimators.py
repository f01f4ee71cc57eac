import math
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import sparse

pytest.importorskip("sklearn")
pytest.importorskip("matplotlib")

from matplotlib.figure import Figure
from sklearn.utils.estimator_checks import check_estimator

from alsh.factor import ConvergenceWarning
from alsh.learn import Clustering, CoClustering
from alsh.learn.cluster.solve import RELAXATIONS
from bench import movielens
from bench.clusters import against_spectral, planted, planted_sparse, recovery
from tests.factor.matrices import PAPER

METHODS = [{"solver": "low-rank"}, *({"relaxation": name} for name in RELAXATIONS)]


def partitions(size, most):
    """Every labelling, up to the names of its labels."""
    found = [[0]]
    for _ in range(size - 1):
        found = [[*p, label] for p in found for label in range(min(max(p) + 2, most))]
    return np.array(found)


def agreement(sim, rows, columns):
    return math.fsum(np.nan_to_num(np.where(rows[:, None] == columns, sim, -sim)).flat)


def optimum(sim, k, tied):
    size = len(sim) if tied else sum(sim.shape)
    every = partitions(size, k or size)
    return max(agreement(sim, p[: len(sim)], p[-sim.shape[1] :]) for p in every)


def labels_of(model):
    if isinstance(model, Clustering):
        return model.labels_, model.labels_
    return model.row_labels_, model.column_labels_


@st.composite
def problems(draw):
    tied = draw(st.booleans())
    shape = (draw(st.integers(1, 7)),) * 2 if tied else draw(st.tuples(*[st.integers(1, 4)] * 2))
    entries = st.floats(-1, 1) | st.sampled_from([-1.0, 1.0, np.nan])
    sim = draw(arrays(float, shape, elements=entries, fill=st.nothing()))
    sim[0, 0] = np.nan_to_num(sim[0, 0])
    scale = draw(st.sampled_from([1, 1, 1e-200, 1e200]))
    return sim * scale, draw(st.sampled_from([2, 3, 4, None])), tied


def test_the_optimum_lies_between_objective_and_bound_and_is_nearly_always_found():
    found = []

    @settings(max_examples=200)
    @given(problems(), st.sampled_from([{}, *METHODS]))
    def check(problem, method):
        sim, k, tied = problem
        model = (Clustering if tied else CoClustering)(k, random_state=0, **method).fit(sim)
        best = optimum(sim, k, tied)
        assert model.objective_ == agreement(sim, *labels_of(model))
        assert model.objective_ <= best <= model.bound_
        assert set(np.concatenate(labels_of(model))) == set(range(model.n_clusters_))
        assert model.n_clusters_ <= (k or np.inf)
        found.append(model.objective_ >= best - 1e-12 * np.nansum(abs(sim)))

    check()
    assert np.mean(found) >= 0.95


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("k", [2, None])
def test_the_papers_matrix(k, method):
    model = Clustering(k, random_state=0, **method).fit(PAPER)
    assert model.labels_.tolist() == [0, 0, 1, 1, 1, 1, 1]
    assert model.objective_ == pytest.approx(22.9)
    assert model.bound_ == pytest.approx(22.9)


@pytest.mark.parametrize("k", [4, None])
def test_planted_biclusters_are_recovered_and_proved_best(k):
    sim, *truth = planted((300, 200), 4, 0.25, np.random.default_rng(0))
    model = CoClustering(k, random_state=0).fit(sim)
    assert recovery(model, *truth) >= 0.95
    assert model.n_clusters_ == 4
    assert model.objective_ <= model.bound_ < 1.001 * model.objective_
    assert model.get_submatrix(0, sim).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("kind", [Clustering, CoClustering])
@pytest.mark.parametrize("k", [2, 4])
def test_the_solvers_agree_and_the_max_norm_is_closest(kind, k):
    sim = np.random.default_rng(k).standard_normal((9, 9))
    low_rank, best, *others = (kind(k, random_state=0, **m).fit(sim).bound_ for m in METHODS)
    assert low_rank == pytest.approx(best, rel=5e-3)
    assert best < min(others)
    assert best < 0.9 * abs(sim).sum()


def test_scs_takes_over_from_clarabel():
    sim = np.random.default_rng(0).standard_normal((25, 20))
    bounds = [CoClustering(solver=s, random_state=0).fit(sim).bound_ for s in ("cvxpy", "low-rank")]
    assert bounds[0] == pytest.approx(bounds[1], rel=5e-3)


def test_a_failure_of_cvxpy_is_reported_and_survived(monkeypatch):
    import cvxpy

    def fail(*arguments, **options):
        raise cvxpy.SolverError

    monkeypatch.setattr(cvxpy.Problem, "solve", fail)
    with pytest.warns(ConvergenceWarning, match="cvxpy failed"):
        assert Clustering(random_state=0).fit(PAPER).objective_ == pytest.approx(22.9)


def test_only_the_other_relaxations_need_cvxpy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    model = Clustering(random_state=0).fit(PAPER)
    assert model.objective_ == pytest.approx(22.9) and model.bound_ >= model.objective_
    with pytest.raises(ImportError, match="'cvxpy' extra"):
        Clustering(relaxation="absolute").fit(PAPER)


def test_the_bound_holds_after_one_sweep():
    sim, *truth = planted((40, 30), 3, 0.2, np.random.default_rng(0))
    model = CoClustering(3, max_iter=1, random_state=0).fit(sim)
    assert model.n_iter_ == 1
    assert model.bound_ >= agreement(sim, *truth)


def test_large_sparse_input_is_never_made_dense():
    sim, *truth = planted_sparse(4000, 100_000, 2, 0.1, np.random.default_rng(0))
    CoClustering(solver="low-rank").fit(PAPER)
    tracemalloc.start()
    model = CoClustering(random_state=0).fit(sim)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * sim.nnz
    assert recovery(model, *truth) > 0.99
    assert model.objective_ <= model.bound_ < 1.02 * model.objective_


def test_unknown_entries_may_be_nan_masked_or_not_stored():
    rng = np.random.default_rng(0)
    sim, known = rng.standard_normal((30, 20)), rng.random((30, 20)) < 0.3
    known[3] = False
    coo = sparse.coo_array((sim[known], known.nonzero()), sim.shape)
    holed = np.where(known, sim, np.nan)
    forms = [holed, np.ma.masked_array(sim, ~known), coo, sparse.csc_matrix(coo), coo.todok()]
    first, *others = (CoClustering(3, random_state=0).fit(form) for form in forms)
    for other in others:
        assert (other.objective_, other.bound_) == (first.objective_, first.bound_)
        np.testing.assert_array_equal(other.row_labels_, first.row_labels_)
    np.testing.assert_array_equal(holed, np.where(known, sim, np.nan))
    np.testing.assert_array_equal(coo.data, sim[known])


def test_the_objective_may_choose_many_clusters_or_one():
    blocks = np.arange(160) // 2
    model = Clustering(None, random_state=0).fit(np.where(blocks[:, None] == blocks, 1, -1))
    np.testing.assert_array_equal(model.labels_, blocks)
    assert Clustering(5, random_state=0).fit(np.ones((40, 40))).n_clusters_ == 1
    one = CoClustering(1).fit(PAPER)
    assert one.objective_ == one.bound_ == pytest.approx(PAPER.sum())


def test_movielens_beats_spectral_coclustering(real_data):
    model, peer = against_spectral(movielens.ratings(real_data), 2)
    assert peer < model.objective_ <= model.bound_


def test_the_plot_shows_blocks_and_gaps():
    sim = np.array([[1, -1, 1], [-1, 1, np.nan], [1, -1, 1]])
    for kind in (Clustering, CoClustering):
        model = kind(random_state=0).fit(sim)
        image = model.plot(sim, ax=Figure().subplots()).images[0].get_array()
        assert image.tolist() == [[1, 1, -1], [1, 1, -1], [-1, None, 1]]
    with pytest.raises(ValueError, match=r"shape \(2, 3\); expected \(3, 3\)"):
        model.plot(sim[:2])


def damaged():
    sim = sparse.csr_array(np.eye(3))
    sim.indices[2] = 99
    return sim


@pytest.mark.parametrize(
    ("model", "sim", "message"),
    [
        (CoClustering(), [[1, 2], [np.inf, 0]], "inf in row 1, column 0"),
        (CoClustering(), sparse.csr_array([[0, 0], [0, -np.inf]]), "-inf in row 1, column 1"),
        (CoClustering(), [[1e300]], "row 0, column 0; expected NaN or values up to"),
        (CoClustering(), [[np.nan]], "no known entry"),
        (CoClustering(), sparse.csr_array((3, 3)), "no known entry"),
        (CoClustering(), sparse.csr_array([[1j]]), "expected real numbers"),
        (CoClustering(), sparse.coo_array((10**9, 10**9)), "rows and columns together"),
        (CoClustering(), damaged(), "damaged sparse matrix"),
        (CoClustering(), [1, 2], "2D array"),
        (Clustering(), np.ones((2, 3)), "expected a square matrix"),
        (CoClustering(0), PAPER, "n_clusters is 0"),
        (CoClustering(2.5), PAPER, "n_clusters is 2.5"),
        (CoClustering(tol=0), PAPER, "tol is 0"),
        (CoClustering(max_iter=0), PAPER, "max_iter is 0"),
        (CoClustering(random_state="a"), PAPER, "random_state is 'a'"),
        (CoClustering(solver="scs"), PAPER, "solver is 'scs'"),
        (CoClustering(relaxation="l1"), PAPER, "relaxation is 'l1'"),
        (CoClustering(relaxation="squared", solver="low-rank"), PAPER, "needs 'max-norm'"),
        (CoClustering(relaxation="trace-norm"), np.ones((150, 150)), "at most 200"),
    ],
)
def test_bad_calls(model, sim, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.fit(sim)


@pytest.mark.parametrize("kind", [Clustering, CoClustering])
def test_scikit_learns_checks(kind):
    # These pass features to an estimator whose tags ask for a square similarity.
    excused = {"check_clustering": "X is not square"} if kind is Clustering else {}
    check_estimator(kind(solver="low-rank"), expected_failed_checks=excused, on_skip=None)
