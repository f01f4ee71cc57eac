"""What the examples share: reading their input, and checking answers against exact search."""

import gzip
import json

import numpy as np

from alsh.formats import read_vectors

# How far the recall on fresh queries may fall below the one asked for: see docs/searching.md.
MARGIN = 0.015


def read_texts(path):
    """The texts of a file of {"text": ...} lines, which may be gzipped."""
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines if line.strip()]


def read_set(path):
    """The float32 items, sample queries and test queries of an HDF5 file in VIBE's layout."""
    keys = ("train", "learn", "test")
    return [read_vectors(path, key=key).values.astype(np.float32) for key in keys]


def recall_of(ids, scores):
    """The share of `ids` that are among the best of their row of the exact `scores`."""
    k = ids.shape[1]
    last = np.partition(scores, -k, axis=1)[:, -k, None]
    found = np.take_along_axis(scores, ids, axis=1)
    return np.mean((ids >= 0) & (found >= last - 1e-6 * np.abs(last)))


def require_recall(ids, scores, least):
    """Print the recall, and end with an error if it is below `least`."""
    recall = recall_of(ids, scores)
    print(f"recall@{ids.shape[1]} against exact search: {recall:.3f} on {len(ids):,} queries")
    if recall < least:
        raise SystemExit(f"expected a recall of at least {least:g}")
