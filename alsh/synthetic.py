"""A seeded, made-up workload, for demonstrations and for measurements at any size."""

import numpy as np

from alsh.evaluation import Workload
from alsh.support.checks import Array

_TOPICS = 1000
_SPAN = 1 << 15


def synthetic_workload(
    count: int, dimensions: int, *, queries: int = 1000, sample: int = 5000, seed: int = 0
) -> Workload:
    """Items of uneven length around shared topics, and queries distributed unlike them.

    As with learned factors, the variance falls off along the directions, and queries weight the
    directions differently. Only the items depend on `count`.
    """
    shape, item_draws, query_draws = np.random.default_rng(seed).spawn(3)
    spectrum = (1 + np.arange(dimensions)) ** -0.35
    rotation = np.linalg.qr(shape.standard_normal((dimensions, dimensions)))[0]
    topics = shape.standard_normal((_TOPICS, dimensions), dtype=np.float32)
    emphasis = shape.lognormal(sigma=0.5, size=dimensions)

    def draw(draws: np.random.Generator, rows: int, scales: Array) -> Array:
        mixing = (scales[:, None] * rotation).astype(np.float32)
        vectors = np.empty((rows, dimensions), np.float32)
        for start in range(0, rows, _SPAN):
            size = min(_SPAN, rows - start)
            points = draws.standard_normal((size, dimensions), dtype=np.float32)
            points += topics[draws.integers(_TOPICS, size=size)]
            points *= draws.lognormal(sigma=0.15, size=(size, 1)).astype(np.float32)
            np.matmul(points, mixing, out=vectors[start : start + size])
        return vectors

    pool = draw(query_draws, queries + sample, spectrum * emphasis)
    items = draw(item_draws, count, spectrum)
    return Workload("synthetic", items, pool[:queries], pool[queries:] if sample else None)
