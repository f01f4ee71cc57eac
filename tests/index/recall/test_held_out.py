"""A sample that is drawn from the items must not be calibrated on finding those."""

import numpy as np
import pytest

import alsh
from alsh.index.data.store import VectorStore
from alsh.index.recall.held_out import answer, shuffled_sample
from alsh.kernels.common.scoring import L2
from alsh.support.checks import METRICS
from alsh.support.metrics import unit_rows
from tests.index.helpers import gaussian, goodness, recall_of, scanned

ITEMS, QUERIES = unit_rows(gaussian(8000, 24)), unit_rows(gaussian(600, 24, seed=1))
NOISE = 0.005 * gaussian(2000, 24, seed=2)


def assert_delivered(index, metric):
    good = goodness(ITEMS, QUERIES, metric)
    for k in 1, 10:
        assert recall_of(scanned(index.search, QUERIES, k, recall=0.9)[1], good) >= 0.885


@pytest.mark.parametrize("metric", METRICS)
def test_items_as_the_sample_leave_other_queries_their_recall(metric):
    index = alsh.Index.build(ITEMS, queries=ITEMS[:2000], metric=metric)
    assert_delivered(index, metric)
    index.tune(ITEMS[-2000:] + NOISE)
    assert_delivered(index, metric)


def test_only_a_copy_loses_its_answer_however_far_the_origin():
    items = ITEMS + 100
    queries = np.vstack([items[5:8] + NOISE[:3], QUERIES[:4] + 100])
    held = answer(VectorStore(L2, items), queries, 10, 1)
    assert held.barred.ravel().tolist() == [5, 6, 7, -1, -1, -1, -1]
    order = np.argsort(-goodness(items, queries, "l2"))
    assert np.array_equal(held.rows[:3, :10], order[:3, 1:11])
    assert np.array_equal(held.rows[3:, :10], order[3:, :10])
    assert held.renumbered(np.arange(8000)[::-1]).barred[2:4].tolist() == [[7992], [-1]]


def test_a_query_that_a_sample_repeats_counts_once():
    kept = shuffled_sample(np.repeat(QUERIES[:50], 6, axis=0), seed=0)
    assert sorted(map(tuple, kept)) == sorted(map(tuple, QUERIES[:50]))
