"""Exact search. A matrix product only rules rows out, so a pair scores as it does after a scan."""

import torch

from alsh.gpu.device import Tensor
from alsh.gpu.items import Items
from alsh.gpu.results import no_results, offer
from alsh.kernels.common.scoring import L2

MIN_FOR_PRODUCT = 5  # queries; fewer read less by scoring every row than by widening it to float64
_SPAN_VALUES, _SPAN_PAIRS = 1 << 25, 1 << 27  # at most, in the rows and in the result of a product
_ROUNDING = 2.0**-50  # of a float64 sum, for each term and for each unit of the terms' size


def search_exactly(items: Items, rows: Tensor, queries: Tensor, barred: Tensor, k: int) -> Tensor:
    """The keys of the best k among some `rows`, for `prepared` queries."""
    best, few = no_results(queries, k), len(queries) < MIN_FOR_PRODUCT
    for some in rows.split(span(len(queries), items.dimensions)) if len(rows) else ():
        if few:
            ceilings = items.score(queries, some.expand(len(queries), -1))
        else:
            ceilings = _ceilings(items.metric, queries, items.prepared(items.read(some)))
        offer(items, queries, barred, best, ceilings, lambda _, places: some[places])  # noqa: B023
    return best


def span(queries: int, dimensions: int) -> int:
    """The rows that so many queries take at a time."""
    most = _SPAN_VALUES if queries < MIN_FOR_PRODUCT else _SPAN_VALUES // dimensions
    return max(min(most, _SPAN_PAIRS // queries), 1)


def _ceilings(metric: int, queries: Tensor, vectors: Tensor) -> Tensor:
    """Upper bounds on all scores. Rounding to float32 keeps the order, so they stay bounds."""
    own, others = queries.square().sum(1, keepdim=True), vectors.square().sum(1, keepdim=True)
    slack = _ROUNDING * (queries.shape[1] + 4)
    # The terms for each side join the product as more coordinates, which saves passes over it.
    if metric == L2:
        left = [2 * queries, (slack - 1) * own, torch.ones_like(own)]
        right = [vectors, torch.ones_like(others), (slack - 1) * others]
    else:
        left, right = [queries, slack * own.sqrt()], [vectors, others.sqrt()]
    return (_joined(left) @ _joined(right).T).float()


def _joined(columns: list[Tensor]) -> Tensor:
    """Side by side, and filled up with zeros to a width that suits the tensor cores."""
    spare = -sum(one.shape[1] for one in columns) % 8
    return torch.cat([*columns, columns[0].new_zeros(len(columns[0]), spare)], 1)
