"""Adding, replacing and removing items."""

import pickle
import tracemalloc

import numpy as np
import pytest

import alsh
from alsh.index.data.blocks import Blocks
from alsh.index.data.table import Table
from alsh.index.model.quantizer import Quantizer
from alsh.index.write import background as writes
from alsh.index.write import changes as updates
from alsh.synthetic import synthetic_workload
from tests.index.helpers import (
    DIMENSIONS,
    ITEMS,
    QUERIES,
    SAMPLE,
    gaussian,
    goodness,
    recall_of,
    scanned,
    scanning,
    shared,
)


def recall_now(index, queries=QUERIES, **options):
    """The lower of the recalls before and after pending writes are applied."""
    ids, before = index.ids, scanned(index.search, queries, **options)[1]
    index.wait()
    after, good = (
        scanned(index.search, queries, **options)[1],
        goodness(index.get(ids), queries, index.metric),
    )
    assert np.isin([before, after], ids).all()
    return min(recall_of(np.searchsorted(ids, found), good) for found in (before, after))


def test_default_ids_are_never_used_twice():
    index = alsh.Index.build(ITEMS[:2], ids=[9, 4])
    assert index.add(ITEMS[:2]).tolist() == [10, 11]
    index.remove([4, 9, 10, 11, 11])
    index = pickle.loads(pickle.dumps(index))
    assert len(index) == 0 and index.add(ITEMS[0]).tolist() == [12]
    index.add(ITEMS[0], ids=2**63 - 2)
    assert index.add(ITEMS[0]).tolist() == [2**63 - 1] and len(index.add(ITEMS[:0])) == 0
    with pytest.raises(ValueError, match="no larger id is left"):
        index.add(ITEMS[0])
    assert 12 in index and not any(id in index for id in (11, -1, 2**64, "12", None))


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "ids has 5 in row 1.*already", lambda i: i.add(ITEMS[:2], ids=[9000, 5])),
        (ValueError, "ids repeats 9000", lambda i: i.add(ITEMS[:2], ids=[9000, 9000])),
        (ValueError, "ids has 1 ids; expected 2", lambda i: i.add(ITEMS[:2], ids=[9000])),
        (ValueError, "vectors has rows of width 11", lambda i: i.add(ITEMS[:2, 1:])),
        (ValueError, "ids repeats 5", lambda i: i.update(ITEMS[:2], ids=[5, 5])),
        (ValueError, "vectors has inf", lambda i: i.update([np.inf] * DIMENSIONS, ids=5)),
        (KeyError, "ids has 9000 in row 1", lambda i: i.update(ITEMS[:2], ids=[5, 9000])),
        (KeyError, "ids has 9000 in row 1", lambda i: i.remove([5, 9000])),
        (ValueError, "ids repeats 5", lambda i: i.upsert(ITEMS[:2], ids=[5, 5])),
        (TypeError, "missing_ok is 1", lambda i: i.remove(5, missing_ok=1)),
        (KeyError, "ids has 9000 in row 0", lambda i: i.get(9000)),
    ],
)
def test_a_refused_call_changes_nothing(error, message, call):
    for index in shared(), alsh.Index.build(ITEMS[:50]):
        before = pickle.dumps(index)
        with pytest.raises(error, match=message):
            call(index)
        assert pickle.dumps(index) == before


@pytest.mark.parametrize("error", [MemoryError, KeyboardInterrupt])
@pytest.mark.parametrize(
    ("owner", "step", "count"),
    [
        (Quantizer, "encode", 9),
        (Table, "with_room", 9),
        (Blocks, "with_room", 9),
        (updates, "fit_index", 6000),
        (updates, "recalibrated", 2500),
    ],
)
def test_a_call_that_fails_halfway_changes_nothing(monkeypatch, error, owner, step, count):
    def fail(*_):
        raise error

    monkeypatch.setattr(writes, "_ALWAYS_DIRECT", 1)
    index = shared()
    before = pickle.dumps(index)
    with monkeypatch.context() as patch:
        patch.setattr(owner, step, fail)
        with pytest.raises(error):
            index.add(ITEMS[:count])
    assert pickle.dumps(index) == before
    assert index.add(ITEMS[0]) == len(index) - 1


