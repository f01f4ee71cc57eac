"""Tables whose columns have types, Parquet and JSON lines, which pyarrow parses."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from alsh.formats.columns import Kind, assign_roles, check_coordinates, describe, identify
from alsh.formats.guards import parsing, require_memory
from alsh.formats.numbers import batches
from alsh.formats.printed import PrintedVectors
from alsh.formats.records import Choices, Vectors
from alsh.formats.text import MAX_LINE, read_lines
from alsh.support.checks import Array

TYPED = {"parquet": "Parquet", "jsonl": "JSON lines"}

_SPARK_FIELDS = ["type", "size", "indices", "values"]
_SAMPLE_ROWS = 8


class TypedTable:
    """The `names` and `kinds` of a file's columns. Parquet's are read when they are asked for."""

    def __init__(self, path: str, format: str, choices: Choices, *allowed: str) -> None:
        """`allowed` are the choices that the caller will honour."""
        self.path, self._format = path, TYPED[format]
        choices.allow_only(path, self._format, *allowed, *["encoding"] * (format == "jsonl"))
        with parsing(path, self._format), open(path, "rb") as source:
            self._whole = _read_json(path, choices.encoding) if format == "jsonl" else None
            schema = _parquet(source).schema_arrow if self._whole is None else self._whole.schema
            self.names: list[str] = schema.names
            self.kinds = [_kind(field.type) for field in schema]

    def cells(self, column: int) -> list[Any]:
        """A column's values as Python's own, with None for a null."""
        with parsing(self.path, self._format):
            return self._read([column])[0].to_pylist()

    def column(self, column: int) -> list[str]:
        """A column's first few values as Python prints them."""
        with parsing(self.path, self._format):
            cells = self._read([column], _SAMPLE_ROWS)[0]
            if self.kinds[column] == "packed":
                cells = _as_lists(self.path, cells)
            return [str(cell) for cell in cells.to_pylist()]

    def numbers(self, columns: Sequence[int]) -> Array:
        """Columns of numbers side by side, with NaN for a null."""
        with parsing(self.path, self._format):
            return np.column_stack([_numbers(column) for column in self._read(columns)])

    def vectors(self, column: int) -> Array:
        """A column of whole vectors of one length, as a matrix."""
        if self.kinds[column] != "packed":
            parser = PrintedVectors(self.path, describe(self.names, column), None, "row")
            rows = ((row, [str(cell)]) for row, cell in enumerate(self.cells(column)))
            return np.concatenate([parser.parse(some, np.float32) for some in batches(rows, 1024)])
        from pyarrow import compute

        with parsing(self.path, self._format):
            (cells,) = self._read([column])
            if sum(extent > 1 for extent in getattr(cells.type, "shape", ())) > 1:
                raise ValueError(
                    f"{self.path} has tensors of shape {cells.type.shape}; expected vectors"
                )
            lists = _as_lists(self.path, cells)
            widths = compute.list_value_length(lists).fill_null(0).to_numpy()
            if len(odd := np.flatnonzero((widths != widths[0]) | (widths == 0))):
                expected = f"{widths[0]}, as in row 0" if widths[0] else "a vector"
                raise ValueError(
                    f"{self.names[column]!r} of {self.path} has {widths[odd[0]]} values in row "
                    f"{odd[0]}; expected {expected}"
                )
            return _numbers(compute.list_flatten(lists)).reshape(len(widths), widths[0])

    def _read(self, columns: Sequence[int], rows: int | None = None) -> list[Any]:
        names, table = [self.names[column] for column in columns], self._whole
        if table is None:
            table = _read_parquet(self.path, list(dict.fromkeys(names)), rows)
        return [table[name][:rows] for name in names]


def read_typed(path: str, format: str, choices: Choices) -> Vectors:
    """The vectors of a typed table, with its ids and labels."""
    file = TypedTable(path, format, choices, "key", "id_column", "label_column", "ignore_columns")
    roles = assign_roles(path, file.names, file.kinds, file.column, choices)
    values = file.vectors(roles.values[0]) if roles.packed else file.numbers(roles.values)
    ids, labels = (None if c is None else file.cells(c) for c in (roles.ids, roles.labels))
    identity = identify(path, ids, labels, choices, lambda row: f"row {row}")
    if roles.packed:
        return Vectors(values, *identity)
    check_coordinates(path, values[:1000], file.names, roles, choices)
    return Vectors(values, *identity, [file.names[column] for column in roles.values])


