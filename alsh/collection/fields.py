"""Metadata as rows of the `fields` table, on which SQLite answers a `where` from an index.

SQLite's JSON functions would read every item for each new `where`, and some versions misread keys
with quotes in them and strings with a NUL.
"""

import hashlib
import json

from alsh.collection.inputs import Scalar

MAX_TEXT = 128  # characters that are kept as they are

Field = str | int | float | bytes

_CONSTANTS = {None: b"null", False: b"false", True: b"true"}  # as blobs, so that True is not 1


def as_field(value: Scalar) -> Field:
    """A value in the form in which it is compared.

    A long text is its beginning and a digest. That keeps equality, and the order against any text
    that is not long, without a second and a third copy of every document.
    """
    if value is None or isinstance(value, bool):
        return _CONSTANTS[value]
    if isinstance(value, str) and len(value) > MAX_TEXT:
        return value[:MAX_TEXT] + hashlib.sha256(value.encode()).hexdigest()
    return value


def fields_of(metadata: str) -> set[tuple[Field, Field]]:
    """The (key, value) pairs of an item's JSON. A list gives one for each value in it."""
    return {
        (as_field(key), as_field(value))
        for key, held in json.loads(metadata).items()
        for value in (held if isinstance(held, list) else [held])
        if not isinstance(value, list | dict)
    }
