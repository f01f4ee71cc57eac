import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.sparse.csgraph import shortest_path

from alsh import cluster_ratio, hash_family, symmetric_lsh
from alsh.strategies import similarity_matrices
from alsh.theory import dice, jaccard, overlap
from alsh.theory.labellings import labellings, most_things
from tests.factor.matrices import PAPER

pytestmark = pytest.mark.filterwarnings("error")
SETS = [{"a"}, {"b"}, {"a", "b"}]


def assert_refuted(sim, kind=None):
    answer = symmetric_lsh(sim)
    assert answer.exists is False and answer.alpha is None and not answer
    witness = answer.witness
    assert kind in (None, witness.kind)
    assert witness.weights.sum() == approx(0, abs=1e-12)
    assert (witness.weights * sim[np.ix_(witness.indices, witness.indices)]).sum() < 0
    labels = labellings(len(witness.indices), None)
    K = 2 * (labels[:, :, None] == labels[:, None]) - 1
    assert (K * witness.weights).sum(axis=(1, 2)).min() >= -1e-12


def bipartite(left, right):
    """Minus the path metric of a complete bipartite graph."""
    sides = np.arange(left + right) < left
    return -shortest_path((sides[:, None] != sides).astype(float))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_every_kind_of_witness(scale):
    angles = np.radians([0, 45, 90])
    pentagonal = bipartite(2, 3)
    pentagonal[0, 1] = pentagonal[1, 0] = -1.0
    pentagonal[2:, 2:] *= 0.9
    for sim, kind in [
        (PAPER, "asymmetry"),
        (np.diag([1.0, 2]), "diagonal"),
        (1 - np.eye(2), "diagonal"),
        (np.cos(angles[:, None] - angles), "triangle"),
        (dice(SETS), "triangle"),
        (overlap(SETS), "triangle"),
        (bipartite(3, 3), "negative type"),
        (pentagonal, "cut"),
    ]:
        assert_refuted(scale * sim, kind)


def test_dice_has_no_lsh_but_an_alsh():
    assert not symmetric_lsh(dice(SETS))
    assert hash_family(dice(SETS)).expected() == approx(dice(SETS))


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
@pytest.mark.parametrize(("n_clusters", "alpha"), [(2, 0.75), (3, 0.5), (None, 0.5)])
def test_three_disjoint_sets(n_clusters, alpha, scale):
    answer = symmetric_lsh(scale * jaccard(["a", "b", "c"]), n_clusters=n_clusters)
    assert answer and answer.witness is None
    assert answer.alpha / scale == approx(alpha)


@given(st.lists(st.sets(st.integers(0, 6)), min_size=1, max_size=7), st.sampled_from(["f4", "f8"]))
def test_jaccard_has_minhash(sets, dtype):
    sim = jaccard(sets)
    assert symmetric_lsh(sim.astype(dtype)).alpha == approx((1 - sim.min()) / 2, abs=1e-6)


@given(similarity_matrices(max_side=5, symmetric=True))
def test_a_no_is_proved_and_a_yes_never_beats_asymmetry(sim):
    answer = symmetric_lsh(sim, n_clusters=2)
    if answer:
        assert answer.alpha >= cluster_ratio(sim).alpha - 1e-7
    else:
        assert_refuted(sim)


def test_large_matrices():
    members = np.random.default_rng(0).random((40, 12)) < 0.4
    assert_refuted(dice(members), "triangle")
    unknown = symmetric_lsh(jaccard(members))
    assert (unknown.exists, unknown.alpha, unknown.witness) == (None, None, None)
    with pytest.raises(ValueError, match="unknown"):
        bool(unknown)
    beyond_alpha = symmetric_lsh(jaccard(members[:12]))
    assert (beyond_alpha.exists, beyond_alpha.alpha) == (True, None)
    assert symmetric_lsh(np.kron(np.eye(3), np.ones((30, 30)))).alpha == approx(0.5)


def test_constant_and_oblong_matrices():
    assert symmetric_lsh(np.full((3, 3), 7)).alpha == 0
    with pytest.raises(ValueError, match="expected a square matrix"):
        symmetric_lsh(np.ones((1, 3)))


def test_labellings_are_the_partitions():
    assert [len(labellings(things, None)) for things in range(1, 7)] == [1, 2, 5, 15, 52, 203]
    assert len(np.unique(labellings(6, 3), axis=0)) == 1 + 31 + 90
    assert [most_things(k) for k in (2, 3, 4, 10**9, None)] == [17, 12, 10, 10, 10]
