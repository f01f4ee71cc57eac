"""Read the files that a command names: items, queries and saved objects."""

import argparse
import dataclasses
import os
from typing import Any, NamedTuple

from alsh.cli.options import RATINGS_OPTIONS, given, read
from alsh.evaluation import Workload
from alsh.formats import Vectors, read_vectors
from alsh.formats.guards import as_file
from alsh.formats.ratings import looks_like_ratings
from alsh.formats.vectors import format_of
from alsh.support.archive import MAGIC
from alsh.support.frames import in_order


class Source(NamedTuple):
    """Items, with the metric and the sample of queries to build for, and the set they are from."""

    items: Vectors
    metric: str
    sample: Vectors | None
    workload: Workload | None


def is_archive(path: str) -> bool:
    """Whether alsh saved this file."""
    with open(as_file(path), "rb") as file:
        return MAGIC.startswith(file.read(len(MAGIC)))


def names_ratings(path: str, arguments: dict[str, Any]) -> bool:
    """Whether a file says that it lists ratings."""
    hints = {n: v for n, v in arguments.items() if n in ("format", "skip_lines", "encoding")}
    return read(looks_like_ratings, path, hints)


def holds_ratings(path: str, arguments: dict[str, Any]) -> bool:
    """The same, unless the user has said how to read it as something else."""
    return arguments.keys() <= set(RATINGS_OPTIONS) and names_ratings(path, arguments)


def is_set(path: str, format: str | None = None, key: str | None = None, **_: object) -> bool:
    if key is not None or format_of(path, format) != "hdf5":
        return False
    from alsh.formats import hdf5

    return hdf5.is_set(path)


def refuse_archive(path: str, expected: str = "vectors") -> None:
    if is_archive(path):
        raise ValueError(f"{path} is a file that alsh saved; expected {expected}")


def read_source(options: argparse.Namespace, metric: str = "ip") -> Source:
    """The items and the sample. A benchmark set brings its own sample and metric."""
    path, arguments = options.items, given(options)
    refuse_archive(path)
    items = read(read_vectors, path, arguments)
    metric, sample, workload = options.metric or metric, None, None
    if is_set(path, **arguments):
        from alsh.formats.hdf5 import read_set

        workload = read_set(path, metric=options.metric, items=items.values)
        items, metric = dataclasses.replace(items, values=workload.items), workload.metric
        sample = None if workload.sample is None else Vectors(workload.sample)
    if options.sample is not None:
        width = items.values.shape[1]
        sample = read_queries(options, options.sample, width, items.columns, "sample-", "learn")
    return Source(items, metric, sample, workload)


def read_queries(
    options: argparse.Namespace,
    path: str,
    width: int | None,
    columns: list[str] | None,
    prefix: str = "",
    key: str = "test",
) -> Vectors:
    """Vectors with the items' width, and their order of `columns`. A set gives its array `key`."""
    arguments = given(options, prefix)
    refuse_archive(path)
    if read(is_set, path, arguments, prefix):
        arguments["key"] = key
    queries = read(read_vectors, path, arguments, prefix)
    if width not in (None, queries.values.shape[1]):
        raise ValueError(
            f"{path} has rows of width {queries.values.shape[1]}; expected {width}, as the items"
        )
    values = in_order(queries.values, queries.columns, columns, path)
    if values is queries.values:
        return queries
    return dataclasses.replace(queries, values=values, columns=columns)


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
