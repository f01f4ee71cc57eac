"""Writes that wait in batches, and the background that applies them."""

import pickle
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import alsh
from alsh.index.write import background as writes
from alsh.index.write import changes as updates
from alsh.support.background import Background
from alsh.support.threads import checkpoint
from tests.index.helpers import (
    ITEMS,
    QUERIES,
    SAMPLE,
    assert_same,
    counting_scans,
    gaussian,
    scanning,
    shared,
)
from tests.support.processes import PATIENCE, forking, run_python, succeeds_in_a_fork


@pytest.fixture
def idle(monkeypatch):
    """No background, so that every write stays pending."""
    monkeypatch.setattr(Background, "request", lambda *_: None)


def churn(index, rounds):
    rng = np.random.default_rng(0)
    for turn in range(rounds):
        index.add(ITEMS[rng.integers(6000, size=rng.choice([1, 90]))])
        index.upsert(gaussian(20, seed=turn), ids=rng.permutation(len(index))[:20])
        index.remove(rng.integers(len(index), size=9), missing_ok=True)


@pytest.mark.parametrize("rounds", [20, 36])
def test_the_same_calls_give_the_same_index_however_far_the_background_is(monkeypatch, rounds):
    def grown(request):
        if request:
            monkeypatch.setattr(Background, "request", request)
        index = alsh.Index.build(ITEMS[:700], queries=SAMPLE[:100], bits=32)
        churn(index, rounds)
        return pickle.dumps(index)

    with scanning(fewest=512):
        racing = grown(None)
        assert racing == grown(lambda _, work: work()) == grown(lambda *_: None)


@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
def test_pending_writes_are_seen_by_every_kind_of_call(idle, metric):
    index = shared(metric)
    churn(index, 12)
    assert len(index._writes.snapshot.batches) > 2
    odd, barred = index.filter(range(1, 9000, 2)), np.arange(3000).reshape(20, -1) + 4000
    threshold = index.search(QUERIES[0], 40, recall=1.0)[0][-1]

    def everything():
        yield index.ids, index.get(index.ids[::-1]), np.array([len(index)])
        for only in {}, {"allow": odd}, {"allow": odd.ids, "exclude": barred}, {"exclude": odd}:
            yield index.search(QUERIES[:20], 30, recall=1.0, **only)
            yield index.search_within(QUERIES[:20], threshold, recall=1.0, **only)

    pending = list(everything())
    index.wait()
    assert not index._writes.snapshot.batches
    for found, expected in zip(pending, everything(), strict=True):
        assert_same(found, expected)


def test_one_query_a_call_is_answered_as_in_a_batch_while_writes_are_pending(idle):
    index = alsh.Index.build(gaussian(30_000), bits=32)
    churn(index, 8)
    half, few = index.filter(range(0, 40_000, 2)), index.filter(range(0, 40_000, 99))
    for only in {}, {"allow": half}, {"allow": few}, {"allow": half, "exclude": few.ids}:
        with counting_scans() as scans:
            scores, ids = index.search(QUERIES[:60], recall=0.7, **only)
        assert scans or only["allow"] is few
        for row, query in enumerate(QUERIES[:60]):
            assert_same(index.search(query, recall=0.7, **only), (scores[row], ids[row]))


def test_a_write_keeps_no_reference_to_the_callers_array(idle):
    index, vector = shared(), ITEMS[0].copy()
    added = index.add(vector)
    vector[:] = 0
    assert (index.get(added) == ITEMS[0]).all()


@pytest.fixture
def refitting(monkeypatch):
    """An index whose background is in a refit that ends only once the event is set."""
    fitting, finish, fit = threading.Event(), threading.Event(), updates.fit_index

    def slow_fit(*arguments):
        if not fitting.is_set():
            fitting.set()
            while not finish.wait(0.01):
                checkpoint()
        return fit(*arguments)

    index = alsh.Index.build(ITEMS[:300])
    monkeypatch.setattr(updates, "fit_index", slow_fit)
    index.add(ITEMS[300:600])
    assert fitting.wait(PATIENCE)
    yield index, finish
    finish.set()


def test_writes_and_searches_go_on_during_a_refit_and_a_save_waits(refitting, tmp_path):
    index, finish = refitting
    with ThreadPoolExecutor(1) as pool:
        saved = pool.submit(index.save, tmp_path / "index")
        index.remove(range(100))
        assert index.add(100 * QUERIES[0]) == 600 == index.search(QUERIES[0], 1)[1]
        assert not saved.done()
        finish.set()
        saved.result(PATIENCE)
    assert_same(alsh.Index.load(tmp_path / "index").search(QUERIES), index.search(QUERIES))


