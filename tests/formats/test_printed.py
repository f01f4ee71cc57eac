"""A column of whole vectors is read, however it was saved, or refused; never passed over."""

import base64
import csv
import gzip
import json
import warnings

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from alsh.cli.inputs import names_ratings
from alsh.formats import read_ratings, read_vectors
from alsh.formats.ids import read_listed

pytestmark = pytest.mark.filterwarnings("error")

VALUES = np.random.default_rng(0).integers(-64, 64, (5, 24)).astype(np.float32) / 32
TEXTS = [f'Item {n}, with "quotes",\nand a second line; 3.5 stars' for n in range(5)]
TOKENS = [50, 57, 50, 64, 71]


def is_ratings(path):
    return names_ratings(str(path), {})


def joined(mark, spell="{}"):
    return lambda row: mark.join(map(spell.format, row.tolist()))


def within(form, mark=", ", spell="{}"):
    return lambda row: form.replace("@", joined(mark, spell)(row))


READABLE = {
    "list": within("[@]"),
    "nested": within("[[@]]"),
    "tuple": within("(@)"),
    "strings": within("[@]", spell="'{}'"),
    "decimals": within("[@]", spell="Decimal('{}')"),
    "array module": within("array('f', [@])"),
    "numpy str": str,
    "numpy repr": repr,
    "numpy scalars": lambda row: str(list(row)),
    "torch": within("tensor([[@]], device='cuda:0', grad_fn=<MeanBackward1>)", ",\n  "),
    "torch scalars": within("[@]", spell="tensor({}, dtype=torch.float16)"),
    "tensorflow": within("tf.Tensor(\n[@], shape=(24,), dtype=float32)", " "),
    "postgres": within("{@}", ","),
    "sql": within("ARRAY[@]::real[]"),
    "spark": within("DenseVector([@])"),
    "r": within("c(@)"),
    "decimal commas": lambda row: within("[@]", "; ")(row).replace(".", ","),
    **{f"bare {mark}": joined(mark) for mark in " ,;|"},
}
UNREADABLE = {
    "base64": lambda row: base64.b64encode(row).decode(),
    "bytes": lambda row: str(row.tobytes()),
    "dict": lambda row: str({"values": row.tolist()}),
    "matrix": lambda row: str(row.reshape(2, -1).tolist()),
    "sparse": within("(99,[1,5],[@])"),
    "cut short": lambda row: np.array2string(row, threshold=5),
    "cut off": within("[@"),
    "empty": lambda row: "",
    "failed": lambda row: "error",
    "slashes": joined("/"),
}


def saved(path, columns, **dialect):
    rows = list(zip(*columns.values(), strict=True))
    if path.suffix == ".parquet":
        parquet.write_table(pa.table(columns), path)
    elif path.suffix == ".jsonl":
        path.write_text(
            "".join(json.dumps(dict(zip(columns, r, strict=True))) + "\n" for r in rows)
        )
    else:
        with open(path, "w", newline="") as file:
            csv.writer(file, **dialect).writerows([columns, *rows])
    return path


def settled(path, ambiguous, **options):
    """An ambiguous file is refused with the name of one of these options, and read with them."""
    if not ambiguous:
        return read_vectors(path)
    with pytest.raises(ValueError, match="|".join(f"{name}=" for name in options)):
        read_vectors(path)
    return read_vectors(path, **options)


def beside_text(path, cells, name="embedding"):
    return saved(path, {"text": TEXTS, "n_tokens": TOKENS, name: cells})


@pytest.mark.parametrize("file", ["a.csv", "a.parquet", "a.jsonl"])
@pytest.mark.parametrize("form", READABLE)
def test_a_printed_vector(tmp_path, form, file):
    found = read_vectors(beside_text(tmp_path / file, list(map(READABLE[form], VALUES)), "x"))
    np.testing.assert_array_equal(found.values, VALUES, strict=True)
    assert found.labels == TEXTS


@pytest.mark.parametrize("form", READABLE)
def test_a_printed_vector_in_the_only_column(tmp_path, form):
    path = saved(tmp_path / "a.csv", {"embedding": list(map(READABLE[form], VALUES))})
    warnings.filterwarnings("ignore", ".*skipped .*'embedding'")  # bare values make a table
    np.testing.assert_array_equal(read_vectors(path).values, VALUES)


