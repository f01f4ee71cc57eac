import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.jit import kernel
from alsh.kernels.search.routing import BUCKETS, CLOSED, Routes, gather_bases, rate_blocks, select

seeds = st.integers(0, 2**32)


@kernel
def run_select(values, count, floor):
    order, scratch = np.empty(count + 1, np.int32), np.empty(2 * count + BUCKETS + 2, np.int32)
    return order[: select(values, count, floor, order, scratch)]


@kernel
def rate(routes, fills, products, length):
    bases, priorities = np.empty(len(fills), np.float32), np.empty(len(fills), np.float32)
    best, _ = gather_bases(routes, products, bases)
    return priorities, rate_blocks(routes, fills, bases, best, length, priorities)


@given(st.integers(0, 100), st.sampled_from([-np.inf, -1.0, 0.0, 9.0]), st.booleans(), seeds)
def test_select_keeps_what_reaches_the_floor_nearly_in_order(count, floor, tied, seed):
    values = np.random.default_rng(seed).standard_normal(count + 16, np.float32) * (not tied)
    order = run_select(values, count, floor)
    assert sorted(order) == list(np.flatnonzero(values[:count] >= floor))
    if len(order):
        rises = values[order] - np.minimum.accumulate(values[order])
        assert rises.max() <= np.ptp(values[order]) / (BUCKETS - 1)


@given(st.integers(1, 5), seeds)
def test_rate_blocks(sixteens, seed):
    rng, count = np.random.default_rng(seed), 16 * sixteens
    routes = Routes(0, rng.integers(9, size=count, dtype="i4"), *rng.random((5, count), "f4"))
    fills = rng.choice(np.float32([0, 0.5, 1]), count)
    fills[0], products = 1, rng.standard_normal(9, np.float32)
    priorities, (top, level) = rate(routes, fills, products, 0.5)
    bases = products[routes.cells] / 0.5
    expected = routes.slopes * bases + routes.pulls * bases.max() + routes.biases
    np.testing.assert_allclose(priorities, np.where(fills > 0, expected, CLOSED), 1e-5, 1e-5)
    assert top == priorities.max()
    assert -1e-4 <= level - np.log2(fills @ np.exp2(expected)) <= 0.09
