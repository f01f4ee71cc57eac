import gzip

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from alsh.formats import read_vectors
from alsh.formats.text import next_block

pytestmark = pytest.mark.filterwarnings("error")

CLEAN = "id,name,x,y\n10,café noir,0.5,-1250.25\n11,007,1.5,2\n15,fig,-0.75,0.001\n"
VALUES = np.float32([[0.5, -1250.25], [1.5, 2], [-0.75, 0.001]])
BARE = "0.5,-1250.25\n1.5,2\n-0.75,0.001\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(contents, name="表 (2).CSV", **options):
        data = contents.encode() if isinstance(contents, str) else contents
        (tmp_path / name).write_bytes(data)
        return read_vectors(tmp_path / name, **options)

    return read


def each_line(text, change):
    return "".join(f"{change(line)}\n" for line in text.splitlines())


SAME = {
    "clean": CLEAN,
    "mark": "\ufeff" + CLEAN,
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "gzip": gzip.compress(CLEAN.encode()),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": each_line(EUROPEAN, lambda s: '"' + s.replace(";", '","') + '"'),
    "thousands points": EUROPEAN.replace("1250", "1.250"),
    "thousands spaces": EUROPEAN.replace("1250", "1\u202f250"),
    "thousands commas": CLEAN.replace("-1250.25", '"-1,250.25"'),
    "minus signs": CLEAN.replace("-", "\u2212"),
    "full width": CLEAN.replace("1.5", "１．５"),
    "spaces": CLEAN.replace(",", " , "),
    "no-break space": CLEAN.replace(" ", "\xa0"),
    "split accent": CLEAN.replace("é", "e\u0301"),
    "sep line": "sep=;\n" + EUROPEAN,
    "title": "My vectors,,,\n\n" + CLEAN,
    "notes": "Year,2024\nBy,me\n,,,\n" + CLEAN,
    "group names": ",,place,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n,,,\n  \n\n"),
    "trailing columns": each_line(CLEAN, lambda line: line + ",,"),
    "margin": each_line(CLEAN, lambda line: "," + line),
    "ids as floats": CLEAN.replace("\n10,", "\n10.0,"),
    "pandas index": "," + "".join(f"{s}\n{n}," for n, s in enumerate(CLEAN.splitlines()))[:-2],
    "columns moved": each_line(CLEAN, lambda s: ",".join(np.array(s.split(","))[[2, 1, 3, 0]])),
}


@pytest.mark.parametrize("form", SAME)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, form):
    found = read(SAME[form])
    np.testing.assert_array_equal(found.values, VALUES, strict=True)
    assert found.ids.tolist() == [10, 11, 15]
    assert (found.labels, found.columns) == (["café noir", "007", "fig"], ["x", "y"])


@pytest.mark.parametrize(
    "text",
    [
        BARE,
        "0,1\n" + BARE.replace(",2\n", ",2.0\n"),
        "a,b\n" + BARE,
        "# a b\n" + BARE.replace(",", "  "),
        BARE.replace(",", "\t").replace(".", ","),
        'v\n"[0.5, -1250.25]"\n"[1.5,2]"\n[-0.75  1e-3]\n',
    ],
)
def test_bare_numbers_keep_every_row(read, text):
    found = read(text)
    np.testing.assert_array_equal(found.values, VALUES)
    assert found.ids is None and found.labels is None


@pytest.mark.parametrize(
    ("text", "ids", "labels"),
    [
        (",0,1\n0,.5,1\n1,1.5,2\n", [0, 1], None),
        (",0,1\n0,5,1\n1,7,2\n", [0, 1], None),
        ('"V1","V2"\n"1",.5,1\n"2",1.5,2\n', [1, 2], None),
        ("word,0,1\nnan,.5,1\n1_0,1.5,2\n", None, ["nan", "1_0"]),
        ("a,.5,.1\nb,1.5,2\n", None, ["a", "b"]),
        ("1_0,.5,.1\n1_1,1.5,2\n", None, ["1_0", "1_1"]),
        (
            "movieId,p,q\n9223372036854775807,.5,.1\n4294967297,1.5,2\n",
            [2**63 - 1, 2**32 + 1],
            None,
        ),
        ("id,p,q\n007,.5,.1\n8,1.5,2\n", None, ["007", "8"]),
        ("label,p,q\n7,.5,.1\n7,1.5,2\n", None, ["7", "7"]),
        ('doc_id,text,n,embedding\n3,a b,17,"[.5,1]"\n4,c,9,"[1.5,2]"\n', [3, 4], ["a b", "c"]),
    ],
)
def test_ids_and_labels_are_no_coordinates(read, text, ids, labels):
    found = read(text)
    assert found.values.shape == (2, 2) and found.values[1, 1] == 2
    assert (None if found.ids is None else found.ids.tolist(), found.labels) == (ids, labels)


