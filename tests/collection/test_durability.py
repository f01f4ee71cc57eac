"""Kills, damage, full disks, forks and other processes lose nothing that was acknowledged."""

import errno
import io
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest

import alsh
from alsh.collection import database, writer
from bench.collection_kills import Machine, survive_kills
from tests.support.processes import forking, succeeds_in_a_fork

VECTORS = np.random.default_rng(0).standard_normal((40, 6)).astype(np.float32)
IDS = [f"doc {row}" for row in range(40)]


def fill(folder, vectors=VECTORS):
    with alsh.Collection.open(folder) as docs:
        docs.upsert(IDS, vectors, metadata=[{"row": row} for row in range(40)])
    return folder


@pytest.fixture
def folder(tmp_path):
    return fill(tmp_path / "docs")


def snapshot(folder):
    (path,) = folder.glob("*.alsh")
    return path


def finds_all(docs):
    return docs.search(VECTORS, 1).ids == [[id] for id in IDS]


def execute(folder, sql):
    with closing(sqlite3.connect(folder / "collection.sqlite", isolation_level=None)) as sqlite:
        sqlite.execute(sql)


def pragma(docs, text):
    return docs._connections.write(lambda database: database.rows(f"PRAGMA {text}")[0][0])


@forking
def test_kills_lose_nothing(tmp_path):
    assert survive_kills(tmp_path, kills=6)["searches"] > 0


@forking
def test_no_trouble_loses_a_write_or_shows_a_barred_item(tmp_path):
    machine = Machine(tmp_path, seed=1)
    machine.run(48, plain=0)
    machine.close()
    assert machine.events.keys() == set(Machine.TROUBLES) and machine.model


def test_commits_are_synced_to_the_disk(folder):
    with alsh.Collection.open(folder) as docs:
        names = "journal_mode", "synchronous", "fullfsync"
        assert [pragma(docs, name) for name in names] == ["wal", 2, 1]


@pytest.mark.filterwarnings("error::UserWarning")
def test_opening_builds_nothing_and_reading_changes_nothing(folder, monkeypatch):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    monkeypatch.delattr(alsh.Index, "build")
    with alsh.Collection.open(folder, read_only=True) as docs:
        assert finds_all(docs)
        assert before == {path: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("harm", ["missing", "cut", "flipped", "another's"])
def test_a_bad_snapshot_is_rebuilt(folder, tmp_path, harm):
    path = snapshot(folder)
    data = path.read_bytes()
    path.unlink()
    if harm == "another's":
        shutil.copy(snapshot(fill(tmp_path / "other", -VECTORS)), path)
    elif harm != "missing":
        row = VECTORS[7].tobytes()
        path.write_bytes(data[:-9] if harm == "cut" else data.replace(row, row[::-1]))
    for read_only in True, False:
        with pytest.warns(UserWarning, match="building the index again"):
            docs = alsh.Collection.open(folder, read_only=read_only)
        with docs:
            assert finds_all(docs)
    with alsh.Collection.open(folder) as docs:  # the writer has saved a new one, so no warning
        assert finds_all(docs)


def test_a_restored_database_does_not_take_a_later_snapshot(folder, tmp_path):
    shutil.copy(folder / "collection.sqlite", tmp_path / "backup")
    fill(folder, -VECTORS)
    shutil.copy(tmp_path / "backup", folder / "collection.sqlite")
    with pytest.warns(UserWarning, match="again"), alsh.Collection.open(folder) as docs:
        assert finds_all(docs)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (b"", "is missing or empty"),
        (b"text" * 999, "is damaged: file is not a database"),
        ("PRAGMA user_version = 3", "has format version 3, .* upgrade alsh"),
        ("PRAGMA application_id = 1", "another program's database"),
        ("DROP TABLE commits", "is damaged: it has no table 'commits'"),
        ("UPDATE vectors SET vector = x'00'", "is damaged: a vector has the wrong length"),
        ("DELETE FROM vectors WHERE number = 3", "is damaged: it has items without a vector"),
    ],
)
def test_a_bad_database_is_refused(folder, harm, message):
    if isinstance(harm, bytes):
        (folder / "collection.sqlite").write_bytes(harm)
    else:
        execute(folder, "UPDATE settings SET snapshot = NULL")
        execute(folder, harm)
    for read_only in True, False, False:  # a writer that failed must not keep the next one out
        with pytest.raises(ValueError, match=message):
            alsh.Collection.open(folder, read_only=read_only)


