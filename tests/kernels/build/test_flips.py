import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.build.flips import flip_bits


def naive_flips(code, target, decoder, sweeps):
    def error(signs):
        return np.sum((target - scale * signs @ decoder) ** 2)

    for sweep in range(sweeps + 1):
        image = code @ decoder
        scale = max(target @ image, 0) / (image @ image)
        for bit in range(len(code) if sweep < sweeps else 0):
            flipped = np.where(np.arange(len(code)) == bit, -code, code)
            code = flipped if error(flipped) < error(code) else code
    return code, scale


@given(st.integers(1, 40), st.integers(2, 20), st.integers(0, 3), st.integers(0, 2**32))
def test_flip_bits(bits, width, sweeps, seed):
    rng = np.random.default_rng(seed)
    decoder, vectors = (rng.standard_normal((n, width), np.float32) for n in (bits, 4))
    signs = np.sign(vectors @ decoder.T)
    expected = [
        naive_flips(*pair, decoder.astype(float), sweeps)
        for pair in zip(signs.copy(), vectors, strict=True)
    ]
    gram = decoder @ decoder.T
    echoes = signs @ gram
    scales = flip_bits(signs, vectors @ decoder.T, echoes, gram, sweeps)
    assert (signs == [code for code, _ in expected]).all()
    np.testing.assert_allclose(scales, [scale for _, scale in expected], rtol=1e-3)
    np.testing.assert_allclose(echoes, signs @ gram, atol=1e-3)