@pytest.mark.parametrize("place", [0, 2, 4])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("header", ["", "a,b,c,d,e\n"])
def test_an_unnamed_id_column_is_never_a_coordinate_silently(read, place, whole, header):
    rng = np.random.default_rng(0)
    values = rng.integers(9, size=(30, 4)) if whole else rng.random((30, 4))
    ids = 2**30 + rng.permutation(30)
    rows = np.insert(values.astype(str), place, ids, axis=1)
    text = header + "\n".join(map(",".join, rows))
    with pytest.raises(ValueError, match=f"no coordinate; pass id_column={place + 1} "):
        read(text)
    assert read(text, id_column=place + 1).ids.tolist() == ids.tolist()
    assert read(text, id_column=False).values.shape == (30, 5)


@pytest.mark.parametrize(
    ("text", "warning", "width"),
    [
        ("name,note,p,q\na,ripe,.5,.25\nb,raw,.1,.2\n", r"left out column 2 \('note'\)", 2),
        ("id,name,p,q\nk1,a,.5,.25\nk2,b,.1,.2\n", "the ids serve as labels", 2),
        ("Vectors\n.5,.25,1.5\n.1,.2,1.5\n", "skipped line 1, 'Vectors'", 3),
    ],
)
def test_what_is_left_out_is_mentioned(read, text, warning, width):
    with pytest.warns(UserWarning, match=warning):
        assert read(text).values.shape == (2, width)


