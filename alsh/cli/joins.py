"""`alsh graph` and `alsh duplicates`: search the items among themselves."""

import argparse
import math
from typing import TYPE_CHECKING, Any

from alsh.cli.options import (
    BUILDING,
    add_building,
    add_destination,
    add_output,
    add_reading,
    add_running,
    counted,
    progress,
    refuse_flags,
    require_device,
)

if TYPE_CHECKING:
    from alsh.cli.indexed import IndexStore
    from alsh.support.checks import Array

ROWS_AT_ONCE = 1 << 16  # that are held as Python's objects, on their way out


def register(subparsers: Any) -> None:
    graph = subparsers.add_parser(
        "graph",
        help="list each item's nearest other items",
        description="Print each item's best other items, one to a row, best first.",
    )
    graph.add_argument("-k", type=int, default=10, help="neighbours of each item (10)")
    graph.set_defaults(run=_graph)
    duplicates = subparsers.add_parser(
        "duplicates",
        help="find groups of items that are nearly the same",
        description="Print the groups that pairs of close items join up, the largest first.",
    )
    duplicates.add_argument(
        "--within", type=float, required=True, metavar="SCORE", help="the worst score of a pair"
    )
    duplicates.add_argument("--pairs", action="store_true", help="print the pairs instead")
    duplicates.set_defaults(run=_duplicates)
    for parser in graph, duplicates:
        parser.add_argument("items", metavar="ITEMS", help="a file of vectors, or a saved index")
        parser.add_argument("--recall", type=float, default=0.95, help="recall to ask for (0.95)")
        parser.add_argument("--labels", metavar="FILE", help="a labels file (INDEX.labels)")
        add_building(parser, metric="cosine")
        add_running(parser, device=parser is graph)
        add_destination(parser)
        add_output(parser)
        add_reading(parser)
        add_reading(parser, prefix="sample-")


def _subject(options: argparse.Namespace) -> "IndexStore":
    from alsh.cli.indexed import IndexStore
    from alsh.cli.inputs import is_archive, read_source
    from alsh.cli.output import settle_destination
    from alsh.cli.subjects import is_collection
    from alsh.support.checks import as_fraction

    as_fraction(options.recall, "--recall")
    require_device(options)
    settle_destination(options, path := options.items, options.sample, options.labels)
    if is_collection(path):
        raise ValueError(f"{path} is a collection; expected vectors, or a saved index")
    if is_archive(path):
        refuse_flags(options, BUILDING, f"is for building, and {path} is built already")
        return IndexStore.open(options, path)
    refuse_flags(options, ("labels",), "is for a saved index")
    source = read_source(options, "cosine")
    source = source if options.sample else source._replace(sample=None)  # the items are the queries
    return IndexStore.build(options, path, source)


def _emit(store: "IndexStore", columns: dict[str, "Array"]) -> None:
    from alsh.cli.output import emit_tables

    starts = range(0, max(len(columns["id"]), 1), ROWS_AT_ONCE)
    parts = ({name: one[at : at + ROWS_AT_ONCE] for name, one in columns.items()} for at in starts)
    emit_tables(store.options, map(store.labels.beside, parts))


def _graph(options: argparse.Namespace) -> None:
    import numpy as np

    from alsh.support.checks import as_integer

    as_integer(options.k, "-k")
    index = (store := _subject(options)).index
    k = min(options.k, max(1, len(index) - 1))
    scores, ids = store.neighbors(k, options.recall)
    rows, places = np.nonzero(ids >= 0)
    found = {"neighbor": ids[rows, places], "score": scores[rows, places]}
    _emit(store, {"id": index.ids[rows], "rank": places + 1} | found)
    progress(options, f"found {counted(k, 'neighbour')} for each of {counted(len(index), 'item')}")


def _duplicates(options: argparse.Namespace) -> None:
    if math.isnan(options.within):
        raise ValueError("--within is nan; expected a score")
    index = (store := _subject(options)).index
    first, second, scores = index.pairs_within(
        options.within, recall=options.recall, threads=options.threads
    )
    groups, sizes, ids = _groups(first, second)
    if options.pairs:
        _emit(store, {"id": first, "neighbor": second, "score": scores})
    else:
        _emit(store, {"group": groups, "size": sizes, "id": ids})
    progress(
        options,
        f"found {counted(len(first), 'pair')}, which join {counted(len(ids), 'item')} of "
        f"{len(index):,} in {counted(int(groups.max(initial=0)), 'group')}",
    )


def _groups(first: "Array", second: "Array") -> tuple["Array", "Array", "Array"]:
    """Each paired item's group (from 1), that group's size, and its id, the largest group first."""
    import numpy as np
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ids, ends = np.unique(np.concatenate([first, second]), return_inverse=True)
    if not len(ids):
        return ids, ids, ids
    links = coo_array((np.ones(len(first), bool), tuple(ends.reshape(2, -1))), (len(ids),) * 2)
    components = connected_components(links, directed=False)[1]
    sizes = np.bincount(components)[components]
    order = np.lexsort((components, -sizes))
    return np.cumsum(np.diff(components[order], prepend=-1) != 0), sizes[order], ids[order]
