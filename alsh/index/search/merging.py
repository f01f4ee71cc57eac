"""Answers, and joining those of several parts of an index in the order of `Index.search`."""

import numpy as np

from alsh.kernels.common.scoring import L2
from alsh.support.arrays import Ids, Rows, Scores
from alsh.support.metrics import TIE

Answers = tuple[Scores, Ids]
Listed = tuple[
    Rows, Scores, Ids
]  # each result's query, or each query's offset; the scores; the ids


class OutOfRange(ValueError):
    """A kernel found a value in a query that no score can be computed from."""

    def __str__(self) -> str:
        return "a query has a value out of range; was it changed during the call?"


def higher_is_better(metric: int | str, scores: Scores) -> Scores:
    """Scores with their sign turned where the metric, by number or by name, is a distance."""
    return -scores if metric in (L2, "l2") else scores


def least_tied(scores: Scores) -> Scores:
    """The least scores that count as equal to these, where higher is better."""
    return scores - TIE * np.abs(scores)


def no_results(metric: int | str, shape: tuple[int, ...]) -> Answers:
    """Scores and ids with every place missing."""
    scores, ids = np.empty(shape, np.float32), np.empty(shape, np.int64)
    scores.fill(np.inf if metric in (L2, "l2") else -np.inf)
    ids.fill(-1)
    return scores, ids


def padded_to(k: int, metric: int | str, found: Answers) -> Answers:
    """Answers filled up to k with missing places."""
    scores, ids = no_results(metric, (*found[0].shape[:-1], k))
    scores[..., : found[0].shape[-1]], ids[..., : found[0].shape[-1]] = found
    return scores, ids


def merged(parts: list[Answers], metric: int | str, k: int) -> Answers:
    """The best k of the parts' scores and ids, filled up with missing places."""
    scores, ids = map(np.hstack, zip(*parts, strict=True))
    order = np.lexsort((ids, -higher_is_better(metric, scores)))[:, :k]
    best = np.take_along_axis(scores, order, axis=1), np.take_along_axis(ids, order, axis=1)
    return padded_to(k, metric, best)


def merged_lists(parts: list[Listed], metric: int | str, queries: int) -> Listed:
    """Offsets, scores and ids, from parts that list each result's query, score and id."""
    numbers, scores, ids = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((ids, -higher_is_better(metric, scores), numbers))
    return np.searchsorted(numbers[order], np.arange(queries + 1)), scores[order], ids[order]


def measured_recall(metric: int | str, found: Answers, exact: Answers) -> float:
    """The share of the `exact` scores and ids that were `found`. A tie with the last counts."""
    scores, true = (np.atleast_2d(higher_is_better(metric, one[0])) for one in (found, exact))
    real = np.atleast_2d(exact[1]) >= 0
    if not len(real):
        raise ValueError("queries has no rows; expected some to measure the recall on")
    last = np.where(real, true, np.inf).min(axis=1, keepdims=True)
    with np.errstate(invalid="ignore"):  # a query that no item is left for has no last score
        right = (np.atleast_2d(found[1]) >= 0) & (scores >= least_tied(last))
    return float(right.sum() / real.sum()) if real.any() else 1.0
