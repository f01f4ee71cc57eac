"""`alsh export`: the items of an index or a collection, in a file that `build` reads back."""

import argparse
from typing import Any

from alsh.cli.options import add_where, counted, progress


def register(subparsers: Any) -> None:
    summary = "write the items of a saved index or a collection to Parquet or JSON lines"
    parser = subparsers.add_parser("export", help=summary, description=f"W{summary[1:]}.")
    parser.add_argument("index", metavar="INDEX", help="a saved index, or a collection")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help=".parquet or .jsonl")
    add_where(parser)
    parser.add_argument("--labels", metavar="FILE", help="a labels file (INDEX.labels)")
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from alsh.cli.exported import write_export
    from alsh.cli.inputs import require_destination
    from alsh.cli.subjects import open_store

    require_destination(options.output, options.index, options.labels)
    with open_store(options, options.index) as store:
        count = write_export(options.output, store.settings(), store.pages())
    progress(options, f"exported {counted(count, 'item')}")
