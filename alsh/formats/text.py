"""The lines of a text file, which may be gzipped."""

import gzip
import io
import json
from collections.abc import Iterator

from alsh.formats.guards import BATCH_BYTES, parsing

Line = tuple[int, str]  # its number from 1, and its text

MAX_LINE = 1 << 24


def open_bytes(path: str) -> io.BufferedReader | gzip.GzipFile:
    with open(path, "rb") as file:
        return gzip.GzipFile(path) if file.read(2) == b"\x1f\x8b" else open(path, "rb")


def read_lines(path: str, encoding: str | None, skip: int = 0) -> Iterator[Line]:
    """Each line after the first `skip`. `encoding` is for a file that is not UTF-8, -16 or -32."""
    with parsing(path, "text"), open_bytes(path) as file:
        if (start := file.peek(4)).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            raise ValueError(f"{path} is a workbook or a zip archive; save it as CSV")
        found = json.detect_encoding(start)  # "utf-8" is its answer to all that bear no mark
        text = io.TextIOWrapper(file, encoding if encoding and found == "utf-8" else found)
        number, lines = 0, enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1)
        try:
            for number, line in lines:
                if len(line) == MAX_LINE:
                    raise ValueError(f"{path}, line {number} has over {MAX_LINE:,} characters")
                if number > skip:
                    yield number, line
        except UnicodeDecodeError as error:
            number += 1 + error.object.count(b"\n", 0, error.start)
            raise ValueError(
                f"{path}, line {number} is not {text.encoding} text; name its encoding, as in "
                "encoding=cp1252 for a Western European spreadsheet"
            ) from None


def next_block(lines: Iterator[Line], room: int = BATCH_BYTES) -> list[Line]:
    """The next lines, until they fill `room`."""
    block = []
    for line in lines:
        block.append(line)
        if (room := room - len(line[1]) - 64) < 0:  # a short line is mostly Python's overhead
            break
    return block
