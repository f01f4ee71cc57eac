"""The best rows of some queries so far, and offering them more.

A result is one int64 key, which sorts by score and then by falling row. Rows are in the order of
their ids, so `topk` gives equal scores to the smaller id.
"""

from collections.abc import Callable

import torch

from alsh.gpu.device import Tensor
from alsh.gpu.items import Items

_LOW_BITS = 0x7FFFFFFF
# The first pass over some ceilings scores so many for each result, and so many more. Each further
# pass, for the few queries that need one, takes so many times those of the last.
_FIRST_A_RESULT, _FIRST_SPARE, _WIDENING = 2, 28, 4


def _ordered(words: Tensor) -> Tensor:
    """The bits of floats, as integers in the floats' order; and back."""
    return words ^ (words >> 31) & _LOW_BITS


def keys_of(scores: Tensor, rows: Tensor) -> Tensor:
    words = (scores + 0.0).view(torch.int32)  # which turns -0 into 0
    return _ordered(words).long() * 2**32 + (_LOW_BITS - rows.long())


def scores_of(keys: Tensor) -> Tensor:
    return _ordered((keys >> 32).int()).view(torch.float32)


def rows_of(keys: Tensor) -> Tensor:
    return _LOW_BITS - (keys & 0xFFFFFFFF)


def no_results(queries: Tensor, depth: int) -> Tensor:
    """Keys with the row -1 and the worst score."""
    worst = queries.new_full((len(queries), depth), -torch.inf, dtype=torch.float32)
    return keys_of(worst, torch.full_like(worst, -1))


def offer(
    items: Items,
    queries: Tensor,
    barred: Tensor,
    best: Tensor,
    ceilings: Tensor,
    rows_at: Callable[[Tensor, Tensor], Tensor],
    as_ceiling: Callable[[Tensor, Tensor], Tensor] = lambda numbers, scores: scores,
) -> Tensor:
    """Score every entry whose ceiling reaches its query's last result, the highest first, and merge
    them into `best`. Nothing is dropped for lack of room. Returns how many each query scored.

    `barred` has ascending rows for each query. For queries with some numbers, `rows_at` gives the
    rows at some places of the `ceilings`, and `as_ceiling` converts scores to their units.
    """
    numbers, depth = torch.arange(len(best), device=best.device), best.shape[1]
    counts, width = torch.zeros_like(numbers), _FIRST_A_RESULT * depth + _FIRST_SPARE

    def reaching(values: Tensor) -> Tensor:
        return (values >= as_ceiling(numbers, scores_of(best[numbers, -1:]))) & (
            values > -torch.inf
        )

    while len(numbers):
        highest, places = ceilings.topk(min(width, ceilings.shape[1]))
        rows = _without(rows_at(numbers, places).where(reaching(highest), -1), barred[numbers])
        keys = keys_of(items.score(queries[numbers], rows), rows)
        best[numbers] = torch.cat([best[numbers], keys], 1).topk(depth).values
        counts[numbers] += (rows >= 0).sum(1)
        left = reaching(highest[:, -1:])[:, 0].nonzero()[:, 0]
        numbers, ceilings = numbers[left], ceilings[left].scatter_(1, places[left], -torch.inf)
        width *= _WIDENING
    return counts


def _without(rows: Tensor, barred: Tensor) -> Tensor:
    if not barred.shape[1]:
        return rows
    places = torch.searchsorted(barred, rows).clamp(max=barred.shape[1] - 1)
    return rows.where(barred.gather(1, places) != rows, -1)
