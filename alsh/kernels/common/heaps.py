"""Heaps that keep the best few of a stream. The worst of those kept is at place 0."""

from typing import Any

from alsh.kernels.jit import step
from alsh.support.checks import Array


@step
def is_worse(score: Any, label: int, other_score: Any, other_label: int) -> bool:
    """Higher scores are better, and among equal scores the smaller label."""
    return (score < other_score) | ((score == other_score) & (label > other_label))


@step
def replace_worst(scores: Array, labels: Array, size: int, score: Any, label: int) -> None:
    """Drop the worst of the first `size` (score, label) pairs, and take a new one in."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += is_worse(scores[child + 1], labels[child + 1], scores[child], labels[child])
        if not is_worse(scores[child], labels[child], score, label):
            break
        scores[place], labels[place] = scores[child], labels[child]
        place = child
    scores[place], labels[place] = score, label


@step
def sort_best_first(scores: Array, labels: Array, count: int) -> None:
    """Turn a heap of `count` pairs into a ranking."""
    for size in range(count - 1, 0, -1):
        score, label = scores[size], labels[size]
        scores[size], labels[size] = scores[0], labels[0]
        replace_worst(scores, labels, size, score, label)
