"""Joining the answers of several parts of an index, in the order of `Index.search`."""

import numpy as np

from alsh.kernels.common.scoring import L2
from alsh.support.checks import Array

Answers = tuple[Array, Array]


def higher_is_better(metric: int | str, scores: Array) -> Array:
    """Scores with their sign turned where the metric, by number or by name, is a distance."""
    return -scores if metric in (L2, "l2") else scores


def merged(parts: list[Answers], metric: int | str, k: int) -> Answers:
    """The best k of the parts' scores and ids, filled up with missing places."""
    scores, ids = map(np.hstack, zip(*parts, strict=True))
    order = np.lexsort((ids, -higher_is_better(metric, scores)))[:, :k]
    missing = (0, 0), (0, k - order.shape[1])
    worst = np.inf if metric in (L2, "l2") else -np.inf
    return (
        np.pad(np.take_along_axis(scores, order, axis=1), missing, constant_values=worst),
        np.pad(np.take_along_axis(ids, order, axis=1), missing, constant_values=-1),
    )


def merged_lists(
    parts: list[tuple[Array, ...]], metric: int | str, queries: int
) -> tuple[Array, Array, Array]:
    """Offsets, scores and ids, from parts that list each result's query, score and id."""
    numbers, scores, ids = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((ids, -higher_is_better(metric, scores), numbers))
    return np.searchsorted(numbers[order], np.arange(queries + 1)), scores[order], ids[order]
