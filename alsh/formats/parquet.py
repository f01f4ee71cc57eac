"""Parquet: a column of lists, or a column for each coordinate."""

from typing import Any

import numpy as np

from alsh.formats.columns import Kind, assign_roles, check_coordinates, identify
from alsh.formats.guards import parsing, require_memory
from alsh.formats.records import Choices, Vectors
from alsh.support.checks import Array, optional


def read_parquet(path: str, choices: Choices) -> Vectors:
    """The vectors of a Parquet file, with its ids and labels."""
    parquet = optional("pyarrow.parquet", "formats")
    with parsing(path, "Parquet"), open(path, "rb") as source:
        file = parquet.ParquetFile(source, page_checksum_verification=True)
        names = file.schema_arrow.names
        kinds = [_kind(field.type) for field in file.schema_arrow]
        roles = assign_roles(path, names, kinds, choices)
        used = [*roles.values, roles.ids, roles.labels]
        wanted = [names[column] for column in used if column is not None]
        table = _read_columns(path, file, list(dict.fromkeys(wanted)))
        ids, labels = (
            None if column is None else table[names[column]].to_pylist()
            for column in (roles.ids, roles.labels)
        )
        columns = [names[column] for column in roles.values]
        identity = identify(path, ids, labels, choices, lambda row: f"row {row}")
        if roles.packed:
            return Vectors(_unpack(path, columns[0], table[columns[0]]), *identity)
        values = np.column_stack([_numbers(table[name]) for name in columns])
        check_coordinates(path, values[:1000], names, roles, choices)
        return Vectors(values, *identity, columns)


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
    """Nulls become NaN, which is refused later with its row."""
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
