"""Calls that are valid, but are not what the caller meant, say so."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import alsh
from tests.index.helpers import gaussian

pytestmark = pytest.mark.filterwarnings("error")

ITEMS, QUERIES = gaussian(6), gaussian(2, seed=1)
MASK = np.array([[0, 0, 1, 0, 1, 0], [1, 0, 0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("way", "mask", "remedy"),
    [
        ("allow", MASK[0], "flatnonzero"),
        ("exclude", MASK[0].tolist(), "flatnonzero"),
        ("exclude", MASK, "csr_array"),
        ("exclude", MASK.tolist(), "csr_array"),
    ],
)
def test_a_mask_draws_a_warning_with_the_remedy(way, mask, remedy):
    index = alsh.Index.build(ITEMS)
    with pytest.warns(UserWarning, match=f"{way} has only 0 and 1.*{remedy}") as caught:
        index.search(QUERIES, **{way: mask})
    assert [warning.filename for warning in caught] == [__file__]
    for dtype in bool, float:
        with pytest.raises(TypeError, match=f"if it is a mask.*{remedy}"):
            index.search(QUERIES, **{way: np.array(mask, dtype)})


@pytest.mark.parametrize("ids", [[0, 1], [0, 1, -1], [[0], [1]], np.array([[0, 1, -1]] * 2)])
def test_the_ids_0_and_1_draw_none(ids):
    assert 0 not in alsh.Index.build(ITEMS).search(QUERIES, exclude=ids)[1][0]


def test_a_sparse_matrix_of_positions_draws_a_warning_whose_remedy_works():
    ids, exclude = np.arange(6) + 1, scipy.sparse.csr_array(MASK)
    index = alsh.Index.build(ITEMS, ids=ids)
    for search in index.search, index.search_within:
        with pytest.warns(UserWarning, match=r"pass \[ids\[row\] for row in exclude.tolil"):
            search(QUERIES, 4, exclude=exclude)
    found = index.search(QUERIES, 4, exclude=[ids[row] for row in exclude.tolil().rows])[1]
    by_position = alsh.Index.build(ITEMS).search(QUERIES, 4, exclude=exclude)[1]
    np.testing.assert_array_equal(found, ids[by_position])


def test_a_setting_of_another_library_is_refused():
    class Tagged(alsh.Index):
        pass

    for ours in alsh.Index.build(ITEMS), alsh.HammingIndex([[1]]), alsh.Hasher.fit(ITEMS, bits=8):
        with pytest.raises(AttributeError, match="no setting 'nprobe'"):
            ours.nprobe = 8
    (tagged := Tagged.build(ITEMS)).name = "mine"
    assert tagged.name == "mine"


def test_too_many_results_are_refused_before_the_queries_are_converted():
    index, queries = alsh.Index.build(ITEMS), np.broadcast_to(1.0, (1 << 20, 12))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="at most 1,073,741,824 results"):
            index.search(queries, 2000)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
