"""Other programs, copies, swaps, forks and signals neither lose a write nor hold a call up."""

import itertools
import multiprocessing
import os
import shutil
import signal
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pytest

import alsh
from alsh.collection import guards, writer
from alsh.collection.database import Database
from alsh.index.train.build import fit_index
from bench.collection_kills import signalling
from tests.support.processes import PATIENCE, forking, run_python, succeeds_in_a_fork

VECTORS = np.random.default_rng(0).standard_normal((40, 6)).astype(np.float32)
IDS = [f"doc {row}" for row in range(40)]
VISIT = "import sqlite3; s = sqlite3.connect({!r}); s.execute('SELECT * FROM items'); s.close()"

posix = pytest.mark.skipif(os.name != "posix", reason="Windows moves no file that is open")


def fill(folder, tenants="ab"):
    with alsh.Collection.open(folder) as docs:
        docs.upsert(IDS, VECTORS, metadata=[{"tenant": one} for one in tenants * 20])
    return folder


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path / "docs")


def ids_in(folder):
    with alsh.Collection.open(folder, read_only=True) as docs:
        return docs.ids


def of_tenant(docs):
    return sorted(docs.search(VECTORS[0], 99, where={"tenant": "a"}).ids)


@posix
@pytest.mark.parametrize("guarded", [True, False])
def test_writes_outlast_a_copy_and_another_programs_visit(folder, tmp_path, guarded, monkeypatch):
    if not guarded:  # as on a system whose locks give no help
        monkeypatch.setattr(guards, "_share", lambda descriptor, span: None)
    with alsh.Collection.open(folder) as docs:
        docs.upsert("before", VECTORS[0])
        shutil.copytree(folder, tmp_path / "copy")
        run_python(VISIT.format(str(folder / "collection.sqlite")))
        assert (folder / "collection.sqlite-wal").exists() or not guarded
        docs.upsert("after", VECTORS[0])
        shutil.copytree(folder, tmp_path / "as a kill would leave it")
    assert ids_in(tmp_path / "as a kill would leave it") == sorted([*IDS, "before", "after"])


@posix
@pytest.mark.parametrize("how", ["folder", "file", "bytes", "sqlite"])
def test_a_reader_follows_a_swap_to_the_same_position(folder, tmp_path, how):
    other, name = fill(tmp_path / "other", "ba"), "collection.sqlite"
    with alsh.Collection.open(folder, read_only=True) as reader:
        assert of_tenant(reader) == sorted(IDS[::2])
        shutil.copy(next(other.glob("*.alsh")), folder)
        if how == "folder":
            folder.rename(tmp_path / "old")
            other.rename(folder)
        elif how == "sqlite":
            source, target = sqlite3.connect(other / name), sqlite3.connect(folder / name)
            with closing(source), closing(target):
                source.backup(target)
        else:
            (os.replace if how == "file" else shutil.copy)(other / name, folder / name)
        assert of_tenant(reader) == sorted(IDS[1::2])


def test_a_writer_refuses_a_database_that_was_restored_under_it(folder, tmp_path):
    other = fill(tmp_path / "other", "ba")
    with alsh.Collection.open(folder) as docs:
        hits = docs.search(VECTORS[0], where={"tenant": "a"})
        unread = docs.search(VECTORS[0], where={"tenant": "a"})
        source, target = (sqlite3.connect(one / "collection.sqlite") for one in (other, folder))
        with closing(source), closing(target):
            source.backup(target)
        assert hits.metadata == [{"tenant": "a"}] * 10
        for call in (lambda: docs.delete(IDS[0])), docs.get, (lambda: unread.metadata):
            with pytest.raises(OSError, match="another program|was not read"):
                call()
    assert (folder / "collection.sqlite").exists()


@posix
def test_a_stale_writer_leaves_the_new_collection_alone(folder):
    stale = alsh.Collection.open(folder)
    stale.delete(IDS[0])
    shutil.rmtree(folder)
    with alsh.Collection.open(folder) as docs:
        docs.upsert("new", VECTORS[0])
        with pytest.raises(OSError, match="moved, replaced or deleted"):
            stale.upsert("lost", VECTORS[0])
        before = sorted(folder.iterdir())
        stale.close()
        assert sorted(folder.iterdir()) == before and ids_in(folder) == ["new"]


