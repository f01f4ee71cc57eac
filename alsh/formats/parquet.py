"""Parquet, a batch at a time."""

from collections.abc import Collection, Iterator

import numpy as np
import pyarrow as pa
from pyarrow import parquet, types

from alsh.formats.guards import BATCH_BYTES, parsing, require_memory
from alsh.formats.records import rows_of
from alsh.formats.table import SAMPLE_ROWS, Batch, Table

_SPARK = ["type", "size", "indices", "values"]


def open_parquet(path: str) -> Table:
    """Run lengths let a small file hold any number of values, so memory is the only limit.

    Batches allocate for the values that are there, whatever a column claims. Asking pyarrow for
    that claim would abort the process on some damaged files.
    """

    def read(rows: int, names: list[str] | None) -> Iterator[pa.Table]:
        options = {"buffer_size": 1 << 20, "pre_buffer": False, "page_checksum_verification": True}
        with parsing(path, "Parquet"), open(path, "rb") as source:
            file, found = parquet.ParquetFile(source, **options), 0
            require_memory(path, 4 * (count := file.metadata.num_rows))
            for batch in file.iter_batches(rows, columns=names, use_threads=False) if count else ():
                batch.validate(full=True)
                found += len(batch)
                yield pa.table([_plain(path, cells) for cells in batch.columns], batch.schema.names)
            if found != count:
                raise ValueError(
                    f"{path} is damaged: it claims {count:,} rows, and holds {found:,}"
                )

    head = next(read(SAMPLE_ROWS, None), pa.table({}))
    names = head.column_names

    def batches(wanted: Collection[int]) -> Iterator[Batch]:
        start, rows = 0, 1 + BATCH_BYTES * len(head) // max(1, head.nbytes)
        for part in read(rows, list({names[column]: None for column in wanted})):
            yield Batch(rows_of(path, start), {column: part[names[column]] for column in wanted})
            start += len(part)
        pa.default_memory_pool().release_unused()  # for the build that comes next

    if len(set(names)) < len(names):
        raise ValueError(f"{path} has two columns named {max(names, key=names.count)!r:.40}")
    return Table(path, names, head.columns, batches)


def _plain(path: str, cells: pa.Array) -> pa.Array:
    """Text of every type as one, times that Python can hold, and every kind of vector as a list."""
    if sum(extent > 1 for extent in getattr(cells.type, "shape", ())) <= 1:
        cells = getattr(cells, "storage", cells)
    cells = cells.dictionary_decode() if types.is_dictionary(cells.type) else cells
    if types.is_timestamp(cells.type):
        return cells.cast(pa.timestamp("us", cells.type.tz), safe=False)
    if types.is_struct(cells.type) and {field.name for field in cells.type} == set(_SPARK):
        form, sizes, indices, values = map(cells.field, _SPARK)
        rows = list(values.to_numpy(False))
        for row in np.flatnonzero(form.to_numpy(False) == 0).tolist():  # which are sparse
            require_memory(path, 8 * len(rows) * sizes[row].as_py())
            dense = np.zeros(sizes[row].as_py())
            dense[indices[row].values.cast(pa.uint32()).to_numpy()] = rows[row]
            rows[row] = dense
        return pa.array(rows, pa.large_list(pa.float64()))
    text = types.is_large_string(cells.type) or types.is_string_view(cells.type)
    return cells.cast(pa.string()) if text else cells
