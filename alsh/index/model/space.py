"""Fitting the space in which every metric is an inner product."""

import numpy as np

from alsh.kernels.common.projection import Space, lift_items
from alsh.kernels.common.scoring import COSINE, L2
from alsh.support.arrays import Matrix, Reals, Vectors
from alsh.support.checks import readonly
from alsh.support.metrics import unit_rows

# The second moments get a floor, so that no direction is taken to be one that queries never have:
# this share of the queries' variance, this much of their unit length, and more for a tiny sample.
_FLOOR_SHARE, _FLOOR = 1e-3, 1e-6


def make_space(metric: int, origin: Reals, gains: Reals) -> Space:
    return Space(metric, len(origin) - (metric == L2), len(origin), origin, gains)


def fit_space(metric: int, items: Vectors, queries: Vectors, evened: bool) -> Space:
    """Centre a sample of items. If `evened`, even out coordinates whose scales differ widely."""
    items = items.astype(np.float64)
    if metric == COSINE:
        items = unit_rows(items)
    origin = items.mean(axis=0)
    items = items - origin
    if metric == L2:
        halves = -np.einsum("ij,ij->i", items, items) / 2
        origin = np.append(origin, halves.mean())
        items = np.column_stack([items, halves - origin[-1]])
    asked = _queries_at(make_space(metric, origin, np.ones(len(origin))), queries)
    item_sizes, query_sizes = np.sqrt(np.mean(items**2, axis=0)), np.sqrt(np.mean(asked**2, axis=0))
    seen = (item_sizes > 0) & (query_sizes > 0)
    gains = np.ones(len(origin))
    if evened and seen.any():
        # Whole powers of four, so that coordinates of like scale keep their geometry.
        powers = np.log2(query_sizes[seen] / item_sizes[seen]) / 4
        gains[seen] = 4 ** np.round(powers - np.median(powers))
    return make_space(metric, origin, gains / (np.linalg.norm(item_sizes * gains) or 1.0))


def _queries_at(space: Space, queries: Vectors) -> Vectors:
    queries = queries.astype(np.float64)
    if space.metric == COSINE:
        queries = unit_rows(queries)
    elif space.metric == L2:
        queries = np.column_stack([queries - space.origin[:-1], np.ones(len(queries))])
    return queries / space.gains


def query_directions(space: Space, queries: Vectors) -> Vectors:
    """Where queries stand in the space, at unit length."""
    return unit_rows(_queries_at(space, queries)).astype(np.float32)


def item_places(space: Space, vectors: Vectors) -> Vectors:
    """Where float32 items stand in the space."""
    places = np.empty(len(vectors) * space.size + 16, np.float32)
    lift_items(space, readonly(vectors), len(vectors), places)
    return places[:-16].reshape(-1, space.size)


def second_moments(directions: Vectors) -> Matrix:
    """The queries' second moments. The fewer the queries, the less their correlations count."""
    count, dimensions = directions.shape
    mean = directions.mean(axis=0, dtype=np.float64)
    centred = (directions - mean).astype(np.float32)
    spread = (centred.T @ centred).astype(np.float64) / count
    shrinkage = dimensions / (dimensions + 2 * count)
    spread = (1 - shrinkage) * spread + shrinkage * np.diag(np.diag(spread))
    floor = (_FLOOR + 1 / count**2 + _FLOOR_SHARE * np.trace(spread)) / dimensions
    return (spread + np.outer(mean, mean) + floor * np.eye(dimensions)).astype(np.float32)
