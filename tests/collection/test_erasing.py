"""What has gone leaves the folder's bytes, and the folder shrinks."""

import hashlib
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import alsh
from tests.index.helpers import topic

FORMAT_1 = Path(__file__).parents[1] / "releases" / "33148d1" / "collection"
VECTORS = np.random.default_rng(0).standard_normal((6000, 8)).astype(np.float32)
IDS = [f"id-{row}-" for row in range(len(VECTORS))]
WORDS = [hashlib.sha256(id.encode()).hexdigest()[:24] for id in IDS]
METADATA = [{"text": f"a note on {word}", "row": row} for row, word in enumerate(WORDS)]


def everything_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*"))


def traces(data, rows):
    """FTS5 leaves out the beginning that a word shares with the one before."""
    parts = ((VECTORS[row].tobytes(), WORDS[row][8:].encode()) for row in rows)
    return [one for part in parts for one in part if one in data]


@pytest.mark.parametrize("tuned", [False, True])
def test_closing_erases_what_was_deleted_replaced_or_never_committed(tmp_path, tuned):
    with alsh.Collection.open(tmp_path, metric="ip", text_key="text") as docs:
        docs.upsert(IDS[:5900], VECTORS[:5900], metadata=METADATA[:5900])
        if tuned:
            docs.tune(VECTORS[:400])
    assert len(traces(everything_in(tmp_path), range(300))) == 600
    with alsh.Collection.open(tmp_path) as docs, alsh.Collection.open(tmp_path, read_only=True):
        assert docs._replica.settled.index.bits
        docs.delete(where={"row": {"$lt": 200}})
        docs.upsert(IDS[200:300], VECTORS[200:300] + 1)
        with suppress(KeyError), docs.transaction():
            docs.upsert(IDS[5900:], VECTORS[5900:], metadata=METADATA[5900:])
            assert len(docs.get(IDS[5900:]).ids) == 100
            raise KeyError
        docs.close()  # while the reader stays
        data = everything_in(tmp_path)
    assert not traces(data, [*range(300), *range(5900, 6000)]) and IDS[7].encode() not in data
    with alsh.Collection.open(tmp_path) as docs:
        docs.verify()
        assert len(docs) == 5700 and docs.search(text=WORDS[300]).ids == [IDS[300]]


def test_the_snapshot_after_a_deletion_is_that_of_an_index_that_never_held_the_items(tmp_path):
    """So no sketch, code, fingerprint or gauge is made from them."""
    vectors = topic(0, 4400, dimensions=200)
    vectors[:30] = topic(1, 30, dimensions=200)  # which the code fits badly
    with alsh.Collection.open(tmp_path) as docs:
        docs.upsert(IDS[:4400], vectors)
        assert len(docs._replica.settled.index._state.scanner.blocks.sketches.levels)
        docs.delete(IDS[:40])
    alsh.Index.build(vectors[40:], ids=range(41, 4401), metric="cosine").save(tmp_path / "fresh")
    (snapshot,) = tmp_path.glob("*.alsh")
    assert snapshot.read_bytes() == (tmp_path / "fresh").read_bytes()


def test_an_update_is_erased_without_a_build(tmp_path, monkeypatch):
    with alsh.Collection.open(tmp_path, text_key="text") as docs:
        docs.upsert(IDS[:50], VECTORS[:50], metadata=METADATA[:50])
    monkeypatch.delattr(alsh.Index, "build")
    with alsh.Collection.open(tmp_path) as docs:
        docs.update(IDS[7], metadata={"text": None})
    assert traces(everything_in(tmp_path), [7]) == [VECTORS[7].tobytes()]


def test_the_next_close_erases_what_a_kill_left(tmp_path):
    with alsh.Collection.open(tmp_path / "docs", metric="ip") as docs:
        docs.upsert(IDS[:50], VECTORS[:50], metadata=METADATA[:50])
        docs.delete(IDS[7])
        killed = shutil.copytree(tmp_path / "docs", tmp_path / "killed")
    assert traces(everything_in(killed), [7])
    alsh.Collection.open(killed).close()
    assert not traces(everything_in(killed), [7])


def test_the_folder_shrinks_while_it_is_open(tmp_path):
    vectors = np.random.default_rng(0).standard_normal((2000, 64))
    with alsh.Collection.open(tmp_path) as docs:
        docs.upsert(IDS[:2000], vectors, metadata=METADATA[:2000])
    full = len(everything_in(tmp_path))
    with alsh.Collection.open(tmp_path) as docs:
        docs.delete([id for row, id in enumerate(IDS[:2000]) if row % 20])
        assert len(everything_in(tmp_path)) < full / 3


def test_format_1_is_read_as_it_is_and_migrated_by_a_writer(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "c")
    before = everything_in(folder)
    with alsh.Collection.open(folder, read_only=True) as reader:
        reader.verify()
        held = reader.get()
        reader.backup(tmp_path / "backup")
        assert reader.count({"row": {"$lt": 25}}) == 5 and everything_in(folder) == before
        names = [f"x{place}" for place in range(reader.dimensions)]
        (folder / "columns.json").write_text(str(names).replace("'", '"'))
        with alsh.Collection.open(folder, text_key="row") as docs:
            docs.verify()
            assert docs.columns == names and docs.search(text="21").metadata == [{"row": 21}]
            docs.delete(held.ids[0])
        assert reader.get().ids == held.ids[1:] and (reader.get().vectors == held.vectors[1:]).all()
    assert held.vectors[0].tobytes() not in everything_in(folder)
    with alsh.Collection.open(tmp_path / "backup") as docs:
        assert docs.get().metadata == held.metadata


def test_verify_compares_format_1_with_its_snapshot(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "c")
    with alsh.Collection.open(folder, read_only=True) as docs:
        vector, path = docs.get(limit=1).vectors[0], folder / "collection.sqlite"
        path.write_bytes(path.read_bytes().replace(vector.tobytes(), (-vector).tobytes()))
        with pytest.raises(ValueError, match="is not as it was written"):
            docs.verify()
