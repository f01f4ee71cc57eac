"""Options that several commands share, and the printing of progress."""

import argparse
import re
import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import Any


def _column(text: str) -> str | bool:
    return False if text == "none" else text


def _yes_or_no(text: str) -> bool:
    if text not in ("yes", "no"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither yes nor no")
    return text == "yes"


def _separator(text: str) -> str:
    return {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)


def comma_list(text: str) -> tuple[str, ...]:
    """An option's comma-separated parts."""
    return tuple(part.strip() for part in text.split(","))


# For each argument of the readers: its flag, its type, its placeholder and its help.
_READING: dict[str, tuple[str, Callable[[str], Any], str, str]] = {
    "format": ("input-format", str, "EXT", "the format, where the extension does not tell"),
    "key": ("key", str, "NAME", "the array, or the column of vectors, to read"),
    "id_column": ("id-column", _column, "COLUMN", "the ids: a name, a number from 1, or none"),
    "label_column": ("label-column", _column, "COLUMN", "the labels: a name, a number, or none"),
    "ignore_columns": ("ignore-columns", comma_list, "A,B", "columns that are no coordinates"),
    "coordinates": (
        "coordinates",
        str,
        "FIRST:LAST",
        "the columns that are coordinates, or : for all",
    ),
    "columns": ("columns", comma_list, "USER,ITEM,RATING", "the columns of a table of ratings"),
    "header": ("header", _yes_or_no, "yes|no", "whether the table has a header"),
    "skip_lines": ("skip-lines", int, "N", "lines to skip at the top"),
    "separator": ("separator", _separator, "MARK", "between cells: , ; | :: tab or space"),
    "decimal": ("decimal", str, "MARK", "the decimal mark: . or ,"),
    "encoding": ("encoding", str, "NAME", "the text's encoding (UTF-8, 16 or 32)"),
}
VECTOR_OPTIONS = tuple(name for name in _READING if name != "columns")
MATRIX_OPTIONS = tuple(
    n for n in VECTOR_OPTIONS if n not in ("id_column", "ignore_columns", "coordinates")
)
RATINGS_OPTIONS = ("format", "columns", "header", "skip_lines", "separator", "decimal", "encoding")

_UNPREFIXED = ("metadata_columns", "string_columns", "date_order", "metric")
_ADVICE = re.compile(rf"(?<=[ (])({'|'.join([*_READING, *_UNPREFIXED])})=('[^']*'|[^\s;)]+)")
_SPELLINGS = {"header=True": "yes", "header=False": "no"}


def add_reading(
    parser: argparse.ArgumentParser, names: Collection[str] = VECTOR_OPTIONS, prefix: str = ""
) -> None:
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


@contextmanager
def advising(prefix: str = "") -> Iterator[None]:
    """Spell as flags the arguments that a reader's errors and warnings advise."""

    def spell(advice: re.Match[str]) -> str:
        value = _SPELLINGS.get(advice[0], "none" if advice[2] == "False" else advice[2])
        name = advice[1]
        flag = prefix + _READING[name][0] if name in _READING else name.replace("_", "-")
        return f"--{flag} {value}"

    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            yield
        except ValueError as error:
            raise ValueError(_ADVICE.sub(spell, str(error))) from error
    for warning in caught or []:
        warnings.warn(_ADVICE.sub(spell, str(warning.message)), warning.category, stacklevel=2)


def add_metadata(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how a table's other columns become a collection's metadata."""
    add = parser.add_argument_group("a collection's metadata").add_argument
    add(
        "--metadata-columns", type=comma_list, metavar="A,B", help="numbers that are no coordinates"
    )
    add("--string-columns", type=comma_list, metavar="A,B", help="columns to keep as text")
    add("--date-order", choices=("dmy", "mdy", "ymd"), help="how to read a date such as 1/2/24")


def add_where(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where", metavar="JSON", help="""for a collection: a filter, such as '{"lang": "en"}'"""
    )


def _metric(name: str) -> str:
    from alsh.support.checks import METRIC_NAMES

    return METRIC_NAMES.get(name.lower(), name)


BUILDING = ("sample", "metric", "bits", "store", "certified", "seed")  # only a new index uses them


def add_building(parser: argparse.ArgumentParser, metric: str = "ip") -> None:
    """Add the flags of `Index.build`. `metric` is the command's default."""
    add = parser.add_argument
    add("--sample", metavar="FILE", help="typical queries, to fit the index to (a set's own)")
    add(
        "--metric",
        type=_metric,
        choices=("ip", "cosine", "l2"),
        help=f"the score ({metric}, or a set's own)",
    )
    add("--bits", type=int, help="the length of a code (chosen by autotuning)")
    add(
        "--store",
        choices=("float32", "float16", "int8", "none"),
        help="how to keep the vectors (float32)",
    )
    add(
        "--certified",
        action="store_true",
        default=None,
        help="make the recall a theorem, for each query, at some cost in speed",
    )
    add("--seed", type=int, help="of every random choice (0)")


def build_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Those of the flags that are passed on as they are, to an index or to a collection."""
    settings = {
        name: getattr(options, name) for name in BUILDING if name not in ("sample", "metric")
    }
    return {
        name: None if value == "none" else value
        for name, value in settings.items()
        if value is not None
    }


def add_running(parser: argparse.ArgumentParser, device: bool = False) -> None:
    """Add the flags that say where the work runs. With `device`, searches can be on a GPU."""
    parser.add_argument("--threads", type=int, help="(every core)")
    if device:
        parser.add_argument("--device", metavar="cuda[:N]", help="search an index on this GPU")


def require_device(options: argparse.Namespace) -> None:
    """Refuse a --device that cannot serve, before any time is spent on reading and building."""
    if getattr(options, "device", None) is None:
        return
    refuse_flags(options, ("within", "exclude"), "cannot be used with --device")
    from alsh.gpu.device import as_device

    try:
        as_device(options.device)
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"--{error}" if str(error).startswith("device") else error) from None


def add_output(parser: argparse.ArgumentParser) -> None:
    """Add --format, for the results, and --quiet, for the progress."""
    parser.add_argument(
        "--format", choices=("csv", "jsonl"), default="csv", help="of the results (csv)"
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress")


def add_destination(parser: argparse.ArgumentParser) -> None:
    """Add -o, for `emit_tables`."""
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="write the results here: .csv or .jsonl (stdout)"
    )


def refuse_flags(options: argparse.Namespace, names: Iterable[str], cause: str) -> None:
    """Refuse options that would have no effect."""
    for name in names:
        if (value := getattr(options, name, None)) is not None and value is not False:
            raise ValueError(f"--{name.replace('_', '-')} {cause}")


def counted(count: int, noun: str) -> str:
    """A number of things, in words."""
    return f"1 {noun}" if count == 1 else f"{count:,} {re.sub('y$', 'ie', noun)}s"


def progress(options: argparse.Namespace, message: str) -> None:
    """Say on stderr how the work stands."""
    if not options.quiet:
        print(f"alsh: {message}", file=sys.stderr, flush=True)
