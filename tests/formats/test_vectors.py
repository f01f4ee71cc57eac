import gzip
import struct

import h5py
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from alsh.formats import read_vectors
from alsh.formats.hdf5 import read_set
from tests.formats import files
from tests.formats.files import IDS, LABELS, VALUES

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("suffix", files.SUFFIXES)
def test_every_format(tmp_path, suffix):
    path = files.write(tmp_path, suffix)
    found = read_vectors(path)
    np.testing.assert_array_equal(found.values, VALUES)
    assert found.values.dtype == (files.DTYPES | {"jsonl": np.float64}).get(suffix, np.float32)
    np.testing.assert_array_equal(found.ids, IDS if suffix in files.WITH_IDS else None)
    assert found.labels == (LABELS if suffix in files.WITH_LABELS else None)
    path = path.rename(tmp_path / "nameless")
    with pytest.raises(ValueError, match="pass format="):
        read_vectors(path)
    np.testing.assert_array_equal(read_vectors(path, format=suffix).values, VALUES)


@pytest.mark.parametrize("array", [VALUES.astype(">f8"), np.asfortranarray(VALUES), VALUES[0]])
def test_any_layout_of_npy(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    values = read_vectors(tmp_path / "a.npy").values
    assert values.tolist() == np.atleast_2d(array).tolist() and values.dtype.isnative


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1, 2], [3, np.nan]]), "row 1 has nan as value 2"),
        (np.zeros((2, 2, 2)), "expected 2 dimensions"),
        (np.zeros((0, 3)), "is empty"),
        (np.array([["a"]]), "expected real numbers"),
        (np.ones((2, 2), complex), "expected real numbers"),
    ],
)
def test_arrays_that_are_no_vectors(tmp_path, array, message):
    np.save(tmp_path / "a.npy", array)
    with pytest.raises(ValueError, match=f"a.npy.*{message}"):
        read_vectors(tmp_path / "a.npy")


def test_a_key_chooses_among_arrays(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, users=VALUES[:3], films=VALUES, ids=IDS, y=np.arange(7))
    with pytest.raises(ValueError, match=r"'users' \(3, 5\), 'films' \(7, 5\).*pass key="):
        read_vectors(path)
    with pytest.raises(ValueError, match="has no array 'cats'"):
        read_vectors(path, key="cats")
    assert read_vectors(path, key="users").ids is None
    films = read_vectors(path, key="films", label_column="y")
    assert (films.ids.tolist(), films.labels) == (IDS.tolist(), list("0123456"))
    np.savez(path, items=VALUES, queries=VALUES, ids=IDS)
    assert read_vectors(path, key="queries").ids is None
    np.savez(path, items=VALUES, ids=IDS[:3])
    with pytest.raises(ValueError, match="'ids' of .* one value for each row"):
        read_vectors(path)


def test_bfloat16(tmp_path):
    header = {
        "bias": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]},
        "w": {"dtype": "BF16", "shape": [1, 2], "data_offsets": [4, 8]},
    }
    data = files.safetensors_bytes(header, struct.pack("<fHH", 9, 0x3FC0, 0xC120))
    (tmp_path / "a.safetensors").write_bytes(data)
    assert read_vectors(tmp_path / "a.safetensors").values.tolist() == [[1.5, -10]]


def test_true_neighbours_may_be_followed_by_distances(tmp_path):
    (tmp_path / "a.ibin").write_bytes(struct.pack("<IIiiff", 1, 2, 2**30 + 1, 4, 0.5, 0.75))
    assert read_vectors(tmp_path / "a.ibin").values.tolist() == [[2**30 + 1, 4]]


@pytest.mark.parametrize(
    ("suffix", "change", "message"),
    [
        ("fvecs", lambda data: data[:-4], "truncated"),
        ("fvecs", lambda data: data[:48] + b"\x04" + data[49:], "row 2 the width 4; expected 5"),
        ("fbin", lambda data: data[:-1], "truncated"),
        ("u8bin", lambda data: data + bytes(105), "140 bytes of data; expected 35"),
        ("npy", lambda data: data * 2, "more data than its header lists"),
        ("vec", lambda data: data.rsplit(b"\n", 2)[0], "claims 7 words, and holds 6"),
        ("bin", lambda data: data[:-3], "claims 7 words, and holds 6"),
        ("bin", lambda data: b"1 3\nthe 0.5 1.5 2.5\n", "format=vec if it is text"),
        ("bin", lambda data: b"PK\x03\x04" + data, "if PyTorch or fastText wrote it"),
        ("txt", lambda data: data.replace(b"007", b"007 1"), "line 5 has 6 values"),
        ("txt", lambda data: data.rsplit(b" ", 2)[0], "line 7 has 4 values"),
    ],
)
def test_a_file_of_the_wrong_length(tmp_path, suffix, change, message):
    path = files.write(tmp_path, suffix)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        read_vectors(path)


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("a 1 2\n. . . 3 4\n", ["a", ". . ."]),
        ("2 2\r\n17 1 2\r\n\xa0 3 4\r\n", ["17", "\xa0"]),
        ("\ufeffa\t1 2\n\nb\u2028c\t3 4", ["a", "b\u2028c"]),
        ("New York\t1 2\nApollo 13\t3 4\n", ["New York", "Apollo 13"]),
        ("2 2\nApollo 13\t1 2\nRome, Italy\t3 4\n", ["Apollo 13", "Rome, Italy"]),
        (', 1 2\n" 3 4\n', [",", '"']),
        ("1 2\n3 4\n", None),
        ("a,1,2\nb,3,4\n", ["a", "b"]),
    ],
)
def test_a_txt_file_holds_words_or_a_table(tmp_path, text, labels):
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(text.encode()))
    found = read_vectors(tmp_path / "a.txt.gz")
    assert (found.values.tolist(), found.labels) == ([[1, 2], [3, 4]], labels)