@forking
def test_a_commit_that_was_never_announced_does_not_turn_up_under_the_next_writer(folder):
    def die_before_announcing():
        docs = alsh.Collection.open(folder)
        docs.upsert("acknowledged", VECTORS[0])
        header = (index := folder / "collection.sqlite-shm").read_bytes()[:96]
        docs.upsert("in doubt", VECTORS[0])
        with open(index, "r+b") as file:
            file.write(header)
        os._exit(0)

    def visit():  # which keeps the log's index alive meanwhile
        with closing(sqlite3.connect(folder / "collection.sqlite")) as sqlite:
            sqlite.execute("SELECT * FROM items").fetchall()
            came.set()
            assert opened.wait(PATIENCE)
            os._exit(0)

    context = multiprocessing.get_context("fork")
    came, opened = context.Event(), context.Event()
    (visitor := context.Process(target=visit)).start()
    assert came.wait(PATIENCE) and succeeds_in_a_fork(die_before_announcing)
    with alsh.Collection.open(folder) as docs:
        opened.set()
        visitor.join()
        assert succeeds_in_a_fork(docs.get)  # after which the writer connects again
        docs.upsert("later", VECTORS[0])
        assert docs.get().ids == sorted([*IDS, "acknowledged", "later"])


def test_a_long_read_holds_up_nothing_but_the_erasing(folder, monkeypatch):
    monkeypatch.setattr(writer, "PATIENCE", 0.01)
    with closing(sqlite3.connect(folder / "collection.sqlite", isolation_level=None)) as other:
        other.execute("BEGIN")
        other.execute("SELECT * FROM items").fetchall()
        with alsh.Collection.open(folder) as docs:
            docs.upsert("new", VECTORS[0] + 1)
        with pytest.raises(TimeoutError, match="long read"), alsh.Collection.open(folder) as docs:
            docs.delete(IDS[3])
    alsh.Collection.open(folder).close()
    assert not any(VECTORS[3].tobytes() in path.read_bytes() for path in folder.iterdir())


@forking
@pytest.mark.parametrize("left_out", ["nothing", "*-shm", "closed"])
def test_a_folder_that_cannot_be_written_opens(folder, tmp_path_factory, left_out):
    def read():
        os.chdir(copy)
        if os.getuid() == 0:
            os.chroot(copy)  # as other users cannot enter the folders above
            os.setuid(65534)
        with alsh.Collection.open(".", read_only=True) as reader:
            assert reader.get().ids == sorted([*IDS, "new"])
            assert of_tenant(reader) == sorted(IDS[::2])

    copy = tmp_path_factory.mktemp("frozen")
    with alsh.Collection.open(folder) as docs:
        docs.upsert("new", VECTORS[0])
        if left_out == "closed":
            docs.close()
        shutil.copytree(folder, copy, dirs_exist_ok=True, ignore=shutil.ignore_patterns(left_out))
    with alsh.Collection.open(folder, read_only=True) as docs:  # which loads all the code
        of_tenant(docs), docs.get()
    for path in copy.iterdir():
        path.chmod(0o444)
    copy.chmod(0o555)
    assert succeeds_in_a_fork(read)


def test_a_backup_has_what_is_committed_and_nothing_that_was_deleted(folder, tmp_path):
    with alsh.Collection.open(folder) as docs:
        docs.delete(IDS[3])
        with docs.transaction():
            docs.delete(IDS[4])
            docs.backup(backup := tmp_path / "backups" / "first")
        with pytest.raises(FileExistsError, match="an empty one"):
            docs.backup(backup)
    assert ids_in(backup) == sorted({*IDS} - {IDS[3]})
    assert not any(VECTORS[3].tobytes() in path.read_bytes() for path in backup.iterdir())


def test_a_dropped_writer_lets_the_next_in_and_its_hits_stay(folder):
    hits = alsh.Collection.open(folder).search(VECTORS[1], 1)
    with alsh.Collection.open(folder) as docs:
        docs.delete(IDS)
    assert hits.metadata == [{"tenant": "b"}]


@pytest.mark.parametrize("where", ["writer", "reader", "memory"])
@pytest.mark.parametrize("held", [(alsh.Index, "add"), (Database, "insert"), (alsh.Index, "save")])
def test_a_search_does_not_wait_for_a_write(folder, where, held, monkeypatch):
    inside, go, original = threading.Event(), threading.Event(), getattr(*held)

    def slowly(*arguments, **options):
        inside.set()
        assert go.wait(PATIENCE)
        return original(*arguments, **options)

    monkeypatch.setattr(writer, "_MIN_UNSAVED", 0)
    with (
        alsh.Collection.open(None if where == "memory" else folder) as docs,
        alsh.Collection.open(folder, read_only=True) as reader,
        ThreadPoolExecutor(1) as pool,
    ):
        docs.upsert(IDS, VECTORS, metadata=[{"tenant": one} for one in "ab" * 20])
        searched = reader if where == "reader" else docs
        of_tenant(searched)
        monkeypatch.setattr(*held, slowly)
        write = pool.submit(docs.upsert, IDS, VECTORS, metadata=[{"tenant": "a"}] * 40)
        write.add_done_callback(lambda _: inside.set())
        assert inside.wait(PATIENCE)
        hits = searched.search(VECTORS[0], 99, where={"tenant": "a"})
        assert hits.metadata == [{"tenant": "a"}] * (40 if held[1] == "save" else 20)
        go.set()
        write.result()
        monkeypatch.undo()


