"""The wrapper against implicit's own answers."""

import copy
from functools import cache

import numpy as np
import pytest
import scipy.sparse
from implicit.cpu.als import AlternatingLeastSquares
from implicit.cpu.bpr import BayesianPersonalizedRanking
from implicit.cpu.lmf import LogisticMatrixFactorization
from implicit.nearest_neighbours import CosineRecommender

from alsh.integrations.implicit import Recommender
from tests.index.helpers import ITEMS, SAMPLE, scanned

SEEN = scipy.sparse.random(120, 300, 0.1, "csr", np.float32, 0)
USERS, LISTED = np.array([7, 3, 90]), list(range(0, 300, 3))


@cache
def fitted(kind=AlternatingLeastSquares):
    model = kind(factors=8, iterations=3, num_threads=1, random_state=0)
    model.fit(SEEN, show_progress=False)
    return model


def assert_same_answers(ours, theirs):
    np.testing.assert_array_equal(ours[0], theirs[0])
    np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    "kind", [AlternatingLeastSquares, BayesianPersonalizedRanking, LogisticMatrixFactorization]
)
@pytest.mark.parametrize("asked", [5, USERS], ids=["one", "several"])
@pytest.mark.parametrize("options", [{}, {"N": 3}, {"filter_items": LISTED}, {"items": LISTED}])
def test_it_answers_as_the_model_does(kind, asked, options):
    model, ours = fitted(kind), Recommender(fitted(kind))
    for seen in (True, False):
        assert_same_answers(
            *(
                one.recommend(asked, SEEN[asked], filter_already_liked_items=seen, **options)
                for one in (ours, model)
            )
        )
    assert_same_answers(*(one.similar_items(asked, **options) for one in (ours, model)))


@pytest.mark.parametrize("asked", [5, USERS], ids=["one", "several"])
def test_factors_can_be_recalculated(asked):
    both, item_users = (Recommender(fitted()), fitted()), SEEN.T.tocsr()[asked]
    assert_same_answers(*(one.recommend(asked, SEEN[asked], recalculate_user=True) for one in both))
    assert_same_answers(*(one.similar_items(asked, 10, True, item_users) for one in both))


def test_it_follows_a_model_that_is_fitted_further():
    ours = Recommender(model := copy.deepcopy(fitted()))
    for _ in range(2):
        assert_same_answers(*(one.recommend(USERS, SEEN[USERS]) for one in (ours, model)))
        assert_same_answers(*(one.similar_items(USERS) for one in (ours, model)))
        model.fit(SEEN[:, ::-1].tocsr(), show_progress=False)


def test_a_stored_zero_counts_as_seen():
    both, seen = (Recommender(fitted()), fitted()), SEEN[USERS]
    seen.data[:] = 0
    assert_same_answers(*(one.recommend(USERS, seen) for one in both))


def test_places_that_the_filters_leave_empty_have_no_id():
    seen, unseen = SEEN[5].indices[:2], np.setdiff1d(np.arange(300), SEEN[5].indices)[0]
    ids, _ = Recommender(fitted()).recommend(
        5, scipy.sparse.coo_array(SEEN[5].toarray()[0]), items=[*seen, unseen]
    )
    assert ids.tolist() == [unseen, -1, -1]


def test_a_large_catalogue_gets_the_recall_and_no_seen_item():
    model, users = AlternatingLeastSquares(factors=ITEMS.shape[1]), np.arange(len(SAMPLE))
    model.item_factors, model.user_factors = ITEMS, SAMPLE
    best = model.recommend(users, None, 15, filter_already_liked_items=False)[0]
    entries = np.ones(best[:, :5].size), best[:, :5].ravel(), 5 * np.arange(len(users) + 1)
    seen = scipy.sparse.csr_matrix(entries, (len(users), len(ITEMS)))
    ids, _ = scanned(Recommender(model, recall=0.9).recommend, users, seen)
    assert not (ids[:, :, None] == best[:, None, :5]).any()
    assert (ids[:, :, None] == best[:, None, 5:]).any(axis=2).mean() >= 0.9


MASK = np.arange(300) % 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: Recommender(CosineRecommender()), TypeError, "model is a CosineRecommender"),
        (lambda _: Recommender(AlternatingLeastSquares()), ValueError, "no factors yet"),
        (lambda ours: ours.recommend(5, SEEN), ValueError, "user_items has 120 rows; expected 1"),
        (lambda ours: ours.recommend(5, None), TypeError, "user_items is a NoneType"),
        (lambda ours: ours.recommend(120, SEEN[0]), IndexError, "userid has 120"),
        (lambda ours: ours.recommend(5, SEEN[5], N=0), ValueError, "N is 0"),
        (lambda ours: ours.similar_items(5, items=[300]), IndexError, "items has 300"),
        (lambda ours: ours.similar_items(5, items=MASK), ValueError, "items has only 0 and 1"),
        (lambda ours: ours.recommend(5, SEEN[5], 3, True, MASK), ValueError, "only 0 and 1"),
    ],
)
def test_bad_calls_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call(Recommender(fitted()))
