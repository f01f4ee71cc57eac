"""Options that several commands share, and the printing of results and progress."""

import argparse
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

T = TypeVar("T")


def _column(text: str) -> str | bool:
    return False if text == "none" else text


def _yes_or_no(text: str) -> bool:
    if text not in ("yes", "no"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither yes nor no")
    return text == "yes"


def comma_list(text: str) -> list[str]:
    """An option's comma-separated parts."""
    return [part.strip() for part in text.split(",")]


# For each argument of the readers: its flag, its type, its placeholder and its help.
_READING: dict[str, tuple[str, Callable[[str], Any], str, str]] = {
    "format": ("input-format", str, "EXT", "the format, where the extension does not tell"),
    "key": ("key", str, "NAME", "the array, or the column of vectors, to read"),
    "id_column": ("id-column", _column, "COLUMN", "the ids: a name, a number from 1, or none"),
    "label_column": ("label-column", _column, "COLUMN", "the labels: a name, a number, or none"),
    "ignore_columns": ("ignore-columns", comma_list, "A,B", "columns that are no coordinates"),
    "columns": ("columns", comma_list, "USER,ITEM,RATING", "the columns of a table of ratings"),
    "header": ("header", _yes_or_no, "yes|no", "whether the table has a header"),
    "skip_lines": ("skip-lines", int, "N", "lines to skip at the top"),
    "decimal": ("decimal", str, "MARK", "the decimal mark: . or ,"),
    "encoding": ("encoding", str, "NAME", "the text's encoding (UTF-8, 16 or 32)"),
}
VECTOR_OPTIONS = tuple(name for name in _READING if name != "columns")
MATRIX_OPTIONS = tuple(n for n in VECTOR_OPTIONS if n not in ("id_column", "ignore_columns"))
RATINGS_OPTIONS = ("format", "columns", "header", "skip_lines", "decimal", "encoding")

_ADVICE = re.compile(rf"(?<=[ (])({'|'.join(_READING)})=([^\s;)]+)")
_SPELLINGS = {"header=True": "yes", "header=False": "no"}


def add_reading(parser: Any, names: Collection[str] = VECTOR_OPTIONS, prefix: str = "") -> None:
    """Add the flags for a reader's arguments. Those of a second file have a prefix, and no help."""
    if prefix:
        note = f"For the {prefix[:-1]} file, they begin with --{prefix}, as in --{prefix}key."
        group = parser.add_argument_group(None, note)
    else:
        group = parser.add_argument_group("reading the file (a message names any that is needed)")
    for name, (flag, kind, placeholder, text) in _READING.items():
        if name in names:
            group.add_argument(
                f"--{prefix}{flag}",
                dest=f"read {prefix}{name}",
                type=kind,
                metavar=placeholder,
                help=argparse.SUPPRESS if prefix else text,
            )


def given(options: argparse.Namespace, prefix: str = "") -> dict[str, Any]:
    """The reader's arguments that the user set."""
    values = {name: getattr(options, f"read {prefix}{name}", None) for name in _READING}
    return {name: value for name, value in values.items() if value is not None}


def read(reader: Callable[..., T], path: str, arguments: dict[str, Any], prefix: str = "") -> T:
    """Call a reader, with the arguments that its errors and warnings advise spelled as flags."""

    def spell(advice: re.Match[str]) -> str:
        value = _SPELLINGS.get(advice[0], "none" if advice[2] == "False" else advice[2])
        return f"--{prefix}{_READING[advice[1]][0]} {value}"

    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            result = reader(path, **arguments)
        except ValueError as error:
            raise ValueError(_ADVICE.sub(spell, str(error))) from error
    for warning in caught or []:
        warnings.warn(_ADVICE.sub(spell, str(warning.message)), warning.category, stacklevel=2)
    return result


def add_output(parser: Any) -> None:
    """Add --format, for the results, and --quiet, for the progress."""
    parser.add_argument(
        "--format", choices=("csv", "jsonl"), default="csv", help="of the results (csv)"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress")


def emit(options: argparse.Namespace, names: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print results on stdout, in the format asked for."""
    from alsh.formats.writing import write_rows

    write_rows(sys.stdout, names, rows, options.format)


def add_destination(parser: Any) -> None:
    """Add -o, for `emit_tables`."""
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write the results here: .csv or .jsonl (stdout)"
    )


def settle_destination(options: argparse.Namespace, *inputs: str | None) -> None:
    """Refuse a bad -o before any long work, and let its extension choose the format."""
    from alsh.cli.inputs import is_archive, require_destination
    from alsh.formats.guards import suffix_of
    from alsh.formats.vectors import FORMATS

    if (path := options.output) is None:
        return
    require_destination(path, *inputs)
    if os.path.isfile(path) and os.path.getsize(path) and is_archive(path):
        raise ValueError(f"{path} is a file that alsh saved; expected another file to write")
    suffix = suffix_of(path)
    misleading = {*FORMATS, "h5", "xlsx", "json", "sqlite"} - {"csv", "txt", "jsonl"}
    if suffix in misleading or path.lower().endswith(".gz"):
        raise ValueError(f"{path} cannot be written in that format; expected .csv or .jsonl")
    if suffix in ("jsonl", "ndjson"):
        options.format = "jsonl"


def emit_tables(options: argparse.Namespace, tables: Iterator[dict[str, Any]]) -> None:
    """Write batches of named columns to stdout, or to -o, which appears whole or not at all."""
    from alsh.formats.writing import write_rows
    from alsh.support.atomic import replacing

    first = next(tables)  # whatever is wrong shows before anything is printed
    rows = (row for table in chain([first], tables) for row in zip(*table.values(), strict=True))
    if options.output is None:
        return emit(options, list(first), rows)
    with replacing(options.output) as file:
        text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
        write_rows(text, list(first), rows, options.format)
        text.detach()


def refuse_flags(options: argparse.Namespace, names: Iterable[str], cause: str) -> None:
    """Refuse options that would have no effect."""
    for name in names:
        if (value := getattr(options, name)) is not None and value is not False:
            raise ValueError(f"--{name.replace('_', '-')} {cause}")


def counted(count: int, noun: str) -> str:
    """A number of things, in words."""
    return f"1 {noun}" if count == 1 else f"{count:,} {re.sub('y$', 'ie', noun)}s"


def progress(options: argparse.Namespace, message: str) -> None:
    """Say on stderr how the work stands."""
    if not options.quiet:
        print(f"alsh: {message}", file=sys.stderr, flush=True)