@pytest.mark.parametrize("file", ["a.csv", "a.parquet"])
@pytest.mark.parametrize("form", UNREADABLE)
def test_an_unreadable_vector_is_named(tmp_path, form, file):
    path = beside_text(tmp_path / file, list(map(UNREADABLE[form], VALUES)))
    with pytest.raises(
        ValueError, match=r"\('embedding'\) (has .*one dense vector|is empty)|has '...'"
    ):
        read_vectors(path)
    assert read_vectors(path, ignore_columns="embedding").values.ravel().tolist() == TOKENS


@pytest.mark.parametrize("width", [2, 24])
@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize(("outer", "inner"), [";|", "\t,", ", ", ",;", "\t|", ";,"])
def test_vectors_without_brackets_or_quotes_keep_their_first_value(
    tmp_path, outer, inner, header, width
):
    rows = [f"k{n}{outer}{joined(inner)(row[:width])}" for n, row in enumerate(VALUES)]
    (tmp_path / "a.csv").write_text("\n".join([f"name{outer}data"] * header + rows))
    found = settled(tmp_path / "a.csv", not header and {outer, inner} < set(",;|"), separator=outer)
    np.testing.assert_array_equal(found.values, VALUES[:, :width])
    assert found.labels == ["k0", "k1", "k2", "k3", "k4"]


@pytest.mark.parametrize("form", ["7,[@]", "word @", "7:@"])
def test_a_vector_that_the_separator_cuts_up_is_refused(tmp_path, form):
    (tmp_path / "a.csv").write_text("\n".join(map(within(form, ","), VALUES)))
    with pytest.raises(ValueError, match="may end in a vector's first value"):
        read_vectors(tmp_path / "a.csv")


@pytest.mark.parametrize("form", ["numpy str", "numpy scalars"])
def test_the_widest_vectors(tmp_path, form):
    values = np.resize(VALUES, (2, 8192))
    with np.printoptions(threshold=9999):
        path = saved(tmp_path / "a.csv", {"text": "ab", "v": list(map(READABLE[form], values))})
    np.testing.assert_array_equal(read_vectors(path).values, values)


def test_the_name_chooses_among_lists(tmp_path):
    columns = {"tokens": [list(range(99))] * 5, "embedding": list(map(repr, VALUES))}
    for file in "a.csv", "a.parquet":
        np.testing.assert_array_equal(read_vectors(saved(tmp_path / file, columns)).values, VALUES)


def test_short_lists_beside_many_coordinates_need_an_option(tmp_path):
    columns = {"genres": ["1|4|7"] * 5} | {f"e{n}": column for n, column in enumerate(VALUES.T)}
    found = settled(saved(tmp_path / "a.csv", columns), True, coordinates=":")
    np.testing.assert_array_equal(found.values, VALUES)
    assert read_vectors(tmp_path / "a.csv", key="genres").values.tolist() == [[1, 4, 7]] * 5


@pytest.mark.parametrize("label", ["Heat, 199{}", "Section {}.2", "{}|4|7", "({}, 2)", "a;{}"])
@pytest.mark.parametrize("separator", ",;|")
def test_a_label_with_numbers_in_it_stays_a_label(tmp_path, label, separator):
    labels = list(map(label.format, range(5)))
    with open(tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file, delimiter=separator).writerows(zip(labels, *VALUES.T[:2], strict=True))
    plain = separator + label in (",Heat, 199{}", ";a;{}")  # and so in quotes
    found = settled(tmp_path / "a.csv", not plain, separator=separator, label_column=1, key=None)
    assert (found.values.tolist(), found.labels) == (VALUES[:, :2].tolist(), labels)


def spark(row, sparse):
    if not sparse:
        return {"type": 1, "size": None, "indices": None, "values": row.tolist()}
    places = np.flatnonzero(row)
    return {"type": 0, "size": 24, "indices": places.tolist(), "values": row[places].tolist()}


HALF_ZERO = VALUES.clip(0)
TYPES = {
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(HALF_ZERO),
    "tensor of one row": pa.FixedShapeTensorArray.from_numpy_ndarray(HALF_ZERO[:, None].copy()),
    "nested": HALF_ZERO[:, None].tolist(),
    "spark": [spark(row, False) for row in HALF_ZERO],
    "spark, partly sparse": [spark(row, n % 2) for n, row in enumerate(HALF_ZERO)],
}