@pytest.mark.parametrize(
    ("text", "message", "option", "first"),
    [
        (
            "1,234;5,100\n2,500;6\n",
            "line 1, column 1 has '1,234'.*decimal=",
            {"decimal": ","},
            1.234,
        ),
        ("1.234;5\n2.500;6\n", "'1.234', whose mark", {"decimal": ","}, 1234),
        ("0,1,2\n1,0,1\n1,1,0\n", "line 1 may be a header", {"header": False}, 0),
        ("0,1,2\n1,0,1\n1,1,0\n", "line 1 may be a header", {"header": True}, 1),
        ("a,b\nkg,cm\n.5,.1\n", "line 2.*'kg'.*skip_lines=1", {"skip_lines": 1}, 0.5),
        ("7,.5,.25\n9,.1,.2\n", "column 1 may be no coordinate", {"id_column": 1}, 0.5),
        ("7,.5,.25\n9,.1,.2\n", "coordinates=:", {"coordinates": ":"}, 7),
        ("price,e0,e1\n9.99,.5,.25\n", "ignore_columns=1 ", {"coordinates": "e0:e1"}, 0.5),
        ("k0;.5|.25\nk1;.1|.2\n", "separator=';' or", {"separator": ";"}, 0.5),
        ("name,x,y\na,0,5,1,5\nb,2,5,1,0\n", "line 1 .*skip_lines=1", {"skip_lines": 1}, 0),
        ("é,.5,.1\n".encode("cp1252"), "line 1 is not utf-8", {"encoding": "cp1252"}, 0.5),
        ("id,p,q\n1,.5,.1\n1,.2,.3\n", "line 3 repeats the id 1", {"ignore_columns": "id"}, 0.5),
        ("p,q,r\n$1,.5,.1\n$2,.2,.3\n", r"has '\$1'", {"ignore_columns": ["P"]}, 0.5),
        ('p,q\n"[1,2]","[3,4]"\n', "whole vectors in column 1.*key=", {"key": "q"}, 3),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(read, text, message, option, first):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert read(text, **option).values[0, 0] == np.float32(first)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,y\n", "no rows of numbers"),
        ("n/a,.5\n.1,.2\n.3,.4\n", "line 1, column 1 has 'n/a'"),
        ("inf,#REF!,-inf,.5\n.1,.2,.3,.4\n", "line 1, column 1 has 'inf'"),
        ("oops,.5\n.1,.2\n.3,.4\n", "line 1, column 1 has 'oops'"),
        (CLEAN.replace("1.5", ""), r"line 3, column 3 \('x'\) is empty"),
        (CLEAN.replace("1.5", "inf"), "has 'inf'; expected a finite number"),
        (CLEAN.replace("1.5", "1e39"), "expected a finite float32"),
        (CLEAN.replace("1.5", "1_5"), "has '1_5'"),
        (CLEAN.replace("1.5", "2²"), "has '2²'"),
        (CLEAN.replace("1.5", "1,5"), "line 3 has 5 cells; expected 4"),
        (CLEAN.replace(",1.5", ""), "line 3 has 3 cells; expected 4"),
        (EUROPEAN.replace("1,5", "1.5"), "has '1.5'.* the decimal mark ','"),
        (CLEAN.replace("fig", '"fig'), "line 4 has an unmatched quote"),
        ('"\t.1\t.2\na\t.3\t.4\n"\t.5\t.6\n', "line 1 has an unmatched quote"),
        (CLEAN + ",Total,1.25,-1248.249\n", "line 5 is a row of totals"),
        (CLEAN + ",kiwi,1,2\n", "line 5 has no id"),
        ("x,y,z\n.5,.1,\n.2,.3,\n", r"line 2, column 3 \('z'\) is empty"),
        (CLEAN.replace("11", "l1"), "line 3 has the id 'l1'.*id_column=False"),
        (BARE * 5000 + "1,2,3\n", "line 15001 has 3 cells"),
        (".5,,.1\n" * 200 + ".5,7,.1\n", "line 201, column 2 has '7'"),
        ("v\n[1 2 ... 9]\n", "value 3 has '...'"),
        ("v\n[1 2]\n[1]\n", "line 3, .* has 1 values; expected 2"),
        (b"PK\x03\x04 and so on", "is a workbook"),
        (gzip.compress(CLEAN.encode())[:-9], "Compressed file ended"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_faults_are_named_with_their_place(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@given(
    arrays(
        np.float32,
        st.tuples(st.integers(1, 6), st.integers(2, 5)),
        elements={"allow_nan": False, "allow_infinity": False},
    ),
    st.sampled_from([(",", "."), (";", "."), (";", ","), ("\t", "."), ("\t", ","), (" ", ".")]),
)
def test_any_numbers_come_back_exactly(tmp_path_factory, values, marks):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    lines = [
        marks[0].join(f"{value:.9e}".replace(".", marks[1]) for value in row) for row in values
    ]
    path.write_text("\n".join(lines))
    np.testing.assert_array_equal(read_vectors(path, id_column=False).values, values)


@pytest.mark.parametrize("room", [150, 1000])
def test_rows_and_their_lines_are_the_same_in_batches_of_any_size(read, monkeypatch, room):
    monkeypatch.setattr(next_block, "__defaults__", (room,))
    labels = ["a", 'b, "c"', "d\n\ne", "f"] * 30
    cells = ['"' + label.replace('"', '""') + '"' for label in labels]
    rows = [f"{cell},{n}.5,1.25\n" + ",,\n\n" * (n % 7 == 0) for n, cell in enumerate(cells)]
    found = read(text := "name,x,y\n" + "".join(rows))
    assert found.labels == labels and found.values[:, 0].tolist() == [n + 0.5 for n in range(120)]
    for fault in "g,oops,1\n", "g,1\n", '"g,1,1\n', '"g"h,1,1\n', "g,1,1,1\n":
        with pytest.raises(ValueError, match=rf"line {text.count(chr(10)) + 1}\b"):
            read(text + fault + "h,1,1\n")
