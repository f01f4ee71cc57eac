"""Fitting the space in which every metric is an inner product, and the projection of queries."""

import numpy as np

from alsh.kernels.common.projection import LENGTH, PANEL, Projection, Space, lift_items
from alsh.kernels.common.scoring import COSINE, L2
from alsh.support.buffers import aligned_zeros
from alsh.support.checks import Array, readonly
from alsh.support.metrics import unit_rows


def fit_space(metric: int, items: Array, queries: Array) -> Space:
    """Centre a sample of items, and even out coordinates whose scales differ widely."""
    items = items.astype(np.float64)
    if metric == COSINE:
        items = unit_rows(items)
    origin = items.mean(axis=0)
    items = items - origin
    if metric == L2:
        halves = -np.einsum("ij,ij->i", items, items) / 2
        origin = np.append(origin, halves.mean())
        items = np.column_stack([items, halves - origin[-1]])
    asked = _queries_at(Space(metric, origin, np.ones(len(origin))), queries)
    item_sizes, query_sizes = np.sqrt(np.mean(items**2, axis=0)), np.sqrt(np.mean(asked**2, axis=0))
    seen = (item_sizes > 0) & (query_sizes > 0)
    gains = np.ones(len(origin))
    if seen.any():
        # Whole powers of four, so that coordinates of like scale keep their geometry.
        powers = np.log2(query_sizes[seen] / item_sizes[seen]) / 4
        gains[seen] = 4 ** np.round(powers - np.median(powers))
    return Space(metric, origin, gains / (np.linalg.norm(item_sizes * gains) or 1.0))


def _queries_at(space: Space, queries: Array) -> Array:
    queries = queries.astype(np.float64)
    if space.metric == COSINE:
        queries = unit_rows(queries)
    elif space.metric == L2:
        queries = np.column_stack([queries - space.origin[:-1], np.ones(len(queries))])
    return queries / space.gains


def query_directions(space: Space, queries: Array) -> Array:
    """Where queries stand in the space, at unit length."""
    return unit_rows(_queries_at(space, queries)).astype(np.float32)


def item_places(space: Space, vectors: Array) -> Array:
    """Where float32 or float16 items stand in the space."""
    return lift_items(space, readonly(vectors.astype(np.float32, copy=False)))


def second_moments(directions: Array) -> Array:
    """The queries' second moments. The fewer the queries, the less their correlations count."""
    count, dimensions = directions.shape
    mean = directions.mean(axis=0, dtype=np.float64)
    centred = (directions - mean).astype(np.float32)
    spread = (centred.T @ centred).astype(np.float64) / count
    doubt = dimensions / (dimensions + 2 * count)
    spread = (1 - doubt) * spread + doubt * np.diag(np.diag(spread))
    floor = (1e-6 + 1 / count**2 + 1e-3 * np.trace(spread)) / dimensions
    return (spread + np.outer(mean, mean) + floor * np.eye(dimensions)).astype(np.float32)


def _rounded(columns: Array) -> tuple[Array, Array]:
    steps = np.sqrt(np.einsum("ij,ij->i", columns, columns, dtype=np.float64)) / LENGTH
    steps = np.where(steps > 1e-30, steps, 0).astype(np.float32)
    return np.rint(columns / np.where(steps > 0, steps, np.inf)[:, None]).astype(np.int16), steps


def panels_shape(dimensions: int, *counts: int) -> tuple[int, int, int]:
    """The shape of the panels for groups of so many columns."""
    return sum(-(-count // PANEL) for count in counts), (dimensions + 1) // 2, PANEL


def pack_projection(*groups: Array) -> Projection:
    """The projection whose columns are the rows of these matrices. Each starts a new panel."""
    dimensions = groups[0].shape[1]
    panels = aligned_zeros(panels_shape(dimensions, *map(len, groups)), np.int32)
    wholes = np.zeros((len(panels) * PANEL, 2 * panels.shape[1]), np.int16)
    steps = np.zeros(len(wholes), np.float32)
    start = 0
    for group in groups:
        stop = start + len(group)
        wholes[start:stop, :dimensions], steps[start:stop] = _rounded(group)
        start = stop + -stop % PANEL
    panels[:] = wholes.view(np.int32).reshape(len(panels), PANEL, -1).transpose(0, 2, 1)
    return Projection(panels, steps)


def projection_columns(projection: Projection, columns: Array, dimensions: int) -> Array:
    """Some columns of a projection, as rows."""
    pairs = np.ascontiguousarray(projection.panels[columns // PANEL, :, columns % PANEL])
    return pairs.view(np.int16)[:, :dimensions] * projection.steps[columns, None]
