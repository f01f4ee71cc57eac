"""The container of every saved object: JSON fields and raw arrays, with each byte checksummed.

docs/file-format.md specifies it. A reader compares what the header claims with the length of the
file before it allocates anything.
"""

import io
import json
import math
import mmap as mapping
import os
import platform
import struct
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping
from itertools import accumulate
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from alsh.support.atomic import FilePath, replacing
from alsh.support.buffers import aligned_zeros, mapped
from alsh.support.checks import Array

MAGIC = b"\x89ALSH\r\n\x1a"
VERSION = 3
ALIGNMENT = 64
MAX_HEADER_BYTES = 1 << 24
DTYPES = (
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "bool"),
)

_PREAMBLE = struct.Struct("<8sIII")  # magic, version, the header's length, its checksum
_PIECE = 1 << 24  # bytes handled at a time, so that Ctrl-C is heard


class Unread(NamedTuple):
    """The arrays of a mapped file that loading did not verify: each one's bytes and checksum."""

    source: str
    parts: dict[str, tuple[Array, int]]

    def verify(self) -> None:
        """Read them now, and raise `ValueError` if one is damaged."""
        for name, (data, checksum) in self.parts.items():
            _verify(self.source, name, data, checksum)


class Archive:
    """The fields and arrays of a file. Each accessor checks what it hands out.

    Checksums show only that the bytes are as they were written. Whatever a kernel relies on must
    be asked for here, or stated with `require`.
    """

    def __init__(
        self,
        source: str,
        version: int,
        fields: dict[str, Any],
        arrays: dict[str, Array],
        unread: Unread,
    ) -> None:
        self.version = version
        self._source, self._fields, self._arrays, self.unread = source, fields, arrays, unread

    def with_arrays(self, **arrays: Array) -> "Archive":
        """This archive with more arrays, or others: for a loader that migrates an older layout."""
        return Archive(self._source, self.version, self._fields, self._arrays | arrays, self.unread)

    def has(self, name: str) -> bool:
        """Whether there is an array or a field of this name."""
        return name in self._arrays or name in self._fields

    def is_unread(self, name: str) -> bool:
        """Whether an array is to be neither read nor verified on opening."""
        return name in self.unread.parts

    def require(self, condition: Any, cause: str) -> None:
        """Refuse the file, for the given cause, unless `condition` holds."""
        if not condition:
            raise _damaged(self._source, cause)

    def array(
        self, name: str, dtype: DTypeLike, shape: tuple[int | None, ...], *, finite: bool = False
    ) -> Array:
        """An aligned array, writable unless it is shared. None in `shape` stands for any extent.

        `finite` refuses NaN and infinity, except in an array that is to stay unread.
        """
        self.require(name in self._arrays, f"it has no array {name!r}")
        array = self._arrays[name]
        fits = array.ndim == len(shape) and all(
            wanted in (None, extent) for wanted, extent in zip(shape, array.shape, strict=True)
        )
        self.require(
            fits and array.dtype == dtype,
            f"array {name!r} is {array.dtype} of shape {array.shape}; "
            f"expected {np.dtype(dtype)} of shape {str(shape).replace('None', 'any')}",
        )
        if finite and not self.is_unread(name):
            sound = all(np.isfinite(piece).all() for piece in _pieces(array.reshape(-1)))
            self.require(sound, f"array {name!r} holds NaN or infinity")
        return array

    def integer(self, name: str, least: int, most: int) -> int:
        """A field that is an integer from `least` to `most`."""
        value = self._field(name)
        fits = type(value) is int and least <= value <= most
        self._expect(name, fits, f"an integer from {least:,} to {most:,}")
        return value

    def real(
        self, name: str, least: float = -sys.float_info.max, most: float = sys.float_info.max
    ) -> float:
        """A field that is a finite number from `least` to `most`."""
        value = self._field(name)
        fits = type(value) in (int, float) and least <= value <= most
        self._expect(name, fits and abs(value) <= sys.float_info.max, f"{least:g} to {most:g}")
        return float(value)

    def choice(self, name: str, options: Collection[Any]) -> Any:
        """A field that is one of `options`: strings, booleans or None."""
        value = self._field(name)
        fits = any(type(value) is type(option) and value == option for option in options)
        self._expect(name, fits, f"one of {', '.join(map(repr, options))}")
        return value

    def names(self, name: str, count: int) -> list[str] | None:
        """A field that lists `count` strings, or None if the file lacks it."""
        if (value := self._fields.get(name)) is not None:
            fits = type(value) is list and list(map(type, value)) == [str] * count
            self._expect(name, fits, f"{count:,} strings")
        return value

    def _field(self, name: str) -> Any:
        self.require(name in self._fields, f"it has no field {name!r}")
        return self._fields[name]

    def _expect(self, name: str, fits: bool, expected: str) -> None:
        self.require(fits, f"field {name!r} is {self._fields[name]!r:.60}; expected {expected}")


