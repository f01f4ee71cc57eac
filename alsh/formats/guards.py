"""Checks that every reader makes: what a file is, and whether it can hold what it claims."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from alsh.support.atomic import FilePath
from alsh.support.resources import usable_memory

# Deflate cannot shrink data further than this.
MAX_COMPRESSION = 1032
BATCH_BYTES = 1 << 23  # of a file that are parsed at once


def as_file(path: FilePath) -> str:
    """`path` as the name of a regular file that is not empty."""
    name = os.fsdecode(path)
    if not os.path.exists(name):
        raise FileNotFoundError(f"{name} does not exist")
    if not os.path.isfile(name):
        raise ValueError(f"{name} is a folder, a pipe or a device; expected a regular file")
    if not os.path.getsize(name):
        raise ValueError(f"{name} is empty")
    return name


def suffix_of(path: str) -> str:
    """The extension, in lower case, without its dot or a final .gz."""
    return os.path.splitext(path.lower().removesuffix(".gz"))[1][1:]


def require_held(what: str, claimed: int, held: int) -> None:
    """Refuse a header that claims more bytes than the file can hold."""
    if not 0 <= claimed <= held:
        raise ValueError(
            f"{what} is truncated or damaged: it claims {claimed:,} bytes of data, "
            f"and can hold at most {held:,}"
        )


def require_memory(what: str, claimed: int) -> None:
    """Refuse more bytes than this machine, or this container, has."""
    if claimed > (memory := usable_memory()):
        raise ValueError(f"{what} claims {claimed:,} bytes of data; the memory holds {memory:,}")


@contextmanager
def parsing(path: str, kind: str) -> Iterator[None]:
    """Give a parser's many ways of failing on a damaged file one type, and the file's name."""
    try:
        yield
    except (ImportError, PermissionError, Warning):
        raise
    except Exception as error:
        if type(error) is ValueError and path in str(error):
            raise
        cause = str(error) or type(error).__name__
        raise ValueError(f"{path} cannot be read as {kind}: {cause:.300}") from error
