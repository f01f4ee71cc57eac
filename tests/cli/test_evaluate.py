from pathlib import Path

import numpy as np
import pytest

import alsh
from alsh.formats.hdf5 import write_set
from alsh.synthetic import synthetic_workload
from tests.cli.running import refusal, rows

MADE = synthetic_workload(400, 8, queries=30, sample=20)


@pytest.fixture(autouse=True)
def made(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("items.npy", MADE.items)
    np.save("queries.npy", MADE.queries)
    write_set("set.hdf5", MADE)
    ids = np.random.default_rng(0).permutation(400) * 2**33
    alsh.Index.build(MADE.items, ids=ids, metric="cosine").save("index")


@pytest.mark.parametrize(
    "arguments",
    [
        "set.hdf5",
        "set.hdf5 --metric l2 --count 7",
        "items.npy",
        "items.npy queries.npy --sample set.hdf5",
        "index queries.npy",
        "index set.hdf5",
    ],
)
def test_exact_answers_score_1(capsys, arguments):
    found = rows(capsys, "eval", *arguments.split(), "--recall", "1,0.9", "--format", "jsonl")
    assert [(row["method"], row["asked"]) for row in found] == [
        ("alsh", 0.9),
        ("alsh", 1),
        ("exact", None),
    ]
    assert found[0]["recall"] >= 0.9 and found[1]["recall"] == 1
    ratio = found[0]["queries_per_second"] / found[2]["queries_per_second"]
    assert found[0]["speedup"] == pytest.approx(ratio, abs=0.01, rel=0.01)


def test_recall_is_measured_not_assumed(capsys, monkeypatch):
    search = alsh.Index.search

    def half(*arguments, **options):
        scores, ids = search(*arguments, **options)
        return scores, np.where(np.arange(ids.shape[1]) < 5, ids, -1)

    monkeypatch.setattr(alsh.Index, "search", half)
    for source in ("items.npy", "index"):
        assert rows(capsys, "eval", source, "queries.npy", "--recall", 1)[0]["recall"] == "0.5"


def test_the_plot(capsys):
    rows(capsys, "eval", "set.hdf5", "--plot", "plot.SVG", "-k", 3)
    assert "measured recall@3" in Path("plot.SVG").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("index", "QUERIES must be named"),
        ("index queries.npy --bits 64", "--bits is for building"),
        ("items.npy --recall 0.5,2", "--recall is 2.0"),
        ("items.npy --count 0", "--count is 0"),
        ("items.npy --plot plot.doc", "expected .png"),
        ("items.npy set.hdf5 --query-key neighbors", "width 100; expected 8"),
    ],
)
def test_bad_input_gets_one_line(capsys, arguments, message):
    assert message in refusal(capsys, "eval", *arguments.split())