def save_archive(
    path: FilePath, kind: str, fields: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    """Write an archive. `path` holds its old contents until the new ones are on the disk."""
    with replacing(path) as file:
        _write(file, kind, fields, arrays)


def load_archive(
    path: FilePath,
    kind: str,
    *,
    mmap: bool = False,
    lazy: Collection[str] = (),
    shared: Collection[str] = (),
) -> Archive:
    """Read and verify an archive of the given kind, or raise `ValueError`.

    `mmap` maps the file copy-on-write: processes share its pages, and writing to an array never
    changes the file. Only then are the arrays named in `lazy` neither read nor verified.
    Those in `shared` are mapped read-only, so that they never count against a limit on memory.
    """
    source = os.fsdecode(path)
    with open(source, "rb") as file:
        return _read(file, source, kind, mmap, lazy if mmap else (), shared)


def archive_kind(path: FilePath) -> str:
    """The kind of object that a file holds. Only its header is read."""
    source = os.fsdecode(path)
    with open(source, "rb") as file:
        return _read_header(file, source)[0]


def archive_to_bytes(kind: str, fields: Mapping[str, Any], arrays: Mapping[str, Array]) -> bytes:
    """What `save_archive` would write."""
    file = io.BytesIO()
    _write(file, kind, fields, arrays)
    return file.getvalue()


def archive_from_bytes(data: bytes, kind: str) -> Archive:
    """`load_archive` for a file's contents."""
    return _read(io.BytesIO(data), f"the pickled {kind}", kind, False, (), ())


def _damaged(source: str, cause: str) -> ValueError:
    return ValueError(f"{source} is damaged: {cause}")


def _pieces(flat: Array) -> Iterator[Array]:
    return (flat[start : start + _PIECE] for start in range(0, len(flat), _PIECE))


def _checksum(*parts: Array) -> int:
    checksum = 0
    for part in parts:
        for piece in _pieces(part):
            checksum = zlib.crc32(piece.data, checksum)
    return checksum


def _header_checksum(header: bytes, version: int) -> int:
    """From version 3 on it starts from the version, so that no flipped bit makes a file older."""
    return zlib.crc32(header, version if version >= 3 else 0)


def _verify(source: str, name: str, data: Array, checksum: int) -> None:
    if _checksum(data) != checksum:
        raise _damaged(source, f"array {name!r:.60} fails its checksum")


def _write(
    file: BinaryIO, kind: str, fields: Mapping[str, Any], arrays: Mapping[str, Array]
) -> None:
    listed = []
    parts: list[Array] = []
    for name, array in arrays.items():
        if array.dtype.name not in DTYPES:
            raise TypeError(f"array {name!r} has dtype {array.dtype}; expected one of {DTYPES}")
        data = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8)
        padded = data, np.zeros(-len(data) % ALIGNMENT, np.uint8)
        entry = _Entry(name, array.dtype.name, list(array.shape), _checksum(*padded))
        listed.append(entry._asdict())
        parts.extend(padded)
    contents = {"kind": kind, "fields": dict(fields), "arrays": listed}
    header = json.dumps(contents, allow_nan=False, default=_plain).encode()
    header += b" " * (-(_PREAMBLE.size + len(header)) % ALIGNMENT)
    if len(header) > MAX_HEADER_BYTES:
        raise ValueError(f"the header takes {len(header):,} bytes; expected {MAX_HEADER_BYTES:,}")
    file.write(
        _PREAMBLE.pack(MAGIC, VERSION, len(header), _header_checksum(header, VERSION)) + header
    )
    for part in parts:
        for piece in _pieces(part):
            file.write(piece.data)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a field is a {type(value).__name__}; expected what JSON can hold")


