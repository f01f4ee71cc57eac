"""Data frames and columns of pandas, polars and Arrow, known by their attributes alone."""

from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from alsh.support.tensors import to_numpy

Names = Sequence[str] | None


def frame_names(value: Any) -> list[str] | None:
    """The names of a frame's columns. Anything else has none."""
    names = getattr(value, "column_names", None)  # Arrow's `columns` are the arrays themselves
    names = getattr(value, "columns", None) if names is None else names
    return None if names is None else list(map(str, names))


def row_names(value: Any) -> list[str] | None:
    """The names of a frame's rows, which only pandas has."""
    return list(map(str, value.index)) if hasattr(value, "iloc") else None


def columns_as_rows(value: Any) -> Any:
    """A square frame whose columns have the names of its rows, with the columns in the rows' order.

    Anything else stays as it is.
    """
    rows, columns = row_names(value) or [], frame_names(value) or []
    places = {title: place for place, title in enumerate(columns)}
    if rows == columns or not len(rows) == len(columns) == len(places) or set(rows) != set(places):
        return value
    return value.iloc[:, [places[title] for title in rows]]


def from_frame(frame: Any, name: str) -> NDArray[Any]:
    """A frame's columns of numbers side by side, or its one column of vectors."""
    names = frame_names(frame) or []
    if hasattr(frame, "iloc"):
        if all(isinstance(dtype, np.dtype) and dtype.kind in "iuf" for dtype in frame.dtypes):
            return np.asarray(frame)
        columns = [frame.iloc[:, place] for place in range(len(names))]
    else:
        columns = frame.get_columns() if hasattr(frame, "get_columns") else frame.columns
    arrays = []
    for title, column in zip(names, columns, strict=True):
        what = f"column {title!r} of {name}"
        arrays.append(array := from_objects(to_numpy(column), what))
        if array.dtype.kind not in "biuf":
            raise TypeError(f"{what} has dtype {array.dtype}; expected real numbers")
        if array.ndim > 1 and len(names) > 1:
            raise TypeError(f"{what} holds whole vectors beside other columns; pass it alone")
    return np.column_stack(arrays) if arrays else np.empty((len(frame), 0))


def from_objects(array: NDArray[Any], name: str) -> NDArray[Any]:
    """An array of Python's numbers, or of vectors, as one of NumPy's numbers."""
    if array.dtype != object or not array.ndim:
        return array
    cells = array.ravel().tolist()
    for place, cell in enumerate(cells):
        if isinstance(cell, str | bytes) or not (
            isinstance(cell, Real | Decimal | np.bool_) or hasattr(cell, "__len__")
        ):
            raise TypeError(
                f"{name} has {cell!r:.40} in row {np.unravel_index(place, array.shape)[0]}; "
                "expected real numbers"
            )
    try:
        stacked = to_numpy(cells)
    except ValueError as error:
        raise ValueError(f"{name} is ragged{odd_row(cells)}") from error
    if stacked.dtype == object and all(isinstance(x, Real | Decimal) for x in stacked.flat):
        stacked = stacked.astype(np.float64)
    return stacked.reshape(array.shape + stacked.shape[1:])


def odd_row(rows: Any) -> str:
    """Why `rows` make no matrix, to end a message."""
    lengths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    for row, length in enumerate(lengths):
        if length != lengths[0]:
            return f": row {row} has length {length}; expected {lengths[0]}, as in row 0"
    return "; expected rows of numbers, all of one length"


def coordinate_names(value: Any, array: NDArray[Any]) -> list[str] | None:
    """What `value`, which was read as `array`, calls its coordinates: a frame or a row of one."""
    if array.ndim == 1 and hasattr(value, "iloc"):
        return list(map(str, value.index))
    names = frame_names(value)
    return names if names and (len(names),) == array.shape[1:] else None


def in_order(array: NDArray[Any], theirs: Names, ours: Names, name: str) -> NDArray[Any]:
    """`array`, whose coordinates are named `theirs`, in the order of `ours`.

    Case counts only where it tells two names apart. Other names are matched by place, unless one
    that both sides have is in another place: then nothing says which column is which.
    """
    if not theirs or not ours or len(theirs) != len(ours) or list(theirs) == list(ours):
        return array
    for fold in (str, str.casefold):
        places, wanted = {fold(n): place for place, n in enumerate(theirs)}, list(map(fold, ours))
        if len(places) == len(ours) and places.keys() == set(wanted):
            return array[..., [places[title] for title in wanted]]
    if {_first_number(theirs), _first_number(ours)} <= {0, 1}:
        return array
    known = set(wanted)
    for their, our in zip(theirs, wanted, strict=True):
        if their.casefold() != our and their.casefold() in known:
            raise ValueError(
                f"{name} has {their!r:.40} in another place than the items have it, but not all of "
                "their columns; expected the items' names (or no names, to match by place)"
            )
    return array


def _first_number(names: Sequence[str]) -> int | None:
    """Where names start, if they just number their columns in order, as x0, x1 or 1, 2 do."""
    stem = names[0].rstrip("0123456789")
    numbers = [title.removeprefix(stem) for title in names]
    if all(map(str.isdecimal, numbers)) and (np.diff(list(map(int, numbers))) == 1).all():
        return int(numbers[0])
    return None
