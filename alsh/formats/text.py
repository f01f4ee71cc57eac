"""The lines of a text file, which may be gzipped."""

import gzip
import io
import json
import zlib
from collections.abc import Generator
from contextlib import ExitStack
from typing import Any

MAX_LINE = 1 << 24


def read_lines(path: str, encoding: str | None) -> Generator[str, None, None]:
    """Each line with its line end. `encoding` is for a file that is not UTF-8, -16 or -32."""
    with ExitStack() as stack:
        file: Any = stack.enter_context(open(path, "rb"))
        if file.peek(2).startswith(b"\x1f\x8b"):
            file = stack.enter_context(gzip.GzipFile(fileobj=file))
        number = 0
        try:
            if (start := file.peek(4)).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
                raise ValueError(
                    f"{path} is a workbook or a zip archive; expected text (save it as CSV)"
                )
            found = json.detect_encoding(start)  # "utf-8" is its answer to all that bear no mark
            encoding = encoding if encoding and found == "utf-8" else found
            text = stack.enter_context(io.TextIOWrapper(file, encoding, newline=""))
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE), ""), 1):
                if len(line) == MAX_LINE:
                    raise ValueError(f"{path}, line {number} has over {MAX_LINE:,} characters")
                yield line
        except UnicodeDecodeError as error:
            number += 1 + error.object.count(b"\n", 0, error.start)
            raise ValueError(
                f"{path}, line {number} is not {encoding} text; name its encoding, as in "
                "encoding=cp1252 for a Western European spreadsheet"
            ) from None
        except LookupError:
            raise ValueError(f"encoding is {encoding!r}; expected one such as cp1252") from None
        except (UnicodeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from error
