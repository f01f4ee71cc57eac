"""`alsh eval`: recall and speed against exact search."""

import argparse
import os
from typing import TYPE_CHECKING, Any, NamedTuple

from alsh.cli.demo import EXACT_QUERIES_A_THREAD
from alsh.cli.options import (
    BUILDING,
    add_building,
    add_output,
    add_reading,
    add_running,
    comma_list,
    counted,
    progress,
    refuse_flags,
    require_device,
)

if TYPE_CHECKING:
    from alsh.cli.indexed import IndexStore
    from alsh.evaluation import Workload
    from alsh.support.arrays import Ids

RECALLS = [0.8, 0.9, 0.95, 0.99]


class Point(NamedTuple):
    """One row of the results."""

    method: str
    k: int
    asked: float | None
    recall: float
    queries_per_second: float
    speedup: float


def recalls(text: str) -> list[float]:
    return sorted({float(part) for part in comma_list(text)})


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "eval",
        help="measure recall and speed against exact search",
        description="Print the recall and the speed for each recall asked, beside exact search.",
    )
    parser.add_argument("items", metavar="ITEMS", help="vectors, a benchmark set or a saved index")
    parser.add_argument(
        "queries",
        nargs="?",
        metavar="QUERIES",
        help="the queries to test (a set's own, or else items that are held out)",
    )
    parser.add_argument("-k", type=int, default=10, help="results for each query (10)")
    parser.add_argument(
        "--recall",
        type=recalls,
        default=RECALLS,
        metavar="R,R",
        help=f"recalls to ask for ({','.join(map(str, RECALLS))})",
    )
    parser.add_argument("--count", type=int, default=1000, help="the most queries to test (1000)")
    parser.add_argument("--plot", metavar="FILE", help="draw speed against recall, as .png or .svg")
    add_building(parser)
    add_running(parser, device=True)
    add_output(parser)
    add_reading(parser)
    add_reading(parser, prefix="query-")
    add_reading(parser, prefix="sample-")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from alsh.cli.inputs import is_archive
    from alsh.cli.output import emit
    from alsh.cli.plots import plotting, require_plot
    from alsh.support.checks import as_fraction, as_integer

    for recall in options.recall:
        as_fraction(recall, "--recall")
    as_integer(options.k, "-k")
    as_integer(options.count, "--count")
    require_plot(options.plot)
    require_device(options)
    store, workload, ids = (_from_index if is_archive(options.items) else _from_vectors)(options)
    points = _measure(options, store, workload, ids)
    emit(options, Point._fields, points)
    if options.plot is not None:
        with plotting(options.plot, figsize=(6, 3.8), dpi=110) as axes:
            _draw(axes, points, workload)


def _from_vectors(options: argparse.Namespace) -> tuple["IndexStore", "Workload", None]:
    """An index whose ids are row numbers, and what to test it on."""
    import numpy as np

    from alsh.cli.indexed import IndexStore
    from alsh.cli.inputs import read_queries, read_source
    from alsh.evaluation import Workload
    from alsh.formats import Vectors
    from alsh.support.checks import as_matrix

    source = read_source(options)
    items, neighbors = as_matrix(source.items.values, options.items), None
    if options.queries is not None:
        shape = items.shape[1], source.items.columns
        queries = read_queries(options, options.queries, *shape, "query-").values
    elif source.workload is not None:
        queries, neighbors = source.workload.queries, source.workload.neighbors
    elif len(items) < 10:
        raise ValueError(f"{options.items} has too few rows to hold any out; name some QUERIES")
    else:
        count = min(options.count, len(items) // 10)
        held = np.random.default_rng(0).choice(len(items), count, replace=False)
        queries, items = items[held], np.delete(items, held, axis=0)
        progress(options, f"holding out {count:,} items to serve as queries")
    queries = as_matrix(queries[: options.count], "QUERIES")
    store = IndexStore.build(options, options.items, source._replace(items=Vectors(items)))
    name = os.path.basename(options.items)
    return store, Workload(name, items, queries, None, source.metric, neighbors), None


def _from_index(options: argparse.Namespace) -> tuple["IndexStore", "Workload", "Ids"]:
    """A saved index, what to test it on, and the sorted ids of the items' rows."""
    import numpy as np

    from alsh.cli.indexed import IndexStore
    from alsh.evaluation import Workload
    from alsh.support.checks import as_matrix

    refuse_flags(options, BUILDING, f"is for building, and {options.items} is built already")
    if options.queries is None:
        raise ValueError(f"{options.items} is a saved index, so QUERIES must be named")
    index = (store := IndexStore.open(options, options.items)).index
    if index.store is None or not len(index):
        raise ValueError(
            f"{options.items} keeps no vectors to search exactly; name the items' file"
        )
    if index.store != "float32":
        progress(
            options, f"the right answers are those for the vectors as stored, in {index.store}"
        )
    ids, queries = np.sort(index.ids), store.read(options.queries, "query-").values
    queries = as_matrix(queries[: options.count], options.queries)
    name = os.path.basename(options.items)
    return store, Workload(name, index.get(ids), queries, metric=index.metric), ids


def _measure(
    options: argparse.Namespace, store: "IndexStore", workload: "Workload", ids: "Ids | None"
) -> list[Point]:
    from functools import partial

    import numpy as np

    from alsh.evaluation import ExactSearch, Truth, best_time
    from alsh.support.threads import thread_count

    queries, k = workload.queries, min(options.k, len(workload.items))
    threads = thread_count(options.threads)
    progress(options, f"testing {counted(len(queries), 'query')} on {counted(threads, 'thread')}")
    truth = Truth(workload, k, len(queries), threads)
    batch = queries[: EXACT_QUERIES_A_THREAD * threads]
    exact = partial(ExactSearch(workload.items, workload.metric).search, batch, k, threads=threads)
    exact_speed = len(batch) / best_time(exact)
    points = []
    for asked in options.recall:
        search = partial(store.best, queries, k, asked)
        found = search()[1]
        rows = found if ids is None else np.where(found < 0, -1, np.searchsorted(ids, found))
        speed = len(queries) / best_time(search)
        recall, speedup = round(truth.recall(rows), 4), round(speed / exact_speed, 2)
        points.append(Point("alsh", k, asked, recall, round(speed, 1), speedup))
    return [*points, Point("exact", k, None, 1.0, round(exact_speed, 1), 1.0)]


def _draw(axes: Any, points: list[Point], workload: "Workload") -> None:
    *ours, exact = points
    places = [(point.recall, point.queries_per_second) for point in ours]
    axes.plot(*zip(*places, strict=True), "o-", label="alsh (marked with the recall asked)")
    for point, place in zip(ours, places, strict=True):
        axes.annotate(f"{point.asked:g}", place, (4, 5), textcoords="offset points", size=8)
    axes.axhline(exact.queries_per_second, color="0.4", linestyle="--", label="exact search")
    axes.set(xlabel=f"measured recall@{exact.k}", ylabel="queries a second", yscale="log")
    count, width = workload.items.shape
    axes.set_title(f"{workload.name}: {count:,} × {width}, {workload.metric}", parse_math=False)
    axes.margins(0.08, 0.15)
    axes.grid(alpha=0.3, which="both")
    axes.legend()
