"""`alsh graph` and `alsh duplicates`: search the items among themselves."""

import argparse
import math
from collections.abc import Callable
from typing import Any

import alsh
from alsh.cli.build import BUILDING, add_building, build_index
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

ROWS_AT_ONCE = 1 << 16  # that are held as Python's objects, on their way out

Labeller = Callable[[Any], list[str | None]] | None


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
        add_destination(parser)
        add_output(parser)
        add_reading(parser)
        add_reading(parser, prefix="sample-")


def _subject(options: argparse.Namespace) -> tuple[Any, Labeller]:
    """The index, and a function from ids to their labels if there are any."""
    from alsh.cli.collected import is_collection
    from alsh.cli.inputs import is_archive, read_source
    from alsh.cli.labels import Labels, load_labels
    from alsh.support.checks import as_fraction

    as_fraction(options.recall, "--recall")
    settle_destination(
        options, options.items, options.sample, options.labels, f"{options.items}.labels"
    )
    if is_collection(options.items):
        raise ValueError(f"{options.items} is a collection; expected vectors, or a saved index")
    if is_archive(options.items):
        refuse_flags(options, BUILDING, f"is for building, and {options.items} is built already")
        labels = Labels(options.labels) if options.labels else load_labels(options.items)
        return alsh.Index.load(options.items), labels.of if labels else None
    refuse_flags(options, ("labels",), "is for a saved index")
    items, metric, sample, workload = read_source(options, "cosine")
    sample = None if workload and not options.sample else sample  # the queries are the items
    index = build_index(options, items.values, sample and sample.values, metric, items.ids)
    if items.labels is None:
        return index, None
    own = range(len(items.labels)) if items.ids is None else items.ids.tolist()
    by_id = dict(zip(own, items.labels, strict=True))
    return index, lambda ids: [by_id[id] for id in ids.tolist()]


def _emit(options: argparse.Namespace, labeller: Labeller, columns: dict[str, Any]) -> None:
    """Write columns, with a column of labels after each of ids."""
    labelled = {"id": "label", "neighbor": "neighbor_label"}

    def table(start: int) -> dict[str, Any]:
        part: dict[str, Any] = {}
        for name, column in columns.items():
            some = column[start : start + ROWS_AT_ONCE]
            part[name] = some if name == "score" else some.tolist()
            if labeller and name in labelled:
                part[labelled[name]] = labeller(some)
        return part

    emit_tables(options, map(table, range(0, max(len(columns["id"]), 1), ROWS_AT_ONCE)))


def _graph(options: argparse.Namespace) -> None:
    import numpy as np

    from alsh.support.checks import as_integer

    as_integer(options.k, "-k")
    index, labeller = _subject(options)
    k = min(options.k, max(1, len(index) - 1))
    scores, ids = index.neighbors(k, recall=options.recall, threads=options.threads)
    rows, places = np.nonzero(ids >= 0)
    found = {"neighbor": ids[rows, places], "score": scores[rows, places]}
    _emit(options, labeller, {"id": index.ids[rows], "rank": places + 1} | found)
    progress(options, f"found {counted(k, 'neighbour')} for each of {counted(len(index), 'item')}")


def _duplicates(options: argparse.Namespace) -> None:
    if math.isnan(options.within):
        raise ValueError("--within is nan; expected a score")
    index, labeller = _subject(options)
    first, second, scores = index.pairs_within(
        options.within, recall=options.recall, threads=options.threads
    )
    groups, sizes, ids = _groups(first, second)
    if options.pairs:
        _emit(options, labeller, {"id": first, "neighbor": second, "score": scores})
    else:
        _emit(options, labeller, {"group": groups, "size": sizes, "id": ids})
    progress(
        options,
        f"found {counted(len(first), 'pair')}, which join {counted(len(ids), 'item')} of "
        f"{len(index):,} in {counted(int(groups.max(initial=0)), 'group')}",
    )


def _groups(first: Any, second: Any) -> tuple[Any, Any, Any]:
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
