import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from alsh.index.data.blocks import Blocks, Encoded
from alsh.index.search.workspace import Needs, workspaces
from alsh.kernels.common.counters import BLOCK, WORDS, store_bytes
from alsh.kernels.common.structs import BytePtr, Int64Ptr
from alsh.kernels.jit import pointer_kernel
from alsh.kernels.search.layout import Codes, Proof
from alsh.kernels.search.weights import DIGITS, DITHERED_UNIT, count_block, round_weights
from alsh.kernels.search.workspace import Planes
from tests.kernels.naive import alone, assigned, blank, seeds, spare

SHAPES = {
    "normal": lambda rng, bits: rng.standard_normal(bits),
    "heavy": lambda rng, bits: rng.standard_cauchy(bits),
    "equal": lambda rng, bits: np.ones(bits),
    "one": lambda rng, bits: -np.eye(1, bits, bits - 1)[0],
    "zero": lambda rng, bits: np.zeros(bits),
}
lengths = st.integers(1, 70) | st.sampled_from([255, 256, 257, 1000, 4096])
shapes = st.sampled_from(list(SHAPES))


@pointer_kernel
def count(codes: Codes, planes: Planes, counts: Int64Ptr, values: BytePtr) -> None:
    count_block(codes, 1, 0, planes, counts)
    store_bytes(counts[planes.lowest * WORDS :], values)


def rounded(weights, dither=None, error=0.0):
    """The planes, the whole weights, and what 1 of those stands for."""
    planes = workspaces.meeting(Needs(weights=1 << 14)).planes
    proof = Proof(dither is not None, spare([] if dither is None else dither), error, 0, 0, 0, 0)
    length = alone(round_weights)(spare(weights), len(weights), proof, planes)
    np.testing.assert_allclose(length, np.linalg.norm(weights), rtol=1e-5)
    own = assigned(planes)
    return planes, planes.whole[: len(weights)].astype(float), own.unit / (2 << own.lowest)


@given(lengths, shapes, seeds)
def test_rounding_keeps_the_order_of_the_weights_and_their_own_product(bits, shape, seed):
    weights = SHAPES[shape](np.random.default_rng(seed), bits)
    _, whole, unit = rounded(weights)
    assert (np.diff(whole[np.argsort(weights)]) >= 0).all() and (whole * weights >= 0).all()
    np.testing.assert_allclose(unit * whole @ weights, weights @ weights, rtol=1e-4)
    assert np.linalg.norm(unit * whole - weights) <= 0.5 * np.linalg.norm(weights)


@given(lengths, shapes, st.sampled_from([0, 0.2]), seeds)
def test_dithered_weights_have_no_bias_and_a_step_within_the_proof(bits, shape, share, seed):
    rng = np.random.default_rng(seed)
    weights, offsets = SHAPES[shape](rng, bits), rng.random(bits) * 0.99
    length, sums = np.linalg.norm(weights), 0
    for turn in range(8):  # eight dithers, evenly spaced
        _, whole, unit = rounded(weights, (offsets + turn) / 8, share * length)
        assert (np.abs(unit * whole - weights) <= 1.001 * unit).all()
        sums += unit * whole
    assert (np.abs(sums / 8 - weights) <= 1.001 * unit / 8).all()
    assert unit <= 1.00001 * DITHERED_UNIT * (1 - share) * length / np.sqrt(bits)


@given(lengths, shapes, st.booleans(), seeds)
@example(8208, "equal", True, 0)
@example(8208, "one", True, 0)
@example(4096, "heavy", False, 0)
def test_counts_stand_for_the_products_with_the_rounded_weights(bits, shape, dithered, seed):
    rng = np.random.default_rng(seed)
    weights, slots = SHAPES[shape](rng, bits), np.arange(BLOCK)
    signs = rng.random((BLOCK, bits), np.float32) < rng.random((BLOCK, 1))
    signs[:2] = weights > 0, weights < 0  # the largest and the least count
    encoded = Encoded(0 * slots, np.packbits(signs, axis=1), *np.ones((2, BLOCK)))
    blocks = Blocks.filled(bits, slots, BLOCK + slots, np.zeros(2, int), encoded)
    dither = rng.random(bits, np.float32) if dithered else None
    planes, whole, unit = rounded(weights, dither, np.linalg.norm(weights))
    counts, values = np.full(DIGITS * WORDS, -1), np.zeros(BLOCK, np.uint8)
    codes = blank(Codes, bits=bits, planes=blocks.codes.planes)
    count(codes, planes, counts, values)
    own, values = assigned(planes), values.reshape(8, 2, 16).transpose(1, 0, 2).ravel()
    errors = (values - own.middle) * (2 << own.lowest) - (2.0 * signs - 1) @ whole
    assert np.abs(errors).max() <= (1 << own.lowest) - 1
    assert not own.lowest or values[0] >= 64  # so no digit is dropped needlessly
