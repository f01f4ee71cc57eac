"""Turn what callers pass into what kernels may trust, or say what is wrong with it."""

import operator
from collections.abc import Set
from importlib import import_module
from numbers import Real
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from alsh.support.buffers import converted
from alsh.support.frames import (
    Names,
    coordinate_names,
    frame_names,
    from_frame,
    from_objects,
    in_order,
    odd_row,
)
from alsh.support.tensors import to_numpy

Array = NDArray[Any]

METRICS = ("ip", "cosine", "l2")  # kernels number them in this order
METRIC_NAMES = {
    **dict.fromkeys(("ip", "dot", "dot_product", "dotproduct"), "ip"),
    **dict.fromkeys(("inner_product", "innerproduct"), "ip"),
    **dict.fromkeys(("cosine", "cos", "angular"), "cosine"),
    **dict.fromkeys(("l2", "euclidean", "sqeuclidean"), "l2"),
}


def as_array(value: Any, name: str) -> Array:
    """`value` as an array of real numbers, without a copy where none is needed."""
    if not isinstance(value, np.ndarray):
        if frame_names(value) is not None:
            value = from_frame(value, name)
        elif hasattr(value, "toarray"):
            raise TypeError(f"{name} is sparse; expected a dense array (call .toarray())")
    elif isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise ValueError(f"{name} has masked entries; expected a number in every place")
    try:
        array = to_numpy(value)
    except ValueError as error:
        raise ValueError(f"{name} is ragged{odd_row(value)}") from error
    except (TypeError, RuntimeError) as error:  # the second is how PyTorch refuses
        raise TypeError(f"{name} cannot be read as an array: {error}") from error
    array = from_objects(array, name)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} has dtype {array.dtype}; expected real numbers")
    return array


def as_named(value: Any, name: str) -> tuple[Array, Names]:
    """`as_array`, and the names of the coordinates if `value` is a data frame."""
    array = as_array(value, name)
    return array, coordinate_names(value, array) if array.ndim == 2 else None


def as_matched(value: Any, name: str, columns: Names) -> Array:
    """`as_array`, with a data frame's columns in the order of these names."""
    array = as_array(value, name)
    return in_order(array, coordinate_names(value, array), columns, name) if columns else array


def as_matrix(
    value: Any,
    name: str,
    *,
    dimensions: int | None = None,
    dtype: DTypeLike = np.float32,
    empty: bool = False,
) -> Array:
    """`value` as a finite, C-contiguous, read-only matrix. It may share the caller's memory.

    `empty` admits a matrix without rows.
    """
    array = as_array(value, name)
    if array.shape == (0,) and dimensions is not None:
        array = array.reshape(0, dimensions)
    if array.ndim != 2:
        raise ValueError(f"{name} has shape {array.shape}; expected 2 dimensions (rows, columns)")
    if dimensions is not None and array.shape[1] != dimensions:
        raise ValueError(f"{name} has rows of width {array.shape[1]}; expected {dimensions}")
    if array.shape[1] == 0 or (len(array) == 0 and not empty):
        raise ValueError(f"{name} is empty, with shape {array.shape}; expected at least one value")
    suits = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
    matrix = readonly(array if suits else converted(array, dtype))
    _require_finite(matrix, array, name)
    return matrix


def _require_finite(matrix: Array, original: Array, name: str) -> None:
    step = max(1, (1 << 20) // matrix.shape[1])
    for start in range(0, len(matrix), step):
        finite = np.isfinite(matrix[start : start + step])
        if not finite.all():
            row, column = np.argwhere(~finite)[0]
            raise ValueError(
                f"{name} has {original[start + row, column]} in row {start + row}, column "
                f"{column}; expected finite {matrix.dtype} values"
            )


def refuse_beyond(vectors: Array, name: str, limit: float, advice: str) -> None:
    """Name the first value of a matrix that is larger than `limit` in size."""
    row, column = np.argwhere(np.abs(vectors) > np.float32(limit))[0]
    raise ValueError(
        f"{name} has {vectors[row, column]:g} in row {row}, column {column}; expected values of at "
        f"most {limit:g} in size{advice}"
    )


def readonly(array: Array) -> Array:
    """A contiguous, aligned, read-only view, so that one compiled signature serves all input."""
    if not (array.flags.c_contiguous and array.flags.aligned):
        array = array.copy(order="C")
    view = array.view()
    view.setflags(write=False)
    return view


def as_integer(value: Any, name: str, *, least: int = 1, most: int | None = None) -> int:
    """`value` as an int from `least` to `most`."""
    try:
        if isinstance(value, bool):
            raise TypeError
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} is {value!r}; expected an integer") from None
    if number < least:
        raise ValueError(f"{name} is {number}; expected at least {least}")
    if most is not None and number > most:
        raise ValueError(f"{name} is {number}; expected at most {most:,}")
    return number


