import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.fitting.rounding import COLUMNS, cut_rows, in_panels, map_rows, plane_panels
from alsh.support.checks import readonly

counts, sizes = st.sampled_from([0, 1, 3, 4, 65, 130]), st.integers(1, 40)


def in_order(rows, matrix, sums):
    """`sums + rows @ matrix`, one term after another."""
    for term, values in enumerate(matrix):
        sums = sums + rows[:, term, None] * values
    return sums


@given(counts, sizes, sizes)
def test_map_rows(count, size, width):
    rng = np.random.default_rng(count)
    rows, matrix = rng.normal(size=(count, size)), rng.normal(size=(size, width))
    panels = readonly(in_panels(matrix, COLUMNS))
    map_rows(readonly(rows), panels, products := np.empty((count, COLUMNS * len(panels))))
    np.testing.assert_array_equal(products[:, :width], in_order(rows, matrix, 0.0))


@given(counts, sizes, sizes)
def test_cut_rows(count, size, bits):
    rng = np.random.default_rng(count)
    rows, planes = (rng.standard_normal(n, np.float32) for n in ((count, size), (size + 1, bits)))
    squares = np.square(rows, dtype=float).sum(axis=1, keepdims=True)
    paddings = np.sqrt(np.maximum(size - squares, 0)).astype(np.float32)  # half are too long
    codes = np.full((count + 1, (bits + 7) // 8), 7, np.uint8)
    cut_rows(readonly(rows), size**0.5, readonly(plane_panels(planes)), codes[:count])
    expected = np.packbits(in_order(rows, planes[:-1], paddings * planes[-1]) > 0, axis=1)
    np.testing.assert_array_equal(codes[:count], expected)
    assert (codes[count] == 7).all()
