"""Parquet: a column of lists, or a column for each coordinate."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from alsh.formats.columns import Kind, assign_roles, check_coordinates, identify
from alsh.formats.guards import parsing, require_memory
from alsh.formats.records import Choices, Vectors
from alsh.support.checks import Array, optional


class Parquet:
    """The `names` and `kinds` of a file's columns, which are read when they are asked for."""

    def __init__(self, path: str) -> None:
        self.path, self._library = path, optional("pyarrow.parquet", "formats")
        with parsing(path, "Parquet"), open(path, "rb") as source:
            schema = self._library.ParquetFile(source).schema_arrow
            self.names: list[str] = schema.names
            self.kinds = [_kind(field.type) for field in schema]

    def cells(self, column: int) -> list[Any]:
        """A column's values as Python's own, with None for a null."""
        with parsing(self.path, "Parquet"):
            return self._read([column])[0].to_pylist()

    def numbers(self, columns: Sequence[int]) -> Array:
        """Columns of numbers side by side, with NaN for a null."""
        with parsing(self.path, "Parquet"):
            return np.column_stack([_numbers(column) for column in self._read(columns)])

    def lists(self, column: int) -> Array:
        """A column of lists of one length, as a matrix."""
        with parsing(self.path, "Parquet"):
            return _unpack(self.path, self.names[column], self._read([column])[0])

    def _read(self, columns: Sequence[int]) -> list[Any]:
        names = [self.names[column] for column in columns]
        with open(self.path, "rb") as source:
            file = self._library.ParquetFile(source, page_checksum_verification=True)
            table = _read_columns(self.path, file, list(dict.fromkeys(names)))
        return [table[name] for name in names]


def read_parquet(path: str, choices: Choices) -> Vectors:
    """The vectors of a Parquet file, with its ids and labels."""
    file = Parquet(path)
    roles = assign_roles(path, file.names, file.kinds, choices)
    values = file.lists(roles.values[0]) if roles.packed else file.numbers(roles.values)
    ids, labels = (None if c is None else file.cells(c) for c in (roles.ids, roles.labels))
    identity = identify(path, ids, labels, choices, lambda row: f"row {row}")
    if roles.packed:
        return Vectors(values, *identity)
    check_coordinates(path, values[:1000], file.names, roles, choices)
    return Vectors(values, *identity, [file.names[column] for column in roles.values])


def _kind(dtype: Any) -> Kind:
    from pyarrow import types

    if types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype):
        return "packed" if _kind(dtype.value_type) == "number" else "other"
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype):
        return "number"
    if types.is_dictionary(dtype):
        return "text"
    return "text" if "string" in str(dtype) and not types.is_nested(dtype) else "other"


def _read_columns(path: str, file: Any, names: list[str]) -> Any:
    """Run lengths let a small file hold any number of values, so memory is the only limit.

    Batches allocate for the values that are there, whatever a column claims. Asking pyarrow for
    that claim would abort the process on some damaged files.
    """
    import pyarrow

    groups = list(map(file.metadata.row_group, range(file.num_row_groups)))
    count = sum(group.num_rows for group in groups)
    require_memory(path, 4 * max(count, file.metadata.num_rows))
    require_memory(path, max((group.total_byte_size for group in groups), default=0))
    batches = list(file.iter_batches(1 << 14, columns=names, use_threads=False))
    found = sum(map(len, batches))
    if not found == count == file.metadata.num_rows:
        raise ValueError(f"{path} is damaged: it claims {count:,} rows, and holds {found:,}")
    if not found:
        raise ValueError(f"{path} has no rows")
    table = pyarrow.Table.from_batches(batches)
    table.validate(full=True)
    return table


def _numbers(column: Any) -> Array:
    values = column.to_numpy()
    return values.astype(np.float64) if values.dtype == object else values


def _unpack(path: str, name: str, column: Any) -> Array:
    from pyarrow import compute

    widths = compute.list_value_length(column).fill_null(0).to_numpy()
    if len(odd := np.flatnonzero((widths != widths[0]) | (widths == 0))):
        expected = f"{widths[0]}, as in row 0" if widths[0] else "a vector"
        raise ValueError(
            f"{name!r} of {path} has {widths[odd[0]]} values in row {odd[0]}; expected {expected}"
        )
    return _numbers(compute.list_flatten(column)).reshape(len(widths), widths[0])
