"""Words, groups, a `where` for each query, and all that a collection takes from `Index`."""

import numpy as np
import pandas as pd
import pytest

import alsh
from alsh.collection import replica, writer
from alsh.support.buffers import is_on_disk
from alsh.synthetic import synthetic_workload
from tests.index.helpers import recall_of, scanning
from tests.support.processes import PATIENCE

TEXTS = [
    "Fit seal XK-137 to the pump",
    "XK 200 has 137 parts",
    "Crème brûlée AND NOT near",
    "水泵的密封",
    ['a "quoted"', "list\0of"],
    4711,
]


@pytest.fixture(scope="module")
def texts():
    with alsh.Collection.open(text_key="body.text") as docs:
        metadata = [{"body": {"text": text}} for text in TEXTS]
        docs.upsert(list("012345"), np.eye(6), metadata=metadata)
        yield docs


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("xk-137", "0"),
        ("XK", "01"),
        ("CREME", "2"),
        ("NOT pump", "02"),
        ("密封", "3"),
        ("封密", ""),
        ('"quoted of\0', "4"),
        ("4711?", "5"),
        ("pum* text:pump NEAR(seal ^xk-1 ') --", ""),
        ('" "" - ', ""),
        ("", ""),
    ],
)
def test_a_text_is_only_words_to_find(texts, text, found):
    assert sorted(texts.search(text=text).ids) == list(found)


def test_each_query_may_have_its_own_words_and_where(texts):
    hits = texts.search(text=["pump", "xk", "none"])
    assert list(map(sorted, hits.ids)) == [["0"], ["0", "1"], []]
    assert list(map(len, hits.scores)) == list(map(len, hits.metadata)) == [1, 2, 0]
    hits = texts.search(np.eye(6)[:2], 2, text="4711", where=[None, {"body.text": 4711}])
    assert hits.ids == [["5", "0"], ["5"]] and hits.scores[1].tolist() == pytest.approx([2 / 61])


def test_mistakes_in_a_search_are_named(texts):
    for arguments, error, message in [
        ({}, TypeError, "and so is text"),
        ({"queries": "pump"}, TypeError, "pass words as text="),
        ({"text": 3}, TypeError, "text is 3"),
        ({"text": "\ud800"}, ValueError, "valid Unicode"),
        ({"text": " ".join(map(str, range(1025)))}, ValueError, "at most 1,024"),
        ({"text": "a", "k": 0}, ValueError, "k is 0"),
        ({"text": "a", "group_by": ["file"]}, TypeError, "group_by is"),
        ({"queries": np.eye(6), "text": ["a"]}, ValueError, "text has 1 entries; expected 6"),
        ({"queries": np.eye(6), "where": []}, ValueError, "where has 0 entries; expected 6"),
        ({"queries": [1, 2], "text": "a"}, ValueError, "width 2; expected 6"),
    ]:
        with pytest.raises(error, match=message):
            texts.search(**arguments)
    assert texts.search(text=" ".join(map(str, range(1024)))).ids == ["1", "0"]
    with pytest.raises(ValueError, match="text_key="):
        alsh.Collection.open().search(text="a")


@pytest.mark.parametrize("metric", ["ip", "l2"])
def test_groups_are_found_behind_a_large_one(metric):
    files = ["large"] * 500 + [None, None, ["a"], ["a"], True, 1, 1.0]
    lengths = np.arange(len(files), 0, -1)[:, None]
    with alsh.Collection.open(metric=metric, text_key="text") as docs:
        metadata = [{"file": file, "text": "word"} for file in files]
        docs.upsert(map(str, range(len(files))), lengths, metadata=metadata)
        for queries, text in ([999], None), (None, "word"), ([999], "word"):
            hits = docs.search(queries, 9, text=text, group_by="file")
            assert hits.ids == ["0", "500", "501", "502", "504", "505"]


def test_a_frames_columns_are_matched_by_name_after_a_reopening(tmp_path):
    frame = pd.DataFrame(np.eye(3), columns=list("abc"))
    with alsh.Collection.open(tmp_path) as docs:
        docs.upsert(list("ab"), frame[:2])
    with alsh.Collection.open(tmp_path) as docs:
        docs.upsert("c", frame[list("cab")].iloc[2])
        assert docs.get("c").vectors.tolist() == [0, 0, 1] and docs.columns == list("abc")
        for options in {}, {"group_by": "none"}:
            assert docs.search(frame[list("cba")], 1, **options).ids == [["a"], ["b"], ["c"]]
        with pytest.raises(ValueError, match="in another place"):
            docs.search(frame.set_axis(list("bax"), axis=1))


