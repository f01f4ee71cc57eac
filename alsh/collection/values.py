"""Metadata's values: how Python's become JSON, what a key reaches, and how they are compared."""

import datetime
import hashlib
import math
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple, TypeAlias

import numpy as np

MAX_TEXT = 128  # characters that a column keeps as they are

Scalar = str | int | float | bool | None
Json: TypeAlias = "Scalar | list[Json] | dict[str, Json]"

_EPOCH = datetime.datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=datetime.UTC)
_MICROSECOND = datetime.timedelta(microseconds=1)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-][\d:]+)?)?", re.ASCII)
_CONSTANTS = {None: b"null", False: b"false", True: b"true"}  # as bytes, so that True is not 1


class Instant(NamedTuple):
    """A moment, counted from 1970 in UTC."""

    microseconds: int


Field = str | int | float | bytes | Instant  # a value in the form in which it is compared


def as_scalar(value: object, name: str, expected: str) -> Scalar:
    """`value` as one that JSON holds exactly. A date or a time becomes its ISO text."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if isinstance(value, np.datetime64 | datetime.date | datetime.time):
        return _iso_text(value, name)
    if isinstance(value, np.floating):
        value = float(str(value))  # the number that it prints as, whatever its precision
    elif isinstance(value, np.generic) and value.dtype.kind in "biu":
        value = value.item()
    elif isinstance(value, PurePath | os.DirEntry | uuid.UUID):
        value = str(value) if isinstance(value, uuid.UUID) else os.fsdecode(value)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        if not is_unicode(value):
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


def _iso_text(value: np.datetime64 | datetime.date | datetime.time, name: str) -> str:
    if isinstance(value, np.datetime64):
        unit = np.datetime_data(value.dtype)[0]
        text = str(value.astype({"Y": "M8[D]", "M": "M8[D]", "h": "M8[m]"}.get(unit, value.dtype)))
    else:
        text = value.isoformat()
    if not isinstance(value, datetime.time) and as_instant(text) is None:
        raise ValueError(f"{name} is {text}; expected a date in the years 1 to 9999, or None")
    return text


def as_key(key: object, name: str) -> str:
    """A key of the dict `name`. JSON would silently turn any other kind into a string."""
    if not isinstance(key, str):
        raise TypeError(f"{name} has the key {key!r:.60}; expected strings as keys")
    if not is_unicode(key):
        raise ValueError(f"{name} has the key {key!r:.60}; expected valid Unicode")
    return str.__str__(key)


def is_unicode(text: str) -> bool:
    """Python's strings may hold lone surrogates, which UTF-8 cannot."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def as_instant(text: str) -> Instant | None:
    """The moment that an ISO date or time names, if the text is one. Without a zone it is UTC."""
    if not _ISO.fullmatch(text):
        return None
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        return None
    return Instant((moment - (_UTC_EPOCH if moment.tzinfo else _EPOCH)) // _MICROSECOND)


def as_field(value: Scalar) -> Field:
    if value is None or isinstance(value, bool):
        return _CONSTANTS[value]
    return as_instant(value) or shortened(value) if isinstance(value, str) else value


def shortened(text: str) -> str:
    """A long text as its beginning and a digest. That keeps equality, and the order against any
    text that is not long, without every document in memory."""
    if len(text) <= MAX_TEXT:
        return text
    return text[:MAX_TEXT] + hashlib.sha256(text.encode()).hexdigest()


def reached(value: Json, key: str) -> Iterator[Json]:
    """What a key reaches in a dict, or in a list of them. A dot may be literal, or lead inside."""
    for one in value if isinstance(value, list) else [value]:
        for name, inner in one.items() if isinstance(one, dict) else ():
            if name == key:
                yield inner
            elif key.startswith(f"{name}."):
                yield from reached(inner, key[len(name) + 1 :])


def merged(value: Json, patch: Json) -> Json:
    """JSON's merge patch (RFC 7396): dicts are merged, None removes a key, all else replaces."""
    if not isinstance(patch, dict):
        return patch
    result = dict(value) if isinstance(value, dict) else {}
    for key, inner in patch.items():
        if inner is None:
            result.pop(key, None)
        else:
            result[key] = merged(result.get(key), inner)
    return result