@forking
def test_a_forked_child_finishes_the_pending_work_itself(refitting):
    index, _ = refitting

    def child():
        index.wait()
        assert not index._writes.snapshot.batches and (index.get(range(600)) == ITEMS[:600]).all()

    assert succeeds_in_a_fork(child) and index._writes.snapshot.batches


def test_the_background_ends_with_its_index(monkeypatch):
    def endless(*_):
        while not threading.Event().wait(0.01):
            checkpoint()

    index = alsh.Index.build(ITEMS[:300])
    monkeypatch.setattr(updates, "fit_index", endless)
    index.add(ITEMS[300:600])
    thread = index._writes.background._thread
    del index
    thread.join(PATIENCE)
    assert not thread.is_alive()


def test_a_dropped_index_is_freed_though_work_was_asked_for(refitting):
    writes = refitting[0]._writes
    writes.background.request(work := lambda: None)
    gone = weakref.ref(work)
    del work
    writes.background.abandon()
    assert gone() is None


@pytest.mark.parametrize("count", [99, 6000])
@pytest.mark.parametrize("rounds", [0, 8])
def test_a_signal_handler_can_save_during_a_search(idle, count, rounds):
    index = shared() if count == 6000 else alsh.Index.build(ITEMS[:count])
    churn(index, rounds)
    with index._lock.reader():
        saved = pickle.loads(pickle.dumps(index))
    assert_same(saved.search(QUERIES, recall=1.0), index.search(QUERIES, recall=1.0))
    assert saved.add(QUERIES[0]) == index.add(QUERIES[0])


@pytest.mark.parametrize("count", [1, 5000])
def test_a_signal_handler_can_save_during_a_write_but_not_write(monkeypatch, count):
    index, saved, rng = shared(), [], np.random.default_rng(0)
    churn(index, 8)
    before = index.search(QUERIES, recall=1.0)

    def handle(*_):
        saved.append(pickle.dumps(index))
        with pytest.raises(RuntimeError, match="can only save"):
            index.add(QUERIES[0])

    # A small write is interrupted as it joins its batch, and a large one as it is planned.
    owner, name = (writes.Snapshot, "written") if count == 1 else (writes, "plan_maintenance")
    step, previous = getattr(owner, name), signal.signal(signal.SIGINT, handle)
    monkeypatch.setattr(owner, name, lambda *a: signal.raise_signal(signal.SIGINT) or step(*a))
    try:
        index.add(rng.standard_normal((count, index.dimensions)))
    finally:
        signal.signal(signal.SIGINT, previous)
    (copy,) = map(pickle.loads, saved)
    assert_same(copy.search(QUERIES, recall=1.0), before)
    assert len(index) == len(copy) + count


def test_expected_recall_takes_pending_writes_in(idle):
    index = shared()
    churn(index, 12)
    before = index.expected_recall(recall=0.8)
    index.wait()
    assert index.expected_recall(recall=0.8) == before


def test_a_process_can_exit_during_a_refit():
    script = """
import threading, time, numpy, alsh
from alsh.index.write import changes as updates
from alsh.support.threads import map_spans
fitting = threading.Event()
updates.fit_index = lambda *_: fitting.set() or map_spans(lambda *_: time.sleep(0.01), 10**6, 1, 1)
index = alsh.Index.build(numpy.ones((300, 4)))
index.add(numpy.ones((300, 4)))
fitting.wait()
"""
    assert "Error" not in run_python(script).stderr


def test_a_failure_in_the_background_warns_and_loses_nothing(monkeypatch):
    def fail(*_):
        raise MemoryError

    index = shared()
    with monkeypatch.context() as patch:
        patch.setattr(writes, "prepare", fail)
        with pytest.warns(RuntimeWarning, match="applying writes.*failed.*MemoryError"):
            ids = index.add(QUERIES)
            if thread := index._writes.background._thread:
                thread.join(PATIENCE)
        with pytest.raises(MemoryError):
            index.wait()
        assert (index.get(ids) == QUERIES).all()
    index.wait()
    assert (index.get(ids) == QUERIES).all() and len(index._state.table) == 6400


def test_a_writer_that_is_far_ahead_helps(idle, monkeypatch):
    monkeypatch.setattr(writes, "_MAX_PENDING", 2 * QUERIES.nbytes)
    index = alsh.Index.build(ITEMS[:0])
    for _ in range(8):
        index.add(QUERIES)
        assert index._writes.snapshot.pending_bytes <= 3 * QUERIES.nbytes
