"""`alsh info`: what a saved object, or a file of vectors, holds."""

import argparse
from typing import Any

import alsh
from alsh.cli.options import add_output, add_reading, advising, given


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "info",
        help="describe a saved index or a file of vectors",
        description="Verify and describe a file that alsh saved, or say how it reads any other.",
    )
    parser.add_argument("file", metavar="FILE", help="a saved object, a collection, or vectors")
    parser.add_argument(
        "--mmap", action="store_true", help="leave the vectors unread and unverified"
    )
    add_output(parser)
    add_reading(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from alsh.cli.inputs import holds_ratings, is_archive
    from alsh.cli.output import emit_summary
    from alsh.cli.subjects import is_collection, open_store
    from alsh.support.archive import archive_kind

    path = options.file
    if is_collection(path) or (is_archive(path) and archive_kind(path) == "Index"):
        with open_store(options, path) as store:
            if not options.mmap:
                store.verify()
            summary = store.describe()
    elif is_archive(path):
        summary = _describe_saved(path, archive_kind(path), options.mmap)
    else:
        ratings = holds_ratings(path, given(options))
        with advising():
            summary = (_describe_ratings if ratings else _describe_vectors)(options)
    emit_summary(options, summary)


def _describe_saved(path: str, kind: str, mmap: bool) -> dict[str, object]:
    from alsh.cli import labels

    if kind == "HammingIndex":
        codes = alsh.HammingIndex.load(path, mmap=mmap)
        return {"kind": kind, "items": len(codes), "bits": codes.bits}
    if kind == "Hasher":
        return _fields(kind, alsh.Hasher.load(path), "dimensions", "metric", "bits")
    if kind == "Embedding":
        from alsh.codes.embedding import Embedding

        embedding = Embedding.load(path)
        shape = {"rows": len(embedding.row_codes), "columns": len(embedding.column_codes)}
        return _fields(kind, embedding, "bits", "alpha", "theta") | shape
    if kind == "FactorCodes":
        rounded = alsh.FactorCodes.load(path, mmap=mmap)
        shape = {"rows": len(rounded.row_codes), "columns": len(rounded.column_codes)}
        return _fields(kind, rounded, "bits", "scale", "theta") | shape
    if kind == "HashFamily":
        family = alsh.HashFamily.load(path)
        shape = {"rows": len(family.row_vectors), "columns": len(family.column_vectors)}
        return _fields(kind, family, "alpha", "lower", "theta") | shape
    if kind == "SimilarityIndex":
        from alsh.similarity.storage import read as read_state

        state = read_state(path)
        sample, items = state.scores.shape
        proxy, calls = "yes" if state.has_proxy else "no", state.patience.default_calls
        return {"kind": kind, "items": items, "sample": sample, "proxy": proxy, "calls": calls}
    if kind == labels.KIND:
        return {"kind": kind, "labels": len(labels.Labels.load(path)[0])}
    raise ValueError(f"{path} holds an object of kind {kind!r:.60}, which this alsh does not know")


def _fields(kind: str, saved: Any, *names: str) -> dict[str, object]:
    return {"kind": kind} | {name: getattr(saved, name) for name in names}


def _describe_ratings(options: argparse.Namespace) -> dict[str, object]:
    from alsh.formats import read_ratings

    ratings = read_ratings(options.file, **given(options)).values
    users, items = ratings.shape
    return {"kind": "ratings", "users": users, "items": items, "ratings": ratings.nnz}


def _describe_vectors(options: argparse.Namespace) -> dict[str, object]:
    import numpy as np

    from alsh.formats import read_vectors

    vectors = read_vectors(options.file, **given(options))
    values = vectors.values
    squares = np.einsum("ij,ij->i", values, values, dtype=np.float64, casting="unsafe")
    return {
        "kind": "vectors",
        "rows": len(values),
        "dimensions": values.shape[1],
        "dtype": values.dtype.name,
        "first_id": None if vectors.ids is None else vectors.ids[0],
        "first_label": None if vectors.labels is None else vectors.labels[0],
        "shortest": float(f"{np.sqrt(squares.min()):.6g}"),
        "longest": float(f"{np.sqrt(squares.max()):.6g}"),
    }
