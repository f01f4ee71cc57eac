"""A file's format, and the reader for it. pyarrow and h5py are imported only when needed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from alsh.formats import arrays, binary
from alsh.formats.columns import Assign
from alsh.formats.guards import suffix_of
from alsh.formats.records import Choices, Piece, rows_of
from alsh.formats.rows import read_rows
from alsh.support.checks import as_choice

if TYPE_CHECKING:
    from alsh.formats.table import Table

DELIMITED = ("csv", "tsv", "txt")
TABLES = (*DELIMITED, "parquet", "jsonl")
NAMED_ARRAYS = ("npz", "safetensors", "hdf5")
FORMATS = ("npy", *NAMED_ARRAYS, *binary.VECS, *binary.BINS, *TABLES, "vec", "bin")
ALIASES = {"h5": "hdf5", "hdf": "hdf5", "pq": "parquet", "ndjson": "jsonl"}
ALIASES |= {"tab": "tsv", "dat": "txt", "data": "txt"}
_UNREAD = {
    "xlsx xls ods": "a workbook; save it as CSV",
    "pkl pickle joblib": "a pickle, which can run code; if you trust it, load it and save .npy",
    "pt pth ckpt": "a PyTorch file, which is a pickle; torch.load it and save .npy or .safetensors",
}


def format_of(path: str, format: str | None) -> str:
    """One of `FORMATS`: the one named, or else the file's extension."""
    if format is not None:
        format = str(format).lower().removeprefix(".")
        return as_choice(ALIASES.get(format, format), "format", FORMATS)
    suffix = ALIASES.get(suffix_of(path), suffix_of(path))
    for suffixes, cause in _UNREAD.items():
        if suffix in suffixes.split():
            raise ValueError(f"{path} is {cause}")
    if suffix not in FORMATS:
        raise ValueError(
            f"{path} has no known extension; pass format=NAME with one of {', '.join(FORMATS)}"
        )
    if path.lower().endswith(".gz") and suffix not in (*DELIMITED, "jsonl", "vec", "bin"):
        raise ValueError(f"{path} is compressed, which only text may be; unpack it first")
    return suffix


def open_table(path: str, format: str, choices: Choices) -> "Table":
    from alsh.formats import delimited, jsonl, parquet

    if format in DELIMITED:
        return delimited.open_delimited(path, choices)
    allowed = (
        "key",
        "id_column",
        "label_column",
        "ignore_columns",
        "coordinates",
        "metadata_columns",
    )
    if format == "parquet":
        choices.allow_only(path, "Parquet", *allowed)
        return parquet.open_parquet(path)
    choices.allow_only(path, "JSON lines", *allowed, "encoding")
    return jsonl.open_jsonl(path, choices.encoding, choices.metadata_columns is not None)


def read_pieces(path: str, format: str, choices: Choices, assign: Assign) -> Iterator[Piece]:
    """The rows of one file, a few at a time where its format allows."""
    if format in NAMED_ARRAYS:
        choices.allow_only(path, "a file of named arrays", "key", "id_column", "label_column")
        if format == "hdf5":
            from alsh.formats.hdf5 import read_hdf5

            yield read_hdf5(path, choices)
        else:
            yield (arrays.read_npz if format == "npz" else arrays.read_safetensors)(path, choices)
    elif format in (*TABLES, "vec", "bin"):
        from alsh.formats import words

        if format in ("vec", "bin") or (format == "txt" and words.looks_like_words(path, choices)):
            text = ("header", "skip_lines", "decimal") * (format != "bin")
            choices.allow_only(path, "a list of word vectors", "encoding", *text)
            for piece in (words.read_words if text else words.read_binary_words)(path, choices):
                yield piece._replace(labels=None) if choices.label_column is False else piece
        elif (table := open_table(path, format, choices)).names:  # a shard may have no rows
            try:
                yield from read_rows(table, assign(table, choices), choices)
            except ValueError as error:
                if (
                    table.doubt
                    and str(error).startswith(table.doubt[0])
                    and "pass" not in str(error)
                ):
                    raise ValueError(f"{error} ({table.doubt[1]})") from None
                raise
    else:
        choices.allow_only(path, "one plain array")
        values = arrays.map_npy(path) if format == "npy" else binary.map_raw(path, format)
        yield Piece(values, rows_of(path))
