"""The calls of a collection, what they refuse, and threads."""

import datetime
import io
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import alsh
from alsh.collection import inputs
from alsh.collection.database import Database


@pytest.fixture
def docs(tmp_path):
    with alsh.Collection.open(tmp_path, metric="ip") as docs:
        docs.upsert(["a", "b"], [[1, 0], [0, 2]], metadata=[{"n": 1}, None])
        yield docs


def test_it_starts_empty_and_learns_its_dimensions(tmp_path):
    with alsh.Collection.open(tmp_path / "new?#%" / "docs") as docs:
        assert (len(docs), docs.dimensions, docs.metric) == (0, None, "cosine")
        assert docs.search([1, 2, 3], where={"a": 1}).ids == []
        assert docs.search(np.ones((2, 5))).metadata == [[], []]
        docs.upsert([], [])
        docs.upsert("a", [3, 4], metadata={"n": np.int64(1), "pair": (1, 2)})
        assert "1 items, 2 dimensions" in repr(docs)
        id, vector, metadata = docs.get("a")
        assert (id, vector.tolist(), metadata) == ("a", [3, 4], {"n": 1, "pair": [1, 2]})


def test_a_batch_has_a_row_for_each_query(docs):
    hits = docs.search([[1, 0], [0, 1]], 5)
    assert (hits.ids, hits.scores.tolist()) == ([["a", "b"], ["b", "a"]], [[1, 0], [2, 0]])
    assert hits.metadata == [[{"n": 1}, {}], [{}, {"n": 1}]]
    assert docs.search(np.empty((0, 2))).ids == []


def test_hits_keep_the_metadata_of_their_search(docs):
    replaced, pickled = docs.search([1, 0], 1), pickle.dumps(docs.search([1, 0], 1))
    docs.upsert("a", [1, 0], metadata={"n": 2})
    closed = docs.search([1, 0], 1)
    docs.close()
    assert replaced.metadata == pickle.loads(pickled).metadata == [{"n": 1}]
    assert closed.metadata == [{"n": 2}]


def test_a_key_is_read_once_and_then_only_from_new_items(docs, monkeypatch):
    read, held = [], Database.held
    monkeypatch.setattr(Database, "held", lambda *given: read.append(len(given[2])) or held(*given))
    assert (
        docs.search([1, 1], where={"n": 1}).ids == docs.search([1, 1], where={"n": {"$lt": 2}}).ids
    )
    docs.upsert("b", [0, 2], metadata={"n": 1})
    assert docs.search([1, 1], where={"n": 1}).ids == ["b", "a"]
    assert read == [2, 1]


def test_an_update_may_differ_for_each_id(docs):
    assert docs.update(["b", "z", "a"], metadata=[{"m": {"x": 1}}, {}, {"n": None}]) == 2
    assert docs.get(["a", "b"]).metadata == [{}, {"m": {"x": 1}}]
    with pytest.raises(ValueError, match="'m.x', which is nested in the metadata of 'b'"):
        docs.update(["a", "b"], metadata={"m.x": 2})


def test_a_transaction_copies_its_vectors_and_outlives_a_refused_call(docs):
    buffer = np.ones(2, np.float32)
    with docs.transaction():
        docs.upsert("c", buffer)
        buffer[:] = 7
        for call, error in (docs.close, RuntimeError), (lambda: docs.upsert("d", [1]), ValueError):
            with pytest.raises(error):
                call()
    assert docs.get("c").vectors.tolist() == [1, 1] and len(docs) == 3


def test_one_in_memory_makes_no_file_but_can_be_backed_up(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with alsh.Collection.open() as docs:
        docs.upsert("a", [1, 0], metadata={"n": 1})
        assert "in memory: 1 items" in repr(docs) and not list(tmp_path.iterdir())
        docs.backup("saved")
    with alsh.Collection.open("saved", read_only=True) as docs:
        assert docs.search([1, 1]).metadata == [{"n": 1}]


def test_the_index_takes_whatever_the_collection_does(tmp_path):
    with alsh.Collection.open(tmp_path) as docs:
        docs.upsert("a", np.full(inputs.MAX_DIMENSIONS, inputs.MAX_VALUE))
        docs.upsert("b" * inputs.MAX_ID_LENGTH, np.zeros(inputs.MAX_DIMENSIONS))
        assert docs.search(np.ones(inputs.MAX_DIMENSIONS), 1).ids == ["a"]


ENDLESS = []
ENDLESS.append(ENDLESS)
MULTIPLYING = ["x" * 100] * 100
for _ in range(20):
    MULTIPLYING = [MULTIPLYING] * 100


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"ids": ["a", 7]}, TypeError, "ids has 7 in row 1; expected strings"),
        ({"ids": ["a", ""]}, ValueError, "1 to 1,024 characters"),
        ({"ids": ["a", "c" * 1025]}, ValueError, "1 to 1,024 characters"),
        ({"ids": ["a", "\udc80"]}, ValueError, "valid Unicode"),
        ({"ids": ["a", "a"]}, ValueError, "repeats 'a' in row 1"),
        ({"ids": {"a", "c"}}, TypeError, "no order"),
        ({"ids": "ac"}, ValueError, "has 1 ids; expected 2"),
        ({"ids": None}, TypeError, "ids is None"),
        ({"vectors": [[1, 1], [1, np.nan]]}, ValueError, "nan in row 1, column 1"),
        ({"vectors": [[1, 1], [-1e17, 1]]}, ValueError, "row 1, column 0; expected values of at"),
        ({"vectors": [[1, 1, 1]] * 2}, ValueError, "width 3; expected 2"),
        ({"vectors": [[1, 1], [1]]}, ValueError, "ragged"),
        ({"metadata": [{}]}, ValueError, "has 1 entries; expected 2"),
        ({"metadata": [{}, "text"]}, TypeError, r"metadata\[1\] is 'text'; expected a dict"),
        (
            {"metadata": [{}, {"on": [datetime.timedelta(1)]}]},
            TypeError,
            r"\['on'\]\[0\] is of type timedelta",
        ),
        ({"metadata": [{}, {"x": np.inf}]}, ValueError, "finite"),
        ({"metadata": [{}, {"x": 10**5000}]}, ValueError, "over 64 bits"),
        ({"metadata": [{}, {"x": {1: 2}}]}, TypeError, "has the key 1"),
        ({"metadata": [{}, {"x": ENDLESS}]}, ValueError, "32 levels"),
        ({"metadata": [{}, {"x": "表" * 400_000}]}, ValueError, "1,048,576 bytes"),
        ({"metadata": [{}, {"x": MULTIPLYING}]}, ValueError, "too large"),
    ],
)
def test_a_bad_write_changes_nothing(docs, change, error, message):
    with pytest.raises(error, match=message):
        docs.upsert(**{"ids": ["a", "c"], "vectors": [[5, 5], [6, 6]]} | change)
    hits = docs.search([1, 1])
    assert (hits.ids, hits.scores.tolist(), hits.metadata) == (["b", "a"], [2, 1], [{}, {"n": 1}])


