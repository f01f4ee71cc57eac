"""The commands on a collection."""

import datetime
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import alsh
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
    expected[0]["certified"] = "no"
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
    with alsh.Collection.open("docs", read_only=True) as docs:
        assert docs.columns == ["x", "y"]


def test_the_names_that_the_first_release_stored_are_used(capsys):
    build(capsys)
    Path("more.csv").write_text("y,x\n1,0\n")
    Path("docs", "columns.json").write_text('["x", "y"]')
    assert rows(capsys, "search", "docs", "more.csv", "-k", 1)[0]["id"] == "c, d"
    Path("docs", "columns.json").write_text("[1")
    assert "columns.json is damaged" in refusal(capsys, "search", "docs", "more.csv")


def test_a_word_among_numbers_needs_the_column_named_as_text(capsys):
    Path("docs.csv").write_text('id,year,vector\na,1999,"[1,0]"\nb,2005,"[0,1]"\nc,soon,"[1,1]"\n')
    error = refusal(capsys, "build", "docs.csv", "-o", "docs", "--collection")
    assert "line 4, column 'year' has 'soon'" in error and "--string-columns 'year'" in error
    Path("cost.csv").write_text('id,cost,vector\n7.0,$5,"[1,0]"\n')
    assert "'cost' has '$5'" in refusal(capsys, "build", "cost.csv", "-o", "docs", "--collection")
    build(capsys, "docs.csv", "--string-columns", "year")
    rows(capsys, "add", "docs", "cost.csv", "--string-columns", "cost")
    assert (contents()["a"][1], contents()["7"][1]) == ({"year": "1999"}, {"cost": "$5"})


def test_parquet_s_types_become_json(capsys):
    columns = {"vector": [[1.0, 2.0]], "on": [datetime.date(2020, 1, 2)], "n": [np.nan], "m": [3]}
    parquet.write_table(pa.table(columns), "docs.parquet")
    build(capsys, "docs.parquet", "--ignore-columns", "m")
    assert contents() == {"0": ([1, 2], {"on": "2020-01-02"})}


def test_remove_where(capsys):
    build(capsys)
    Path("ids.txt").write_text("007\n=b\n")
    rows(capsys, "remove", "docs", "--where", '{"lang": "en"}', "ids.txt")
    assert list(contents()) == ["=b", "c, d"]
    assert rows(capsys, "remove", "docs", "--where", '{"year": {"$gt": 2000}}')[0]["items"] == "1"
    assert list(contents()) == ["c, d"]


MANUAL = """id,title,Text,x,y
a,Pumps,Fit seal XK-137.,1,0.5
b,Pumps,1984,0.5,1
c,Valves,Close the seal.,-1,0.5
"""


def test_search_text(capsys):
    Path("docs.csv").write_text(MANUAL)
    build(capsys, "docs.csv", "--store", "float16", "--sample", "query.npy")

    def found(*flags):
        return "".join(row["id"] for row in rows(capsys, "search", "docs", *flags))

    assert (found("--text", "xk-137"), found("--text", "1984"), found("--text", "OR")) == (
        "a",
        "b",
        "",
    )
    assert found("--text", "seal", "--where", '{"title": "Valves"}') == "c"
    assert (found("query.npy"), found("query.npy", "--text", "close")) == ("abc", "cab")
    assert found("query.npy", "--group-by", "title") == "ac"
    rows(capsys, "tune", "docs", "query.npy")
    rows(capsys, "build", "query.npy", "-o", "bare", "--collection")
    assert "--text-key" in refusal(capsys, "search", "bare", "--text", "seal")


@pytest.mark.parametrize(
    ("flags", "text"), [((), "Fit seal XK-137."), (("--text-key", "title"), "Pumps")]
)
def test_langchain_gets_the_text_as_page_content(capsys, flags, text):
    embeddings = pytest.importorskip("langchain_core.embeddings")
    from alsh.integrations.langchain import AlshVectorStore

    Path("docs.csv").write_text(MANUAL)
    build(capsys, "docs.csv", *flags)
    with alsh.Collection.open("docs", read_only=True) as docs:
        store = AlshVectorStore(docs, embeddings.DeterministicFakeEmbedding(size=2))
        assert store.similarity_search_by_vector([1, 0.5], 1)[0].page_content == text


