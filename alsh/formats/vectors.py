"""One reader for every format of vectors."""

import dataclasses
from collections.abc import Sequence

from alsh.formats import arrays, binary
from alsh.formats.delimited import read_delimited
from alsh.formats.guards import as_file, suffix_of
from alsh.formats.records import TABLE_CHOICES, Choices, Column, Vectors
from alsh.formats.typed import TYPED, read_typed
from alsh.formats.words import looks_like_words, read_words
from alsh.support.atomic import FilePath
from alsh.support.checks import as_choice, as_matrix

TABLES = ("csv", "tsv", "txt")
FORMATS = (
    *("npy", "npz", "safetensors", *TYPED, "hdf5"),
    *(*binary.VECS, *binary.BINS, *TABLES, "vec"),
)
_ALIASES = {
    "h5": "hdf5",
    "hdf": "hdf5",
    "pq": "parquet",
    "tab": "tsv",
    "dat": "txt",
    "data": "txt",
    "ndjson": "jsonl",
}


def read_vectors(
    path: FilePath,
    *,
    format: str | None = None,
    key: str | None = None,
    id_column: Column = None,
    label_column: Column = None,
    ignore_columns: Sequence[str | int] = (),
    header: bool | None = None,
    skip_lines: int = 0,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Vectors:
    """The vectors in a file, with their ids and labels where it has them.

    `format` is an extension, by default the file's. Binary values keep their type, and text becomes
    float32. The other arguments are needed only where the file is ambiguous, and then the
    `ValueError` names the one to pass. `key` chooses an array, or a column of vectors. A column is
    a name, a number counted from 1, or False for none.
    """
    name = as_file(path)
    if isinstance(ignore_columns, str | int):
        ignore_columns = [ignore_columns]
    choices = Choices(
        key, id_column, label_column, tuple(ignore_columns), header, skip_lines, decimal, encoding
    )
    vectors = read_unchecked(name, format_of(name, format), choices)
    values = vectors.values[None] if vectors.values.ndim == 1 else vectors.values
    values = as_matrix(values, name, dtype=values.dtype.newbyteorder("="))
    return dataclasses.replace(vectors, values=values)


def format_of(path: str, format: str | None) -> str:
    """One of `FORMATS`: the one named, or else the file's extension."""
    if format is not None:
        format = str(format).lower().removeprefix(".")
        return as_choice(_ALIASES.get(format, format), "format", FORMATS)
    suffix = _ALIASES.get(suffix_of(path), suffix_of(path))
    if suffix in ("xlsx", "xls", "ods"):
        raise ValueError(f"{path} is a workbook; save it as CSV")
    if suffix not in FORMATS:
        raise ValueError(
            f"{path} has no known extension; pass format=NAME with one of {', '.join(FORMATS)}"
        )
    if path.lower().endswith(".gz") and suffix not in (*TABLES, "vec", "jsonl"):
        raise ValueError(f"{path} is compressed, which only text may be; unpack it first")
    return suffix


def read_unchecked(path: str, format: str, choices: Choices) -> Vectors:
    """Real numbers, of any shape and perhaps not finite."""
    vectors = _read(path, format, choices)
    if vectors.values.dtype.kind not in "biuf":
        raise ValueError(f"{path} holds {vectors.values.dtype} values; expected real numbers")
    return vectors


def _read(path: str, format: str, choices: Choices) -> Vectors:
    if format == "vec" or (format == "txt" and looks_like_words(path, choices)):
        choices.allow_only(path, "a list of word vectors", "label_column", *TABLE_CHOICES)
        return read_words(path, choices)
    if format in TABLES:
        return read_delimited(path, choices)
    if format in TYPED:
        return read_typed(path, format, choices)
    if format in ("npz", "safetensors", "hdf5"):
        choices.allow_only(path, "a file of named arrays", "key", "id_column", "label_column")
        if format == "hdf5":
            from alsh.formats.hdf5 import read_hdf5

            return read_hdf5(path, choices)
        return (arrays.read_npz if format == "npz" else arrays.read_safetensors)(path, choices)
    choices.allow_only(path, "one plain array")
    if format == "npy":
        return Vectors(arrays.read_npy(path))
    return Vectors((binary.read_vecs if format in binary.VECS else binary.read_bin)(path, format))
