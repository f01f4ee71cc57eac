"""The door of a collection: ids, vectors and metadata are checked here, before anything changes."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from alsh.collection.values import Json, as_key, as_scalar, is_unicode
from alsh.support.arrays import IdsLike, Vectors, VectorsLike
from alsh.support.checks import as_array, as_matrix, refuse_beyond

MAX_ID_LENGTH = 1024
MAX_METADATA_BYTES = 1 << 20  # of one item, as JSON
MAX_METADATA_DEPTH = 32
# Those of `Index`. A vector that the database took and the index refused could never be replayed.
MAX_DIMENSIONS = 8192
MAX_VALUE = 1e16

_EXPECTED = "a string, a number, a bool, None, a date, a path, a list or a dict"
_COMMON = (str, int, float)  # much quicker to test for than a Mapping
_AS_THEY_ARE = frozenset([str, int, float, bool, type(None)])
_MAY_BE_TOO_LARGE = re.compile(r'":-?[0-9]{19}')
BETWEEN_PAUSES = 16  # items, which take about as long to check as a search takes
_encode = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")
).encode


def as_names(ids: IdsLike) -> list[str]:
    """One string id, or any iterable of them, as a list."""
    if isinstance(ids, Mapping):
        raise TypeError(f"ids is {ids!r:.60}; expected strings (a filter is passed as where=)")
    if isinstance(ids, bytes) or not isinstance(ids, Iterable) or getattr(ids, "ndim", 1) > 1:
        raise TypeError(f"ids is {ids!r:.60}; expected a string, or a sequence of strings")
    names = [ids] if isinstance(ids, str) else list(ids)
    plain = set(map(type, names)) == {str} and all(names) and max(map(len, names)) <= MAX_ID_LENGTH
    if plain and is_unicode("".join(names)):
        return names
    for row, name in enumerate(names):
        if not isinstance(name, str):
            raise TypeError(f"ids has {name!r:.60} in row {row}; expected strings")
        if not is_name(name):
            raise ValueError(
                f"ids has {name!r:.60} in row {row}; expected 1 to {MAX_ID_LENGTH:,} characters of "
                "valid Unicode"
            )
    return list(map(str.__str__, names))


def as_distinct_names(ids: IdsLike) -> list[str]:
    """`as_names`, for ids that each go with a row of something else."""
    if isinstance(ids, Set) and not isinstance(ids, type({}.keys())):
        raise TypeError("ids is a set, which has no order; expected one id for each item")
    names = as_names(ids)
    if len(set(names)) < len(names):
        first: dict[str, int] = {}
        row = next(row for row, name in enumerate(names) if first.setdefault(name, row) != row)
        raise ValueError(f"ids repeats {names[row]!r:.60} in row {row}; expected distinct ids")
    return names


def is_name(value: object) -> bool:
    """Whether `value` can be an id."""
    return isinstance(value, str) and 0 < len(value) <= MAX_ID_LENGTH and is_unicode(value)


def as_items(
    ids: IdsLike,
    vectors: VectorsLike,
    metadata: Any,
    dimensions: int | None,
    pause: Callable[[], None] = lambda: None,
) -> tuple[list[str], Vectors, list[str]]:
    """The arguments of `upsert`: distinct ids, float32 rows, and the JSON of each row."""
    names = as_distinct_names(ids)
    pause()
    rows = as_vectors(vectors, "vectors", dimensions)
    if len(names) != len(rows):
        raise ValueError(f"ids has {len(names):,} ids; expected {len(rows):,}, one for each vector")
    return names, rows, as_metadata(metadata, len(rows), pause)


def as_vectors(vectors: VectorsLike, name: str, dimensions: int | None) -> Vectors:
    """A matrix, or one vector, as float32 rows that an index takes."""
    array = as_array(vectors, name)
    if array.shape == (0,):
        return np.empty((0, dimensions or 0), np.float32)
    array = array[None] if array.ndim == 1 else array
    rows = as_matrix(array, name, dimensions=dimensions, empty=True)
    if rows.shape[1] > MAX_DIMENSIONS:
        raise ValueError(
            f"{name} has rows of width {rows.shape[1]:,}; expected at most {MAX_DIMENSIONS:,}"
        )
    if max(rows.max(initial=0), -rows.min(initial=0)) > np.float32(MAX_VALUE):
        refuse_beyond(rows, name, MAX_VALUE, "")
    return rows


def as_metadata(metadata: Any, count: int, pause: Callable[[], None] = lambda: None) -> list[str]:
    """The JSON of a dict for each of `count` items. `pause` lets other threads run."""
    if metadata is None:
        return ["{}"] * count
    if isinstance(metadata, str | bytes) or not isinstance(metadata, Iterable):
        raise TypeError(f"metadata is {metadata!r:.60}; expected a dict for each item")
    texts = []
    for row, value in enumerate([metadata] if isinstance(metadata, Mapping) else metadata):
        texts.append(as_json(value, f"metadata[{row}]"))
        if row % BETWEEN_PAUSES == BETWEEN_PAUSES - 1:
            pause()
    if len(texts) != count:
        raise ValueError(
            f"metadata has {len(texts):,} entries; expected {count:,}, a dict for each item"
        )
    return texts


def as_json(value: object, name: str) -> str:
    """One item's metadata as the text that is stored."""
    if type(value) is dict and set(map(type, value)) <= {str}:
        # Most values need no conversion, and their faults show in the text.
        try:
            ready = value
            if not _AS_THEY_ARE.issuperset(map(type, value.values())):
                ready = _Converter(name).unusual(value)
            text = _encode(ready)
            if len(text.encode()) <= MAX_METADATA_BYTES and not _MAY_BE_TOO_LARGE.search(text):
                return text
        except ValueError:
            pass
    if not (value is None or isinstance(value, Mapping)):
        raise TypeError(f"{name} is {value!r:.60}; expected a dict")
    text = _encode(_Converter(name).plain(value or {}, name, 1))
    _Converter(name).spend(len(text.encode()))
    return text


