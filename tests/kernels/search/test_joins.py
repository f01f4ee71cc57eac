"""The kernels of a self-join against naive twins."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.index.data.store import VectorStore
from alsh.kernels.search.joins import join_lists, offer_lists, score_lists, transpose
from alsh.support.checks import readonly
from tests.index.helpers import goodness
from tests.kernels.build.test_graph import COUNT, EVERY

seeds = st.integers(0, 2**32)


def packed(lists):
    return np.cumsum([0, *map(len, lists)]), np.concatenate(lists).astype(np.int32)


def unpacked(starts, values):
    return [part.tolist() for part in np.split(values, starts[1:-1])]


def random_lists(rng):
    return [rng.permutation(COUNT)[: rng.integers(14)] for _ in EVERY]


@given(st.integers(1, 9), seeds)
def test_the_transpose_lists_who_has_each_row(width, seed):
    rows = np.random.default_rng(seed).integers(COUNT, size=(COUNT, width), dtype=np.int32)
    expected = [[i for i in EVERY for j in rows[i] if j == row != i] for row in EVERY]
    assert unpacked(*transpose(rows)) == expected


@given(st.integers(1, 9), seeds)
def test_joined_lists_have_each_other_row_once(width, seed):
    rng = np.random.default_rng(seed)
    own, rows = (
        rng.integers(200, size=COUNT),
        rng.integers(200, size=(COUNT, width), dtype=np.int32),
    )
    starts, listers = packed(lists := random_lists(rng))
    expected = [[j for j in dict.fromkeys([*rows[i], *lists[i]]) if j != own[i]] for i in EVERY]
    assert unpacked(*join_lists(own[5:], rows[5:], (starts[5:], listers), 200)) == expected[5:]


@given(st.integers(0, 2), st.sampled_from([3, 16, 37]), st.sampled_from([-np.inf, 0.25]), seeds)
def test_a_list_is_scored_until_four_fall_short(metric, dimensions, floor, seed):
    rng = np.random.default_rng(seed)
    vectors, queries = rng.standard_normal((2, COUNT, dimensions), np.float32)
    good, lists = goodness(vectors, queries, ("ip", "cosine", "l2")[metric]), random_lists(rng)
    expected = [good[number, rows] for number, rows in enumerate(lists)]
    for scores in expected:
        for first in range(0, len(scores), 4):
            if scores[first : first + 4].max() < floor:
                scores[first + 4 :] = -np.inf
    items = VectorStore(metric, vectors).items(EVERY)
    scores = score_lists(items, readonly(queries), packed(lists), floor)
    np.testing.assert_allclose(scores, np.concatenate(expected), rtol=1e-4, atol=1e-5)


@given(st.integers(1, 9), seeds)
def test_a_heap_keeps_the_best_of_its_list(k, seed):
    rng = np.random.default_rng(seed)
    (starts, rows), labels = packed(random_lists(rng)), readonly(rng.permutation(COUNT))
    values = rng.integers(4, size=len(rows)).astype(np.float32)
    scores, ids = np.full((COUNT, k), -np.inf, np.float32), np.full((COUNT, k), -1)
    offer_lists((starts, rows), values, labels, scores, ids)
    for number in EVERY:
        span = slice(starts[number], starts[number + 1])
        offered = sorted(zip(-values[span], labels[rows[span]], strict=True)) + [(np.inf, -1)] * k
        assert sorted(zip(-scores[number], ids[number], strict=True)) == offered[:k]