@pytest.mark.parametrize("form", TYPES)
def test_parquets_types_of_vector(tmp_path, form):
    found = read_vectors(beside_text(tmp_path / "a.parquet", TYPES[form], "features"))
    np.testing.assert_array_equal(found.values, HALF_ZERO)


@pytest.mark.parametrize(
    "column",
    [
        [row.tobytes() for row in VALUES],
        [{"values": row} for row in VALUES.tolist()],
    ],
)
def test_parquets_other_types_are_named(tmp_path, column):
    with pytest.raises(ValueError, match=r"\('embedding'\) has .*one dense vector"):
        read_vectors(beside_text(tmp_path / "a.parquet", column))


def test_a_tensor_column_of_matrices_is_refused(tmp_path):
    column = pa.FixedShapeTensorArray.from_numpy_ndarray(VALUES.reshape(5, 2, 12))
    with pytest.raises(ValueError, match=r"tensors of shape \[2, 12\]"):
        read_vectors(beside_text(tmp_path / "a.parquet", column))


def test_json_lines(tmp_path):
    days, ids = [f"2024-01-0{n + 1}" for n in range(5)], [2**62 + n for n in range(5)]
    path = saved(tmp_path / "a.jsonl", {"id": ids, "day": days, "v": VALUES.tolist()})
    windows = b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n")
    (tmp_path / "b.ndjson.gz").write_bytes(gzip.compress(windows))
    for found in map(read_vectors, [path, tmp_path / "b.ndjson.gz"]):
        assert (found.values.tolist(), found.ids.tolist()) == (VALUES.tolist(), ids)
        assert found.labels == days
    path.write_text("[1, 2.5]\n[3, 4]")
    assert read_vectors(path).values.tolist() == [[1, 2.5], [3, 4]]
    for text, message in [
        ('{"v": [1, 2]}\n{"w": 3}', "line 2, .* has 0 values"),
        ('{"v": [1, 2]}\n{"v": [1, ', "a.jsonl, line 2 is not one JSON"),
    ]:
        path.write_text(text)
        with pytest.raises(ValueError, match=message):
            read_vectors(path)


@pytest.mark.parametrize("file", ["a.csv", "a.parquet", "a.jsonl"])
def test_reviews_with_embeddings_are_no_ratings(tmp_path, file):
    reviews = {"UserId": list("abcde"), "ProductId": list("vwxyz"), "Score": [5, 4, 1, 5, 2]}
    assert is_ratings(saved(tmp_path / file, reviews))
    assert read_ratings(tmp_path / file).values.data.tolist() == reviews["Score"]
    coordinates = {f"e{n}": column for n, column in enumerate(VALUES.T.tolist())}
    for vectors in {"x": VALUES.tolist()}, {"x": list(map(repr, VALUES))}, coordinates:
        assert not is_ratings(saved(tmp_path / file, reviews | vectors))


def test_text_as_the_first_rating_is_named(tmp_path):
    (tmp_path / "a.csv").write_text("user,item,rating\nann,fig,good\nbo,pear,4\n")
    with pytest.raises(ValueError, match=r"line 2, column 3 \('rating'\) has 'good'"):
        read_ratings(tmp_path / "a.csv")


def test_ratings_with_notes_in_the_margin_serve_as_pairs(tmp_path):
    (tmp_path / "a.csv").write_text("userId,movieId,rating,,\n1,31,2.5,,\n2,7,4,,mean\n")
    assert [one.cells for one in read_listed(str(tmp_path / "a.csv"), set().__contains__)] == [
        ["1", "2"],
        ["31", "7"],
    ]


def test_nothing_is_decoded_with_replacement(tmp_path):
    np.savez(tmp_path / "a.npz", items=VALUES[:1], labels=["é".encode("cp1252")])
    with pytest.raises(ValueError, match=r"bytes b'\\xe9'; expected UTF-8"):
        read_vectors(tmp_path / "a.npz")
    (tmp_path / "a.csv").write_bytes(b"a,.5,.1\n" * 3000 + b"\xe9,.5,.1\n")
    with pytest.raises(ValueError, match="line 3001 is not utf-8"):
        read_vectors(tmp_path / "a.csv")
