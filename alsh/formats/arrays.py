"""NumPy's .npy and .npz, and safetensors. Nothing is ever unpickled."""

import json
import math
import os
import zipfile
from collections.abc import Callable, Collection, Mapping
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from alsh.formats.columns import identify
from alsh.formats.guards import MAX_COMPRESSION, parsing, require_held, require_memory
from alsh.formats.records import Choices, Vectors
from alsh.support.checks import Array, optional

Shapes = Mapping[str, tuple[int, ...]]

_VECTOR_KEYS = ("vectors", "embeddings", "items", "train", "x")
_LABEL_KEYS = ("labels", "words", "names")


def read_npy(path: str) -> Array:
    """The array in a .npy file."""
    with parsing(path, ".npy"), open(path, "rb") as file:
        return _read_array(file, path, os.path.getsize(path))


def _read_header(file: IO[bytes], what: str) -> tuple[tuple[int, ...], np.dtype[Any]]:
    start = file.read(12)
    if not start.startswith(npy.MAGIC_PREFIX) or len(start) < 12:
        raise ValueError(f"{what} is not in NumPy's .npy format")
    old = start[6] == 1
    require_held(what, int.from_bytes(start[8 : 10 if old else 12], "little"), 1 << 16)
    file.seek(8)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    return shape, dtype


def _read_array(file: IO[bytes], what: str, size: int) -> Array:
    shape, dtype = _read_header(file, what)
    if dtype.hasobject:
        raise ValueError(
            f"{what} holds pickled objects, which alsh never loads; save numbers or strings"
        )
    claimed = math.prod(shape) * max(1, dtype.itemsize)
    require_held(what, claimed, size - file.tell())
    if claimed < size - file.tell():
        raise ValueError(f"{what} has more data than its header lists; expected a single array")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


class _Npz:
    """The arrays of an open .npz file."""

    def __init__(self, path: str, archive: zipfile.ZipFile) -> None:
        self._path, self._archive = path, archive
        self.shapes = {}
        for member in archive.namelist():
            if member.endswith(".npy"):
                with archive.open(member) as file:
                    self.shapes[member[:-4]] = _read_header(file, f"{member!r} of {path}")[0]

    def is_sparse(self) -> bool:
        return {"format", "shape", "data"} <= self.shapes.keys()

    def read(self, name: str) -> Array:
        member, what = self._archive.getinfo(f"{name}.npy"), f"{name!r} of {self._path}"
        ratio = 1 if member.compress_type == zipfile.ZIP_STORED else MAX_COMPRESSION
        stored = min(member.compress_size, os.path.getsize(self._path))
        require_held(what, member.file_size, stored * ratio)
        with self._archive.open(member) as file:
            return _read_array(file, what, member.file_size)


def read_npz(path: str, choices: Choices) -> Vectors:
    """One matrix of a .npz file, with its ids and labels."""
    with parsing(path, ".npz"), zipfile.ZipFile(path) as archive:
        arrays = _Npz(path, archive)
        if arrays.is_sparse():
            raise ValueError(f"{path} holds a SciPy sparse matrix; expected dense rows")
        return gather(path, arrays.shapes, arrays.read, choices)


def is_sparse_npz(path: str) -> bool:
    """Whether `scipy.sparse.save_npz` wrote this .npz file."""
    with parsing(path, ".npz"), zipfile.ZipFile(path) as archive:
        return _Npz(path, archive).is_sparse()


def read_sparse_npz(path: str) -> Any:
    """What `scipy.sparse.save_npz` wrote, as a COO array whose indices are checked."""
    from scipy import sparse

    with parsing(path, "a sparse matrix"), zipfile.ZipFile(path) as archive:
        read = _Npz(path, archive).read
        layout, shape = read("format").astype(str).item(), tuple(read("shape").tolist())
        if len(shape) != 2 or layout not in ("coo", "csr", "csc"):
            raise ValueError(f"{path} is {layout} of shape {shape}; expected 2-D csr, csc or coo")
        require_memory(path, 8 * sum(shape))
        if layout == "coo":
            places = (read("row"), read("col"))
            return sparse.coo_array((read("data"), places), shape=shape)
        make = sparse.csr_array if layout == "csr" else sparse.csc_array
        matrix = make((read("data"), read("indices"), read("indptr")), shape=shape)
        if (np.diff(matrix.indptr) < 0).any():
            raise ValueError(f"{path} is damaged: its index pointers decrease")
        matrix.check_format(full_check=True)
        return matrix.tocoo()


def read_safetensors(path: str, choices: Choices) -> Vectors:
    """One matrix of a safetensors file, with its ids."""
    safetensors = optional("safetensors", "formats")
    with parsing(path, "safetensors"), safetensors.safe_open(path, "numpy") as file:
        names = file.keys()
        shapes = {name: tuple(file.get_slice(name).get_shape()) for name in names}

        def read(name: str) -> Array:
            require_memory(f"{name!r} of {path}", 4 * math.prod(shapes[name]))
            if file.get_slice(name).get_dtype() == "BF16":
                return _read_bfloat16(path, name).reshape(shapes[name])
            return file.get_tensor(name)

        return gather(path, shapes, read, choices)


def _read_bfloat16(path: str, name: str) -> Array:
    """NumPy has no bfloat16, the upper half of a float32. The library has checked the offsets."""
    with open(path, "rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start, stop = header[name]["data_offsets"]
        bits = np.fromfile(file, "<u2", (stop - start) // 2, offset=start).astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


def gather(path: str, shapes: Shapes, read: Callable[[str], Array], choices: Choices) -> Vectors:
    """The vectors among named arrays, and the arrays that give each of them an id or a label."""
    key = _choose(path, shapes, choices.key)
    values = read(key)

    def companion(choice: Any, usual: Collection[str]) -> list[Any] | None:
        if choice is False:
            return None
        if choice is not None:
            name = _choose(path, shapes, str(choice))
        elif not (name := next((name for name in shapes if name.lower() in usual), "")):
            return None
        if shapes[name] == values.shape[:1] and values.ndim == 2:
            return read(name).tolist()
        if choice is None and sum(len(shape) == 2 for shape in shapes.values()) > 1:
            return None  # it belongs to another matrix
        raise ValueError(
            f"{name!r} of {path} has shape {shapes[name]}; expected one value for each row of "
            f"{key!r}, which has shape {values.shape}"
        )

    # Beside the items, a file may hold as many queries, and the items' ids are not theirs.
    usual_key = next((name for name in shapes if name.lower() in _VECTOR_KEYS), key)
    ids = companion(choices.id_column, ("ids", "id") if key == usual_key else ())
    labels = companion(choices.label_column, _LABEL_KEYS if key == usual_key else ())
    return Vectors(values, *identify(path, ids, labels, choices, lambda row: f"row {row}"))


def _choose(path: str, shapes: Shapes, key: str | None) -> str:
    if key is not None and key in shapes:
        return key
    matrices = [name for name, shape in shapes.items() if len(shape) == 2]
    if key is None:
        usual = [name for name in matrices if name.lower() in _VECTOR_KEYS]
        for candidates in (matrices, usual, list(shapes)):
            if len(candidates) == 1:
                return candidates[0]
    names = matrices + [name for name in shapes if name not in matrices]
    listed = ", ".join(f"{name!r} {shapes[name]}" for name in names[:12]) or "nothing"
    listed += f" and {len(names) - 12} more" * (len(names) > 12)
    if key is None:
        raise ValueError(f"{path} holds {listed}; pass key=NAME to choose the vectors")
    raise ValueError(f"{path} has no array {key!r}, only {listed}")
