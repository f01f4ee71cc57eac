"""The commands on a collection."""

import datetime
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import alsh
from alsh.cli import main
from tests.cli.running import refusal, rows
from tests.formats import files

RECORDS = [
    {"id": "007", "embedding": [1, 0], "lang": "en", "year": 1999, "by": {"a": 1}},
    {"id": "=b", "embedding": [1, 1], "lang": "fr", "year": 2005, "by": {"b": "2020-01-01"}},
    {"id": "c, d", "embedding": [0, 1], "lang": "en", "tags": ["x"]},
]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("docs.jsonl").write_text("".join(f"{json.dumps(record)}\n" for record in RECORDS))
    np.save("query.npy", [1.0, 0])


def build(capsys, name="docs.jsonl", *flags):
    return rows(capsys, "build", name, "-o", "docs", "--collection", *flags)


def contents():
    with alsh.Collection.open("docs", read_only=True) as docs:
        ids, vectors, metadata = docs.get(docs.ids)
    return dict(zip(ids, zip(vectors.tolist(), metadata, strict=True), strict=True))


def test_build_and_search_where(capsys):
    expected = [{"kind": "Collection", "items": "3", "dimensions": "2", "metric": "cosine"}]
    assert build(capsys) == rows(capsys, "info", "docs") == expected
    assert [{"id": i, "embedding": v, **m} for i, (v, m) in contents().items()] == RECORDS
    search = "search", "docs", "query.npy", "--where"
    with alsh.Collection.open("docs"):  # a writer is no obstacle
        found = rows(capsys, *search, '{"lang": "en"}', "--format", "jsonl")
        assert "open for writing already" in refusal(capsys, "add", "docs", "query.npy")
    assert [(row["rank"], row["id"], row["score"]) for row in found] == [
        (1, "007", 1),
        (2, "c, d", 0),
    ]
    assert found[1]["metadata"] == {"lang": "en", "tags": ["x"]}
    (row,) = rows(capsys, *search, '{"year": {"$gt": 2000}}')
    assert (row["id"], json.loads(row["metadata"])["lang"]) == ("'=b", "fr")
    assert rows(capsys, *search, '{"lang": "de"}') == []


def test_add_and_remove(capsys):
    build(capsys)
    for _ in range(2):
        rows(capsys, "add", "docs", "query.npy")
    Path("more.csv").write_text("id,lang,x,y\n007,de,0.5,2\n")
    rows(capsys, "add", "docs", "more.csv", "--replace")
    Path("ids.txt").write_text("id\n'=b\nc, d\n0\n")
    rows(capsys, "remove", "docs", "ids.txt")
    assert contents() == {"007": ([0.5, 2], {"lang": "de"}), "1": ([1, 0], {})}


def test_the_cells_of_a_table_get_their_column_s_type(capsys):
    Path("docs.csv").write_text(
        "id;zip;year;price;new;note;x;y\n7;01234;1999;1,5;TRUE;n/a;0,5;1\n8;12345;;2;false;ok;1;0\n"
    )
    build(capsys, "docs.csv", "--metadata-columns", "zip,year,price")
    assert json.dumps(contents()) == json.dumps(
        {
            "7": (
                [0.5, 1.0],
                {"zip": "01234", "year": 1999, "price": 1.5, "new": True, "note": "n/a"},
            ),
            "8": ([1.0, 0.0], {"zip": "12345", "price": 2.0, "new": False, "note": "ok"}),
        }
    )


def test_later_files_are_matched_by_their_columns_names(capsys):
    Path("docs.csv").write_text("id,x,y\na,1,0.5\n")
    Path("more.csv").write_text("id,y,x\nb,1,0.5\n")
    build(capsys, "docs.csv")
    rows(capsys, "add", "docs", "more.csv")
    assert contents()["b"][0] == [0.5, 1]
    assert rows(capsys, "search", "docs", "more.csv", "-k", 1)[0]["id"] == "b"
    Path("docs", "columns.json").write_text("[1")
    assert "columns.json is damaged" in refusal(capsys, "search", "docs", "more.csv")


def test_a_word_among_numbers_is_mentioned(capsys):
    Path("docs.csv").write_text('id,year,vector\na,1999,"[1,0]"\nb,2005,"[0,1]"\nc,soon,"[1,1]"\n')
    assert main(["build", "docs.csv", "-o", "docs", "--collection"]) == 0
    assert "line 4 has 'soon', so column 2 ('year') is kept as text" in capsys.readouterr().err


def test_parquet_s_types_become_json(capsys):
    columns = {"vector": [[1.0, 2.0]], "on": [datetime.date(2020, 1, 2)], "n": [np.nan], "m": [3]}
    parquet.write_table(pa.table(columns), "docs.parquet")
    build(capsys, "docs.parquet", "--ignore-columns", "m")
    assert contents() == {"0": ([1, 2], {"on": "2020-01-02"})}


@pytest.mark.parametrize("suffix", files.SUFFIXES)
def test_every_format_keeps_its_vectors_and_labels(capsys, tmp_path, suffix):
    build(capsys, files.write(tmp_path, suffix))
    held = contents()
    assert sorted(vector for vector, _ in held.values()) == sorted(files.VALUES.tolist())
    if suffix in files.WITH_LABELS:
        texts = {*held, *(text for _, metadata in held.values() for text in metadata.values())}
        assert texts >= set(files.LABELS)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("build docs.jsonl -o docs --collection", "holds a collection already"),
        ("build docs.jsonl -o new --collection --store float16", "--store does not apply"),
        ("build twice.csv -o new --collection", "twice.csv: ids repeats 'a' in row 1"),
        ("build query.npy -o new --collection --metadata-columns a", "is no table"),
        ("build docs.jsonl -o new --metadata-columns a", "needs --collection"),
        ("add docs docs.jsonl", "has the id '007' already; pass --replace"),
        ("remove docs ids.txt", "has no id '7'; pass --missing-ok"),
        ("graph docs", "is a collection"),
        ("tune docs query.npy", "is a collection"),
        ("search docs query.npy --where lang=en", "expected JSON"),
        ('search docs query.npy --where {"a":1,"a":2}', "repeats a key"),
        ('search docs query.npy --where {"a":{"$like":1}}', "has the operator '$like'"),
        ("search docs query.npy --within 0", "--within does not apply"),
        ("search docs", "QUERIES is missing"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(capsys, arguments, message):
    build(capsys)
    Path("twice.csv").write_text("id,x,y\na,1,0.5\na,0.5,1\n")
    Path("ids.txt").write_text("=b\n7\n")
    before = contents()
    assert message in refusal(capsys, *arguments.split())
    assert contents() == before and not Path("new").exists()
