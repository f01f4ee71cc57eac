"""`add`, `remove` and `tune`, labels in filters, `search -o`, `graph` and `duplicates`."""

import json
from pathlib import Path

import numpy as np
import pytest

import alsh
from alsh.cli import joins, main
from alsh.index.data.store import STORES
from tests.cli.running import refusal, rows

ITEMS = 'id,name,x,y\n7,=1+1,3,0\n3,"Heat, 1995",2,0.1\n4,1984,0,2.5\n5,name,0.1,2\n6,1984,-1,0\n'
SEARCH = ("search", "index", "queries.csv")


@pytest.fixture(autouse=True)
def built(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("items.csv").write_text(ITEMS)
    Path("queries.csv").write_text("name,x,y\neast,1,0\nnorth,0,1\n")
    rows(capsys, "build", "items.csv", "-o", "index")


def held(capsys):
    return {int(row["id"]): row["label"] for row in rows(capsys, *SEARCH, "--format", "jsonl")}


def test_add_keeps_the_labels_and_matches_columns_by_name(capsys):
    before = held(capsys)
    Path("more.csv").write_text("name,y,x\nfig,0.5,9\n")
    assert rows(capsys, "add", "index", "more.csv")[0]["items"] == "6"
    Path("more.csv").write_text("id,name,x,y\n3,lime,1,1.5\n20,pear,2,2\n")
    rows(capsys, "add", "index", "more.csv", "--replace")
    assert held(capsys) == before | {8: "fig", 3: "lime", 20: "pear"}
    assert alsh.Index.load("index").get([8, 3]).tolist() == [[9, 0.5], [1, 1.5]]


def test_a_removed_item_takes_its_label_along(capsys):
    Path("ids.txt").write_text("1984\nHeat, 1995\nnone such\n")
    assert rows(capsys, "remove", "index", "ids.txt", "--missing-ok")[0]["labels"] == "2"
    Path("ids.txt").write_text("7\n")
    rows(capsys, "remove", "index", "ids.txt")
    Path("more.csv").write_text("id,x,y\n7,1,1.5\n")
    rows(capsys, "add", "index", "more.csv")
    assert held(capsys) == {5: "name", 7: None}


def test_tune_is_that_of_the_index(capsys):
    before, index = held(capsys), alsh.Index.load("index")
    index.tune([[1, 0], [0, 1]])
    index.save("tuned")
    assert Path("index").read_bytes() != Path("tuned").read_bytes()
    rows(capsys, "tune", "index", "queries.csv")
    assert Path("index").read_bytes() == Path("tuned").read_bytes() and held(capsys) == before


def test_stale_labels_are_not_written_over(capsys):
    before, index = held(capsys), alsh.Index.load("index")
    index.remove([7])
    index.save("index")
    assert "--labels index.labels" in refusal(capsys, "tune", "index", "queries.csv")
    rows(capsys, "tune", "index", "queries.csv", "--labels", "index.labels")
    assert held(capsys) | {7: "=1+1"} == before


@pytest.mark.parametrize("store", [name for name in STORES if name])
def test_every_store_can_be_chosen(capsys, store):
    assert rows(capsys, "build", "items.csv", "-o", "new", "--store", store)[0]["store"] == store


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Heat, 1995\n", [3]),
        ('\ufeff"Heat, 1995"\r\n\r\n\'=1+1\r\n', [3, 7]),
        ("=1+1\n1984\n", [4, 6, 7]),
        ("label\n1984\n", [4, 6]),
        ("id\n4\n1984\n", [4]),
        ("label\nname\n=1+1\n", [5, 7]),
        ("name\n", [5]),
        ("To keep\n\ntitle;stars\nHeat, 1995;5\n", [3]),
        (',title\n0,"Heat, 1995"\n', [3]),
        ("id,label\n4,1984\n", [4]),
    ],
)
def test_labels_in_a_filter(capsys, text, expected):
    Path("some.txt").write_bytes(text.encode())
    assert (
        sorted({int(row["id"]) for row in rows(capsys, *SEARCH, "--allow", "some.txt")}) == expected
    )


@pytest.mark.parametrize(
    "text",
    ["east,=1+1\nnorth,1984\n", "item\tuser\n7\teast\n4\tnorth\n2\tsouth\n", "0;=1+1\n1;1984\n"],
)
def test_labels_in_pairs(capsys, text):
    Path("seen.csv").write_text(text)
    assert [row["id"] for row in rows(capsys, *SEARCH, "-k", 1, "--exclude", "seen.csv")] == [
        "3",
        "5",
    ]


