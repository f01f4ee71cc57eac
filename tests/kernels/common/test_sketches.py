import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.index.model.sketcher import fit_sketcher, sketch
from alsh.index.model.space import make_space
from alsh.kernels.common.sketches import LINE, Sketches, multiply_sketches, rotate
from tests.kernels.naive import alone, metrics, seeds, spare

sizes = st.sampled_from([2, 64, 129, 700, 1100, 2048])


def random_case(rng, metric, dimensions, count=20):
    """A sketcher, some places, and those rotated with their products with the axis."""
    size = dimensions + (metric == 2)
    places = rng.standard_normal((count, size), np.float32) + 1
    places[0], places[1] = 0, np.eye(1, size)
    sketcher = fit_sketcher(make_space(metric, np.zeros(size), np.ones(size)), places)
    rotated = np.empty((count, sketcher.width), np.float32)
    along = [alone(rotate)(sketcher, *pair) for pair in zip(places, rotated, strict=True)]
    return sketcher, places, rotated, np.array(along)


def unpacked(levels, bits):
    lines = levels.reshape(len(levels), -1, 1, LINE) >> np.arange(0, 8, bits)[:, None]
    return lines.reshape(len(levels), -1) & (1 << bits) - 1


@given(metrics, sizes, seeds)
def test_a_rotation_keeps_products_and_spreads_a_coordinate(metric, dimensions, seed):
    sketcher, places, rotated, along = random_case(np.random.default_rng(seed), metric, dimensions)
    np.testing.assert_allclose(along, places @ sketcher.axis[: sketcher.size], atol=1e-4)
    products = rotated @ rotated.T + np.outer(along, along)
    np.testing.assert_allclose(products, places @ places.T, atol=1e-5 * products.max())
    assert np.sum(rotated[1] ** 4) < 20 / sketcher.width  # it is 3 / width for a normal vector


@given(metrics, sizes, seeds)
def test_levels_are_the_nearest_and_their_error_is_orthogonal(metric, dimensions, seed):
    sketcher, places, rotated, along = random_case(np.random.default_rng(seed), metric, dimensions)
    levels, factors = sketch(sketcher, places)
    assert (factors[:, 1] == along).all() and not factors[0].any()
    rotated, top = rotated[1:], (1 << sketcher.bits) - 1
    centred = unpacked(levels[1:], sketcher.bits) - top / 2
    steps = sketcher.spacing * np.sqrt(np.mean(rotated**2, axis=1, keepdims=True))
    assert (np.abs(centred - np.clip(rotated / steps, -top / 2, top / 2)) <= 0.5001).all()
    decoded = factors[1:, :1] * centred
    np.testing.assert_allclose(np.sum(decoded * rotated, 1), np.sum(rotated**2, 1), rtol=1e-4)


@given(st.sampled_from([2, 4]), st.integers(1, 9), st.integers(0, 200), seeds)
def test_products_with_levels_are_exact(bits, lines, count, seed):
    rng = np.random.default_rng(seed)
    levels, factors = (
        rng.integers(256, size=(9, lines * LINE), dtype="u1"),
        rng.random((9, 2), "f4"),
    )
    levels[0], slots = 255, rng.integers(9, size=count, dtype=np.int32)
    sketches = Sketches(lines * LINE, levels, factors, False, slots)
    query = rng.choice(np.int8([-127, -127, 127, 3, 0]), lines * LINE * 8 // bits)
    terms = np.zeros((13, 3, 16), np.float32)
    alone(multiply_sketches)(sketches, bits, query, spare(slots, np.int32), count, terms)
    expected = np.column_stack([unpacked(levels, bits) @ query, factors])[slots]
    assert (terms.transpose(0, 2, 1).reshape(-1, 3)[:count] == expected).all()