def _kind(dtype: Any) -> Kind:
    from pyarrow import types

    dtype = getattr(dtype, "storage_type", dtype)
    if types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype):
        return "packed" if _kind(dtype.value_type) == "number" else "other"
    if types.is_struct(dtype):
        return "packed" if [field.name for field in dtype] == _SPARK_FIELDS else "other"
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype):
        return "number"
    if types.is_dictionary(dtype):
        return "text"
    return "text" if "string" in str(dtype) and not types.is_nested(dtype) else "other"


def _as_lists(path: str, column: Any) -> Any:
    """A packed column as plain lists. Spark keeps some rows sparse, and calls those type 0."""
    import pyarrow as pa
    from pyarrow import compute, types

    column = column.cast(getattr(column.type, "storage_type", column.type))
    if not types.is_struct(column.type):
        return column
    form, sizes, indices, values = column.flatten()
    if not compute.any(compute.equal(form, 0)).as_py():
        return values
    require_memory(path, 8 * len(column) * compute.max(sizes).as_py())
    rows = list(values.to_numpy())
    for row in np.flatnonzero(form.to_numpy() == 0).tolist():
        dense = np.zeros(sizes[row].as_py())
        dense[indices[row].values.cast(pa.uint32()).to_numpy()] = rows[row]
        rows[row] = dense
    return pa.array(rows, pa.large_list(pa.float64()))


def _numbers(column: Any) -> Array:
    values = np.asarray(column)
    return values.astype(np.float64) if values.dtype == object else values


def _read_json(path: str, encoding: str | None) -> Any:
    """A line is an object, or else a bare list, which is then the column "vector"."""
    import pyarrow as pa
    from pyarrow.json import ParseOptions, ReadOptions, read_json

    text = bytearray()
    for line in read_lines(path, encoding):
        text += (f'{{"vector": {line.strip()}}}\n' if line.startswith("[") else line).encode()

    def read(*fields: Any) -> Any:
        blocks = ReadOptions(use_threads=False, block_size=4 * MAX_LINE)
        return read_json(pa.BufferReader(text), blocks, ParseOptions(pa.schema(fields)))

    try:
        table = read()
    except pa.ArrowInvalid as error:
        raise ValueError(
            f"{path} cannot be read as JSON lines ({error!s:.120}); expected one object on each "
            "line, no NaN or Infinity, and values of one type for each key"
        ) from None
    # pyarrow takes a label such as "2024-01-31" for a time.
    if times := [(f.name, pa.string()) for f in table.schema if pa.types.is_timestamp(f.type)]:
        table = read(*times).select(table.column_names)
    return table


def _parquet(source: Any) -> Any:
    from pyarrow import parquet

    return parquet.ParquetFile(source, page_checksum_verification=True)


def _read_parquet(path: str, names: list[str], rows: int | None) -> Any:
    """Run lengths let a small file hold any number of values, so memory is the only limit.

    Batches allocate for the values that are there, whatever a column claims. Asking pyarrow for
    that claim would abort the process on some damaged files.
    """
    import pyarrow as pa

    with open(path, "rb") as source:
        file = _parquet(source)
        groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
        count = sum(group.num_rows for group in groups)
        require_memory(path, 4 * max(count, file.metadata.num_rows))
        require_memory(path, max((group.total_byte_size for group in groups), default=0))
        pieces = file.iter_batches(rows or 1 << 14, columns=names, use_threads=False)
        read = list(islice(pieces, 1 if rows else None))
    found = sum(map(len, read))
    if not (rows or found == count == file.metadata.num_rows):
        raise ValueError(f"{path} is damaged: it claims {count:,} rows, and holds {found:,}")
    if not found:
        raise ValueError(f"{path} has no rows")
    table = pa.Table.from_batches(read)
    table.validate(full=True)
    return table
