"""Damaged files are refused with a ValueError that names them, and before any large allocation."""

import io
import os
import pickle
import struct
import tracemalloc
import zipfile
from contextlib import suppress

import h5py
import numpy as np
import pyarrow
import pytest
from scipy import sparse

from alsh.formats import read_matrix, read_ratings, read_vectors
from alsh.formats.hdf5 import read_set
from tests.formats import files

ROUNDS = int(os.environ.get("ALSH_FUZZ_ROUNDS", 150))
PIECES = [
    b"\xff" * 4,
    bytes(4),
    b"\xff\xff\xff\x7f",
    b"9" * 30,
    *(bytes([c]) for c in b'",;\n\t .e-[#'),
]
TEXTS = {
    "matrix": (read_matrix, ",a,b,c\na,1,-0.25,\nb,0.5,1,0\nc,n/a,0.125,1\n"),
    "ratings": (read_ratings, "user;item;rating;;\n7;31;2,5;;\n7;5;0;;\n2;31;4;;1\n"),
    "lists": (read_vectors, 'id,v\n1,"[0.5, 1]"\n2,"[3, 4]"\n'),
    "pandas": (read_vectors, ",0,1\n0,0.5,1.0\n1,1.5,2.0\n2,3.5,1e-3\n"),
    "bare": (read_matrix, ",1,2\n1.5,,3\n2,3,\n"),
}


