"""A table of any format: its first rows, which decide how it is read, and then its batches."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike
from pyarrow import compute, types

from alsh.formats.cells import Kind, as_label, as_texts, kind_of, vector_values
from alsh.formats.numbers import Numbers
from alsh.formats.records import Column, Place, Record
from alsh.support.checks import Array
from alsh.support.lazy import cached_property

SAMPLE_ROWS = 100


class Batch(NamedTuple):
    """Some rows of some columns. JSON lines also give their objects, as `records`."""

    place: Place
    columns: Mapping[int, pa.ChunkedArray]
    records: list[Record] | None = None


@dataclass
class Table:
    """Columns are counted from 0, and their `names` are empty if there is no header.

    `batches` reads the columns listed. In a `typed` table, text is never taken for a number.
    """

    path: str
    names: list[str]
    sample: list[pa.ChunkedArray]
    batches: Callable[[Collection[int]], Iterator[Batch]]
    typed: bool = True
    parser: Numbers = field(default_factory=Numbers)
    doubt: tuple[str, str] | None = None  # the place of a row that may be a header, and advice
    gaps: list[int] = field(default_factory=list)  # lines that hold separators alone

    @cached_property
    def kinds(self) -> list[Kind]:
        """What most cells of each column hold."""
        return list(map(self._kind, self.sample))

    def _kind(self, cells: pa.ChunkedArray) -> Kind:
        if not types.is_string(cells.type):
            return "empty" if cells.null_count == len(cells) else _kind_of_type(cells.type)
        if not any(texts := self.texts(cells)):
            return "empty"
        counts = Counter(map(kind_of, texts))
        half = (len(texts) - counts["empty"]) / 2
        if not self.typed and counts["number"] >= half:
            return "number"
        return (
            "text"
            if counts["vector"] + counts["list"] <= half
            else "list"
            if counts["list"]
            else "vector"
        )

    def describe(self, column: int) -> str:
        return f"column {column + 1}" + f" ({self.names[column]!r:.40})" * bool(self.names[column])

    def find(self, choice: Column) -> int | None:
        """The column that the caller names or numbers."""
        if choice is None or choice is False:
            return None
        for fold in (str, str.casefold):
            if isinstance(choice, str) and fold(choice) in (names := list(map(fold, self.names))):
                return names.index(fold(choice))
        if str(choice).isdecimal() and 1 <= int(choice) <= len(self.names):
            return int(choice) - 1
        raise ValueError(
            f"{self.path} has no column {choice!r}; expected a number from 1 to {len(self.names)}"
            + f", or one of {str(self.names)[1:-1]:.200}" * any(self.names)
        )

    def texts(self, cells: pa.ChunkedArray) -> list[str]:
        """Cells as text, which is empty for a null."""
        values = cells.to_pylist()
        return as_texts(self.path, values) if self.typed else list(map(as_label, values))

    def numbers(
        self, batch: Batch, columns: Sequence[int], dtype: DTypeLike, missing: bool = False
    ) -> Array:
        """Columns side by side. Text becomes `dtype`; other types are kept, with NaN for a null."""
        arrays = [batch.columns[column] for column in columns]
        if self.typed and all(_kind_of_type(array.type) == "number" for array in arrays):
            return np.column_stack(list(map(_as_numpy, arrays)))
        rows, arrays = (
            len(arrays[0]),
            [as_column(self.texts(a)) for a in arrays] if self.typed else arrays,
        )

        def place(at: int) -> str:
            return f"{batch.place(at % rows)}, {self.describe(columns[at // rows])}"

        cells = pa.chunked_array([chunk for array in arrays for chunk in array.chunks])
        return self.parser.parse(cells, place, dtype, missing).reshape(-1, rows).T.copy()

    def vectors(self, batch: Batch, column: int, width: int | None) -> Array:
        """A column of whole vectors of this `width`, or else of the first one's, as a matrix."""
        lists, name, parser = batch.columns[column], self.describe(column), self.parser
        if _kind_of_type(lists.type) != "vector":
            if shape := getattr(lists.type, "shape", None):
                raise ValueError(f"{self.path} has tensors of shape {shape}; expected vectors")
            texts = ["" if cell is None else str(cell) for cell in lists.to_pylist()]
            if None in (printed := list(map(vector_values, texts))):
                cell = texts[row := printed.index(None)].strip()
                raise ValueError(
                    f"{batch.place(row)}, {name} {f'has {cell!r:.60}' if cell else 'is empty'}; "
                    f"expected one dense vector, as [0.5, 1] is, or ignore_columns={column + 1}"
                )
            parser = Numbers(".") if "." in texts[0] else parser  # whatever mark other cells have
            lists = compute.split_pattern(as_column(printed), "|")
        widths = np.asarray(compute.list_value_length(lists).fill_null(0))
        width = width or int(widths[0])
        if len(odd := np.flatnonzero((widths != width) | (widths == 0))):
            place, found = batch.place(odd[0]), widths[odd[0]]
            raise ValueError(f"{place}, {name} has {found} values; expected {width or 'a vector'}")
        if not types.is_string((values := compute.list_flatten(lists)).type):
            return _as_numpy(values).reshape(-1, width)
        return parser.parse(
            values, lambda at: f"{batch.place(at // width)}, value {at % width + 1}", np.float32
        ).reshape(-1, width)


def as_column(texts: Sequence[str | None]) -> pa.ChunkedArray:
    return pa.chunked_array([texts], pa.string())


def _kind_of_type(dtype: pa.DataType) -> Kind:
    if types.is_list(dtype) or types.is_large_list(dtype) or types.is_fixed_size_list(dtype):
        inner = _kind_of_type(dtype.value_type)
        return "vector" if inner == "number" else "list" if inner == "vector" else "other"
    number = types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype)
    return "number" if number else "other"


def _as_numpy(cells: pa.ChunkedArray) -> Array:
    values = np.asarray(cells)
    return values.astype(np.float64) if values.dtype == object else values
