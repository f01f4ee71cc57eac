import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from alsh.kernels.build.signs import write_planes
from alsh.kernels.common.counters import BLOCK, WORDS, store_bytes
from alsh.kernels.jit import kernel
from alsh.kernels.search.weights import DIGITS, PLAN, SPARE, count_block, plan_weights
from tests.kernels.naive import naive_products

SHAPES = {
    "normal": lambda rng, bits: rng.standard_normal(bits),
    "heavy": lambda rng, bits: rng.standard_cauchy(bits),
    "equal": lambda rng, bits: np.ones(bits),
    "one": lambda rng, bits: -np.eye(1, bits, bits - 1)[0],
    "zero": lambda rng, bits: np.zeros(bits),
}


@kernel
def weigh(planes, weights, plans, offsets, counts, values):
    plan = plans[0]
    plan_weights(weights, planes.shape[1] - 1, plan, offsets)
    count_block(planes, 1, 0, plan, offsets, counts)
    store_bytes(counts[plan.lowest * WORDS :], values)


@given(
    st.integers(1, 70) | st.sampled_from([255, 256, 257, 1000, 4096]),
    st.sampled_from(list(SHAPES)),
    st.integers(0, 2**32),
)
@example(4096, "equal", 0)
@example(4096, "heavy", 0)
def test_counts_stand_for_the_products_with_the_rounded_weights(bits, shape, seed):
    rng = np.random.default_rng(seed)
    weights = SHAPES[shape](rng, bits).astype(np.float32)
    signs = rng.random((BLOCK, bits)) < rng.random((BLOCK, 1))
    signs[:2] = weights > 0, weights < 0  # the largest and the least count
    planes = np.zeros((2, bits + 1, WORDS), np.int64)
    write_planes(planes, BLOCK + np.arange(BLOCK), np.packbits(signs, axis=1))
    plans, offsets = np.zeros(1, PLAN), np.zeros(bits + SPARE + 8, np.uint16)
    counts, values = np.full(DIGITS * WORDS, -1), np.zeros(BLOCK, np.uint8)
    weigh(planes, np.append(weights, np.ones(16, np.float32)), plans, offsets, counts, values)
    found = (values.reshape(8, 2, 16).transpose(1, 0, 2).ravel() - plans["middle"]) * plans["unit"]
    expected = naive_products(weights.astype(np.float64), signs)
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())
    assert offsets.max() <= bits * WORDS and not offsets[bits + SPARE :].any()
