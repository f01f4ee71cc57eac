from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.codes.matrix.certificate import largest_cut
from alsh.kernels.fitting.cuts import LANES, weigh_cuts


@given(st.integers(1, 6), st.integers(1, 40), st.booleans())
def test_each_cut_in_turn_gets_its_best_weight(height, width, center):
    rng = np.random.default_rng(width)
    rows, columns = (rng.choice(np.int8([-1, 1]), (12, side)) for side in (height, width))
    rows[0], columns[0] = 1, 1
    residual, weights = rng.standard_normal((height, width)), rng.random(12) / 10
    order, padding = rng.permutation(12), [(0, 0), (0, -width % LANES)]
    padded, found = np.pad(residual, padding).astype(np.float32), weights.copy()
    weigh_cuts(padded, (found, rows, np.pad(columns, padding)), order, 0.2, center / residual.size)
    for cut in order:
        pattern = np.outer(rows[cut], columns[cut])
        counted = pattern - center * pattern.mean()
        if counted.any():
            best = (np.vdot(counted, residual) - 0.2) / np.vdot(counted, counted)
            change = max(best, -weights[cut])
            weights[cut] += change
            residual -= change * pattern
    np.testing.assert_allclose(found, weights, atol=1e-5)
    np.testing.assert_allclose(padded, np.pad(residual, padding), atol=1e-5)


@given(st.integers(1, 13), st.integers(1, 20))
def test_the_largest_cut_is_that_of_all_sign_vectors(height, width):
    Y = np.random.default_rng(width).integers(-120, 121, (height, width))
    signs = np.array(list(product([-1, 1], repeat=height)))
    assert largest_cut(Y.astype(np.int16)) == np.abs(signs @ Y).sum(axis=1).max()
