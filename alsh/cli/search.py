"""`alsh search`: each query's best items in a saved index or a collection."""

import argparse
import math
from collections.abc import Iterator
from typing import Any

import alsh
from alsh.cli.options import (
    add_destination,
    add_output,
    add_reading,
    counted,
    emit_tables,
    progress,
    refuse_flags,
    settle_destination,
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
        help="a file of vectors; for a hashed matrix, rows of similarities, or left out",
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
    parser.add_argument(
        "--where", metavar="JSON", help="""for a collection: a filter, such as '{"lang": "en"}'"""
    )
    parser.add_argument("--labels", metavar="FILE", help="a labels file (INDEX.labels)")
    parser.add_argument("--mmap", action="store_true", help="map the index instead of reading it")
    parser.add_argument("--threads", type=int, help="(every core)")
    add_destination(parser)
    add_output(parser)
    add_reading(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from alsh.cli import collected
    from alsh.support.checks import as_fraction, as_integer

    as_fraction(options.recall, "--recall")
    options.k = as_integer(10 if options.k is None else options.k, "-k")
    if options.within is not None and math.isnan(options.within):
        raise ValueError("--within is nan; expected a score")
    inputs = options.index, options.queries, options.allow, options.exclude, options.labels
    settle_destination(options, *inputs)
    if collected.is_collection(options.index):
        with alsh.Collection.open(options.index, read_only=True) as docs:
            queries = collected.queries_for(options, docs)
            hits = collected.hits(options, docs, queries.values, *_batching(options, len(docs)))
            _report(options, len(docs), queries, hits)
    else:
        index, labels, queries = _inputs(options)
        refuse_flags(options, ("where",), "needs a collection (see alsh build --collection)")
        _report(options, len(index), queries, _hits(options, index, labels, queries))


def _report(
    options: argparse.Namespace,
    count: int,
    queries: Any,
    hits: Iterator[tuple[Any, dict[str, Any]]],
) -> None:
    """Write each batch of hits among `count` items, behind the columns that name their queries."""
    numbers = _numbers(queries)

    def tables() -> Iterator[dict[str, Any]]:
        for rows, columns in hits:
            table = {"query": numbers[rows].tolist()}
            if queries.labels:
                table["query_label"] = [queries.labels[row] for row in rows]
            yield table | columns

    emit_tables(options, tables())
    progress(options, f"searched {counted(count, 'item')} for {counted(len(numbers), 'query')}")


def _numbers(queries: Any) -> Any:
    import numpy as np

    return np.arange(len(queries.values)) if queries.ids is None else queries.ids


def _batching(options: argparse.Namespace, count: int) -> tuple[int, int]:
    """The k to ask for among so many items, and the number of queries in a batch."""
    k = min(options.k, max(1, count))
    step = max(1, min(BATCH_QUERIES, BATCH_RESULTS // k))
    return k, step if options.within is None else WITHIN_QUERIES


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
    options: argparse.Namespace, index: Any, labels: Any, queries: Any
) -> Iterator[tuple[Any, dict[str, Any]]]:
    """For each batch of queries, every hit's row of `queries`, and its own columns."""
    import numpy as np

    allow, exclude, each = _filters(options, labels, queries)
    k, step = _batching(options, len(index))
    for start in range(0, len(queries.values), step):
        batch = queries.values[start : start + step]
        settings = {
            "recall": options.recall,
            "allow": allow,
            "exclude": exclude if each is None else each[start : start + step],
            "threads": options.threads,
        }
        if options.within is None:
            scores, ids = index.search(batch, k, **settings)
            rows, places = np.nonzero(ids >= 0)
            scores, ids = scores[rows, places], ids[rows, places]
        else:
            offsets, scores, ids = index.search_within(batch, options.within, **settings)
            offsets = offsets.astype(np.int64)
            rows = np.repeat(np.arange(len(batch)), np.diff(offsets))
            places = np.arange(len(rows)) - offsets[rows]
        columns = {"rank": (places + 1).tolist(), "id": ids.tolist()}
        if labels:
            columns["label"] = labels.of(ids)
        yield start + rows, columns | {"score": scores}


def _filters(
    options: argparse.Namespace, labels: Any, queries: Any
) -> tuple[Any, Any, list[Any] | None]:
    """The ids allowed, those excluded for all queries, and those excluded for each."""
    import numpy as np

    from alsh.cli.listed import NO_LABELS, Lookup, one_column, read_listed

    if options.allow is None and options.exclude is None:
        return None, None, None
    allow, numbers, items = None, _numbers(queries), Lookup(labels.pairs) if labels else NO_LABELS
    if options.allow is not None:
        allow = one_column(options.allow, read_listed(options.allow, items, NO_LABELS))
    if options.exclude is None:
        return allow, None, None
    askers = Lookup(lambda: zip(numbers.tolist(), queries.labels or (), strict=False))
    pairs = read_listed(options.exclude, items, askers)
    if pairs.shape[1] == 1:
        return allow, pairs[:, 0], None
    if len(pairs) and not np.isin(pairs[:, 0], numbers).any():
        raise ValueError(f"{options.exclude} names none of the queries in its first column")
    owners, ids = pairs[np.argsort(pairs[:, 0])].T
    spans = (np.searchsorted(owners, numbers, side) for side in ("left", "right"))
    return allow, None, [ids[start:stop] for start, stop in zip(*spans, strict=True)]
