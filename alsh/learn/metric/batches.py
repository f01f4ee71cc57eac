"""The two kinds of supervision, each cut into batches for `loss_and_gradients`."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from alsh.support.checks import Array, as_array


def class_numbers(y: Any, count: int) -> Array:
    """Labels of any sortable kind as numbers from 0, one for each of `count` rows."""
    if y is None:
        raise ValueError("MetricEmbedding requires y to be passed, but the target y is None")
    labels = np.asarray(y)
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        raise ValueError(f"y has shape {labels.shape}; expected one label for each row of X")
    if len(labels) != count:
        raise ValueError(f"y has {len(labels)} labels; expected {count}, one for each row of X")
    bad = labels != labels
    if labels.dtype.kind == "f":
        bad = np.isinf(labels) | (labels != np.round(labels))
    if bad.any():
        row = bad.argmax()
        raise ValueError(f"y has {labels[row]} in row {row}; expected the label of a class")
    try:
        return np.unique(labels, return_inverse=True)[1]
    except TypeError as error:
        raise TypeError(f"y mixes kinds of label ({error}); expected one kind") from None


def as_pairs(value: Any, count: int) -> Array:
    """`value` as a matrix with two row numbers below `count` in each row."""
    pairs = as_array(value, "pairs")
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not len(pairs):
        raise ValueError(f"pairs has shape {pairs.shape}; expected (n, 2), with n at least 1")
    if pairs.dtype.kind not in "iu":
        raise TypeError(f"pairs has dtype {pairs.dtype}; expected integers, the rows of X")
    bad = ((pairs < 0) | (pairs >= count)).any(axis=1)
    if bad.any():
        raise ValueError(
            f"pairs has {pairs[bad.argmax()].tolist()} in row {bad.argmax()}; expected rows of X, "
            f"from 0 to {count - 1}"
        )
    return pairs.astype(np.int64)


class Labels:
    """A class for each row. A step takes all pairs between two batches of rows."""

    def __init__(self, y: Any, count: int) -> None:
        self.labels = class_numbers(y, count)
        sizes = np.bincount(self.labels).astype(np.float64)
        if len(sizes) == 1:
            raise ValueError("y has one class only; expected at least two, to have pairs to part")
        if sizes.max() == 1:
            raise ValueError("y gives each row a class of its own; expected a class with two rows")
        same = float(sizes @ (sizes - 1))
        self.balance = count * (count - 1) / same - 1
        self.independent = self.size = count // 2

    def epoch(self, steps: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        for rows in np.array_split(rng.permutation(len(self.labels)), steps):
            left, right = np.array_split(self.labels[rows], 2)
            yield rows, left[:, None] == right


class Pairs:
    """Listed pairs of rows, each marked as of one class or not."""

    def __init__(self, pairs: Any, same: Any, count: int) -> None:
        self.pairs, marks = as_pairs(pairs, count), as_array(same, "same")
        self.size = len(self.pairs)
        if marks.shape != (self.size,):
            raise ValueError(f"same has shape {marks.shape}; expected {self.size}, one a pair")
        bad = ~np.isin(marks, (-1, 0, 1))
        if bad.any():
            raise ValueError(
                f"same has {marks[bad.argmax()]} in row {bad.argmax()}; expected True or 1 for a "
                "pair of one class, and False, 0 or -1 otherwise"
            )
        self.same = marks > 0
        if self.same.all() or not self.same.any():
            raise ValueError(f"same is {self.same[0]} for every pair; expected pairs of both kinds")
        self.balance = float(1 / self.same.mean() - 1)
        # If no row is in more than u pairs, they split into 2u - 1 sets of disjoint pairs.
        uses = int(np.bincount(self.pairs.ravel()).max())
        self.independent = max(1, self.size // (2 * uses - 1))

    def epoch(self, steps: int, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
        for chosen in np.array_split(rng.permutation(self.size), steps):
            yield self.pairs[chosen].T.ravel(), self.same[chosen]