def test_a_reader_leaves_its_refits_to_the_background(tmp_path, monkeypatch):
    def fit(settings, vectors, *others):
        if len(vectors):
            threads.add(threading.current_thread())
        return original(settings, vectors, *others)

    threads, original = set(), fit_index
    with (
        alsh.Collection.open(tmp_path) as docs,
        alsh.Collection.open(tmp_path, read_only=True) as reader,
    ):
        docs.upsert(map(str, range(4200)), np.random.default_rng(0).random((4200, 6)))
        for name, module in list(sys.modules.items()):
            if name.startswith("alsh.") and vars(module).get("fit_index") is original:
                monkeypatch.setattr(module, "fit_index", fit)
        assert len(reader.search(VECTORS[0]).ids) == 10
        assert threading.current_thread() not in threads
        reader._replica.settled.index.wait()
        assert threads


@forking
@pytest.mark.parametrize("on_disk", [True, False])
def test_a_fork_does_not_wait_for_another_threads_transaction(folder, on_disk):
    def child():
        assert docs.get().ids == sorted(IDS) == sorted(docs.search(VECTORS[0], 99).ids)

    def write():
        with docs.transaction():
            docs.upsert("new", VECTORS[0])
            assert docs.delete(IDS[1:]) == 39 and len(docs.get().ids) == 2
            meeting.wait(PATIENCE)
            meeting.wait(PATIENCE)

    meeting = threading.Barrier(2)
    with alsh.Collection.open(folder if on_disk else None) as docs, ThreadPoolExecutor(1) as pool:
        docs.upsert(IDS, VECTORS)
        done = pool.submit(write)
        meeting.wait(PATIENCE)
        assert succeeds_in_a_fork(child)
        meeting.wait(PATIENCE)
        done.result()
        assert docs.get().ids == [IDS[0], "new"]


@forking
@pytest.mark.parametrize("first", ["alsh.collection.connection", "alsh.kernels.jit"])
def test_forks_beside_large_writes_do_not_hang_whatever_is_imported_first(tmp_path, first):
    run_python(f"""
import {first}, os, threading, numpy, alsh
def write():
    with alsh.Collection.open({str(tmp_path)!r}) as docs:
        for _ in range(3):
            docs.upsert(map(str, range(2100)), numpy.ones((2100, 2)))
(writer := threading.Thread(target=write)).start()
while writer.is_alive():
    os.waitpid(os.fork() or os._exit(0), 0)
assert len(alsh.Collection.open({str(tmp_path)!r})) == 2100
""")


@posix
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_anywhere_leaves_a_transaction_undone_or_complete(folder):
    def version(one):
        (only,) = {item.get("step") for item in one.search(VECTORS[0], 99).metadata}
        return only

    kept, undone = [], 0
    with alsh.Collection.open(folder) as docs, ThreadPoolExecutor(1) as pool:
        docs.delete(IDS[2:])
        for step in itertools.count():
            before = version(docs)
            try:
                with signalling(step, signal.default_int_handler), docs.transaction():
                    docs.upsert(IDS[0], VECTORS[0], metadata={"step": step})
                    docs.update(IDS[1], metadata={"step": step})
            except KeyboardInterrupt:
                kept.append(sys.exc_info())  # as an interactive session does
            else:
                if step > len(kept) + 20:  # more than Python ignored, in finalizers
                    break
            undone += (now := version(docs)) == before
            assert now in (before, step) and len(docs) == 2
            pool.submit(docs.update, where={}, metadata={"step": -step}).result(PATIENCE)
    assert 0 < undone < len(kept)


@posix
def test_a_signal_handler_is_refused_or_served_but_never_hangs(folder):
    def handler(number, frame):
        for call in docs.__len__, (lambda: docs.upsert(str(step), VECTORS[0])):
            with suppress(RuntimeError):
                call()
                served.add(step)

    served = set()
    with alsh.Collection.open(folder) as docs:
        for step in range(0, 300, 3):
            with signalling(step, handler):
                docs.upsert(IDS[0], VECTORS[0])
                docs.search(VECTORS[0])
    assert 0 < len(served) < 100 and set(ids_in(folder)) == {*IDS, *map(str, served)}
