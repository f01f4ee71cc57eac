"""The labelled sets of the learning benchmarks, read from a data folder."""

import gzip
import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class Split(NamedTuple):
    X: Any
    y: np.ndarray
    X_test: Any
    y_test: np.ndarray


def add_learning_options(parser):
    parser.add_argument(
        "--plots",
        type=Path,
        default=Path(__file__).parents[1] / "docs" / "plots",
        help="the folder for plots (default: docs/plots)",
    )


def save_plot(figure, path):
    """Write a PNG with a palette, a third of the usual size."""
    from PIL import Image

    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90)
    Image.open(path).convert("RGB").quantize(128, Image.Quantize.FASTOCTREE).save(path)


def mnist(folder):
    """mnist.npz holds `X`, 70,000 × 784 bytes, and `y`. The last 10,000 rows are the test set."""
    with np.load(folder / "mnist.npz") as arrays:
        X, y = arrays["X"] / np.float32(255), arrays["y"]
    return Split(X[:-10_000], y[:-10_000], X[-10_000:], y[-10_000:])


def newsgroups(folder):
    """Posts as unit rows of tf-idf on the training set's 15,000 commonest tokens; a fifth to test.

    newsgroups-10.jsonl.gz holds one {"label", "text"} for each post.
    """
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.model_selection import train_test_split

    with gzip.open(folder / "newsgroups-10.jsonl.gz", "rt", encoding="utf-8") as lines:
        texts, labels = zip(*((p["text"], p["label"]) for p in map(json.loads, lines)), strict=True)
    train, test, y, y_test = train_test_split(
        texts, np.array(labels), test_size=0.2, stratify=labels, random_state=0
    )
    tokens = TfidfVectorizer(max_features=15_000, stop_words="english", dtype=np.float32)
    return Split(tokens.fit_transform(train), y, tokens.transform(test), y_test)
