import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special

from alsh.learn.metric import loss
from alsh.learn.metric.loss import ACTIVATIONS, Hidden, Margins, all_pairs_loss, loss_and_gradients
from alsh.learn.metric.penalties import Penalty

PLAIN = {
    "linear": lambda z: z,
    "sigmoid": special.expit,
    "tanh": np.tanh,
    "relu": lambda z: z.clip(0),
}


def cost(first, second, same, margins):
    distance = np.mean((first - second) ** 2)
    return margins.w * max(distance - margins.S, 0) if same else max(margins.D - distance, 0)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("shape", [(7, 5), (6,)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_gradient_is_that_of_the_loss_summed_pair_by_pair(name, shape, form):
    rng = np.random.default_rng(0)
    rows, A, same = (
        rng.standard_normal((12, 4)),
        rng.standard_normal((4, 3)),
        rng.random(shape) < 0.4,
    )
    typical = 2 * PLAIN[name](rows @ A).var(axis=0).mean()
    margins = Margins(3, 0.5 * typical, 1.5 * typical)  # so that both hinges are partly active

    def plain(flat):
        f = PLAIN[name](rows @ flat.reshape(A.shape))
        pairs = np.ndenumerate(same)
        return np.mean([cost(f[at[0]], f[len(same) + at[-1]], s, margins) for at, s in pairs])

    value, _, gradient = loss_and_gradients([], A, form(rows), same, ACTIVATIONS[name], margins)
    assert value == pytest.approx(plain(A))
    assert abs(gradient).max() > 1e-3
    numeric = optimize.approx_fprime(A.ravel(), plain)
    np.testing.assert_allclose(gradient.ravel(), numeric, atol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_gradient_reaches_every_hidden_layer(form):
    rng, margins = np.random.default_rng(0), Margins(3, 0, 0.5)
    rows, same = rng.standard_normal((12, 4)), rng.random((7, 5)) < 0.4
    shapes = (4, 6), 6, (6, 5), 5, (5, 3)

    def layers(flat):
        return list(map(np.reshape, np.split(flat, [24, 30, 60, 65]), shapes))

    def plain(flat):
        first, b, second, c, A = layers(flat)
        f = special.expit(((rows @ first + b).clip(0) @ second + c).clip(0) @ A)
        return np.mean([cost(f[i], f[7 + j], s, margins) for (i, j), s in np.ndenumerate(same)])

    flat = rng.standard_normal(80)
    sigmoid = ACTIVATIONS["sigmoid"]
    *parts, A = layers(flat)
    hidden = [Hidden(*parts[:2]), Hidden(*parts[2:])]
    value, on_hidden, on_A = loss_and_gradients(hidden, A, form(rows), same, sigmoid, margins)
    gradients = *on_hidden[0], *on_hidden[1], on_A
    assert value == pytest.approx(plain(flat))
    for gradient, numeric in zip(
        gradients, layers(optimize.approx_fprime(flat, plain)), strict=True
    ):
        assert abs(gradient).max() > 1e-3
        np.testing.assert_allclose(gradient, numeric, atol=1e-6)


def test_means_over_all_pairs_cross_the_blocks(monkeypatch):
    monkeypatch.setattr(loss, "BLOCK", 4)
    rng, margins = np.random.default_rng(0), Margins(2, 0.1, 0.3)
    f, y = 1000 + rng.random((11, 3), np.float32), rng.integers(3, size=11)
    i, j = np.triu_indices(11, 1)
    distances, same = np.mean((f[i] - f[j]) ** 2, axis=1), y[i] == y[j]
    costs = [cost(f[a], f[b], y[a] == y[b], margins) for a, b in zip(i, j, strict=True)]
    expected = np.mean(costs), distances[same].mean(), (0.3 - distances[~same]).clip(0).mean()
    np.testing.assert_allclose(all_pairs_loss(f, y, margins), expected, rtol=1e-5)


@given(st.sampled_from(["l21", "l2inf"]), st.sampled_from([0.4, np.inf]), st.integers(0, 999))
def test_no_nearby_lengths_beat_the_proximal_step(kind, cap, seed):
    rng = np.random.default_rng(seed)
    lengths, steps, weight = rng.random(5), 0.1 + rng.random(5), rng.random()

    def objective(n):
        size = n.sum(axis=-1) if kind == "l21" else n.max(axis=-1) ** 2
        return weight * size + ((n - lengths) ** 2 / (2 * steps)).sum(axis=-1)

    shrunk = Penalty(kind, weight, cap).shrink(lengths, steps)
    moves = 1e-3 * rng.integers(-1, 2, size=(2000, 5))
    assert 0 <= shrunk.min() <= shrunk.max() <= cap
    assert objective(shrunk) <= objective((shrunk + moves).clip(0, cap)).min() + 1e-12