def as_fraction(value: Any, name: str) -> float:
    """`value` as a float in (0, 1]."""
    if type(value) is not float and (isinstance(value, bool) or not isinstance(value, Real)):
        raise TypeError(f"{name} is {value!r}; expected a number in (0, 1]")
    if not 0 < float(value) <= 1:
        raise ValueError(f"{name} is {value}; expected a number in (0, 1]")
    return float(value)


def as_number(value: Any, name: str, *, zero: bool = False) -> float:
    """`value` as a finite float above 0, or at least 0 if `zero`."""
    expected = f"expected a finite number {'of at least' if zero else 'above'} 0"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} is {value!r}; {expected}")
    number = float(value)
    if not 0 <= number < np.inf or (number == 0 and not zero):
        raise ValueError(f"{name} is {value}; {expected}")
    return number


def as_flag(value: Any, name: str) -> bool:
    """`value` as a bool. Nothing else stands in for one."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} is {value!r}; expected True or False")
    return bool(value)


def as_choice(value: Any, name: str, choices: tuple[Any, ...]) -> Any:
    """`value`, if it is one of `choices`."""
    if not (value is None or isinstance(value, str)) or value not in choices:
        raise ValueError(f"{name} is {value!r}; expected one of {', '.join(map(repr, choices))}")
    return value


def as_metric(value: Any) -> str:
    """One of `METRICS`, from any of its usual names in either case."""
    return as_choice(METRIC_NAMES.get(str(value).lower(), value), "metric", METRICS)


def as_ids(
    value: Any, name: str, *, count: int | None = None, distinct: bool = False, least: int = 0
) -> Array:
    """`value` as a new flat array of non-negative int64 ids, `count` of them if that is given."""
    if isinstance(value, Set):
        if count is not None:
            raise TypeError(f"{name} is a set, which has no order; expected one id for each row")
        value = list(value)
    array = np.atleast_1d(as_array(value, name))
    if array.ndim != 1:
        raise ValueError(f"{name} has shape {array.shape}; expected a flat sequence of ids")
    if count is not None and len(array) != count:
        raise ValueError(f"{name} has {len(array)} ids; expected {count}, one for each row")
    if len(array) and array.dtype.kind not in "iu":
        # NumPy turns a list into floats if one of its integers is too large.
        if array[row := int(array.argmax())].item() >= 2**63:
            raise TypeError(f"{name} has {array[row]:g} in row {row}; expected ids up to 2**63 - 1")
        raise TypeError(f"{name} has dtype {array.dtype}; expected integer ids")
    ids = array.astype(np.int64)
    least = least if array.dtype.kind == "i" else 0  # a huge unsigned id has wrapped around
    if len(ids) and ids.min() < least:
        row = int(np.argmax(ids < least))
        raise ValueError(f"{name} has {array[row]} in row {row}; expected ids from 0 to 2**63 - 1")
    if distinct:
        order = np.argsort(ids, kind="stable")
        repeats = order[1:][ids[order[1:]] == ids[order[:-1]]]
        if len(repeats):
            row = repeats.min()
            raise ValueError(f"{name} repeats {ids[row]} in row {row}; expected distinct ids")
    return ids


def optional(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.split('.')[0]}: install alsh with its '{extra}' extra "
            f'(in a checkout: pip install ".[{extra}]")'
        ) from error
