"""`alsh info`: what a saved object, or a file of vectors, holds."""

import argparse
from typing import Any

import alsh
from alsh.cli.options import add_output, add_reading, emit, given, read


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "info",
        help="describe a saved index or a file of vectors",
        description="Verify and describe a file that alsh saved, or say how it reads any other.",
    )
    parser.add_argument("file", metavar="FILE", help="a saved object, a collection, or vectors")
    parser.add_argument(
        "--mmap", action="store_true", help="leave an index's vectors unread and unverified"
    )
    add_output(parser)
    add_reading(parser)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    from alsh.cli import collected
    from alsh.cli.inputs import holds_ratings, is_archive

    if collected.is_collection(options.file):
        with alsh.Collection.open(options.file, read_only=True) as docs:
            record = collected.describe(docs)
    elif is_archive(options.file):
        record = _describe_saved(options.file, options.mmap)
    elif holds_ratings(options.file, given(options)):
        record = _describe_ratings(options)
    else:
        record = _describe_vectors(options)
    emit(options, list(record), [list(record.values())])


def describe_index(index: Any, labels: int) -> dict[str, Any]:
    """The fields that `info` and `build` print."""
    return {
        "kind": "Index",
        "items": len(index),
        "dimensions": index.dimensions,
        "metric": index.metric,
        "bits": index.bits,
        "store": index.store or "none",
        "labels": labels,
        **{f"{part}_bytes": size for part, size in index.memory().items()},
    }


def _describe_saved(path: str, mmap: bool) -> dict[str, Any]:
    from alsh.cli import labels
    from alsh.support.archive import archive_kind

    kind = archive_kind(path)
    if kind == "Index":
        index = alsh.Index.load(path, mmap=mmap)
        return describe_index(index, len(labels.load_labels(path) or []))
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
    if kind == "SimilarityIndex":
        from alsh.similarity.storage import read as read_state

        state = read_state(path)
        sample, items = state.scores.shape
        proxy, calls = "yes" if state.has_proxy else "no", state.patience.default_calls
        return {"kind": kind, "items": items, "sample": sample, "proxy": proxy, "calls": calls}
    if kind == labels.KIND:
        return {"kind": kind, "labels": len(labels.Labels(path))}
    raise ValueError(f"{path} holds an object of kind {kind!r:.60}, which this alsh does not know")


def _fields(kind: str, saved: Any, *names: str) -> dict[str, Any]:
    return {"kind": kind} | {name: getattr(saved, name) for name in names}


def _describe_ratings(options: argparse.Namespace) -> dict[str, Any]:
    from alsh.formats import read_ratings

    ratings = read(read_ratings, options.file, given(options)).values
    users, items = ratings.shape
    return {"kind": "ratings", "users": users, "items": items, "ratings": ratings.nnz}


def _describe_vectors(options: argparse.Namespace) -> dict[str, Any]:
    import numpy as np

    from alsh.formats import read_vectors

    vectors = read(read_vectors, options.file, given(options))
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
