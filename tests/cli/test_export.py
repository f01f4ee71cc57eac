"""What `export` writes, `build` reads back whole."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import alsh
from alsh.cli import exported
from tests.cli.running import refusal, rows

IDS = ["007", "7", "7.0", " a ", "=b", "Total", "表\n\u2028"]
METADATA = [
    {"id": 1, "vector": [1.5, 2], "alsh": "x", "metadata": {"embedding": [3, 4]}, "body": "pear"},
    {"id": "one", "when": "1/2/2024", "nothing": None, "empty": ""},
    {"id": 2**63 - 1, "when": "2024-1-5", "mixed": [1, "a", None, {"b": []}]},
    {"id": 1.0, "flag": True},
    *[{}] * 3,
]
VECTORS = np.random.default_rng(0).standard_normal((7, 2), np.float32) * np.float32([1e-30, 1e4])


@pytest.fixture(autouse=True)
def small_pages(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exported, "BATCH_BYTES", 24)


def whole(folder):
    with alsh.Collection.open(folder, read_only=True) as docs:
        ids, vectors, metadata = docs.get(docs.ids)
        settings = docs.metric, docs.store, docs.text_key, docs.columns
    return ids, vectors.tobytes(), repr(metadata), settings


@pytest.mark.parametrize("name", ["all.parquet", "all.jsonl"])
def test_a_collection(capsys, name):
    with alsh.Collection.open("docs", metric="l2", store="float16", text_key="body") as docs:
        docs.upsert(IDS, pa.table(list(VECTORS.T), ["p", "q"]), metadata=METADATA)
    rows(capsys, "export", "docs", "-o", name)
    rows(capsys, "build", name, "-o", "copy", "--collection")
    assert whole("copy") == whole("docs")
    assert rows(capsys, "build", name, "-o", "index")[0]["labels"] == "7"
    rows(capsys, "export", "docs", "-o", name, "--where", '{"flag": true}')
    rows(capsys, "build", name, "-o", "part", "--collection", "--metric", "ip")
    assert (whole("part")[0], whole("part")[3][0]) == ([" a "], "ip")


@pytest.mark.parametrize("name", ["all.parquet", "all.jsonl"])
def test_an_index(capsys, name):
    lines = (f'{3 * n},"[{n}, 1]",{x},{y}\n' for n, (x, y) in enumerate(VECTORS))
    Path("items.csv").write_text("id,name,x,y\n" + "".join(lines))
    rows(capsys, "build", "items.csv", "-o", "index", "--metric", "cosine", "--label-column", 2)
    rows(capsys, "export", "index", "-o", name)
    rows(capsys, "build", name, "-o", "copy")
    for suffix in "", ".labels":
        assert Path(f"copy{suffix}").read_bytes() == Path(f"index{suffix}").read_bytes()


def test_an_index_without_vectors_leaves_no_file(capsys):
    alsh.Index.build(VECTORS, store=None).save("index")
    assert "keeps no vectors" in refusal(capsys, "export", "index", "-o", "all.jsonl")
    assert not Path("all.jsonl").exists()