def test_growing_from_nothing_keeps_the_recall_and_refits_in_proportion(monkeypatch):
    fitted, fit = [], updates.fit_index
    monkeypatch.setattr(updates, "fit_index", lambda *a: fitted.append(len(a[1])) or fit(*a))
    index = alsh.Index.build(ITEMS[:0], queries=SAMPLE)
    growing = ITEMS[np.argsort(np.linalg.norm(ITEMS, axis=1))]
    with scanning(fewest=1024):
        while len(index) < len(ITEMS):
            index.add(growing[len(index) : len(index) * 9 // 8 + 1])
            index.wait()
            if index.bits:
                assert recall_now(index) >= 0.95, len(index)
    assert len(ITEMS) / 2 < max(fitted) and sum(fitted) < 3 * len(ITEMS)
    np.testing.assert_array_equal(index.get(range(len(ITEMS))), growing)


def test_a_small_change_copies_nothing_large():
    index = shared()
    index.update(ITEMS[0], ids=index.add(ITEMS[0]))  # the first makes room for many
    index.wait()
    peaks = []
    for number in range(30):
        tracemalloc.start()
        try:
            index.update(ITEMS[number], ids=index.add(ITEMS[0]))
            index.remove(number)
            index.wait()
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert sorted(peaks)[-2] < ITEMS.nbytes / 2  # one may find the blocks full, and make room


@pytest.mark.parametrize("store", ["float32", None])
def test_space_is_reclaimed(store):
    def held():
        index.wait()
        return index.memory()["vectors"] + index.memory()["per_item"]

    index = shared(store=store)
    fresh = held()
    for start in range(0, 6000, 500):
        index.remove(range(start, start + 500))
        index.add(ITEMS[start : start + 500])
        assert held() < 1.3 * fresh
    for start in range(6000, 11500, 500):
        index.remove(range(start, start + 500))
    assert len(index) == 500
    if not store:  # Cells cannot merge without vectors, so each keeps a block until it is empty.
        assert held() < fresh - 5500 * 16
        index.remove(range(11500, 11995))
    assert held() < fresh / 3


@pytest.mark.parametrize("metric", ["ip", "l2"])
def test_recall_survives_the_loss_of_the_most_returned(metric):
    index = shared(metric)
    returned = np.bincount(index.search(SAMPLE, 30)[1].ravel(), minlength=len(ITEMS))
    for gone in np.split(np.argsort(-returned)[:2000], [60, 600]):
        index.remove(gone)
        assert recall_now(index) >= 0.95, len(index)


@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
def test_items_unlike_the_others_are_found(metric):
    index, strangers = shared(metric), 30 + gaussian(300)
    index.add(strangers[:150])
    index.update(strangers[150:], ids=range(150))
    assert recall_now(index) >= 0.95
    assert recall_now(index, 30 + gaussian(100, seed=1)) >= 0.9
    index.tune(30 + gaussian(400, seed=1))
    assert recall_now(index, 30 + gaussian(1000, seed=2)) >= 0.95


@pytest.mark.parametrize("seed", range(5, 11))
def test_a_recall_that_jumps_between_two_measured_points_is_not_interpolated(seed):
    """The codes cannot tell the strangers apart, so only a far larger rerank slack finds more."""
    index, strangers = alsh.Index.build(ITEMS, queries=SAMPLE, seed=seed), 30 + gaussian(300)
    index.add(strangers[:150])
    index.update(strangers[150:], ids=range(150))
    index.tune(30 + gaussian(400, seed=1))
    for recall in (0.6, 0.8, 0.9, 0.95):
        assert recall_now(index, 30 + gaussian(300, seed=2), recall=recall) >= recall - 0.015


@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
@pytest.mark.parametrize("count", [800, 1800])
def test_recall_survives_items_that_drift_between_calibrations(metric, count):
    index = shared(metric)
    index.add(ITEMS[:count, ::-1])  # they displace no more answers than chance would
    queries = synthetic_workload(1, DIMENSIONS, queries=2000, sample=0).queries
    for recall in (0.8, 0.9):
        assert recall_now(index, queries, recall=recall) >= recall
        assert index.expected_recall(10, recall=recall) >= recall


@pytest.mark.parametrize("count", [180, 800])
def test_ordinary_items_that_overflow_their_cells_cost_no_recall(count):
    later = synthetic_workload(6000 + count, DIMENSIONS, queries=2000, sample=0)
    index = shared()
    before = recall_now(index, later.queries, recall=0.9)
    index.add(later.items[6000:])
    assert recall_now(index, later.queries, recall=0.9) >= before - 0.015
    assert index._state.drift.unchecked == count


def test_tuning_restores_the_recall_for_other_queries():
    index, drifted = shared(), gaussian(1000) * np.geomspace(0.05, 3, DIMENSIONS)
    index.tune(drifted[:600])
    assert recall_now(index, drifted[600:]) >= 0.95


@pytest.mark.filterwarnings("error")
def test_without_vectors_only_a_real_doubling_warns():
    index = shared(store=None)
    before = index.search(QUERIES, recall=0.3)[1]
    index.remove(range(6000))
    assert (index.search(QUERIES[0], recall=0.3)[1] == -1).all()
    index = pickle.loads(pickle.dumps(index))
    for rows in np.split(np.arange(6000), [1, 10, 3000]):
        index.add(ITEMS[rows], ids=rows)
    after = index.search(QUERIES, recall=0.3)[1]
    good = goodness(ITEMS, QUERIES)
    assert recall_of(after, good) > recall_of(before, good) - 0.05
    index.add(ITEMS[:5000])
    index.remove(range(10))
    with pytest.warns(UserWarning, match="has doubled.*store=None") as caught:
        index.add(ITEMS[:1010])
    assert caught[0].filename == __file__
    index.add(ITEMS[:10])
