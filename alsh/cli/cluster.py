"""`alsh cluster`: label the rows and columns of a similarity matrix or a table of ratings."""

import argparse
from typing import TYPE_CHECKING, Any

from alsh.cli.options import (
    MATRIX_OPTIONS,
    RATINGS_OPTIONS,
    add_output,
    add_reading,
    advising,
    counted,
    given,
    progress,
)

if TYPE_CHECKING:
    from alsh.formats import Matrix
    from alsh.learn.cluster.graph import Known

RATINGS_WIDTH = 4  # user, item, rating and time


def _count(text: str) -> int | None:
    if text != "auto" and not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is neither a positive whole number nor auto")
    return None if text == "auto" else int(text)


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "cluster",
        help="co-cluster a similarity matrix or a table of ratings",
        description="Print a cluster for each row and each column, so that positive entries fall "
        "within clusters and negative ones between them. The objective, and a bound on the best "
        "possible, go to stderr.",
    )
    add = parser.add_argument
    add("file", metavar="FILE", help="a matrix, or a table of (user, item, rating)")
    add("-k", type=_count, default=2, metavar="N|auto", help="the most clusters to use (2)")
    add("--layout", choices=("matrix", "ratings"), help="what FILE holds (told by its header)")
    add(
        "--square", action="store_true", help="rows and columns are the same things: one label each"
    )
    add(
        "--center",
        action=argparse.BooleanOptionalAction,
        help="subtract the mean entry (by default, only if no entry is negative)",
    )
    add(
        "--relaxation",
        choices=("max-norm", "absolute", "squared", "trace-norm"),
        default="max-norm",
        help="(max-norm; the others are for small input)",
    )
    add("--plot", metavar="IMAGE", help="draw the matrix in order of cluster")
    add("--seed", type=int, default=0, help="for the random rounding (0)")
    add_output(parser)
    add_reading(parser, MATRIX_OPTIONS + RATINGS_OPTIONS)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from alsh.cli.output import emit
    from alsh.cli.plots import plotting, require_plot
    from alsh.learn.cluster.graph import known_entries
    from alsh.learn.cluster.plot import plot_clusters
    from alsh.learn.cluster.solve import solve
    from alsh.support.checks import as_integer

    seed = as_integer(options.seed, "--seed", least=0)
    require_plot(options.plot)
    matrix = _read(options)
    known = known_entries(matrix.values)
    names = [matrix.row_labels, matrix.column_labels]
    if options.square:
        known, names = _squared(known, matrix)
    sizes = zip((*known.shape, len(known.values)), ("row", "column", "known entry"), strict=True)
    progress(options, ", ".join(counted(*size) for size in sizes))
    if options.center or (options.center is None and known.values.min() >= 0):
        mean = known.values.mean()
        known = known._replace(values=known.values - mean)
        progress(options, f"subtracted the mean entry, {mean:.4g} (--no-center keeps it)")
    found = solve(
        known, options.k, tied=options.square, relaxation=options.relaxation, random_state=seed
    )
    progress(
        options,
        f"{counted(found.n_clusters, 'cluster')}, objective "
        f"{found.objective:.7g}; no labelling exceeds {found.bound:.7g}",
    )
    if options.plot is not None:
        with plotting(options.plot) as axes:
            plot_clusters(known, found.row_labels, found.column_labels, axes)
    rows, columns = (
        zip(side or range(len(labels)), labels, strict=True)
        for side, labels in zip(names, (found.row_labels, found.column_labels), strict=True)
    )
    if options.square:
        emit(options, ["label", "cluster"], rows)
    else:
        lines = [*(("row", *row) for row in rows), *(("column", *column) for column in columns)]
        emit(options, ["side", "label", "cluster"], lines)


def _read(options: argparse.Namespace) -> "Matrix":
    from alsh.cli.inputs import names_ratings, refuse_archive
    from alsh.formats import read_matrix, read_ratings

    path, arguments, layout = options.file, given(options), options.layout
    refuse_archive(path, "a matrix or ratings")
    if layout is None and ("columns" in arguments or names_ratings(path, arguments)):
        layout = "ratings"
    for name in arguments:
        if name not in (RATINGS_OPTIONS if layout == "ratings" else MATRIX_OPTIONS):
            raise ValueError(f"--{name.replace('_', '-')} is not for --layout {layout or 'matrix'}")
    if layout:
        with advising():
            return (read_ratings if layout == "ratings" else read_matrix)(path, **arguments)
    try:
        with advising():
            matrix = read_matrix(path, **arguments)
    except ValueError as error:
        raise ValueError(f"{error} (read as a matrix; see --layout)") from error
    if _might_be_ratings(matrix):
        raise ValueError(
            f"{path} may list users, items and ratings, but no header names them all; pass "
            "--layout ratings or --layout matrix"
        )
    return matrix


def _might_be_ratings(matrix: "Matrix") -> bool:
    """Whether a table is tall and narrow, and repeats its labels or starts with two ids."""
    import numpy as np

    values, labels = matrix.values, matrix.row_labels or []
    ids = values[:, : 1 if labels else 2]
    narrow = 3 <= values.shape[1] + bool(labels) <= RATINGS_WIDTH and len(values) > values.shape[1]
    whole = ((ids >= 0) & (ids == np.round(ids))).all()
    return bool(narrow and (whole or len(set(labels)) < len(labels)))


def _squared(known: "Known", matrix: "Matrix") -> tuple["Known", list[Any]]:
    """One list of names for both sides. A list of pairs is matched by name, a matrix by place."""
    import numpy as np
    from scipy import sparse

    rows, columns = matrix.row_labels, matrix.column_labels
    if rows and columns and sparse.issparse(matrix.values):
        places = {name: place for place, name in enumerate(dict.fromkeys(rows + columns))}
        moved = np.array([places[name] for name in columns], np.int32)[known.columns]
        return known._replace(columns=moved, shape=(len(places),) * 2), [list(places)] * 2
    if known.shape[0] != known.shape[1]:
        raise ValueError(f"--square needs a square matrix, but this has shape {known.shape}")
    for row, column in zip(rows or (), columns or (), strict=False):
        if row != column and row in (columns or ()):
            raise ValueError(
                f"--square needs the rows' labels on the columns, but {row!r:.40} is in another "
                "place there, and not all of them match"
            )
    return known, [rows or columns] * 2
