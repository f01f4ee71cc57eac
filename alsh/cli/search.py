"""`alsh search`: each query's best items in a saved index or a collection."""

import argparse
import math
from collections.abc import Iterator
from typing import Any

from alsh.cli.options import (
    add_destination,
    add_output,
    add_reading,
    add_running,
    add_where,
    counted,
    progress,
    require_device,
)

# Queries go in batches, so that results appear as they are found and need little memory.
BATCH_QUERIES = 4096
BATCH_RESULTS = 1 << 20
WITHIN_QUERIES = 64


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "search",
        help="search a saved index, a collection, or the codes of a hashed matrix",
        description="Print each query's best items, one to a row, best first.",
    )
    parser.add_argument(
        "index", metavar="INDEX", help="a saved index, a collection, or a file from alsh hash"
    )
    parser.add_argument(
        "queries",
        metavar="QUERIES",
        help="vectors, or a hashed matrix's similarities; that and --text can do without",
    ).required = False  # nargs="?" would refuse a file that follows an option
    wanted = parser.add_mutually_exclusive_group()
    wanted.add_argument("-k", type=int, help="results for each query (10)")
    wanted.add_argument(
        "--within", type=float, metavar="SCORE", help="all items that score this or better"
    )
    parser.add_argument("--recall", type=float, default=0.95, help="recall to ask for (0.95)")
    parser.add_argument(
        "--allow", metavar="FILE", help="the only ids or labels to return, one to a line"
    )
    parser.add_argument(
        "--exclude", metavar="FILE", help="items, or query,item pairs, to leave out"
    )
    add_where(parser)
    parser.add_argument("--text", metavar="WORDS", help="for a collection: keywords to find")
    parser.add_argument(
        "--group-by", metavar="KEY", help="for a collection: one hit for each value"
    )
    parser.add_argument("--labels", metavar="FILE", help="a labels file (INDEX.labels)")
    parser.add_argument("--mmap", action="store_true", help="map the index instead of reading it")
    add_running(parser, device=True)
    add_destination(parser)
    add_output(parser)
    add_reading(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from alsh.cli.listed import query_ids
    from alsh.cli.output import emit_tables, settle_destination
    from alsh.cli.subjects import Columns, open_subject
    from alsh.support.checks import as_fraction, as_integer

    as_fraction(options.recall, "--recall")
    options.k = as_integer(10 if options.k is None else options.k, "-k")
    if options.within is not None and math.isnan(options.within):
        raise ValueError("--within is nan; expected a score")
    require_device(options)
    inputs = options.index, options.queries, options.allow, options.exclude, options.labels
    settle_destination(options, *inputs)
    with open_subject(options, options.index) as subject:
        queries = subject.read(options.queries)
        ids, k = query_ids(queries), min(options.k, max(1, len(subject)))
        step = max(1, min(BATCH_QUERIES, BATCH_RESULTS // k))
        step = step if options.within is None else WITHIN_QUERIES
        spans = (slice(start, start + step) for start in range(0, len(ids), step))

        def tables() -> Iterator[Columns]:
            for rows, columns in subject.search(queries, k, spans):
                table: Columns = {"query": ids[rows].tolist()}
                if queries.labels:
                    table["query_label"] = [queries.labels[row] for row in rows]
                yield table | columns

        emit_tables(options, tables())
        progress(
            options, f"searched {counted(len(subject), 'item')} for {counted(len(ids), 'query')}"
        )
