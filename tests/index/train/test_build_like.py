import numpy as np
import pytest

import alsh
from alsh.index.train.autotune_code import CodeTuner
from alsh.synthetic import synthetic_workload
from tests.index.helpers import (
    DIMENSIONS,
    ITEMS,
    QUERIES,
    assert_same,
    gaussian,
    goodness,
    recall_of,
    scanned,
    shared,
)

MORE = synthetic_workload(11_000, DIMENSIONS, queries=1, sample=0).items[6000:]


@pytest.mark.parametrize(
    ("metric", "items"),
    [("ip", MORE), ("l2", MORE), ("ip", 3 + 5 * gaussian(5000))],
    ids=["alike", "l2", "unlike"],
)
def test_the_code_is_reused_and_the_recall_holds(metric, items, monkeypatch):
    model = shared(metric)
    before = model.search(QUERIES)
    monkeypatch.delattr(CodeTuner, "best")
    index = model.build_like(items, ids=np.arange(len(items)) + 7)
    assert (len(index), index.metric, index.bits) == (len(items), metric, model.bits)
    ids = scanned(index.search, QUERIES, recall=0.9)[1] - 7
    assert 0.9 <= recall_of(ids, goodness(items, QUERIES, metric)) < 1
    assert_same(model.search(QUERIES), before)


def test_a_model_without_a_code_gives_an_ordinary_build():
    index = alsh.Index.build(ITEMS[:10]).build_like(ITEMS)
    assert_same(scanned(index.search, QUERIES), scanned(shared(sampled=False).search, QUERIES))


@pytest.mark.parametrize("count", [0, 50])
def test_few_items_are_searched_exactly(count):
    index = shared("cosine", "float16").build_like(MORE[:count])
    expected = alsh.Index.build(MORE[:count], metric="cosine", store="float16")
    assert_same(index.search(QUERIES), expected.search(QUERIES))


def test_bad_items_are_refused():
    with pytest.raises(ValueError, match="items has rows of width 3; expected 12"):
        shared().build_like(MORE[:, :3])
    with pytest.raises(ValueError, match="ids repeats 1"):
        shared().build_like(MORE[:2], ids=[1, 1])
    with pytest.raises(ValueError, match="items has no rows"):
        shared(store=None).build_like(MORE[:0])
