"""Seeded damage to saved files, for the tests of every class that loads them.

`split` and `join` follow docs/file-format.md and share no logic with the loader.
"""

import json
import math
import struct
import zlib

import numpy as np
import pytest

from alsh.support.archive import VERSION

ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    7,
    257,
    2**31,
    2**40,
    10**400,
    0.5,
    -1e300,
    math.nan,
    "",
    [],
    {},
]
ODD_WORDS = [b"\xff" * 8, b"\x00" * 8, b"\x7f" * 8, b"\x00\x00\x80\x7f" * 2, b"\x80" * 8]


def split(data):
    """A sound file as its header and a list of its arrays' bytes, without their padding."""
    (length,) = struct.unpack_from("<I", data, 12)
    header, offset, parts = json.loads(data[20 : 20 + length]), 20 + length, []
    for entry in header["arrays"]:
        size = math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize
        parts.append(bytearray(data[offset : offset + size]))
        offset += size + -size % 64
    return header, parts


def seal(text, body=b"", version=VERSION):
    """A file with any text for a header, and the right checksum for it."""
    text = bytes(text) + b" " * (-(20 + len(text)) % 64)
    checksum = zlib.crc32(text, version if version >= 3 else 0)
    preamble = b"\x89ALSH\r\n\x1a" + struct.pack("<III", version, len(text), checksum)
    return preamble + text + body


def join(header, parts, version=VERSION):
    """The inverse of `split`, with every checksum computed afresh."""
    padded = [bytes(part) + bytes(-len(part) % 64) for part in parts]
    for entry, part in zip(header["arrays"], padded, strict=True):
        entry["crc32"] = zlib.crc32(part)
    return seal(json.dumps(header).encode(), b"".join(padded), version)


def _overwrite(data, rng):
    """Change a byte, or put an extreme number on a word boundary."""
    at = int(rng.integers(len(data)))
    if rng.random() < 0.5:
        data[at] ^= int(rng.integers(1, 256))
    else:
        at -= at % 8
        data[at : at + 8] = ODD_WORDS[rng.integers(len(ODD_WORDS))][: len(data) - at]


def damage(data, rng):
    """The file as a bad disk or transfer might leave it."""
    changed = bytearray(data)
    while changed == data:
        at, how = int(rng.integers(len(data))), rng.integers(5)
        if how == 0:
            del changed[at:]
        elif how == 1:
            changed[at:at] = rng.bytes(int(rng.choice([1, 64])))
        elif how == 2:
            changed[at % 256] ^= 1 << int(rng.integers(8))
        else:
            _overwrite(changed, rng)
    return bytes(changed)


def miswrite(data, rng):
    """The file as a faulty writer might make it: wrong in one place, with right checksums."""
    (header, parts), (version,) = split(data), struct.unpack_from("<I", data, 8)
    fields, how = header["fields"], rng.integers(8)
    which = int(rng.integers(len(parts)))
    entry, odd = header["arrays"][which], ODD_VALUES[rng.integers(len(ODD_VALUES))]
    name = list(fields)[rng.integers(len(fields))]
    if how == 0:
        fields[name] = odd
    elif how == 1 and type(fields[name]) is int:
        fields[name] += int(rng.choice([-64, -8, -1, 1, 8, 256]))
    elif how == 1:
        del fields[name]
    elif how == 2:
        entry[rng.choice(["name", "dtype", "shape"])] = odd if rng.random() < 0.5 else [odd]
    elif how == 3 and entry["shape"]:
        axis = rng.integers(len(entry["shape"]))
        entry["shape"][axis] = max(0, entry["shape"][axis] + int(rng.choice([-(2**40), -1, 1])))
        size = math.prod(entry["shape"]) * np.dtype(entry["dtype"]).itemsize
        parts[which] = parts[which][:size].ljust(size, b"\0")
    elif how == 4:
        del header["arrays"][which], parts[which]
    elif how == 5:
        (length,) = struct.unpack_from("<I", data, 12)
        text = bytearray(data[20 : 20 + length])
        text[rng.integers(length)] = rng.choice(list(b'0123456789-e."[]{},\xff'))
        return seal(text, data[20 + length :], version)
    elif parts[which]:
        for _ in range(rng.choice([1, 1, 20])):
            _overwrite(parts[which], rng)
    return join(header, parts, version)


def fuzz_loader(path, load, use, *, rounds=300, seed=0):
    """Check `load(path, mmap=...)` against spoilt copies of the sound file at `path`.

    Plain damage must be refused. Where it can pass unseen (under right checksums, or in a mapped
    array that is left unread), the file must be refused, or else `use(loaded)` must run.
    """
    rng, data = np.random.default_rng(seed), path.read_bytes()
    spoilt, refused = path.with_name("spoilt.alsh"), 0

    def put(contents):
        spoilt.unlink(missing_ok=True)  # an earlier copy may still be mapped
        spoilt.write_bytes(contents)

    def survives(mmap):
        try:
            loaded = load(spoilt, mmap=mmap)
        except ValueError as error:
            assert spoilt.name in str(error), f"not one of the loader's own refusals: {error}"
            return False
        use(loaded)
        return True

    for turn in range(rounds):
        put(damage(data, rng))
        with pytest.raises(ValueError, match=spoilt.name):
            load(spoilt, mmap=False)
        survives(mmap=True)
        put(miswrite(data, rng))
        refused += not survives(mmap=turn % 2 == 0)
    assert 0 < refused < rounds, "the miswritten files should reach both outcomes"
