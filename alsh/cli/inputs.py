"""Read the files that a command names: items, queries and saved objects."""

import argparse
import dataclasses
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from alsh.cli.exported import SETTINGS, read_settings
from alsh.cli.options import BUILDING, RATINGS_OPTIONS, advising, given
from alsh.evaluation import Workload
from alsh.formats import Vectors
from alsh.formats.files import format_of
from alsh.formats.ratings import looks_like_ratings
from alsh.formats.records import Choices, Record
from alsh.formats.shards import list_files
from alsh.formats.vectors import identify, read_whole
from alsh.support.archive import MAGIC
from alsh.support.checks import Array
from alsh.support.frames import in_order

if TYPE_CHECKING:
    import pyarrow as pa

Paths = str | Sequence[str]  # a file, a folder or a glob, or several


class Source(NamedTuple):
    """Items, with the metric and the sample of queries to build for, and the set they are from."""

    items: Vectors
    metric: str
    sample: Vectors | None
    workload: Workload | None


def is_archive(path: str) -> bool:
    """Whether alsh saved this file."""
    if not os.path.isfile(path) or not os.path.getsize(path):
        return False
    with open(path, "rb") as file:
        return MAGIC.startswith(file.read(len(MAGIC)))


def refuse_archive(path: str, expected: str = "vectors") -> None:
    if is_archive(path):
        raise ValueError(f"{path} is a file that alsh saved; expected {expected}")


def names_ratings(path: str, arguments: dict[str, Any]) -> bool:
    """Whether a file says that it lists ratings."""
    hints = {n: v for n, v in arguments.items() if n in ("skip_lines", "separator", "encoding")}
    with advising():
        return os.path.isfile(path) and looks_like_ratings(
            path, arguments.get("format"), Choices(**hints)
        )


def holds_ratings(path: str, arguments: dict[str, Any]) -> bool:
    """The same, unless the user has said how to read it as something else."""
    return arguments.keys() <= set(RATINGS_OPTIONS) and names_ratings(path, arguments)


class Reading(NamedTuple):
    """How to read some files of vectors, and what a benchmark set or an export brings with it."""

    format: str | None
    choices: Choices
    as_set: str | None  # the path, if it is a set's
    saved: Record  # an export's settings

    def named(self, vectors: Vectors) -> Vectors:
        """With the names that an export has for the coordinates."""
        names = self.saved.get("columns")
        fit = isinstance(names, list) and len(names) == vectors.values.shape[1]
        return dataclasses.replace(vectors, columns=list(map(str, names or ()))) if fit else vectors


def reading(
    options: argparse.Namespace, paths: Paths, prefix: str = "", metadata: bool = False
) -> Reading:
    arguments = given(options, prefix)
    format = arguments.pop("format", None)
    first, *more = list_files(paths, format)
    refuse_archive(first)
    saved, names = read_settings(first, kind := format_of(first, format), arguments.get("encoding"))
    if saved:
        ignored = {SETTINGS} if metadata else {SETTINGS, "metadata"}.intersection(names)
        labels = "label" if "label" in names else None
        arguments = {"key": "vector", "label_column": labels} | arguments
        arguments["ignore_columns"] = (*arguments.get("ignore_columns", ()), *ignored)
    as_set = kind == "hdf5" and not more and "key" not in arguments
    if as_set:
        from alsh.formats.hdf5 import is_set

        as_set = is_set(first)
    return Reading(format, Choices(**arguments), first if as_set else None, saved)


def read_source(options: argparse.Namespace, metric: str = "ip") -> Source:
    """The items and the sample to build for, by default under this `metric`."""
    with advising():
        format, choices, *_ = how = reading(options, options.items)
        items = identify(read_whole(options.items, format, choices), choices)
    return as_source(options, how.named(items), metric, how)


def as_source(options: argparse.Namespace, items: Vectors, metric: str, how: Reading) -> Source:
    """A set's metric and sample, and an export's settings, stand in for absent flags."""
    for name in BUILDING:
        if name != "sample" and getattr(options, name) is None:
            setattr(options, name, how.saved.get(name))
    metric, sample, workload = options.metric or metric, None, None
    if how.as_set is not None:
        from alsh.formats.hdf5 import read_set

        with advising():
            workload = read_set(how.as_set, metric=options.metric, items=items.values)
        items, metric = dataclasses.replace(items, values=workload.items), workload.metric
        sample = None if workload.sample is None else Vectors(workload.sample)
    if options.sample is not None:
        width = items.values.shape[1]
        sample = read_queries(options, options.sample, width, items.columns, "sample-", "learn")
    return Source(items, metric, sample, workload)


def read_queries(
    options: argparse.Namespace,
    paths: Paths,
    width: int | None,
    columns: list[str] | None,
    prefix: str = "",
    key: str = "test",
) -> Vectors:
    """Vectors with the items' width, and their order of `columns`. A set gives its array `key`."""
    with advising(prefix):
        format, choices, as_set, _ = how = reading(options, paths, prefix)
        choices = dataclasses.replace(choices, width=width, key=key if as_set else choices.key)
        vectors = how.named(identify(read_whole(paths, format, choices), choices))
    return fitted(vectors, paths, width, columns)


def fitted(vectors: Vectors, paths: Paths, width: int | None, columns: list[str] | None) -> Vectors:
    name = paths if isinstance(paths, str) else paths[0]
    if width not in (None, found := vectors.values.shape[1]):
        raise ValueError(f"{name} has rows of width {found}; expected {width}, as the items")
    values = in_order(vectors.values, vectors.columns, columns, name)
    return dataclasses.replace(vectors, values=values, columns=columns or vectors.columns)


def as_frame(values: Array, columns: list[str] | None) -> "Array | pa.Table":
    """Vectors as a data frame, if their coordinates have names."""
    if columns is None:
        return values
    import pyarrow as pa

    return pa.table(list(values.T), columns)


def require_destination(path: str, *inputs: str | None) -> None:
    """Refuse, before any long work, a path that cannot be written or that is one of the inputs."""
    folder = os.path.dirname(os.path.realpath(path))
    if os.path.isdir(path):
        raise ValueError(f"{path} is a folder; expected the name of a file to write")
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise ValueError(f"{path} cannot be written: its folder is missing or read-only")
    for source in filter(None, inputs):
        if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
            raise ValueError(f"{path} is an input too; expected another file to write")
