"""`alsh build`: from a file of vectors to a saved index, or to a collection."""

import argparse
from typing import Any

from alsh.cli.options import (
    add_building,
    add_metadata,
    add_output,
    add_reading,
    add_running,
    given,
    refuse_flags,
)


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "build",
        help="build an index, or a collection, from a file of vectors",
        description="Build an index and save it. The items' labels go to INDEX.labels.",
    )
    parser.add_argument("items", metavar="ITEMS", nargs="+", help="a file of vectors, or shards")
    parser.add_argument("-o", "--output", required=True, metavar="INDEX", help="the file to write")
    parser.add_argument(
        "--collection",
        action="store_true",
        help="make INDEX a collection's folder, with string ids and metadata (metric: cosine)",
    )
    parser.add_argument(
        "--text-key", metavar="NAME", help="a collection's column of text (found by name)"
    )
    add_building(parser)
    add_running(parser)
    add_output(parser)
    add_metadata(parser)
    add_reading(parser)
    add_reading(parser, prefix="sample-")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from alsh.cli.indexed import IndexStore
    from alsh.cli.inputs import read_source, require_destination
    from alsh.cli.labels import labels_path
    from alsh.cli.output import emit_summary
    from alsh.formats.shards import list_files

    if options.collection:
        from alsh.cli.collected import CollectionStore

        return emit_summary(options, CollectionStore.build(options, options.output))
    refuse_flags(options, IndexStore.FOREIGN_FLAGS, "needs --collection")
    for path in (options.output, labels_path(options.output)):
        require_destination(
            path, *list_files(options.items, given(options).get("format")), options.sample
        )
    store = IndexStore.build(options, options.output, read_source(options))
    store.save()
    emit_summary(options, store.describe())
