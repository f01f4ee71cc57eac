import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsh.index.data.store import STORES
from alsh.index.search.requests import excluding, plain_request
from alsh.kernels.common.scoring import (
    all_within,
    finish_rankings,
    merge_rows,
    offer_rows,
    score,
    score_four,
    widen,
)
from alsh.kernels.jit import kernel
from alsh.support.checks import readonly
from tests.kernels.naive import as_items, naive_scores

metrics, widths, seeds = st.integers(0, 2), st.integers(1, 70), st.integers(0, 2**32)


@kernel
def score_both_ways(items, query):
    apart, together = np.empty(4, np.float32), np.empty(4, np.float32)
    for row in range(4):
        apart[row] = score(items, row, query)
    score_four(items, np.arange(4), query, together)
    return apart, together


@given(metrics, widths, st.sampled_from([np.float32, np.float16]), seeds)
def test_a_pair_has_one_score_alone_and_among_four(metric, dimensions, dtype, seed):
    rng = np.random.default_rng(seed)
    vectors = (rng.standard_normal((4, dimensions)) * [[1], [0], [1e-6], [100]]).astype(dtype)
    query = rng.standard_normal(dimensions, np.float32)
    query /= np.linalg.norm(query)
    apart, together = score_both_ways(as_items(metric, vectors, np.arange(4)), query)
    assert (apart == together).all()
    sizes = np.linalg.norm(vectors.astype(float), axis=1) if metric == 0 else 1
    expected = naive_scores(metric, query[None], vectors)[0]
    assert (np.abs(apart - expected) <= 1e-5 * (sizes + np.abs(expected))).all()


@given(metrics, widths, st.integers(1, 70), st.integers(1, 20), st.booleans(), seeds)
def test_offered_rows_are_ranked(metric, dimensions, count, k, bounded, seed):
    rng = np.random.default_rng(seed)
    vectors = readonly(rng.integers(-3, 4, (count, dimensions)).astype(np.float32))
    queries = readonly(rng.integers(-3, 4, (3, dimensions)).astype(np.float32))
    labels, barred = rng.permutation(count), rng.random((3, count)) < 0.2
    request = excluding(plain_request(queries), *np.nonzero(barred))
    ceilings = np.empty((0, 0), np.float32)
    if bounded:
        ceilings = widen(metric, queries, True)[:3] @ widen(metric, vectors, False).T
    scores, ids = np.full((3, k), -np.inf, np.float32), np.full((3, k), -1)
    offer_rows(as_items(metric, vectors, labels), np.arange(count), request, ceilings, scores, ids)
    finish_rankings(metric, scores, ids)
    for number, values in enumerate(naive_scores(metric, queries, vectors)):
        order = np.lexsort((labels, -values))
        order = order[~barred[number, order]][:k]
        expected = -values[order] if metric == 2 else values[order]
        np.testing.assert_allclose(scores[number, : len(order)], expected, atol=1e-6)
        assert (ids[number, len(order) :] == -1).all()
        if metric != 1:  # whole numbers, so ties are exact
            assert (ids[number, : len(order)] == labels[order]).all()


@given(metrics, widths, st.integers(-10, 10), seeds)
def test_widened_products_are_just_above_the_scores(metric, dimensions, power, seed):
    rows = np.random.default_rng(seed).standard_normal((20, dimensions), np.float32) * 10.0**power
    rows = readonly(rows)
    ceilings = (widen(metric, rows, True) @ widen(metric, rows, False).T)[:20, :20]
    scores = naive_scores(metric, rows, rows)
    assert (ceilings >= scores).all()
    assert (ceilings <= scores + 1e-3 * np.abs(scores).max()).all()


@pytest.mark.parametrize("value", [0, -5, 5.001, -6, np.nan, np.inf])
@pytest.mark.parametrize("place", [0, 31, 104])
def test_all_within(value, place):
    values = np.zeros((7, 15), np.float32)
    values.ravel()[place] = value
    assert all_within(readonly(values), 5.0) == (abs(value) <= 5)


@given(st.sampled_from([3, 100, 3072]), seeds)
def test_a_cosine_reaches_one_with_itself_and_never_exceeds_it(dimensions, seed):
    rng = np.random.default_rng(seed)
    vector = rng.standard_normal(dimensions, np.float32)
    vectors = np.float32([1, 3.3, -1, 1])[:, None] * vector
    vectors[3] += 1e-4 * rng.standard_normal(dimensions, np.float32)
    scores = score_both_ways(as_items(1, vectors, np.arange(4)), vector / np.linalg.norm(vector))[0]
    assert scores[:3].tolist() == [1, 1, -1] and 0.9999 < scores[3] <= 1


@given(
    metrics,
    widths,
    st.integers(0, 40),
    st.integers(1, 20),
    st.sampled_from(["float32", "int8"]),
    seeds,
)
def test_rows_are_merged_into_a_ranking(metric, dimensions, count, k, store, seed):
    rng = np.random.default_rng(seed)
    vectors = readonly(rng.standard_normal((count, dimensions), np.float32))
    stored, labels = STORES[store].incoming(metric, vectors, "vectors"), rng.permutation(count)
    query, sign = readonly(rng.standard_normal(dimensions, np.float32)), -1 if metric == 2 else 1
    scores, ids = np.full(k, -sign * np.inf, np.float32), np.full(k, -1)
    for rows in np.array_split(rng.permutation(count), 3):
        assert merge_rows(*stored.items(labels), rows, query, scores, ids)
    assert not merge_rows(*stored.items(labels), rows, readonly(query * 1e30), scores, ids)
    values, found = naive_scores(metric, query[None], stored.read(slice(None)))[0], min(k, count)
    for expected in -np.sort(-values)[:k], values[np.argsort(labels)[ids[:found]]]:
        np.testing.assert_allclose(sign * scores[:found], expected, rtol=1e-4, atol=1e-5)
    assert (ids[found:] == -1).all() and len(set(ids[:found])) == found
