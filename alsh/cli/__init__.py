"""The `alsh` command.

Each subcommand is a module here whose `register(subparsers)` adds a parser and sets its `run`
default to a function of the parsed options. It imports what it needs inside that function, so that
`--help` is instant, and reports bad input by raising one of `USER_ERRORS`.
"""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

import alsh
from alsh.cli import (
    build,
    changes,
    cluster,
    demo,
    evaluate,
    export,
    hashing,
    info,
    joins,
    search,
    warmup,
)

SUBCOMMANDS = [
    build,
    search,
    changes,
    export,
    joins,
    info,
    evaluate,
    hashing,
    cluster,
    demo,
    warmup,
]
USER_ERRORS = (ValueError, TypeError, OSError, ImportError, MemoryError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see {self.prog} --help)\n")


def _complain(kind: str, message: object) -> None:
    # A damaged file's bytes can reach a message, and must not reach the terminal as controls.
    text = "".join(c if c.isprintable() else "?" for c in " ".join(str(message).split()))
    print(f"alsh: {kind}: {text}", file=sys.stderr)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None and error.strerror:
        return f"{error.filename}: {error.strerror}"
    return str(error) or type(error).__name__


def _show_warning(message: Warning | str, *origin: Any, **more: Any) -> None:
    _complain("warning", message)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # results are UTF-8, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    parser = _Parser(prog="alsh", description="Inner-product search at the recall you name.")
    parser.add_argument("--version", action="version", version=f"alsh {alsh.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for subcommand in SUBCOMMANDS:
        subcommand.register(subparsers)
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would try to flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except USER_ERRORS as error:
        _complain("error", _describe(error))
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
