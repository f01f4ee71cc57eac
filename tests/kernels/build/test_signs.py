import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.build.signs import pack_signs, write_planes
from alsh.kernels.common.counters import BLOCK, WORDS
from alsh.support.checks import readonly

lengths, seeds = st.integers(1, 130), st.integers(0, 2**32)


@given(lengths, seeds)
def test_pack_signs(bits, seed):
    values = np.random.default_rng(seed).integers(-1, 2, (5, bits)).astype(np.float32)
    assert (pack_signs(readonly(values)) == np.packbits(values > 0, axis=1)).all()


@given(lengths, st.integers(1, 2 * BLOCK), seeds)
def test_write_planes_changes_its_slots_alone(bits, count, seed):
    rng = np.random.default_rng(seed)
    expected = rng.random((2, bits + 1, BLOCK)) < 0.5
    planes = np.packbits(expected, bitorder="little").view(np.int64).reshape(2, -1, WORDS)
    slots, signs = rng.permutation(2 * BLOCK)[:count], rng.random((count, bits)) < 0.5
    write_planes(planes, bits, slots, np.packbits(signs, axis=1), count)
    expected[slots // BLOCK, :, slots % BLOCK] = np.column_stack([signs, np.ones(count)])
    assert (np.unpackbits(planes.view(np.uint8), bitorder="little") == expected.ravel()).all()
