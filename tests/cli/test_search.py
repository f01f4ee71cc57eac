"""`build`, `search` and `info`."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import alsh
from alsh.cli import main, search
from alsh.cli.labels import Labels
from tests.cli.running import refusal, rows
from tests.formats import files
from tests.support.fuzzing import fuzz_loader

ITEMS = "id;name;x;y\n7;=1+1;1,5;0\n4294967297;café 表;0;2,5\n3;007;1;1\n"
QUERIES = "id,name,y,x\n20,east,0,2\n10,north,1,0.5\n"
SEARCH = ("search", "索引", "queries.csv")


@pytest.fixture(autouse=True)
def built(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("items.csv").write_bytes(ITEMS.encode())
    Path("queries.csv").write_text(QUERIES)
    return rows(capsys, "build", "items.csv", "-o", "索引")


def pairs(found):
    return [(int(row["query"]), int(row["id"])) for row in found]


def test_ids_and_labels_come_back_and_columns_are_matched_by_name(capsys):
    assert main([*SEARCH, "-k", "2", "-q"]) == 0
    assert capsys.readouterr() == (
        "query,query_label,rank,id,label,score\n"
        "20,east,1,7,'=1+1,3.0\n"
        "20,east,2,3,'007,2.0\n"
        "10,north,1,4294967297,café 表,2.5\n"
        "10,north,2,3,'007,1.5\n",
        "",
    )


def test_columns_that_only_partly_match_are_refused(capsys):
    Path("queries.csv").write_text("y,z\n0.5,2.5\n")
    assert main([*SEARCH]) == 1
    assert "has 'y' in another place" in capsys.readouterr().err


def test_json_has_exact_labels_and_no_missing_places(capsys):
    found = rows(capsys, *SEARCH, "-k", 10**12, "--mmap", "--format", "jsonl")
    assert [row["label"] for row in found] == ["=1+1", "007", "café 表", "café 表", "007", "=1+1"]
    assert [row["score"] for row in found] == [3, 2, 0, 2.5, 1.5, 0.75]


@pytest.mark.parametrize(
    ("option", "text", "expected"),
    [
        ("--allow", "id\n3\n", [(20, 3), (10, 3)]),
        ("--allow", "id,remarks\n3,checked\n", [(20, 3), (10, 3)]),
        ("--exclude", "20 7\n", [(20, 3), (10, 4294967297)]),
        ("--allow", "", []),
        ("--exclude", "7\r\n4294967297\r\n", [(20, 3), (10, 3)]),
        ("--exclude", "user,item\n10,4294967297\n10,3\n99,7\n", [(20, 7), (10, 7)]),
        ("--exclude", "id,query\n7,20\n", [(20, 3), (10, 4294967297)]),
        ("--exclude", "query,rank,id,score\n20,1,7,3.0\n", [(20, 3), (10, 4294967297)]),
        ("--exclude", "id,userId,movieId\n3,20,7\n", [(20, 3), (10, 4294967297)]),
        ("--exclude", ",id\n20,7\n10,4294967297\n", [(20, 3), (10, 3)]),
        ("--allow", ",id\n0,3\n", [(20, 3), (10, 3)]),
        ("--exclude", "20;7\n", [(20, 3), (10, 4294967297)]),
    ],
)
def test_filters(capsys, monkeypatch, option, text, expected):
    monkeypatch.setattr(search, "BATCH_QUERIES", 1)
    Path("ids.txt").write_text(text)
    assert pairs(rows(capsys, *SEARCH, "-k", 1, option, "ids.txt")) == expected


def test_within(capsys):
    np.save("ids.npy", [[20, 7]])
    found = rows(capsys, *SEARCH, "--within", 1.5, "--exclude", "ids.npy")
    assert pairs(found) == [(20, 3), (10, 4294967297), (10, 3)]
    assert [row["rank"] for row in found] == ["1", "1", "2"]


@pytest.mark.parametrize("suffix", files.SUFFIXES)
def test_in_every_format_each_vector_finds_itself(capsys, tmp_path, suffix):
    np.save("queries.npy", files.VALUES)
    rows(capsys, "build", files.write(tmp_path, suffix), "-o", "索引", "--metric", "l2")
    found = rows(capsys, "search", "索引", "queries.npy", "-k", 1, "--format", "jsonl")
    ids = files.IDS if suffix in files.WITH_IDS else range(7)
    assert pairs(found) == list(enumerate(ids))
    labels = files.LABELS if suffix in files.WITH_LABELS else [None] * 7
    assert [row.get("label") for row in found] == labels


def test_a_set_brings_its_metric_sample_and_queries(capsys):
    with h5py.File("set.h5", "w") as file:
        file.attrs["distance"] = "angular"
        file.update(train=files.VALUES, test=files.VALUES[[4, 2]], learn=files.VALUES[:3])
    assert main(["build", "set.h5", "-o", "set"]) == 0
    assert "metric cosine, for a sample of 3 queries" in capsys.readouterr().err
    assert pairs(rows(capsys, "search", "set", "set.h5", "-k", 1)) == [(0, 4), (1, 2)]
    assert rows(capsys, "build", "set.h5", "-o", "set", "--metric", "l2")[0]["metric"] == "l2"


def test_labels_are_not_trusted_once_the_index_changes(capsys):
    index = alsh.Index.load("索引")
    index.add([[9, 9]], ids=[5])
    index.save("索引")
    assert main([*SEARCH]) == 1  # by place, these queries would be read wrongly
    assert "not in the order that 索引.labels has" in capsys.readouterr().err
    Path("queries.csv").write_text("x,y\n2,0\n")
    assert main([*SEARCH]) == 0
    out, err = capsys.readouterr()
    assert "007" not in out and "--labels 索引.labels" in err
    found = rows(capsys, *SEARCH, "-k", 2, "--labels", "索引.labels", "--format", "jsonl")
    assert [row["label"] for row in found[:2]] == [None, "=1+1"]


def test_a_damaged_labels_file_is_refused(tmp_path):
    ids = np.array([0, 3, 7, 2**40])
    fuzz_loader(
        tmp_path / "索引.labels",
        lambda path, mmap: Labels.load(str(path))[0],
        lambda labels: labels and labels.of(ids),
        rounds=100,
    )


def test_info_describes_rounded_factors_and_hash_families(capsys):
    sim = np.random.default_rng(0).standard_normal((4, 3))
    saved = {"codes": alsh.round_factors(alsh.factorize(sim), 24), "family": alsh.hash_family(sim)}
    for (name, one), field in zip(saved.items(), ("bits", "alpha"), strict=True):
        one.save(name)
        expected = {"kind": type(one).__name__, "rows": 4, "columns": 3, field: getattr(one, field)}
        assert expected.items() <= rows(capsys, "info", name, "--format", "jsonl")[0].items()


@pytest.mark.parametrize("kind", [(), ("--collection",)])
def test_certified_is_shown_and_survives_an_export(capsys, built, kind):
    assert built[0]["certified"] == "no"
    rows(capsys, "build", "items.csv", "-o", "proven", "--certified", *kind)
    assert rows(capsys, "info", "proven")[0]["certified"] == "yes"
    rows(capsys, "export", "proven", "-o", "all.jsonl")
    assert rows(capsys, "build", "all.jsonl", "-o", "again", *kind)[0]["certified"] == "yes"
    assert "--certified is for building" in refusal(capsys, "graph", "索引", "--certified")


def test_info(capsys, built):
    assert rows(capsys, "info", "索引") == built
    expected = {"kind": "Index", "items": "3", "dimensions": "2", "metric": "ip", "labels": "3"}
    assert expected.items() <= built[0].items()
    alsh.HammingIndex(np.zeros((4, 2), np.uint8)).save("codes")
    Path("seen.csv").write_text("user,item,rating\n1,2,3\n1,4,5\n")
    described = {name: rows(capsys, "info", name, "--format", "jsonl")[0] for name in os.listdir()}
    assert described["codes"] == {"kind": "HammingIndex", "items": 4, "bits": 16}
    assert described["seen.csv"] == {"kind": "ratings", "users": 1, "items": 2, "ratings": 2}
    assert described["索引.labels"] == {"kind": "Labels", "labels": 3}
    assert list(described["items.csv"].values())[:6] == ["vectors", 3, 2, "float32", 7, "=1+1"]
    assert described["items.csv"]["longest"] == 2.5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build missing.npy -o new", "missing.npy does not exist"),
        ("build items.csv -o items.csv", "is an input too"),
        ("build items.csv -o nowhere/new", "its folder is missing"),
        ("build 索引 -o new", "a file that alsh saved; expected vectors"),
        ("build doubt.csv -o new", "pass --id-column 1 if it holds ids, --ignore-columns 1 to"),
        ("build items.csv -o new --sample doubt.csv", "pass --sample-id-column 1 "),
        ("build items.csv -o new --id-column sku", "has no column 'sku'"),
        ("search missing queries.csv", "missing: No such file"),
        ("search items.csv queries.csv", "is not an alsh file"),
        ("search 索引 doubt.csv --id-column none", "width 3; expected 2"),
        ("search 索引 queries.csv -k 0", "-k is 0"),
        ("search 索引 queries.csv --recall 95", "--recall is 95.0"),
        ("search 索引 queries.csv --within nan", "--within is nan"),
        ("search 索引 queries.csv --allow doubt.csv", "has no ids, and none of"),
        ("search 索引 queries.csv --allow pairs.csv", "has two columns"),
        ("search 索引 queries.csv --exclude pairs.csv", "names none of the queries"),
        ("search 索引 queries.csv --exclude minus.csv", "has '-1' among ids"),
        ("info cut", "cut is truncated"),
        ("info empty", "is a folder with no shards"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(capsys, arguments, message):
    Path("doubt.csv").write_text("5,.1,.2\n9,.3,.4\n6,.5,.6\n")
    Path("empty").mkdir()
    Path("pairs.csv").write_text("7,20\n")
    Path("minus.csv").write_text("7\n-1\n")
    Path("cut").write_bytes(Path("索引").read_bytes()[:-1])
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    assert message in refusal(capsys, *arguments.split())
    assert before == {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


def test_results_are_utf8_in_any_locale():
    Path("one.csv").write_bytes("表,0.5,0.25\n".encode())
    settings = {"PYTHONIOENCODING": "ascii", "PYTHONPATH": str(Path(alsh.__file__).parents[1])}
    command = [sys.executable, "-m", "alsh", "info", "one.csv"]
    done = subprocess.run(command, capture_output=True, check=True, env=os.environ | settings)
    assert ",表," in done.stdout.decode()
