"""`alsh build`: from a file of vectors to a saved index."""

import argparse
from typing import Any

import alsh
from alsh.cli.options import add_output, add_reading, emit, progress


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "build",
        help="build an index from a file of vectors",
        description="Build an index and save it. The items' labels go to INDEX.labels.",
    )
    parser.add_argument("items", metavar="ITEMS", help="the vectors to search among")
    parser.add_argument("-o", "--output", required=True, metavar="INDEX", help="the file to write")
    add_building(parser)
    add_output(parser)
    add_reading(parser)
    add_reading(parser, prefix="sample-")
    parser.set_defaults(run=run)


def _metric(name: str) -> str:
    from alsh.support.checks import METRIC_NAMES

    return METRIC_NAMES.get(name.lower(), name)


def add_building(parser: argparse.ArgumentParser) -> None:
    """Add the options of `Index.build`."""
    parser.add_argument(
        "--sample", metavar="FILE", help="typical queries, to fit the index to (a set's own)"
    )
    parser.add_argument(
        "--metric",
        type=_metric,
        choices=("ip", "cosine", "l2"),
        help="the score (ip, or a set's own)",
    )
    parser.add_argument("--bits", type=int, help="the length of a code (chosen by autotuning)")
    parser.add_argument(
        "--store",
        choices=("float32", "float16", "none"),
        help="how to keep the vectors (float32)",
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
    from alsh.cli.info import describe_index
    from alsh.cli.inputs import read_source, require_destination
    from alsh.cli.labels import labels_path, save_labels

    for path in (options.output, labels_path(options.output)):
        require_destination(path, options.items, options.sample)
    items, metric, sample, _ = read_source(options)
    index = build_index(options, items.values, sample and sample.values, metric, items.ids)
    index.save(options.output)
    save_labels(options.output, items)
    record = describe_index(index, len(items.labels or []))
    emit(options, list(record), [list(record.values())])