def spoil(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at, how = int(rng.integers(len(data) + 1)), rng.integers(6)
        piece = PIECES[rng.integers(len(PIECES))]
        if how == 0:
            del data[at : at + rng.choice([1, 4, len(data)])]
        elif how == 1:
            data[at:at] = piece
        elif how == 2:
            data[at : at + 1] = rng.bytes(1)
        else:
            at = at % 64 if how == 3 else at
            data[at : at + len(piece)] = piece
    return bytes(data)


def fuzz(reader, path, data, wrap=bytes):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(ROUNDS):
        path.write_bytes(wrap(spoil(data, rng)))
        try:
            found = reader(path)
        except ValueError as error:
            assert path.name in str(error)
            refused += 1
            continue
        labels = getattr(found, "labels", None) or getattr(found, "row_labels", None)
        assert found.values.ndim == 2 and (labels is None or len(labels) == found.values.shape[0])
        assert reader is not read_vectors or np.isfinite(found.values).all()
    assert 0 < refused < ROUNDS


def zipped(data, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr("train.npy", data)
    return file.getvalue()


@pytest.mark.filterwarnings("ignore::UserWarning")
class TestFuzzing:
    @pytest.mark.parametrize("suffix", [suffix for suffix in files.SUFFIXES if suffix != "hdf5"])
    def test_vectors(self, tmp_path, suffix):
        path = files.write(tmp_path, suffix)
        fuzz(read_vectors, path, path.read_bytes())

    @pytest.mark.parametrize("name", TEXTS)
    def test_tables(self, tmp_path, name):
        fuzz(TEXTS[name][0], tmp_path / "table.csv", TEXTS[name][1].encode())

    def test_arrays_under_right_checksums(self, tmp_path):
        fuzz(read_vectors, tmp_path / "a.npz", files.write(tmp_path, "npy").read_bytes(), zipped)

    def test_sparse(self, tmp_path):
        sparse.save_npz(tmp_path / "s.npz", sparse.csr_array(files.VALUES))
        fuzz(read_ratings, tmp_path / "s.npz", (tmp_path / "s.npz").read_bytes())


def npy_claiming(shape):
    file = io.BytesIO()
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    return file.getvalue() + bytes(64)


def hdf5_claiming(shape, **options):
    file = io.BytesIO()
    with h5py.File(file, "w") as contents:
        contents.create_dataset("train", shape, "f4", chunks=(1, 64), **options)[0, :64] = 1
    return file.getvalue()


def zip_claiming(shape):
    """The zip's directory agrees with the array's header."""
    file, data = io.BytesIO(), npy_claiming(shape)
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train.npy", data + bytes(1 << 16))
        archive.infolist()[0].file_size = len(data) - 64 + 4 * shape[0] * shape[1]
    return file.getvalue()


def safetensors_claiming(shape):
    entry = {"dtype": "F32", "shape": shape, "data_offsets": [0, 4 * shape[0] * shape[1]]}
    return files.safetensors_bytes({"w": entry}, bytes(64))


CLAIMS = [
    ("npy", npy_claiming),
    ("npy", lambda shape: b"\x93NUMPY\x02\x00\xff\xff\xff\xff" + bytes(64)),
    ("npz", lambda shape: zipped(npy_claiming(shape))),
    ("npz", zip_claiming),
    ("fbin", lambda shape: struct.pack("<II", *shape) + bytes(64)),
    ("fvecs", lambda shape: struct.pack("<i", shape[0]) + bytes(64)),
    ("vec", lambda shape: b"%d %d\nthe 1 2\n" % shape),
    ("vec", lambda shape: b"%d 2\nthe 1 2\n" % (shape[0] * shape[1])),
    ("safetensors", safetensors_claiming),
    ("safetensors", lambda shape: struct.pack("<Q", shape[0] * shape[1]) + b"{}"),
    ("hdf5", hdf5_claiming),
    ("hdf5", lambda shape: hdf5_claiming(shape, compression="gzip")),
]


# A gigabyte could be allocated, so it shows that the file's length is what refuses it.
@pytest.mark.parametrize("shape", [(1 << 28, 1 << 10), (1 << 22, 1 << 6)])
@pytest.mark.parametrize(("suffix", "make"), CLAIMS)
def test_a_claim_of_a_terabyte_allocates_nothing(tmp_path, suffix, make, shape):
    path = tmp_path / f"huge.{suffix}"
    path.write_bytes(make(shape))
    tracemalloc.start()
    try:
        for reader in [read_vectors] + [read_set] * (suffix == "hdf5"):
            with pytest.raises(ValueError, match="huge.*(claims|expected 1?[0-9]+$|header)"):
                reader(path)
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


def with_footer(path, old, new):
    data = path.read_bytes()
    start = len(data) - 8 - struct.unpack("<I", data[-8:-4])[0]
    assert old in data[start:-8]
    footer = data[start:-8].replace(old, new)
    path.write_bytes(data[:start] + footer + struct.pack("<I", len(footer)) + b"PAR1")
    return path


# In Thrift's compact form, 0x16 begins an int64 field, and the number follows, doubled.
def test_parquet_that_claims_a_terabyte(tmp_path):
    huge = b"\x16" + b"\x80" * 6 + b"\x01"
    with pytest.raises(ValueError, match="claims 8,796,"):
        read_vectors(with_footer(files.write(tmp_path, "parquet"), b"\x16\x0e", huge))  # 7 rows
    with suppress(ValueError):
        read_vectors(with_footer(files.write(tmp_path, "parquet"), b"\x16\x46", huge))  # 35 values
    assert pyarrow.default_memory_pool().max_memory() < 1 << 28


def test_every_byte_of_a_parquet_footer(tmp_path):
    """Some of these make pyarrow's column metadata abort the process."""
    path = files.write(tmp_path, "parquet")
    data, refused = path.read_bytes(), 0
    start = len(data) - 8 - struct.unpack("<I", data[-8:-4])[0]
    for at in range(start, data.index(b"ARROW:schema")):
        path.write_bytes(data[:at] + bytes([data[at] ^ 2]) + data[at + 1 :])
        try:
            assert read_vectors(path).values.shape == (7, 5)
        except ValueError:
            refused += 1
    assert refused


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_nothing_is_unpickled(tmp_path):
    objects = np.array([Touch(tmp_path / "touched")] * 7)
    np.save(tmp_path / "a.npy", objects)
    np.savez(tmp_path / "b.npz", items=files.VALUES, labels=objects)
    np.savez(tmp_path / "c.npz", items=files.VALUES, ids=objects)
    for name in "d.npy", "d.pkl", "d.pt":
        (tmp_path / name).write_bytes(pickle.dumps(objects))
    for name in "a.npy", "c.npz", "d.npy", "d.pkl", "d.pt":
        with pytest.raises(ValueError, match="pickle.*save"):
            read_vectors(tmp_path / name)
    with pytest.warns(UserWarning, match="'labels' of .* is left out"):
        assert read_vectors(tmp_path / "b.npz").values.tolist() == files.VALUES.tolist()
    with pytest.raises(ValueError, match="pickled objects"):
        read_vectors(tmp_path / "b.npz", label_column="labels")
    assert read_vectors(tmp_path / "c.npz", id_column=False).ids is None
    assert not (tmp_path / "touched").exists()