class _Converter:
    """Turns one item's values into JSON's. It counts their size, as shared parts can multiply."""

    def __init__(self, name: str) -> None:
        self._name, self._room = name, MAX_METADATA_BYTES

    def spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise ValueError(
                f"{self._name} is too large; expected {MAX_METADATA_BYTES:,} bytes of JSON at most"
            )

    def unusual(self, item: dict[str, Any]) -> dict[str, Json]:
        """The dict with only those values converted that JSON's encoder cannot be trusted with."""
        return {
            key: one
            if type(one) in _AS_THEY_ARE
            else self.plain(one, f"{self._name}[{key!r:.40}]", 2)
            for key, one in item.items()
        }

    def plain(self, part: Any, place: str, depth: int) -> Json:
        nested = not isinstance(part, _COMMON) and isinstance(part, Mapping | list | tuple)
        if not (nested or (isinstance(part, np.ndarray) and part.ndim)):
            self.spend(len(part) if isinstance(part, str) else 0)
            return as_scalar(part, place, _EXPECTED)
        if depth > MAX_METADATA_DEPTH:
            raise ValueError(
                f"{self._name} is nested too deeply; expected {MAX_METADATA_DEPTH} levels at most"
            )
        self.spend(len(part))
        if not isinstance(part, Mapping):
            parts = np.asarray(part) if isinstance(part, np.matrix) else part
            return [self.plain(one, f"{place}[{at}]", depth + 1) for at, one in enumerate(parts)]
        self.spend(sum(len(as_key(key, place)) for key in part))
        return {
            key: self.plain(one, f"{place}[{key!r:.40}]", depth + 1) for key, one in part.items()
        }


def as_metadata_key(key: object, name: str) -> str:
    """The argument `name`, which names a key of the metadata."""
    if not isinstance(key, str):
        raise TypeError(f"{name} is {key!r:.60}; expected a key of the metadata")
    return as_key(key, name)