def flip(path, trace):
    data = bytearray(path.read_bytes())
    data[data.index(trace) + 1] ^= 1
    path.write_bytes(data)


@pytest.mark.filterwarnings("ignore:building the index again")
@pytest.mark.parametrize(
    ("file", "trace", "message"),
    [
        ("collection.sqlite", VECTORS[7].tobytes(), "item 'doc 7' is not as it was written"),
        ("collection.sqlite", b'"row":7,', "item 'doc 7' is not as it was written"),
        ("collection.sqlite", b"quince", "index of words"),
        ("index-*", VECTORS[7].tobytes(), "delete it, and it will be built again"),
    ],
    ids=["vector", "metadata", "word", "snapshot"],
)
def test_verify_finds_a_flipped_bit(tmp_path, file, trace, message):
    with alsh.Collection.open(tmp_path, text_key="text") as docs:
        docs.upsert(IDS, VECTORS, metadata=[{"row": row, "text": "QUINCE"} for row in range(40)])
        docs.verify()
    flip(next(tmp_path.glob(file)), trace)
    with alsh.Collection.open(tmp_path, read_only=True, mmap=True) as docs:
        with pytest.raises(ValueError, match=message):
            docs.verify()
        if "item" in message:
            with pytest.raises(ValueError, match=message):
                docs.get(IDS)


def test_an_error_of_sql_is_not_called_damage(folder):
    with alsh.Collection.open(folder) as docs, pytest.raises(OSError, match="syntax error"):
        pragma(docs, "(")


def test_a_full_disk_fails_the_whole_write(folder):
    with alsh.Collection.open(folder) as docs:
        pragma(docs, "max_page_count = 1")
        with pytest.raises(OSError, match="disk is full"):
            docs.upsert(IDS, -VECTORS, metadata=[{"text": "x" * 9000}] * 40)
        assert finds_all(docs) and docs.get(IDS[3]).metadata == {"row": 3}


def test_a_write_stands_though_its_snapshot_fails(folder, monkeypatch):
    def refuse(index, path):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(alsh.Index, "save", refuse)
    monkeypatch.setattr(writer, "_MIN_UNSAVED", 0)
    with pytest.warns(UserWarning, match="No space left"), alsh.Collection.open(folder) as docs:
        docs.delete(IDS[1:])
    monkeypatch.undo()
    with alsh.Collection.open(folder) as docs:
        assert docs.search(VECTORS[5]).ids == IDS[:1]


def test_a_write_that_is_interrupted_after_its_commit_shows_whole(folder, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with alsh.Collection.open(folder) as docs:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(alsh.Index, "remove", interrupt)
            docs.upsert(IDS[0], -VECTORS[0])
        ids = docs.search(VECTORS[0], 99).ids
        assert (len(ids), ids[-1]) == (40, IDS[0])


def test_a_reader_that_is_far_behind_starts_again(folder, monkeypatch):
    monkeypatch.setattr(database, "KEPT_CHANGES", 2)
    with alsh.Collection.open(folder, read_only=True) as reader:
        assert len(reader.search(VECTORS[0], where={"row": {"$lt": 9}}).ids) == 9
        with alsh.Collection.open(folder) as docs:
            for first in 1, 10:
                docs.delete(IDS[first : first + 10])
        assert reader.search(VECTORS[0], where={"row": {"$lt": 9}}).ids == IDS[:1]


@forking
def test_a_forked_child_reads_and_cannot_write(folder):
    def child():
        assert finds_all(docs)
        with pytest.raises(io.UnsupportedOperation, match="a fork"):
            docs.delete(IDS[0])
        docs.close()
        with pytest.raises(BlockingIOError, match="open for writing already"):
            alsh.Collection.open(folder)

    with alsh.Collection.open(folder) as docs:
        assert finds_all(docs)
        assert succeeds_in_a_fork(child) and succeeds_in_a_fork(child)
        assert docs.delete(IDS[0]) == 1
