"""NumPy's .npy and .npz, and safetensors. Nothing is ever unpickled."""

import json
import math
import os
import warnings
import zipfile
from collections.abc import Callable, Collection, Mapping
from typing import IO

import numpy as np
from numpy.lib import format as npy

from alsh.formats.cells import as_texts
from alsh.formats.guards import MAX_COMPRESSION, parsing, require_held, require_memory
from alsh.formats.records import Choices, Column, Matrix, Piece, rows_of
from alsh.support.checks import Array, optional

Shapes = Mapping[str, tuple[int, ...]]

_VECTOR_KEYS = ("vectors", "embeddings", "items", "train", "x")
_LABEL_KEYS = ("labels", "words", "names")
_PICKLED = "holds pickled objects, which alsh never loads; save numbers or strings"


def map_npy(path: str) -> Array:
    """The array in a .npy file, mapped."""
    with parsing(path, ".npy"), open(path, "rb") as file:
        if _read_header(file, path, os.path.getsize(path))[1].hasobject:
            raise ValueError(f"{path} {_PICKLED}")
        return npy.open_memmap(path, "r")


def _read_header(file: IO[bytes], what: str, size: int) -> tuple[tuple[int, ...], np.dtype]:
    """The shape and the type of an array that, with its header, must take `size` bytes."""
    if not (start := file.read(12)).startswith(npy.MAGIC_PREFIX) or len(start) < 12:
        pickled = start.startswith(b"\x80")
        raise ValueError(f"{what} {_PICKLED if pickled else 'is not in the .npy format'}")
    old = start[6] == 1
    require_held(what, int.from_bytes(start[8 : 10 if old else 12], "little"), 1 << 16)
    file.seek(8)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(file)
    if not dtype.hasobject:
        require_held(what, claimed := math.prod(shape) * max(1, dtype.itemsize), size - file.tell())
        if claimed < size - file.tell():
            raise ValueError(f"{what} has more data than its header lists; expected a single array")
    return shape, dtype


def _npz_headers(path: str) -> dict[str, tuple[tuple[int, ...], np.dtype]]:
    """The header of each array, checked so that `numpy.load` allocates no more than is there."""
    headers = {}
    with zipfile.ZipFile(path) as archive:
        for member in (one for one in archive.infolist() if one.filename.endswith(".npy")):
            what = f"{member.filename[:-4]!r} of {path}"
            ratio = 1 if member.compress_type == zipfile.ZIP_STORED else MAX_COMPRESSION
            require_held(
                what, member.file_size, min(member.compress_size, os.path.getsize(path)) * ratio
            )
            require_memory(what, member.file_size)
            with archive.open(member) as file:
                headers[member.filename[:-4]] = _read_header(file, what, member.file_size)
    return headers


def is_sparse_npz(path: str) -> bool:
    """Whether `scipy.sparse.save_npz` wrote this .npz file."""
    with parsing(path, ".npz"):
        return {"format", "shape", "data"} <= _npz_headers(path).keys()


def read_npz(path: str, choices: Choices) -> Piece:
    """One matrix of a .npz file, with its ids and labels."""
    if is_sparse_npz(path):
        raise ValueError(f"{path} holds a SciPy sparse matrix; expected dense rows")
    with parsing(path, ".npz"), np.load(path, allow_pickle=False) as arrays:
        headers = _npz_headers(path)
        shapes = {name: shape for name, (shape, _) in headers.items()}
        for name in headers if choices.label_column is None else ():
            if name.lower() in _LABEL_KEYS and headers[name][1].hasobject:
                warnings.warn(f"{name!r} of {path} is left out: it {_PICKLED}", stacklevel=2)
                del shapes[name]

        def read(name: str) -> Array:
            if headers[name][1].hasobject:
                advice = " (or pass id_column=False)" * (name.lower() in ("id", "ids"))
                raise ValueError(f"{name!r} of {path} {_PICKLED}{advice}")
            return arrays[name]

        return gather(path, shapes, read, choices)


def read_sparse_npz(path: str) -> Matrix:
    """What `scipy.sparse.save_npz` wrote, as a COO array whose indices are checked."""
    from scipy import sparse

    with parsing(path, "a sparse matrix"):
        matrix = sparse.load_npz(path)
        if matrix.ndim != 2 or matrix.format not in ("coo", "csr", "csc"):
            raise ValueError(f"{path} is {matrix.format}; expected 2-D csr, csc or coo")
        require_memory(path, 8 * sum(matrix.shape))
        if matrix.format != "coo":
            if (np.diff(matrix.indptr) < 0).any():
                raise ValueError(f"{path} is damaged: its index pointers decrease")
            matrix.check_format(full_check=True)
        if matrix.dtype.kind not in "biuf" or not np.isfinite(matrix.data).all():
            raise ValueError(f"{path} holds values that are not finite real numbers")
        return Matrix(sparse.coo_array(matrix, dtype=np.float64))


def read_safetensors(path: str, choices: Choices) -> Piece:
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


def gather(path: str, shapes: Shapes, read: Callable[[str], Array], choices: Choices) -> Piece:
    """The vectors among named arrays, and the arrays that give each of them an id or a label."""
    key = _choose(path, shapes, None if choices.key is None else str(choices.key))
    values = read(key)

    def companion(choice: Column, usual: Collection[str]) -> list[str] | None:
        if choice is False:
            return None
        if choice is not None:
            name = _choose(path, shapes, str(choice))
        elif not (name := next((name for name in shapes if name.lower() in usual), "")):
            return None
        if shapes[name] == values.shape[:1] and values.ndim == 2:
            return as_texts(path, read(name).tolist())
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
    return Piece(values, rows_of(path), ids, labels)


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
