import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.jit import kernel
from alsh.kernels.search.routing import (
    BUCKETS,
    CLOSED,
    extremes,
    gather_bases,
    rate_run,
    select,
    total_rating,
)

seeds = st.integers(0, 2**32)


@kernel
def run_select(values, count, floor):
    order, scratch = np.empty(count + 1, np.int32), np.empty(2 * count + BUCKETS + 2, np.int32)
    return order[: select(values, count, floor, order, scratch)]


@kernel
def rate(cells, terms, fills, start, products, length):
    count = len(fills) - start
    bases, priorities = np.empty(count, np.float32), np.empty(count, np.float32)
    gather_bases(cells, start, len(fills), products, bases)
    rate_run(terms, fills, start, len(fills), bases, extremes(bases, count)[0], length, priorities)
    top = extremes(priorities, count)[0]
    return priorities, top, total_rating(priorities, fills[start:], count, top)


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
    cells, terms = rng.integers(9, size=16 + count, dtype="i4"), rng.random((3, 16 + count), "f4")
    fills = rng.choice(np.float32([0, 0.5, 1]), 16 + count)
    fills[16], products = 1, rng.standard_normal(9, np.float32)
    priorities, top, level = rate(cells, terms, fills, 16, products, 0.5)
    bases, fills = products[cells[16:]] / 0.5, fills[16:]
    expected = terms[0, 16:] * bases + terms[1, 16:] * bases.max() + terms[2, 16:]
    np.testing.assert_allclose(priorities, np.where(fills > 0, expected, CLOSED), 1e-5, 1e-5)
    assert top == priorities.max()
    assert -1e-4 <= level - np.log2(fills @ np.exp2(expected)) <= 0.09