def test_other_mistakes(docs, tmp_path):
    assert 1 not in docs and "\ud800" not in docs
    (tmp_path / "file").touch()
    reader = alsh.Collection.open(tmp_path, read_only=True)
    for call, error, message in [
        (lambda: docs.get(["a", "z"]), KeyError, "'z' in row 1"),
        (lambda: docs.delete(["a", 1]), TypeError, "expected strings"),
        (lambda: docs.delete({"n": 1}), TypeError, "passed as where="),
        (lambda: docs.delete(), TypeError, "and so is where"),
        (lambda: docs.delete(where={}), ValueError, "where is empty"),
        (lambda: docs.delete(where={"$or": [{"n": 1}, {}]}), ValueError, "is empty"),
        (lambda: docs.update(where={"n": 1}, metadata=[{}]), TypeError, "one for each id"),
        (lambda: docs.update(["a", "b"], metadata=[{}]), ValueError, "expected 2"),
        (lambda: docs.get(limit=-1), ValueError, "limit is -1"),
        (lambda: docs.get(after=3), TypeError, "after is 3"),
        (lambda: docs.tune([]), ValueError, "no rows"),
        (lambda: docs.open(read_only=True), ValueError, "folder is None"),
        (lambda: docs.open(store="int4"), ValueError, "store is 'int4'"),
        (lambda: reader.transaction(), io.UnsupportedOperation, "reading only"),
        (lambda: docs.search([1, 2, 3]), ValueError, "width 3"),
        (lambda: pickle.dumps(docs), TypeError, "open its folder"),
        (lambda: reader.delete("a"), io.UnsupportedOperation, "reading only"),
        (lambda: alsh.Collection(tmp_path), TypeError, "Collection.open"),
        (lambda: docs.open(tmp_path), BlockingIOError, "open for writing already"),
        (lambda: docs.open(tmp_path, read_only=True, metric="l2"), ValueError, "expected 'ip'"),
        (lambda: docs.open(tmp_path, read_only=True, dimensions=3), ValueError, "expected 2"),
        (lambda: docs.open(tmp_path / "no", read_only=True), FileNotFoundError, "no collection"),
        (lambda: docs.open(tmp_path / "no", dimensions=8193), ValueError, "at most 8,192"),
        (lambda: docs.open(tmp_path / "file"), NotADirectoryError, "is a file"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert len(docs) == 2 and not (tmp_path / "no").exists()
    for one in reader, docs:
        one.close()
        for call in (
            one.__len__,
            lambda one=one: one.search([1, 1]),
            lambda one=one: one.delete("a"),
        ):
            with pytest.raises(ValueError, match="is closed"):
                call()


@pytest.mark.parametrize("read_only", [False, True])
def test_threads_see_each_write_whole(tmp_path, read_only):
    ids, done = list("abcd"), threading.Event()

    def write(version):
        metadata = [{"version": version, "all": True}] * 4
        with writer.transaction():
            writer.upsert(ids[:3], np.full((3, 1), version), metadata=metadata[:3])
            writer.upsert(ids[3], [version], metadata=metadata[3])

    def search(where):
        while not done.is_set():
            hits = docs.search(np.ones(1, np.float32), where=where)
            assert sorted(hits.ids) == ids
            assert len({*hits.scores.tolist(), *(one["version"] for one in hits.metadata)}) == 1

    interval = sys.getswitchinterval()
    with alsh.Collection.open(tmp_path, metric="ip") as writer, ThreadPoolExecutor(4) as pool:
        write(0)
        with alsh.Collection.open(tmp_path, read_only=True) as reader:
            docs = reader if read_only else writer
            searches = [pool.submit(search, where) for where in (None, {"all": True})]
            try:
                sys.setswitchinterval(1e-5)
                list(pool.map(write, range(1, 40)))
            finally:
                sys.setswitchinterval(interval)
                done.set()
            for one in searches:
                one.result()
