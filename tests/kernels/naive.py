"""Slow, obvious twins that several kernels' tests share, and ways to call a piece of a kernel."""

from functools import cache
from types import SimpleNamespace

import numpy as np
from hypothesis import strategies as st

from alsh.index.data.store import STORES
from alsh.kernels.common.structs import Pointer
from alsh.kernels.jit import pointer_kernel

metrics, seeds = st.integers(0, 2), st.integers(0, 2**32)


@cache
def alone(piece):
    """A stage or a step as a kernel of its own."""
    return pointer_kernel(piece.py_func)


def assigned(struct):
    """The fields of a struct as kernels have left them. Arrays and structs are addresses."""
    names = (name for name, _ in struct._numba_type_.fields)
    values = struct._format.unpack_from(struct._memory)
    return SimpleNamespace(**dict(zip(names, values, strict=True)))


def blank(kind, **given):
    """A struct whose other fields are 0, or empty arrays."""
    fields = {
        name: np.empty(0, one.dtype.name) if isinstance(one, Pointer) else 0
        for name, one in kind._numba_type_.fields
    }
    return kind(**fields | given)


def spare(values, dtype=np.float32):
    """A copy with room after it, for kernels that read and write whole SIMD words."""
    return np.pad(np.ravel(values), (0, 64)).astype(dtype)


def as_items(metric, vectors, ids, store="float32"):
    """The kernels' view of some vectors in a store, and the values that it gives them."""
    stored = STORES[store].incoming(metric, vectors, "vectors")
    return stored.items(ids), stored.read(slice(None))


def as_mask(flags):
    return np.packbits(flags, bitorder="little").view(np.int64)


def as_flags(mask):
    return np.unpackbits(np.ascontiguousarray(mask).view(np.uint8), bitorder="little").view(bool)


def naive_scores(metric, queries, vectors):
    """Inner products, cosines or negated squared distances."""
    queries, vectors = queries.astype(np.float64), vectors.astype(np.float64)
    if metric == 2:
        return -((queries[:, None] - vectors) ** 2).sum(axis=2)
    lengths = np.outer(np.linalg.norm(queries, axis=1), np.linalg.norm(vectors, axis=1))
    return queries @ vectors.T / (np.where(lengths > 0, lengths, 1) if metric else 1)


def assert_best(metric, found, values, tolerance=1e-5):
    """That scores and ids are the best of `values`, which are by id, and -inf if barred."""
    scores, ids = -found[0] if metric == 2 else found[0], found[1]
    count = min(len(ids), np.isfinite(values).sum())
    assert len(set(ids[:count]) - {-1}) == count and (ids[count:] == -1).all()
    atol = tolerance * np.abs(values[np.isfinite(values)]).max(initial=1e-3)
    np.testing.assert_allclose(scores[:count], -np.sort(-values)[:count], atol=atol)
    np.testing.assert_allclose(scores[:count], values[ids[:count]], atol=atol)