def test_an_unknown_label_is_mentioned(capsys):
    Path("some.txt").write_text("=1+1\nHeet\n")
    assert main([*SEARCH, "--exclude", "some.txt"]) == 0
    assert "1 unknown label, such as 'Heet'" in capsys.readouterr().err


def test_results_go_to_a_file_and_can_be_excluded(capsys):
    printed = rows(capsys, *SEARCH, "-k", 1, "--format", "jsonl")
    for name in "found.jsonl", "found.csv":
        assert rows(capsys, *SEARCH, "-k", 1, "-o", name) == []
    assert list(map(json.loads, Path("found.jsonl").read_text().splitlines())) == printed
    assert [row["id"] for row in rows(capsys, *SEARCH, "-k", 1, "--exclude", "found.csv")] == [
        "3",
        "5",
    ]


def test_graph(capsys, monkeypatch):
    monkeypatch.setattr(joins, "ROWS_AT_ONCE", 2)
    found = rows(capsys, "graph", "items.csv", "-k", 1)
    assert list(found[0]) == ["id", "label", "rank", "neighbor", "neighbor_label", "score"]
    assert [row["id"] + row["neighbor"] for row in found] == ["37", "45", "54", "64", "73"]
    assert [found[0][name] for name in ("label", "neighbor_label")] == ["Heat, 1995", "'=1+1"]
    found = rows(capsys, "graph", "index", "-k", 10**9, "--format", "jsonl")
    assert len(found) == 20 and list(found[0].values()) == [3, "Heat, 1995", 1, 7, "=1+1", 6]


def test_duplicates_are_joined_in_chains(capsys):
    np.save("line.npy", [[20.0], [0], [50], [1], [20], [2]])
    command = "duplicates", "line.npy", "--metric", "l2", "--format", "jsonl", "--within"
    found = [tuple(row.values()) for row in rows(capsys, *command, 1)]
    assert found == [(1, 3, 1), (1, 3, 3), (1, 3, 5), (2, 2, 0), (2, 2, 4)]
    found = [tuple(row.values()) for row in rows(capsys, *command, 1, "--pairs")]
    assert found == [(0, 4, 0), (1, 3, 1), (3, 5, 1)]
    assert rows(capsys, *command, -1) == []
    found = rows(capsys, "duplicates", "items.csv", "--within", 0.99)
    assert [row["group"] + row["label"] for row in found] == [
        "1Heat, 1995",
        "1'=1+1",
        "21984",
        "2name",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("add index items.csv", "has the id 7 already; pass --replace"),
        ("add index queries.csv --replace", "has no integer ids"),
        ("add index ids.txt", "width 1; expected 2"),
        ("add missing items.csv", "missing: No such file"),
        ("remove index ids.txt", "has no id 99; pass --missing-ok"),
        ("remove index labels.txt", "such as 'Heet'; pass --missing-ok"),
        ("remove index others.txt", "none of the items' labels"),
        ("tune index ids.txt", "width 1; expected 2"),
        ("search index queries.csv -o queries.csv", "is an input too"),
        ("search index queries.csv -o index.labels", "a file that alsh saved"),
        ("search index queries.csv -o found.npy", "expected .csv or .jsonl"),
        ("search index queries.csv -o ids.txt --allow others.txt", "none of the items' labels"),
        ("search index queries.csv --exclude pairs.csv", "names none of the queries"),
        ("search index queries.csv --where {}", "--where does not apply to an index"),
        ("search index queries.csv --exclude year.txt", "1984, which is no id but a label"),
        ("search index queries.csv --exclude headed.txt", "may be a header or an item"),
        ("graph index --metric l2", "is built already"),
        ("graph items.csv -k 0", "-k is 0"),
        ("duplicates items.csv --within nan", "--within is nan"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(capsys, arguments, message):
    Path("ids.txt").write_text("7\n99\n")
    Path("labels.txt").write_text("=1+1\nHeet\n")
    Path("year.txt").write_text("4\n1984\n")
    Path("headed.txt").write_text("name\n=1+1\n")
    Path("others.txt").write_text("Heet\n")
    Path("pairs.csv").write_text("south,=1+1\n")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in refusal(capsys, *arguments.split())
    assert before == {path: path.read_bytes() for path in Path().iterdir()}
