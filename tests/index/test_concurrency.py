"""An `Index` among threads, after a fork, and under Ctrl-C."""

import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import alsh
from alsh.index.model.quantizer import Quantizer
from alsh.index.search import exact
from alsh.index.write import background as writes
from alsh.index.write import changes as updates
from alsh.kernels.search.search import search_blocks
from tests.index.helpers import DIMENSIONS, ITEMS, QUERIES, SAMPLE, assert_same, scanning, shared
from tests.support.processes import PATIENCE, forking, succeeds_in_a_fork
from tests.support.processes import hearing_ctrl_c as hearing_ctrl_c


def test_searches_in_many_threads_agree():
    index = shared()
    with scanning(), ThreadPoolExecutor(6) as pool:
        expected = index.search(QUERIES)
        for found in pool.map(lambda n: index.search(QUERIES, threads=1 + n % 3), range(18)):
            assert_same(found, expected)


@pytest.mark.parametrize("count", [50, 700], ids=["exact", "scan"])
def test_a_reader_sees_each_write_whole(count):
    """Each write gives the 20 leading items one new length, and some of the writes refit."""
    leaders, ones, done = np.arange(20), np.ones(DIMENSIONS), threading.Event()

    def read(recall):
        seen = set()
        while not done.wait(0.002):
            scores, ids = index.search([ones] * 40, 20, recall=recall, threads=2)
            assert (ids == leaders).all() and (scores == scores[0, 0]).all()
            assert len(np.unique(index.get(leaders))) == 1 and len(index) in (count, count + 7)
            seen.add(scores[0, 0])
        return len(seen)

    def snapshot():
        while not done.wait(0.02):
            assert len(np.unique(pickle.loads(pickle.dumps(index)).get(leaders))) == 1

    with scanning(fewest=512), ThreadPoolExecutor(4) as pool:
        items = np.vstack([[100 * ones] * 20, ITEMS[20:count]])
        index = alsh.Index.build(items, queries=SAMPLE[:200])
        readers = [pool.submit(read, recall) for recall in (0.5, 0.5, 1.0)]
        saver = pool.submit(snapshot)
        try:
            for length in range(101, 131):
                index.update([length * ones] * 20, ids=leaders)
                index.remove(index.add(ITEMS[:7]))
                done.wait(0.002)
        finally:
            done.set()
        assert min(reader.result() for reader in readers) > 2
        saver.result()


def test_writers_take_turns():
    index = shared()
    with ThreadPoolExecutor(4) as pool:
        ids = np.concatenate(list(pool.map(index.add, np.split(QUERIES, 40))))
    np.testing.assert_array_equal(np.sort(ids), 6000 + np.arange(400))
    np.testing.assert_array_equal(index.get(ids), QUERIES)


@forking
def test_searches_and_forks_go_on_during_a_refit(monkeypatch):
    index, fitting, finish = shared(), threading.Event(), threading.Event()
    expected = index.search(QUERIES, threads=2)

    def slow_fit(*_):
        fitting.set()
        finish.wait(PATIENCE)
        raise MemoryError

    def child():
        assert_same(index.search(QUERIES, threads=2), expected)
        assert index.add(100 * QUERIES[0]) == 6000 == index.search(QUERIES[0], 1)[1]

    monkeypatch.setattr(updates, "fit_index", slow_fit)
    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(index.add, ITEMS)
        try:
            assert fitting.wait(PATIENCE)
            assert_same(index.search(QUERIES), expected)
            assert succeeds_in_a_fork(child) and not writer.done()
        finally:
            finish.set()
    assert len(index) == 6000


def interrupt_at_first(monkeypatch, owner, name):
    """Make the first call of a function bring a Ctrl-C. Returns a list that counts the calls."""
    calls, function = [], getattr(owner, name)

    def interrupted(*arguments):
        calls.append(None)
        if len(calls) == 1:
            signal.raise_signal(signal.SIGINT)
        return function(*arguments)

    monkeypatch.setattr(owner, name, interrupted)
    return calls


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("recall", [0.9, 1.0])
def test_ctrl_c_stops_a_long_search(monkeypatch, threads, recall):
    index, queries = shared(), np.tile(QUERIES, (250, 1))
    kernel = (exact, "_search_span") if recall == 1 else (search_blocks, "unchecked")
    calls = interrupt_at_first(monkeypatch, *kernel)
    with scanning(), pytest.raises(KeyboardInterrupt):
        index.search(queries, recall=recall, threads=threads)
    assert len(calls) < 20  # of about 200 spans, or more
    with ThreadPoolExecutor(1) as pool:
        pool.submit(index.remove, 0).result(PATIENCE)


def test_ctrl_c_stops_a_build(monkeypatch):
    interrupt_at_first(monkeypatch, Quantizer, "encode")
    with pytest.raises(KeyboardInterrupt):
        alsh.Index.build(ITEMS, queries=SAMPLE[:50], threads=2)


def test_ctrl_c_during_a_commit_lets_it_finish(monkeypatch):
    index, whole = shared(), shared()
    monkeypatch.setattr(writes, "_ALWAYS_DIRECT", 1)
    whole.update(QUERIES[:300], ids=range(300))
    interrupt_at_first(monkeypatch, type(index._state.table), "append")
    with pytest.raises(KeyboardInterrupt):
        index.update(QUERIES[:300], ids=range(300))
    assert pickle.dumps(index) == pickle.dumps(whole)
