import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from alsh.support.locks import Block, ReadWriteLock
from tests.support.processes import PATIENCE, forking, succeeds_in_a_fork


def commits_from_another_thread(lock):
    done = threading.Event()
    threading.Thread(target=lock.commit, args=[done.set], daemon=True).start()
    return done


def test_readers_overlap():
    lock, together = ReadWriteLock(), threading.Barrier(3)

    def read(_):
        with lock.reader():
            return together.wait(PATIENCE)

    with lock.writer(), ThreadPoolExecutor(3) as pool:
        assert sorted(pool.map(read, range(3))) == [0, 1, 2]


def test_a_commit_waits_for_a_reader():
    lock = ReadWriteLock()
    with lock.reader():
        done = commits_from_another_thread(lock)
        assert not done.wait(0.05)
    assert done.wait(PATIENCE)


def test_a_reader_waits_for_a_commit():
    lock, entered = ReadWriteLock(), threading.Event()

    def read():
        with lock.reader():
            entered.set()

    def change():
        threading.Thread(target=read).start()
        assert not entered.wait(0.05)

    lock.commit(change)
    assert entered.wait(PATIENCE)


def test_busy_readers_do_not_starve_a_writer():
    lock, done = ReadWriteLock(), threading.Event()

    def read():
        while not done.is_set():
            with lock.reader():
                done.wait(0.001)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(4):
            pool.submit(read)
        try:
            assert all(commits_from_another_thread(lock).wait(PATIENCE) for _ in range(20))
        finally:
            done.set()


def test_a_failed_commit_leaves_the_lock_open():
    lock = ReadWriteLock()
    with pytest.raises(ZeroDivisionError):
        lock.commit(lambda: 1 / 0)
    assert commits_from_another_thread(lock).wait(PATIENCE)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="this system has no interval timer")
def test_a_reader_that_is_interrupted_at_any_moment_has_left():
    lock, previous = ReadWriteLock(), signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for _ in range(100):
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, 1e-4)
                while True:
                    with lock.reader():
                        pass
            assert commits_from_another_thread(lock).wait(PATIENCE)
    finally:
        signal.signal(signal.SIGALRM, previous)


@forking
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    lock, meeting = ReadWriteLock(), threading.Barrier(2)

    def hold():
        with lock.writer(), lock.reader():
            meeting.wait(PATIENCE)
            meeting.wait(PATIENCE)

    def child():
        with lock.writer():
            lock.commit(lambda: None)

    threading.Thread(target=hold).start()
    meeting.wait(PATIENCE)
    assert succeeds_in_a_fork(child)
    meeting.wait(PATIENCE)


def test_outlasting_the_readers_holds_no_later_one_up():
    lock, done = ReadWriteLock(), threading.Event()
    with lock.reader(), ThreadPoolExecutor(1) as pool:
        threading.Thread(target=lambda: (lock.outlast_readers(), done.set())).start()
        pool.submit(lock.reader).result(PATIENCE)
        assert lock.has_other_readers() and not done.wait(0.05)
    assert done.wait(PATIENCE)


def test_a_block_ends_though_its_exit_is_interrupted_at_once():
    def steps():
        try:
            yield
            events.append("finished")
        finally:
            events.append("closed")

    def interrupt(frame, event, argument):
        if event == "call":
            raise KeyboardInterrupt

    events = []
    with Block(steps()):
        pass
    with ExitStack() as stack:
        stack.enter_context(Block(steps()))
    with pytest.raises(KeyboardInterrupt) as kept, Block(steps()):
        sys.setprofile(interrupt)
    assert kept.traceback and events == ["finished", "closed"] * 2 + ["closed"]