def test_info_verifies(capsys):
    np.save("one.npy", vector := np.float32([[1.2345, 6.789]]))
    build(capsys, "one.npy")
    path = Path("docs", "collection.sqlite")
    path.write_bytes(path.read_bytes().replace(vector.tobytes(), (2 * vector).tobytes()))
    assert "damaged" in refusal(capsys, "info", "docs")


def dated(capsys, cells, *flags):
    lines = (f'{row},"{cell}",0.5,1.5\n' for row, cell in enumerate(cells))
    Path("docs.csv").write_text("id,sold,x,y\n" + "".join(lines))
    build(capsys, "docs.csv", *flags)
    return [metadata.get("sold") for _, metadata in contents().values()]


@pytest.mark.parametrize(
    "cells",
    [
        ("2024-1-5", "2024-10-31"),
        ("2024/01/05", "2024/10/31"),
        ("05/01/2024", "31/10/2024"),
        ("1/5/2024", "10/31/2024"),
        ("5.1.2024", "31.10.2024"),
        ("5 Jan 2024", "31-OCT-24"),
        ("January 5, 2024", "Oct 31 2024"),
    ],
)
def test_dates_become_dates(capsys, cells):
    assert dated(capsys, [*cells, "", "unknown"]) == ["2024-01-05", "2024-10-31", None, "unknown"]


def test_times_with_a_zone_are_instants(capsys):
    cells = ["2024-3-1 9:30 PM +01:00", "2024-03-01 20:00:00 UTC", "2024-03-01T16:00:00-0500"]
    assert dated(capsys, cells)[0] == "2024-03-01T21:30:00+01:00"
    where = '{"sold": {"$gt": "2024-03-01T20:15:00Z"}}'
    found = rows(capsys, "search", "docs", "query.npy", "--where", where)
    assert sorted(row["id"] for row in found) == ["0", "2"]


@pytest.mark.parametrize(
    ("cell", "option", "value", "expected"),
    [
        ("01/02/2024", "--date-order", "dmy", "2024-02-01"),
        ("01/02/2024", "--date-order", "mdy", "2024-01-02"),
        ("24/02/13", "--date-order", "ymd", "2024-02-13"),
        ("2024-02-30", "--string-columns", "sold", "2024-02-30"),
        ("2024-02-03 10:00 EST", "--string-columns", "sold", "2024-02-03 10:00 EST"),
    ],
)
def test_a_doubtful_date_names_its_option(capsys, cell, option, value, expected):
    with pytest.raises(AssertionError, match=f"line 2, column 'sold' .*{option}"):
        dated(capsys, [cell])
    assert dated(capsys, [cell], option, value) == [expected]


def test_json_keeps_late_keys_and_what_is_beside_a_nested_vector(capsys):
    records = [{"doc": {"n": n, "embedding": [n, 1]}} for n in range(120)]
    records[-1]["late"] = "2024-1-5"
    Path("docs.jsonl").write_text("\n".join(map(json.dumps, records)))
    build(capsys)
    assert contents()["119"] == ([119, 1], {"doc": {"n": 119}, "late": "2024-01-05"})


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
        ("build docs.jsonl -o new --collection --store none", "--store none does not apply"),
        ("build twice.csv -o new --collection", "twice.csv, line 3 repeats the id 'a' of line 2"),
        (
            "build query.npy -o new --collection --metadata-columns a",
            "--metadata-columns a does not apply",
        ),
        ("build docs.jsonl -o new --metadata-columns a", "needs --collection"),
        ("add docs docs.jsonl", "has the id '007' already; pass --replace"),
        ("remove docs ids.txt", "has no id '7'; pass --missing-ok"),
        ("graph docs", "is a collection"),
        ("remove docs", "FILE is missing"),
        ("remove docs --where {}", "where"),
        ("remove docs --where null", "expected JSON"),
        ("build docs.jsonl -o new --collection --text-key year", "no item has any text"),
        ("export docs -o new.csv", "expected .parquet or .jsonl"),
        ('export docs -o new.jsonl --where {"a":1}', "no items to export"),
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
