import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from alsh.kernels.build.assignment import auction, best_columns, cell_sums

seeds = st.integers(0, 2**32)


@given(st.integers(1, 70), st.integers(1, 12), seeds)
def test_best_columns(width, count, seed):
    rng, count = np.random.default_rng(seed), min(count, width)
    products, offsets = rng.standard_normal((5, width), "f4"), rng.standard_normal(width, "f4")
    values, columns = best_columns(products, offsets, count)
    assert (columns == np.argsort(-(products + offsets))[:, :count]).all()
    assert (values == np.take_along_axis(products + offsets, columns, axis=1)).all()


@given(st.integers(1, 40), st.integers(2, 6), seeds)
def test_an_auction_is_within_its_increment_of_the_best_assignment(count, cells, seed):
    rng, increment = np.random.default_rng(seed), 1e-3
    worth, room = rng.standard_normal((count, cells), np.float32), rng.integers(0, 8, cells)
    choices = np.argsort(-worth).astype(np.int32)
    chosen = auction(np.take_along_axis(worth, choices, axis=1), choices, room, increment)
    assert (np.bincount(chosen[chosen >= 0], minlength=cells) <= room).all()
    outside = worth.min(axis=1) - increment  # what an item gets by dropping out
    places = np.column_stack([np.repeat(worth, room, axis=1), np.tile(outside[:, None], count)])
    best = places[linear_sum_assignment(places, maximize=True)].sum()
    reached = np.where(chosen >= 0, worth[np.arange(count), chosen], outside).sum()
    assert reached >= best - count * increment - 1e-4


@given(st.integers(1, 40), st.integers(1, 20), seeds)
def test_cell_sums(count, width, seed):
    rng = np.random.default_rng(seed)
    rows, cells = rng.standard_normal((count, width), "f4"), rng.integers(5, size=count)
    np.testing.assert_allclose(cell_sums(rows, cells, 5), np.eye(5)[cells].T @ rows, atol=1e-12)
