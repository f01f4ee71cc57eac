"""`alsh build`: from a file of vectors to a saved index, or to a collection."""

import argparse
from collections.abc import Iterator
from typing import Any

import alsh
from alsh.cli.options import add_output, add_reading, comma_list, emit, progress, refuse_flags

BUILDING = (
    "sample",
    "metric",
    "bits",
    "store",
    "seed",
)  # options that a built index has no use for


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "build",
        help="build an index, or a collection, from a file of vectors",
        description="Build an index and save it. The items' labels go to INDEX.labels.",
    )
    parser.add_argument("items", metavar="ITEMS", help="the vectors to search among")
    parser.add_argument("-o", "--output", required=True, metavar="INDEX", help="the file to write")
    parser.add_argument(
        "--collection",
        action="store_true",
        help="make INDEX a collection's folder, with string ids and metadata (metric: cosine)",
    )
    add_metadata_columns(parser)
    add_building(parser)
    add_output(parser)
    add_reading(parser)
    add_reading(parser, prefix="sample-")
    parser.set_defaults(run=run)


def _metric(name: str) -> str:
    from alsh.support.checks import METRIC_NAMES

    return METRIC_NAMES.get(name.lower(), name)


class _Stores:
    """The choices of --store. They are looked up when needed, because that loads numba."""

    def __iter__(self) -> Iterator[str]:
        from alsh.index.data.store import STORES

        return (name or "none" for name in STORES)


def add_metadata_columns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metadata-columns",
        type=comma_list,
        metavar="A,B",
        help="for a collection: columns of numbers that are metadata, not coordinates",
    )


def add_building(parser: argparse.ArgumentParser, metric: str = "ip") -> None:
    """Add the options of `Index.build`. `metric` is the command's default."""
    parser.add_argument(
        "--sample", metavar="FILE", help="typical queries, to fit the index to (a set's own)"
    )
    parser.add_argument(
        "--metric",
        type=_metric,
        choices=("ip", "cosine", "l2"),
        help=f"the score ({metric}, or a set's own)",
    )
    parser.add_argument("--bits", type=int, help="the length of a code (chosen by autotuning)")
    parser.add_argument(
        "--store",
        choices=_Stores(),
        metavar="STORE",
        help="how to keep the vectors: %(choices)s (float32)",
    )
    parser.add_argument("--seed", type=int, help="of every random choice (0)")
    parser.add_argument("--threads", type=int, help="(every core)")


def build_index(
    options: argparse.Namespace, items: Any, sample: Any, metric: str, ids: Any = None
) -> Any:
    """`Index.build` with those options."""
    from alsh.evaluation import timed

    fitted = "" if sample is None else f", for a sample of {len(sample):,} queries"
    progress(options, f"building from {len(items):,} × {items.shape[1]}, metric {metric}{fitted}")
    index, seconds = timed(
        lambda: alsh.Index.build(
            items,
            queries=sample,
            ids=ids,
            metric=metric,
            bits=options.bits,
            store=None if options.store == "none" else options.store or "float32",
            seed=options.seed or 0,
            threads=options.threads,
        )
    )
    progress(options, f"built in {seconds:.1f} s")
    return index


def run(options: argparse.Namespace) -> None:
    from alsh.cli import collected

    record = collected.build(options) if options.collection else _build_file(options)
    emit(options, list(record), [list(record.values())])


def _build_file(options: argparse.Namespace) -> dict[str, Any]:
    from alsh.cli.info import describe_index
    from alsh.cli.inputs import read_source, require_destination
    from alsh.cli.labels import labels_path, save_labels

    refuse_flags(options, ("metadata_columns",), "needs --collection")
    for path in (options.output, labels_path(options.output)):
        require_destination(path, options.items, options.sample)
    items, metric, sample, _ = read_source(options)
    index = build_index(options, items.values, sample and sample.values, metric, items.ids)
    index.save(options.output)
    save_labels(options.output, items)
    return describe_index(index, len(items.labels or []))