def test_settings_are_saved_and_only_a_writer_changes_them(tmp_path):
    with alsh.Collection.open(tmp_path, store="float16", text_key="a") as docs:
        docs.upsert("x", [0.1, 1], metadata={"a": "fig", "b": "pear"})
        with pytest.raises(ValueError, match="float16"):
            docs.upsert("y", [1e9, 1])
    with alsh.Collection.open(tmp_path, read_only=True) as reader:
        assert (reader.store, reader.text_key, reader.ids) == ("float16", "a", ["x"])
        with pytest.raises(ValueError, match="open it for writing to change"):
            alsh.Collection.open(tmp_path, read_only=True, store="int8")
        alsh.Collection.open(tmp_path, store="int8", text_key="b").close()
        assert reader.search(text="fig pear").ids == ["x"] and not reader.search(text="fig").ids
        assert reader._replica.settled.index.store == "int8"
        assert reader.get("x").vectors.tolist() == np.float32([0.1, 1]).tolist()


@pytest.mark.parametrize("mmap", [False, True])
def test_a_large_one_keeps_its_recall_its_filters_and_its_sample(tmp_path, mmap):
    data = synthetic_workload(9000, 16, queries=60, sample=300)
    ids, shares = np.arange(9000).astype(str), np.random.default_rng(0).random(9000)
    metadata = [{"share": share} for share in shares]
    with alsh.Collection.open(tmp_path, metric="ip", mmap=mmap) as docs:
        for start in range(0, 9000, 3000):
            some = slice(start, start + 3000)
            docs.upsert(ids[some], data.items[some], metadata=metadata[some])
        docs.tune(data.sample)
        docs.delete(ids[::9])
    shares[::9] = 1
    with alsh.Collection.open(tmp_path, read_only=True, mmap=mmap) as docs:
        index = docs._replica.settled.index
        assert index.bits and is_on_disk(index._state.table.store.array) == mmap
        assert len(index._state.settings.sample) == 300
        for share in 0.005, 0.3, 1:
            where = {"share": {"$lt": share}}
            scores = np.where(shares < share, data.queries @ data.items.T, -np.inf)
            best = np.argsort(-scores)[:, :10].astype(str)
            found = docs.search(data.queries, where=where).ids
            recall = np.mean([np.isin(*pair) for pair in zip(best, found, strict=True)])
            assert recall >= 0.93 and (shares[np.array(found, int)] < share).all()
            assert docs.measure_recall(data.queries, where=where) == pytest.approx(recall, abs=0.01)


def test_a_certified_one_stays_so_through_writes_and_reopening(tmp_path):
    data, ids = synthetic_workload(6000, 16, queries=200, sample=0), np.arange(6000).astype(str)
    metadata = [{"odd": row % 2} for row in range(6000)]
    with alsh.Collection.open(tmp_path, metric="ip", certified=True) as docs:
        docs.upsert(ids[:5700], data.items[:5700], metadata=metadata[:5700])
        docs.upsert(ids[5700:], data.items[5700:], metadata=metadata[5700:])
    scores = np.where(np.arange(6000) % 2, data.queries @ data.items.T, -np.inf)
    with alsh.Collection.open(tmp_path, read_only=True) as reader, scanning() as scans:
        index = reader._replica.settled.index
        assert reader.certified and index.certified and index.bits >= 16
        found = np.array(reader.search(data.queries, where={"odd": 1}, recall=0.99).ids, int)
        assert recall_of(found, scores) >= 0.99 and scans
        with pytest.raises(ValueError, match="certified is False; expected True"):
            alsh.Collection.open(tmp_path, read_only=True, certified=False)
        alsh.Collection.open(tmp_path, certified=False).close()
        assert not reader.certified and not reader._replica.settled.index.certified


@pytest.mark.parametrize("end", ["search", "lull"])
def test_a_bulk_load_is_indexed_only_once_it_is_over(monkeypatch, end):
    monkeypatch.setattr(writer, "_LULL", 1e6)
    vectors, ids = np.random.default_rng(0).standard_normal((9000, 4)), np.arange(9000).astype(str)
    with alsh.Collection.open(metric="l2") as docs:
        for some in np.split(np.arange(9000), 3):
            docs.upsert(ids[some], vectors[some])
        writes = docs._replica.settled.index._writes
        (thread := writes.background._thread).join(0.1)
        assert len(writes.snapshot.state.table) == 3000
        if end == "search":
            assert docs.search(vectors[-1], 1).ids == ["8999"]
        else:
            monkeypatch.setattr(writer, "_LULL", 0.01)
            docs.upsert("last", vectors[0])
        thread.join(PATIENCE)
        assert len(writes.snapshot.state.table) >= 9000


def test_batches_that_are_indexed_in_the_background_are_saved_from_there(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_MIN_UNSAVED", 0)
    vectors = np.random.default_rng(0).standard_normal((replica.PIECE + 2, 4))
    with alsh.Collection.open(tmp_path) as docs:
        docs.upsert(map(str, range(len(vectors) - 3)), vectors[:-3])
        first = set(tmp_path.glob("*.alsh"))
        with docs.transaction():
            docs.upsert(map(str, range(600)), -vectors[:600])
            docs.upsert(list("abc"), vectors[-3:])
            background = docs._writer._background
        if thread := background._thread:
            thread.join()
        assert set(tmp_path.glob("*.alsh")) - first and not docs._replica.unsaved
