import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.codes.vector.exact import ExactMatrix


@given(st.sampled_from([1, 3, 130, 777]), st.sampled_from([1, 9, 65]), st.integers(0, 2**32))
def test_products_are_accurate_and_the_same_in_any_batch(width, columns, seed):
    rng = np.random.default_rng(seed)
    scales = 10.0 ** rng.uniform(-9, 9, width)
    rows, matrix = rng.standard_normal((37, width)), rng.standard_normal((width, columns))
    rows[5] = 0
    exact = ExactMatrix(matrix / scales[:, None])
    whole = (rows * scales) @ exact
    np.testing.assert_allclose(whole, rows @ matrix, rtol=0, atol=1e-6 * width)
    for size in 1, 2, 17:
        parts = [(rows[at : at + size] * scales) @ exact for at in range(0, 37, size)]
        np.testing.assert_array_equal(np.vstack(parts), whole)
    np.testing.assert_array_equal(np.asfortranarray(rows * scales) @ exact, whole)
