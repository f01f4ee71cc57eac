"""Random hyperplanes."""

import numpy as np

from alsh.support.checks import Array


def hyperplanes(dimensions: int, bits: int, rng: np.random.Generator) -> Array:
    """Unit normals as the columns of a float32 matrix, orthogonal in runs of `dimensions`."""
    sizes = [min(dimensions, bits - start) for start in range(0, bits, dimensions)]
    runs = [np.linalg.qr(rng.standard_normal((dimensions, size)))[0] for size in sizes]
    return np.hstack(runs).astype(np.float32)
