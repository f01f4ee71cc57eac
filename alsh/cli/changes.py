"""`alsh add`, `alsh remove` and `alsh tune`: change a saved index, or a collection, in place."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from alsh.cli.options import add_metadata, add_output, add_reading, add_where, counted, progress

if TYPE_CHECKING:
    from alsh.cli.subjects import Store


def register(subparsers: Any) -> None:
    def command(
        name: str, summary: str, change: Callable[["Store"], str]
    ) -> argparse.ArgumentParser:
        def run(options: argparse.Namespace) -> None:
            from alsh.cli.output import emit_summary
            from alsh.cli.subjects import open_store

            with open_store(options, options.index, write=True) as store:
                progress(options, change(store))
                emit_summary(options, store.describe())

        parser = subparsers.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        parser.add_argument("index", metavar="INDEX", help="a saved index, or a collection")
        parser.add_argument("--labels", metavar="FILE", help="a labels file (INDEX.labels)")
        add_output(parser)
        parser.set_defaults(run=run)
        return parser

    parser = command("add", "add items to a saved index or a collection", _add)
    parser.add_argument("items", metavar="ITEMS", nargs="+", help="a file of vectors, or shards")
    parser.add_argument("--replace", action="store_true", help="replace items with the same ids")
    add_metadata(parser)
    add_reading(parser)

    parser = command("remove", "remove items from a saved index or a collection", _remove)
    parser.add_argument(
        "ids", metavar="FILE", help="their ids or labels, one to a line"
    ).required = False  # nargs="?" would refuse a file that follows an option
    add_where(parser)
    parser.add_argument("--missing-ok", action="store_true", help="skip any that are not there")

    parser = command("tune", "calibrate an index or a collection on a new sample of queries", _tune)
    parser.add_argument("sample", metavar="SAMPLE", help="typical queries")
    add_reading(parser)


def _add(store: "Store") -> str:
    return f"stored {counted(store.add(), 'item')}"


def _remove(store: "Store") -> str:
    if store.options.ids is None and store.options.where is None:
        raise ValueError("FILE is missing; expected a list of items, or for a collection --where")
    return f"removed {counted(store.remove(), 'item')}"


def _tune(store: "Store") -> str:
    sample = store.read(store.options.sample, key="learn")
    store.tune(sample)
    return f"calibrated on {counted(len(sample.values), 'query')}"