@pytest.mark.parametrize(
    "columns",
    [
        {"v": pa.array(VALUES.tolist(), pa.list_(pa.float32(), 5)), "year": IDS},
        {"v": pa.array(VALUES.tolist(), pa.large_list(pa.float64()))},
        {f"e{place}": column for place, column in enumerate(VALUES.T)},
    ],
)
def test_parquet_layouts(tmp_path, columns):
    table = pa.table({**columns, "word": pa.array(LABELS).dictionary_encode()})
    parquet.write_table(table, tmp_path / "a.parquet", row_group_size=3)
    found = read_vectors(tmp_path / "a.parquet")
    assert (found.values.tolist(), found.labels, found.ids) == (VALUES.tolist(), LABELS, None)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"v": [[1.0, 2.0], [3.0]]}, "row 1, .* has 1 values; expected 2"),
        ({"v": [[1.0, 2.0], None]}, "row 1, .* has 0 values"),
        ({"v": [[1, 2], [3, None]]}, "row 1 has nan as value 2"),
        ({"sku": [4, 9, 7], "p": [0.5, 0.1, 0.2]}, "column 1 .'sku'. may be no coordinate"),
        ({"text": ["a"]}, "no column of numbers"),
    ],
)
def test_parquet_faults(tmp_path, columns, message):
    parquet.write_table(pa.table(columns), tmp_path / "a.parquet")
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("suffix", "option"),
    [
        ("npy", {"key": "a"}),
        ("fvecs", {"skip_lines": 1}),
        ("npz", {"ignore_columns": 2}),
        ("hdf5", {"ignore_columns": 2}),
        ("parquet", {"skip_lines": 1}),
        ("vec", {"id_column": 1}),
        ("vec", {"ignore_columns": 2}),
    ],
)
def test_an_option_is_never_ignored(tmp_path, suffix, option):
    ((name, value),) = option.items()
    with pytest.raises(ValueError, match=f"{name}={value} does not apply"):
        read_vectors(files.write(tmp_path, suffix), **option)


def test_a_format_may_be_named_as_an_extension_is_written(tmp_path):
    path = files.write(tmp_path, "npy").rename(tmp_path / "a.xlsx")
    np.testing.assert_array_equal(read_vectors(path, format=".NPY").values, VALUES)
    with pytest.raises(ValueError, match="a workbook; save it as CSV"):
        read_vectors(path)


def test_hdf5_reads_no_other_file(tmp_path):
    (tmp_path / "other").write_bytes(VALUES.tobytes())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("train", (7, 5), "f4", external=[(str(tmp_path / "other"), 0, 140)])
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["train"] = h5py.ExternalLink(str(files.write(tmp_path, "hdf5")), "train")
    for reader, name in [(read_vectors, "a.h5"), (read_set, "a.h5"), (read_set, "b.h5")]:
        with pytest.raises(ValueError, match="another file"):
            reader(tmp_path / name)


def test_real_samples(real_data):
    folder = real_data / "formats"
    queries = read_vectors(folder / "siftsmall_query.fvecs").values
    neighbors = read_vectors(folder / "siftsmall_groundtruth.ivecs").values
    learn = read_vectors(folder / "siftsmall_learn_256pts.fbin").values
    assert (queries.shape, neighbors.shape, learn.shape) == ((100, 128), (100, 100), (256, 128))
    for sift in (queries, learn):  # SIFT descriptors have a length of about 512
        np.testing.assert_allclose(np.linalg.norm(sift, axis=1), 512, rtol=0.02)
    assert all(len(set(row)) == 100 for row in neighbors) and neighbors.max() < 10_000
    assert read_vectors(folder / "opensearch-knn.hdf5").values.shape == (600, 16)
