"""The lines of a text file, whatever its byte-order mark, line ends and compression."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

MAX_LINE = 1 << 24

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_UNDECODED = re.compile("[\ud800-\udfff]")


def read_lines(path: str, encoding: str | None) -> Generator[str, None, None]:
    """Each line with its line end. Without a mark or an `encoding`, the file must be UTF-8."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(open(path, "rb"))
        if file.peek(2).startswith(b"\x1f\x8b"):
            file = stack.enter_context(gzip.GzipFile(fileobj=file))
        try:
            encoding = _encoding(path, file.peek(64)[:64], encoding)
            text = stack.enter_context(io.TextIOWrapper(file, encoding, "surrogateescape", ""))
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise ValueError(f"{path}, line {number} has over {MAX_LINE:,} characters")
                if not line.isascii() and _UNDECODED.search(line):
                    raise ValueError(
                        f"{path}, line {number} is not {encoding} text; name its encoding, as in "
                        "encoding=cp1252 for a Western European spreadsheet"
                    )
                yield line
        except LookupError:
            raise ValueError(f"encoding is {encoding!r}; expected one such as cp1252") from None
        except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from error


def _encoding(path: str, start: bytes, named: str | None) -> str:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise ValueError(f"{path} is a workbook or a zip archive; expected text (save it as CSV)")
    if named is None and start.count(0) > len(start) // 4:
        raise ValueError(
            f"{path} is binary, or UTF-16 without a byte-order mark (pass encoding=utf-16-le)"
        )
    return named or "utf-8"
