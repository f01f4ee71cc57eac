"""`alsh search`: each query's best items in a saved index."""

import argparse
import math
from collections.abc import Iterator
from typing import Any

import alsh
from alsh.cli.options import add_output, add_reading, counted, emit, progress

# Queries go in batches, so that results appear as they are found and need little memory.
BATCH_QUERIES = 4096
BATCH_RESULTS = 1 << 20
WITHIN_QUERIES = 64


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "search",
        help="search a saved index, or the codes of a hashed matrix",
        description="Print each query's best items, one to a row, best first.",
    )
    parser.add_argument("index", metavar="INDEX", help="a saved index, or a file from alsh hash")
    parser.add_argument(
        "queries",
        metavar="QUERIES",
        help="a file of vectors; for a hashed matrix, rows of similarities, or left out",
    ).required = False  # nargs="?" would refuse a file that follows an option
    wanted = parser.add_mutually_exclusive_group()
    wanted.add_argument("-k", type=int, help="results for each query (10)")
    wanted.add_argument(
        "--within", type=float, metavar="SCORE", help="all items that score this or better"
    )
    parser.add_argument("--recall", type=float, default=0.95, help="recall to ask for (0.95)")
    parser.add_argument("--allow", metavar="FILE", help="the only ids to return, one to a line")
    parser.add_argument("--exclude", metavar="FILE", help="ids, or query,id pairs, to leave out")
    parser.add_argument("--labels", metavar="FILE", help="a labels file (INDEX.labels)")
    parser.add_argument("--mmap", action="store_true", help="map the index instead of reading it")
    parser.add_argument("--threads", type=int, help="(every core)")
    add_output(parser)
    add_reading(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from itertools import chain

    import numpy as np

    from alsh.support.checks import as_fraction, as_integer

    as_fraction(options.recall, "--recall")
    options.k = as_integer(10 if options.k is None else options.k, "-k")
    if options.within is not None and math.isnan(options.within):
        raise ValueError("--within is nan; expected a score")
    index, labels, queries = _inputs(options)
    numbers = np.arange(len(queries.values)) if queries.ids is None else queries.ids

    def tables() -> Iterator[dict[str, Any]]:
        for rows, ranks, scores, ids in _hits(options, index, queries.values, numbers):
            table = {"query": numbers[rows].tolist()}
            if queries.labels:
                table["query_label"] = [queries.labels[row] for row in rows]
            table |= {"rank": ranks.tolist(), "id": ids.tolist()}
            if labels:
                table["label"] = labels.of(ids)
            yield table | {"score": scores}

    batches = tables()
    first = next(batches)  # whatever is wrong shows before anything is printed
    rows = (row for table in chain([first], batches) for row in zip(*table.values(), strict=True))
    emit(options, list(first), rows)
    progress(
        options, f"searched {counted(len(index), 'item')} for {counted(len(numbers), 'query')}"
    )


def _inputs(options: argparse.Namespace) -> tuple[Any, Any, Any]:
    """What is searched, its labels if it has any, and the queries."""
    from alsh.cli.embedded import Columns, read_rows
    from alsh.cli.inputs import read_queries
    from alsh.cli.labels import Labels, load_labels
    from alsh.support.archive import archive_kind

    hashed = archive_kind(options.index) == "Embedding"
    saved: Any = (alsh.Embedding if hashed else alsh.Index).load(options.index, mmap=options.mmap)
    labels = Labels(options.labels) if options.labels else load_labels(options.index)
    columns = None if labels is None else labels.columns
    if hashed:
        return Columns(saved), labels, read_rows(options, saved, columns)
    if options.queries is None:
        raise ValueError(
            f"QUERIES is missing; expected a file of vectors to search {options.index}"
        )
    return saved, labels, read_queries(options, options.queries, saved.dimensions, columns)


def _hits(
    options: argparse.Namespace, index: Any, queries: Any, numbers: Any
) -> Iterator[tuple[Any, Any, Any, Any]]:
    """For each batch of queries, every hit's row of `queries`, rank, score and id."""
    import numpy as np

    allow, exclude, each = _filters(options, numbers)
    k = min(options.k, max(1, len(index)))
    step = max(1, min(BATCH_QUERIES, BATCH_RESULTS // k))
    step = step if options.within is None else WITHIN_QUERIES
    for start in range(0, len(queries), step):
        batch = queries[start : start + step]
        settings = {
            "recall": options.recall,
            "allow": allow,
            "exclude": exclude if each is None else each[start : start + step],
            "threads": options.threads,
        }
        if options.within is None:
            scores, ids = index.search(batch, k, **settings)
            rows, places = np.nonzero(ids >= 0)
            yield start + rows, places + 1, scores[rows, places], ids[rows, places]
        else:
            offsets, scores, ids = index.search_within(batch, options.within, **settings)
            offsets = offsets.astype(np.int64)
            rows = np.repeat(np.arange(len(batch)), np.diff(offsets))
            yield start + rows, np.arange(len(rows)) - offsets[rows] + 1, scores, ids


def _filters(options: argparse.Namespace, numbers: Any) -> tuple[Any, Any, list[Any] | None]:
    """The ids allowed, those excluded for all queries, and those excluded for each."""
    import numpy as np

    from alsh.formats.ids import read_ids

    allow = None
    if options.allow is not None:
        allow = read_ids(options.allow)
        if allow.shape[1] != 1:
            raise ValueError(f"{options.allow} has two columns; expected one id on each line")
        allow = allow[:, 0]
    if options.exclude is None:
        return allow, None, None
    pairs = read_ids(options.exclude)
    if pairs.shape[1] == 1:
        return allow, pairs[:, 0], None
    if len(pairs) and not np.isin(pairs[:, 0], numbers).any():
        raise ValueError(f"{options.exclude} names none of the queries in its first column")
    owners, ids = pairs[np.argsort(pairs[:, 0])].T
    spans = (np.searchsorted(owners, numbers, side) for side in ("left", "right"))
    return allow, None, [ids[start:stop] for start, stop in zip(*spans, strict=True)]
