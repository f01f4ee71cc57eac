import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.fitting.relaxation import relax_known, relax_rows, relax_shared

cases = given(
    st.integers(2, 11), st.integers(1, 37), st.sampled_from([0.1, 0.6, 1.0]), st.integers(0, 999)
)


def naive_sweep(code, others, targets, hardness):
    """Minimise over each bit in turn, from the residual."""
    for bit, column in enumerate(others.T):
        drive = (targets - others @ code + code[bit] * column) @ column
        resistance = (1 - hardness) * column @ column
        code[bit] = np.clip(drive / resistance, -1, 1) if resistance else np.sign(drive)


def draw(count, bits, hardness, seed):
    generator = np.random.default_rng(seed)
    codes = generator.uniform(0.5, 1, (2, count, bits)) * generator.choice(
        [-1, 1], (2, count, bits)
    )
    codes = np.sign(codes) if hardness == 1 else codes
    return *np.float32(codes), np.float32(generator.normal(size=(count, count)) * bits**0.5)


@cases
def test_relax_rows(count, bits, hardness, seed):
    codes, others, targets = draw(count, bits, hardness, seed)
    before, expected = codes.copy(), codes.astype(np.float64)
    for code, row in zip(expected, targets, strict=True):
        naive_sweep(code, others, row, hardness)
    moves = relax_rows(codes, (targets - codes @ others.T) @ others, others.T @ others, hardness)
    np.testing.assert_allclose(codes, expected, atol=1e-3)
    assert moves == (codes != before).sum()


@cases
def test_relax_shared(count, bits, hardness, seed):
    codes, _, targets = draw(count, bits, hardness, seed)
    targets = np.triu(targets, 1) + np.triu(targets, 1).T
    before, pulls, gram = codes.copy(), codes.T @ targets, codes.T @ codes
    moves = relax_shared(codes, pulls, gram, hardness, targets)
    for row in range(count):
        # Each row meets the rows above it as they end, and those below as they began.
        expected = before[row].astype(np.float64)
        others = np.vstack([codes[:row], before[row + 1 :]]).astype(np.float64)
        naive_sweep(expected, others, np.delete(targets[row], row), hardness)
        np.testing.assert_allclose(codes[row], expected, atol=1e-2)
    assert moves == (codes != before).sum()
    np.testing.assert_allclose(pulls, codes.T @ targets, atol=1e-3)
    np.testing.assert_allclose(gram, codes.T @ codes, atol=1e-4)


@given(st.integers(1, 20), st.integers(1, 9), st.sampled_from([0.3, 1.0]), st.booleans())
def test_a_sweep_over_known_entries_matches_one_bit_at_a_time(count, bits, hardness, shared):
    rng = np.random.default_rng(count)
    codes, columns = rng.uniform(-1, 1, (2, count, bits)).astype(np.float32)
    goals, weights = rng.standard_normal((count, count)), rng.integers(3, size=(count, count)) / 2
    np.fill_diagonal(weights, 0)
    expected = codes.astype(float)
    others = expected if shared else columns
    arrays = (np.pad(one, [(0, 0), (0, -count % 16)]) for one in (others.T, goals, weights))
    relax_known(codes, *(np.ascontiguousarray(one, np.float32) for one in arrays), hardness, shared)
    for row, bit in np.ndindex(expected.shape):
        rest = goals[row] - others @ expected[row] + others[:, bit] * expected[row, bit]
        drive = weights[row] @ (rest * others[:, bit]) or 1e-30 * expected[row, bit]
        resistance = (1 - hardness) * weights[row] @ others[:, bit] ** 2
        expected[row, bit] = drive / max(resistance, abs(drive))
    np.testing.assert_allclose(codes, expected, atol=1e-3)
