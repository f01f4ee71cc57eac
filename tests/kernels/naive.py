"""Slow, obvious twins that several kernels' tests share."""

import numpy as np

from alsh.index.data.store import STORES
from alsh.kernels.search.weights import DEAD_ZONE, LEVELS, UNIT


def as_items(metric, vectors, ids):
    return STORES[vectors.dtype.name](metric, vectors).items(ids)


def naive_scores(metric, queries, vectors):
    """Inner products, cosines or negated squared distances."""
    queries, vectors = queries.astype(np.float64), vectors.astype(np.float64)
    if metric == 2:
        return -((queries[:, None] - vectors) ** 2).sum(axis=2)
    lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(vectors, axis=1))
    return queries @ vectors.T / (np.where(lengths > 0, lengths, 1) if metric else 1)


def naive_rounded(weights):
    """Each weight as zero or a signed power of two."""
    sizes = np.abs(weights.astype(np.float64))
    unit = max(UNIT * np.sqrt(np.mean(sizes**2)), sizes.max() / 2 ** (LEVELS - 1), 1e-30)
    rounded = np.where(sizes >= DEAD_ZONE / UNIT * unit, 1, 0)
    for level in range(1, LEVELS):
        rounded[sizes >= 0.75 * 2**level * unit] = 2**level
    return rounded * np.sign(weights).astype(int)


def naive_products(weights, bits):
    """What a scan takes for the product of the weights with each row of `2 * bits - 1`."""
    rounded = naive_rounded(weights)
    if not rounded.any():
        return np.zeros(len(bits))
    filling = sum(2**level * (-np.sum(rounded == 2**level) % 8) for level in range(LEVELS))
    counts = (bits == (rounded > 0)) @ np.abs(rounded) + filling
    coarseness = 2 ** max(int(np.abs(rounded).sum() + filling).bit_length() - 8, 0)
    kept = counts // coarseness * coarseness + (coarseness - 1) / 2 - filling
    return (2 * kept - np.abs(rounded).sum()) * (weights @ weights) / (weights @ rounded)
