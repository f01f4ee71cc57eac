"""Queries with their exclusions, and running them in spans on threads."""

from collections.abc import Callable
from typing import Any

import numpy as np

from alsh.index.data.filter import Selection
from alsh.kernels.common.scoring import Request
from alsh.support.checks import Array, readonly
from alsh.support.threads import map_spans

# For one contiguous float32 vector. It gives None where the general search must take over.
LoneSearch = Callable[[Array, Selection], tuple[Array, Array] | None]

_NOTHING = np.empty(0, np.int64)


def plain_request(queries: Array, floor: float = -np.inf) -> Request:
    """A request that excludes nothing. `queries` are read-only, contiguous float32."""
    return Request(queries, floor, _NOTHING, _NOTHING)


def excluding(request: Request, numbers: Array, rows: Array) -> Request:
    """`request` with query `numbers[i]` excluding `rows[i]`, for each i."""
    keys = np.sort(numbers.astype(np.int64) << 32 | rows)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    starts = np.searchsorted(keys, np.arange(len(request.queries) + 1) << 32)
    return request._replace(starts=starts, excluded=keys & 0xFFFFFFFF)


def excluding_matrix(queries: Array, rows: Array) -> Request:
    """A request in which each query excludes its row of the matrix `rows`, where -1 is none."""
    request = plain_request(readonly(queries))
    if not rows.size:
        return request
    return excluding(request, np.nonzero(rows >= 0)[0], rows[rows >= 0])


def part(request: Request, start: int, stop: int) -> Request:
    """The request for queries `start` to `stop`."""
    queries, floor, starts, excluded = request
    return Request(queries[start:stop], floor, starts[start : stop + 1], excluded)


def some_of(request: Request, numbers: Array) -> Request:
    """The request for the queries `numbers`, which ascend."""
    some = plain_request(readonly(request.queries[numbers]), request.floor)
    if not len(request.excluded):
        return some
    owners = np.repeat(np.arange(len(request.queries)), np.diff(request.starts))
    kept = np.isin(owners, numbers)
    return excluding(some, np.searchsorted(numbers, owners[kept]), request.excluded[kept])


def in_spans(
    search: Callable[[Request], tuple[Any, ...]], request: Request, span: int, threads: int
) -> tuple[Any, ...]:
    """`search` on spans of the queries. Arrays that it returns are joined, and numbers added."""
    count = len(request.queries)
    if count <= span:
        return search(request)
    parts = map_spans(lambda start, stop: search(part(request, start, stop)), count, span, threads)
    return tuple(
        np.concatenate(values) if isinstance(values[0], np.ndarray) else sum(values)
        for values in zip(*parts, strict=True)
    )
