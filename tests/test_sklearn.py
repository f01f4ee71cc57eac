import pickle

import numpy as np
import pytest
import scipy.sparse
import sklearn
from sklearn import neighbors
from sklearn.cluster import DBSCAN
from sklearn.datasets import load_digits, make_classification
from sklearn.manifold import Isomap
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from alsh.sklearn import KNeighborsTransformer
from tests.index.helpers import gaussian, scanned

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.EfficiencyWarning")

X, Y = make_classification(7000, 16, n_informative=10, n_classes=4, random_state=0)


@parametrize_with_checks([KNeighborsTransformer()])
def test_scikit_learn_s_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_full_recall_gives_scikit_learn_s_graph(metric, mode):
    options = {"n_neighbors": 7, "metric": metric, "mode": mode}
    ours = KNeighborsTransformer(recall=1.0, **options)
    theirs = neighbors.KNeighborsTransformer(**options)
    graphs = [(t.fit_transform(X[:500]), t.transform(X[500:600])) for t in (ours, theirs)]
    for graph, expected in zip(*graphs, strict=True):
        assert graph.format == "csr" and graph.shape == expected.shape
        np.testing.assert_array_equal(graph.indptr, expected.indptr)
        np.testing.assert_array_equal(graph.indices, expected.indices)
        np.testing.assert_allclose(graph.data, expected.data, atol=1e-5)


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_a_classifier_downstream_of_the_scan(metric):
    ours = make_pipeline(
        KNeighborsTransformer(n_neighbors=9, metric=metric),
        neighbors.KNeighborsClassifier(9, metric="precomputed"),
    ).fit(X[:6000], Y[:6000])
    exact = neighbors.KNeighborsClassifier(9, metric=metric).fit(X[:6000], Y[:6000])
    found = scanned(ours[0].transform, X[6000:]).indices.reshape(1000, 10)
    true = exact.kneighbors(X[6000:], 10, return_distance=False)
    assert (found[:, :, None] == true[:, None]).any(axis=1).mean() >= 0.95
    score = scanned(pickle.loads(pickle.dumps(ours)).score, X[6000:], Y[6000:])
    assert score >= exact.score(X[6000:], Y[6000:]) - 0.015


def test_clustering_and_embedding_downstream():
    digits = load_digits().data[:400]
    digits += 1e-2 * gaussian(400, 64)  # no ties
    for last in (DBSCAN(eps=22), Isomap(n_neighbors=15, eigen_solver="dense")):
        last.set_params(metric="precomputed")
        run = "fit_predict" if isinstance(last, DBSCAN) else "fit_transform"
        ours, theirs = (
            getattr(make_pipeline(first(n_neighbors=15), last), run)(digits)
            for first in (KNeighborsTransformer, neighbors.KNeighborsTransformer)
        )
        assert len(np.unique(theirs)) > 5
        np.testing.assert_allclose(ours, theirs, atol=1e-2)


def test_each_sample_is_its_own_first_neighbour_even_among_copies():
    graph = KNeighborsTransformer(n_neighbors=2).fit_transform(np.repeat(X[:5], 6, axis=0))
    columns = graph.indices.reshape(30, 3)
    assert columns[:, 0].tolist() == list(range(30)) and not graph.data.any()
    assert (columns // 6 == columns[:, :1] // 6).all() and np.diff(np.sort(columns)).all()


def test_a_large_offset_costs_no_digits():
    near, far = (KNeighborsTransformer().fit_transform(X[:300] + shift) for shift in (0, 1e9))
    np.testing.assert_array_equal(far.indices, near.indices)
    np.testing.assert_allclose(far.data, near.data, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "manhattan"}, "metric is 'manhattan'; expected one of 'euclidean'"),
        ({"metric": "minkowski", "p": 1}, "p is 1; expected 2"),
        ({"mode": "weights"}, "mode is 'weights'"),
        ({"recall": 95}, "recall is 95"),
        ({"n_neighbors": 0}, "n_neighbors is 0"),
        ({"n_neighbors": 20}, "needs 21 samples"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        KNeighborsTransformer(**options).fit_transform(X[:20])


@pytest.mark.parametrize("options", [{"metric": "minkowski", "p": 2}, {"metric": "sqeuclidean"}])
@pytest.mark.parametrize("arguments", [(), (X[300:320],), (X[300:320], 9), (None, 2)])
def test_kneighbors_answers_as_scikit_learn_s_does(options, arguments):
    ours = KNeighborsTransformer(**options).fit(X[:300])
    distances, rows = neighbors.KNeighborsTransformer(**options).fit(X[:300]).kneighbors(*arguments)
    np.testing.assert_allclose(ours.kneighbors(*arguments)[0], distances, rtol=1e-5)
    np.testing.assert_array_equal(ours.kneighbors(*arguments, return_distance=False), rows)


@pytest.mark.skipif("sparse_interface" not in sklearn.get_config(), reason="scikit-learn is older")
@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
def test_the_graph_has_the_sparse_interface_asked_for(interface):
    with sklearn.config_context(sparse_interface=interface):
        graph = KNeighborsTransformer().fit_transform(X[:20])
    assert isinstance(graph, getattr(scipy.sparse, interface))


def test_the_graph_of_the_fitted_samples_has_the_recall():
    found = scanned(KNeighborsTransformer(n_neighbors=9).fit_transform, X).indices.reshape(-1, 10)
    true = neighbors.NearestNeighbors().fit(X).kneighbors(X[:700], 10, return_distance=False)
    assert (found[:700, 1:, None] == true[:, None, 1:]).any(axis=1).mean() >= 0.95


def test_with_one_connection_each_sample_has_only_itself():
    graph = KNeighborsTransformer(n_neighbors=1, mode="connectivity").fit_transform(X[:20])
    np.testing.assert_array_equal(graph.toarray(), np.eye(20))
