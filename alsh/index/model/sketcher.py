"""How an index sketches its items."""

import numpy as np

from alsh.kernels.common.projection import Space
from alsh.kernels.common.scoring import L2
from alsh.kernels.common.sketches import CHUNK, LINE, Sketcher, sketch_places
from alsh.support.arrays import Matrix, Packed, Reals, Vectors
from alsh.support.metrics import unit_rows

# The error of an estimate falls with the root of the dimensions, so wide vectors need fewer bits.
_MAX_FOUR_BITS = 1024
_SPACINGS = {2: 0.9957, 4: 0.3352}  # the even levels that best round a normal variable (Max, 1960)


def sketch_shape(dimensions: int) -> tuple[int, int]:
    """The bits of a level, and the number of levels, which fill whole cache lines."""
    bits = 4 if dimensions <= _MAX_FOUR_BITS else 2
    return bits, dimensions + -dimensions % (8 * LINE // bits)


def make_sketcher(space: Space, axis: Reals, flips: Packed) -> Sketcher:
    """`axis` has the space's size, and `flips` a bit for each of the signs."""
    bits, width = sketch_shape(space.dimensions)
    signs = (1 - 2.0 * np.unpackbits(flips)) / np.sqrt(CHUNK)
    from scipy import fft  # which is slow to import

    mixing = np.ascontiguousarray(fft.dct(np.eye(width // CHUNK), 4, norm="ortho"), np.float32)
    axis = np.pad(axis.astype(np.float32), (0, -space.size % 16))
    return Sketcher(space.size, width, bits, _SPACINGS[bits], axis, signs.astype("f4"), mixing)


def fit_sketcher(space: Space, queries: Vectors) -> Sketcher:
    """A sketcher that keeps exactly what `queries`, which are directions, have in common."""
    axis = unit_rows(queries.mean(axis=0, keepdims=True))[0]
    if space.metric == L2:
        axis = np.eye(1, space.size, space.dimensions)[0]
    width = sketch_shape(space.dimensions)[1]
    return make_sketcher(
        space, axis, np.random.default_rng(0).integers(256, size=width // 4, dtype="u1")
    )


def flips_of(sketcher: Sketcher) -> Packed:
    return np.packbits(sketcher.signs < 0)


def row_bytes(sketcher: Sketcher) -> int:
    return sketcher.width * sketcher.bits // 8


def sketch(sketcher: Sketcher, places: Vectors) -> tuple[Packed, Matrix]:
    """The levels and the factors of some places."""
    levels = np.zeros((len(places), row_bytes(sketcher)), np.uint8)
    factors = np.empty((len(places), 2), np.float32)
    sketch_places(sketcher, places, len(places), levels, factors)
    return levels, factors