class _Entry(NamedTuple):
    """One array, as the header lists it."""

    name: str
    dtype: str
    shape: list[int]
    crc32: int

    def is_sound(self) -> bool:
        return (
            type(self.name) is str
            and self.dtype in DTYPES
            and type(self.crc32) is int
            and type(self.shape) is list
            and len(self.shape) <= 8
            and all(type(extent) is int and extent >= 0 for extent in self.shape)
            and math.prod(max(extent, 1) for extent in self.shape) < 1 << 56
        )

    @property
    def size(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def padded_size(self) -> int:
        return self.size + -self.size % ALIGNMENT


def _read_header(file: BinaryIO, source: str) -> tuple[str, int, dict[str, Any], list[_Entry]]:
    """The kind, version and fields, and the arrays that fill the rest of the file exactly."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    preamble = file.read(_PREAMBLE.size)
    if not preamble or not MAGIC.startswith(preamble[: len(MAGIC)]):
        raise ValueError(f"{source} is not an alsh file" + ("" if size else ": it is empty"))
    _require_size(source, size, _PREAMBLE.size)
    _, version, length, checksum = _PREAMBLE.unpack(preamble)
    if version > VERSION:
        raise ValueError(
            f"{source} has format version {version}, and this alsh reads up to version {VERSION}; "
            "upgrade alsh"
        )
    start = _PREAMBLE.size + length
    if version < 1 or length > MAX_HEADER_BYTES or start % ALIGNMENT:
        raise _damaged(source, "its version or the length of its header is impossible")
    _require_size(source, size, start)
    header = file.read(length)
    if _header_checksum(header, version) != checksum:
        raise _damaged(source, "its header fails the checksum")
    try:
        contents = json.loads(header.decode())
        kind, fields, listed = contents["kind"], contents["fields"], contents["arrays"]
        entries = [_Entry(*(entry[key] for key in _Entry._fields)) for entry in listed]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise _damaged(source, "its header is malformed") from None
    sound = type(kind) is str and type(fields) is dict and all(map(_Entry.is_sound, entries))
    if not sound or len({entry.name for entry in entries}) < len(entries):
        raise _damaged(source, "its header is malformed")
    end = start + sum(entry.padded_size for entry in entries)
    _require_size(source, size, end)
    if size > end:
        raise _damaged(source, f"it has {size - end:,} bytes more than its header lists")
    return kind, version, fields, entries


def _require_size(source: str, size: int, needed: int) -> None:
    if size < needed:
        raise ValueError(f"{source} is truncated: it has {size:,} bytes; expected {needed:,}")


def _map_privately(file: BinaryIO, size: int) -> Array:
    if sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64"):
        # Without MAP_NORESERVE, which Python names only from 3.13 on, Linux refuses a private
        # mapping that is larger than its memory.
        pages = mapping.mmap(file.fileno(), size, flags=mapping.MAP_PRIVATE | 0x4000)
    else:
        pages = mapping.mmap(file.fileno(), size, access=mapping.ACCESS_COPY)
    return np.frombuffer(pages, np.uint8)


def _read(
    file: Any, source: str, kind: str, mmap: bool, unread: Collection[str], shared: Collection[str]
) -> Archive:
    found, version, fields, entries = _read_header(file, source)
    if found != kind:
        raise ValueError(f"{source} holds an object of kind {found!r:.60}; expected {kind!r}")
    offset = file.tell()
    if mmap:
        ends = zip(entries, accumulate(entry.padded_size for entry in entries), strict=True)
        size = offset + max((end for entry, end in ends if entry.name not in shared), default=0)
        private = _map_privately(file, size)
        folder = os.path.dirname(os.path.realpath(source))
        whole = mapped(file, folder, mapping.ACCESS_READ) if shared or unread else private
    arrays, skipped = {}, Unread(source, {})
    for entry in entries:
        if mmap:
            data = (whole if entry.name in shared else private)[offset : offset + entry.padded_size]
        else:
            data = aligned_zeros((entry.padded_size,), np.uint8)
            for piece in _pieces(data):
                file.readinto(piece.data)
        offset += entry.padded_size
        if entry.name in unread:  # the file's own bytes, whatever is written to a private copy
            skipped.parts[entry.name] = whole[offset - entry.padded_size : offset], entry.crc32
        else:
            _verify(source, entry.name, data, entry.crc32)
            if entry.dtype == "bool" and data.max(initial=0) > 1:
                raise _damaged(source, f"array {entry.name!r:.60} holds more than 0 and 1")
        array = data[: entry.size].view(np.dtype(entry.dtype).newbyteorder("<"))
        arrays[entry.name] = (
            array.astype(entry.dtype, copy=False).view(entry.dtype).reshape(entry.shape)
        )
    return Archive(source, version, fields, arrays, skipped)
