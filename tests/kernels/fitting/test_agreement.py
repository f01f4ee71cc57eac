import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from alsh.kernels.fitting.agreement import (
    LANES,
    Floor,
    edge_products,
    move_labels,
    turn_vectors,
    update_multipliers,
)
from alsh.learn.cluster.graph import edges_of

graphs = st.tuples(st.integers(1, 19), st.sampled_from([0.1, 0.5, 1]), st.integers(0, 999))


def make(size, density, seed):
    rng = np.random.default_rng(seed)
    W = np.triu((rng.standard_normal((size, size)) - 0.5) * (rng.random((size, size)) < density), 1)
    return W + W.T, edges_of(sparse.csr_array(W + W.T)), rng


@given(graphs, st.integers(1, 3), st.sampled_from([0.0, 0.3]))
def test_a_sweep_of_the_vectors_matches_its_twin(graph, words, stiffness):
    W, edges, rng = make(*graph)
    vectors = rng.standard_normal((len(W), words * LANES), np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    multipliers = 0.2 * stiffness * rng.random(W.shape) * (W != 0)
    floor, V = Floor(-0.1, stiffness, multipliers[W != 0]), vectors.astype(np.float64)

    def pushes():
        return np.maximum(multipliers - stiffness * abs(W) * (V @ V.T + 0.1), 0)

    for node in np.flatnonzero(W.any(axis=1)):
        push = pushes()[node]
        pull = (W[node] + push) @ V + stiffness * abs(W[node])[push > 0].sum() * V[node]
        V[node] = pull / np.linalg.norm(pull)
    turn_vectors(edges, floor, vectors)
    update_multipliers(edges, floor, vectors)
    np.testing.assert_allclose(vectors, V, atol=1e-4)
    np.testing.assert_allclose(floor.multipliers, pushes()[W != 0], atol=1e-4)
    np.testing.assert_allclose(edge_products(edges, vectors), (V @ V.T)[W != 0], atol=1e-4)


@given(graphs, st.integers(1, 20))
def test_each_node_takes_a_best_label(graph, limit):
    W, edges, rng = make(*graph)
    before = rng.integers(limit, size=len(W))
    after = before.copy()
    moves, inside = move_labels(edges, after, limit)
    for node in range(len(W)):
        pulls = np.bincount(np.r_[after[:node], before[node:]], W[node], limit)
        assert pulls[after[node]] == pulls.max()
        assert after[node] == before[node] or pulls[before[node]] < pulls.max()
    assert moves == (after != before).sum()
    np.testing.assert_allclose(inside, W[after[:, None] == after].sum(), atol=1e-12)
