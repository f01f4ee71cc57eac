"""A folder, a glob or a list of files is one matrix."""

import tracemalloc

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from alsh.formats import read_vectors
from alsh.support.buffers import is_on_disk

pytestmark = pytest.mark.filterwarnings("error")

VALUES = np.random.default_rng(0).standard_normal((24, 3)).astype(np.float32)


def write(path, rows, **columns):
    if path.suffix == ".npy":
        return np.save(path, VALUES[rows])
    ids = np.arange(100, 124)[rows]
    table = {"id": ids, "name": list(map("n{}".format, ids)), "v": list(VALUES[rows])}
    parquet.write_table(pa.table(table | columns), path, row_group_size=1)


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_shards_are_read_in_the_order_of_their_numbers(tmp_path, suffix):
    for part in range(13):  # the last has no rows
        write(tmp_path / f"part-{part}.{suffix}", slice(2 * part, 2 * part + 2))
    for stray in "_SUCCESS", f".part-0.{suffix}", "README.txt":
        (tmp_path / stray).write_text("no shard")
    before = sorted(tmp_path.iterdir())
    for source in tmp_path, tmp_path / "part-*", sorted(tmp_path.glob("part-*")):
        found = read_vectors(source)
        np.testing.assert_array_equal(found.values, VALUES, strict=True)
        assert is_on_disk(found.values) and sorted(tmp_path.iterdir()) == before
        if suffix == "parquet":
            assert found.ids.tolist() == list(range(100, 124)) and found.labels[23] == "n123"


def test_files_that_are_named_keep_their_order(tmp_path):
    write(tmp_path / "b[1].npy", slice(0, 1))
    write(tmp_path / "a.npy", slice(1, 3))
    found = read_vectors([tmp_path / "b[1].npy", tmp_path / "a.npy"])
    np.testing.assert_array_equal(found.values, VALUES[:3])


def test_the_columns_of_later_shards_are_matched_by_name(tmp_path):
    (tmp_path / "0.csv").write_text("p,q\n0.5,1.5\n")
    (tmp_path / "1.csv").write_text("q,p\n2.5,3\n")
    assert read_vectors(tmp_path).values.tolist() == [[0.5, 1.5], [3, 2.5]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"v": [[1.0, 2.0]]}, "1.parquet has 2 coordinates.*expected 3"),
        ({"id": [101]}, "1.parquet, row 0 repeats the id 101 of .*0.parquet, row 1"),
        ({"v": [[1.0, 2.0, 1e39]]}, "1.parquet, row 0 has 1e.39 as value 3"),
        ({"name": [True]}, "1.parquet has .* no labels; expected"),
    ],
)
def test_a_shard_that_does_not_fit_is_named(tmp_path, columns, message):
    write(tmp_path / "0.parquet", slice(0, 2))
    write(tmp_path / "1.parquet", slice(2, 3), **columns)
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path)


def test_a_folder_of_two_formats_needs_one_named(tmp_path):
    write(tmp_path / "0.parquet", slice(0, 2))
    write(tmp_path / "0.npy", slice(2, 3))
    with pytest.raises(ValueError, match="npy and parquet shards; name them with a glob"):
        read_vectors(tmp_path)
    assert len(read_vectors(tmp_path, format="npy").values) == 1
    with pytest.raises(FileNotFoundError):
        read_vectors(tmp_path / "*.csv")


@pytest.mark.parametrize("parts", [1, 4])
def test_no_shard_is_held_in_memory(tmp_path, parts):
    for part in range(parts):
        np.save(tmp_path / f"{part}.npy", np.ones((32768 // parts, 512), np.float16))
    tracemalloc.start()
    try:
        assert read_vectors(tmp_path).values.nbytes == 1 << 26
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()
