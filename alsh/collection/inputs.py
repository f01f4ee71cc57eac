"""The door of a collection: ids, vectors and metadata are checked here, before anything changes."""

import json
import math
from collections.abc import Iterable, Mapping, Set
from typing import Any

import numpy as np

from alsh.support.checks import Array, as_array, as_matrix, refuse_beyond

MAX_ID_LENGTH = 1024
MAX_METADATA_BYTES = 1 << 20  # of one item, as JSON
MAX_METADATA_DEPTH = 32
# Those of `Index`. A vector that the database took and the index refused could never be replayed.
MAX_DIMENSIONS = 8192
MAX_VALUE = 1e16

Scalar = str | int | float | bool | None

_COMMON = (str, int, float)  # much quicker to test for than a Mapping
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def as_names(ids: Any) -> list[str]:
    """One string id, or any iterable of them, as a list."""
    if isinstance(ids, bytes) or not isinstance(ids, Iterable):
        raise TypeError(f"ids is {ids!r:.60}; expected a string, or a sequence of strings")
    names = []
    for row, name in enumerate([ids] if isinstance(ids, str) else ids):
        if not isinstance(name, str):
            raise TypeError(f"ids has {name!r:.60} in row {row}; expected strings")
        if not is_name(name):
            raise ValueError(
                f"ids has {name!r:.60} in row {row}; expected 1 to {MAX_ID_LENGTH:,} characters of "
                "valid Unicode"
            )
        names.append(str.__str__(name))
    return names


def is_name(value: Any) -> bool:
    """Whether `value` can be an id."""
    return isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and _is_unicode(value)


def as_items(
    ids: Any, vectors: Any, metadata: Any, dimensions: int | None
) -> tuple[list[str], Array, list[str]]:
    """The arguments of `upsert`: distinct ids, float32 rows, and the JSON of each row."""
    if isinstance(ids, Set):
        raise TypeError("ids is a set, which has no order; expected one id for each vector")
    names = as_names(ids)
    first: dict[str, int] = {}
    for row, name in enumerate(names):
        if first.setdefault(name, row) != row:
            raise ValueError(f"ids repeats {name!r:.60} in row {row}; expected distinct ids")
    rows = _as_vectors(vectors, dimensions)
    if len(names) != len(rows):
        raise ValueError(f"ids has {len(names):,} ids; expected {len(rows):,}, one for each vector")
    return names, rows, _as_json(metadata, len(rows))


def _as_vectors(vectors: Any, dimensions: int | None) -> Array:
    array = as_array(vectors, "vectors")
    if array.shape == (0,):
        return np.empty((0, dimensions or 0), np.float32)
    array = array[None] if array.ndim == 1 else array
    rows = as_matrix(array, "vectors", dimensions=dimensions, empty=True)
    if rows.shape[1] > MAX_DIMENSIONS:
        raise ValueError(
            f"vectors has rows of width {rows.shape[1]:,}; expected at most {MAX_DIMENSIONS:,}"
        )
    if max(rows.max(initial=0), -rows.min(initial=0)) > np.float32(MAX_VALUE):
        refuse_beyond(rows, "vectors", MAX_VALUE, "")
    return rows


def _as_json(metadata: Any, count: int) -> list[str]:
    if metadata is None:
        return ["{}"] * count
    if isinstance(metadata, str | bytes) or not isinstance(metadata, Iterable):
        raise TypeError(f"metadata is {metadata!r:.60}; expected a dict for each vector")
    objects = [metadata] if isinstance(metadata, Mapping) else metadata
    texts = [_one_json(value, f"metadata[{row}]") for row, value in enumerate(objects)]
    if len(texts) != count:
        raise ValueError(
            f"metadata has {len(texts):,} entries; expected {count:,}, a dict for each vector"
        )
    return texts


def _one_json(value: Any, name: str) -> str:
    if not (value is None or isinstance(value, Mapping)):
        raise TypeError(f"{name} is {value!r:.60}; expected a dict")
    room = MAX_METADATA_BYTES  # counted down on the way, since shared parts can multiply

    def spend(size: int) -> None:
        nonlocal room
        if (room := room - size) < 0:
            raise ValueError(
                f"{name} is too large; expected {MAX_METADATA_BYTES:,} bytes of JSON at most"
            )

    def plain(part: Any, place: str, depth: int) -> Any:
        if isinstance(part, _COMMON) or not isinstance(part, (Mapping, list, tuple)):
            spend(len(part) if isinstance(part, str) else 0)
            return as_scalar(part, place, "a string, a number, a bool, None, a list or a dict")
        if depth > MAX_METADATA_DEPTH:
            raise ValueError(
                f"{name} is nested too deeply; expected {MAX_METADATA_DEPTH} levels at most"
            )
        spend(len(part))
        if not isinstance(part, Mapping):
            return [plain(one, f"{place}[{at}]", depth + 1) for at, one in enumerate(part)]
        spend(sum(len(as_key(key, place)) for key in part))
        return {key: plain(one, f"{place}[{key!r:.40}]", depth + 1) for key, one in part.items()}

    text = _encode(plain(value or {}, name, 1))
    room = MAX_METADATA_BYTES
    spend(len(text.encode()))
    return text


def as_key(key: Any, name: str) -> str:
    """A key of the dict `name`. JSON would silently turn any other kind into a string."""
    if not isinstance(key, str):
        raise TypeError(f"{name} has the key {key!r:.60}; expected strings as keys")
    if not _is_unicode(key):
        raise ValueError(f"{name} has the key {key!r:.60}; expected valid Unicode")
    return str.__str__(key)


def as_scalar(value: Any, name: str, expected: str) -> Scalar:
    """`value` as one that both JSON and SQLite hold exactly."""
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        value = value.item()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        if not _is_unicode(value):
            raise ValueError(f"{name} is {value!r:.60}; expected valid Unicode")
        return str.__str__(value)
    if isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise ValueError(f"{name} is an integer of over 64 bits; expected less, or a string")
        return int(value)
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{name} is {value}; expected a finite number, as JSON has no other")
        return float(value)
    raise TypeError(f"{name} is of type {type(value).__name__}; expected {expected}")


def _is_unicode(text: str) -> bool:
    """Python's strings may hold lone surrogates, which UTF-8 cannot."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True
