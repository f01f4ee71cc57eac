import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from alsh.support import blas
from alsh.support.threads import checkpoint, map_spans, serial_blas, thread_count, uninterrupted
from tests.support.processes import PATIENCE, forking, run_python, succeeds_in_a_fork
from tests.support.processes import hearing_ctrl_c as hearing_ctrl_c


@pytest.mark.parametrize("threads", [1, 2, 9])
def test_spans_cover_the_range_in_order(threads):
    assert map_spans(range, 10, 4, threads) == [range(4), range(4, 8), range(8, 10)]
    assert map_spans(range, 0, 4, threads) == []
    nested = map_spans(lambda start, _: sum(map_spans(max, start, 1, threads)), 6, 1, threads)
    assert nested == [0, 1, 3, 6, 10, 15]


def spans_run_side_by_side():
    together = threading.Barrier(3)
    assert sorted(map_spans(lambda *_: together.wait(PATIENCE), 3, 1, 3)) == [0, 1, 2]


@forking
def test_spans_run_side_by_side_before_and_after_a_fork():
    spans_run_side_by_side()
    assert succeeds_in_a_fork(spans_run_side_by_side)


@pytest.mark.parametrize("in_caller", [True, False])
def test_an_error_in_any_thread_stops_the_others(in_caller):
    caller, done = threading.current_thread(), []

    def work(start, _):
        if (threading.current_thread() is caller) == in_caller:
            raise LookupError
        time.sleep(0.01)
        done.append(start)

    with pytest.raises(LookupError):
        map_spans(work, 1000, 1, 3)
    assert len(done) < 500


def test_ctrl_c_ends_the_long_spans_of_other_threads():
    caller, together, patient = threading.current_thread(), threading.Barrier(3), []

    def work(*_):
        together.wait(PATIENCE)
        if threading.current_thread() is caller:
            raise KeyboardInterrupt
        for _ in range(1000):
            checkpoint()
            time.sleep(0.01)
        patient.append(True)

    with pytest.raises(KeyboardInterrupt):
        map_spans(work, 3, 1, 3)
    assert not patient
    assert map_spans(lambda *_: checkpoint(), 9, 1, 3) == [None] * 9


def test_work_goes_on_after_the_main_thread_has_ended():
    script = (
        "import atexit, threading\n"
        "from alsh.support.threads import map_spans, uninterrupted\n"
        "def serve():\n"
        "    threading.main_thread().join()\n"
        "    print(sum(map_spans(max, 4, 1, 2)))\n"
        "threading.Thread(target=serve).start()\n"
        "atexit.register(uninterrupted, lambda: print('saved'))"
    )
    assert run_python(script).stdout.split() == ["10", "saved"]


def test_ctrl_c_is_raised_after_uninterrupted_work():
    done = []

    def work():
        for _ in range(2):
            time.sleep(0.02)
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.05)
        done.append(True)

    with pytest.raises(KeyboardInterrupt):
        uninterrupted(work)
    finished = bool(done)
    time.sleep(0.1)
    assert finished


def counts():
    """The threads of NumPy's and SciPy's BLAS; faiss, if a test has loaded it, has one too."""
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    return {p["num_threads"] for p in pools if re.search("(num|sci)py.libs", p["filepath"])}


def test_blas_is_serial_whichever_thread_comes_first_or_leaves_last():
    with serial_blas():
        if not counts():
            pytest.skip("this BLAS cannot be limited")
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        held = serial_blas()
        pool.submit(held.__enter__).result()
        assert counts() == {1}
        held.__exit__(None, None, None)
        assert counts() == {2}


def test_blas_is_serial_until_the_last_user_leaves():
    first, second = serial_blas(), serial_blas()
    with serial_blas():  # loads the libraries
        if not counts():
            pytest.skip("this BLAS cannot be limited")
    with threadpool_limits(2, "blas"):
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert counts() == {1}
        assert counts() == {2}


class PerThreadBlas(threading.local):
    """A library whose limit holds for the thread that sets it, as MKL's does."""

    internal_api, num_threads = "mkl", 4

    def set_num_threads(self, threads):
        self.num_threads = threads


def test_a_limit_for_each_thread_reaches_every_thread_that_works(monkeypatch):
    library, together = PerThreadBlas(), threading.Barrier(3)
    monkeypatch.setattr(blas, "_libraries", lambda: [library])

    def seen(*_):
        together.wait(PATIENCE)
        return library.num_threads

    with ThreadPoolExecutor(1) as other:
        held = serial_blas()
        other.submit(held.__enter__).result()
        with serial_blas():
            assert map_spans(seen, 3, 1, 3) == [1, 1, 1]
        assert map_spans(seen, 3, 1, 3) == [4, 4, 4]
        other.submit(held.__exit__, None, None, None).result()
        assert other.submit(lambda: library.num_threads).result() == 4


def test_thread_counts():
    assert thread_count(3) == 3 and thread_count(None) >= 1
    with pytest.raises(ValueError, match="threads is 5000; expected at most"):
        thread_count(5000)
