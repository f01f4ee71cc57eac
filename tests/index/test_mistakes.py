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
def test_a_mask_is_refused_with_the_remedy(way, mask, remedy):
    index = alsh.Index.build(ITEMS)
    for search in index.search, index.search_within:
        with pytest.raises(ValueError, match=f"{way} has only 0 and 1.*{remedy}"):
            search(QUERIES, 4, **{way: mask})
    for dtype in bool, float:
        with pytest.raises(TypeError, match=f"if it is a mask.*{remedy}"):
            index.search(QUERIES, **{way: np.array(mask, dtype)})


@pytest.mark.parametrize("ids", [[0, 1], [0, 1, -1], [[0], [1]], np.array([[0, 1, -1]] * 2)])
def test_the_ids_0_and_1_are_no_mask(ids):
    assert 0 not in alsh.Index.build(ITEMS).search(QUERIES, exclude=ids)[1][0]


@pytest.mark.parametrize("length", [150, 200, 250])
def test_a_mask_is_refused_wherever_ids_are_listed_even_if_the_items_have_changed(length):
    index, mask = alsh.Index.build(gaussian(200)), np.arange(length) % 2
    index.search(QUERIES[0], allow=np.arange(2))  # so that the path of a lone query is ready
    for call in index.filter, index.remove, lambda mask: index.search(QUERIES[0], allow=mask):
        with pytest.raises(ValueError, match="only 0 and 1"):
            call(mask)
    assert len(index) == 200


def test_a_few_repeats_of_0_and_1_among_many_items_are_ids():
    index = alsh.Index.build(gaussian(200))
    assert sorted(index.search(QUERIES[0], 3, allow=[0, 1, 1, 0])[1]) == [-1, 0, 1]


def test_a_sparse_matrix_of_positions_is_refused_with_remedies_that_work():
    ids, exclude = np.arange(6) + 1, scipy.sparse.csr_array(MASK)
    index = alsh.Index.build(ITEMS, ids=ids)
    for search in index.search, index.search_within:
        with pytest.raises(ValueError, match=r"pass \[ids\[row\] for row in exclude.tolil"):
            search(QUERIES, 4, exclude=exclude)
    found = index.search(QUERIES, 4, exclude=[ids[row] for row in exclude.tolil().rows])[1]
    by_position = alsh.Index.build(ITEMS).search(QUERIES, 4, exclude=exclude)[1]
    np.testing.assert_array_equal(found, ids[by_position])
    assert sorted(index.search(QUERIES, 4, exclude=exclude.tolil().rows)[1][0]) == [1, 3, 5, 6]


@pytest.mark.parametrize("ids", [1000 + np.arange(200), 3 * np.arange(200)])
def test_positions_are_refused_after_the_items_have_changed(ids):
    index = alsh.Index.build(gaussian(200), ids=ids)
    index.remove(ids[:3])
    with pytest.raises(ValueError, match="if they are positions"):
        index.search(gaussian(200), exclude=scipy.sparse.eye_array(200))


def test_a_sparse_matrix_of_ids_may_be_narrower_than_the_ids():
    items, own = gaussian(200), scipy.sparse.eye_array(100, 200)
    index = alsh.Index.build(items, metric="l2")
    for change in (
        lambda: index.remove(index.add(items[:5])),
        lambda: index.add(9 * items[:50]),
        lambda: index.remove(range(20)),
    ):
        change()
        assert (index.search(items[:100], exclude=own)[1] != np.arange(100)[:, None]).all()
    spread = alsh.Index.build(items, ids=3 * np.arange(200), metric="l2")
    seen = scipy.sparse.csr_array(([1], ([0], [210])))  # its width follows from its one entry
    assert 210 not in spread.search(items[70], exclude=seen)[1]


def test_a_setting_of_another_library_is_refused():
    class Tagged(alsh.Index):
        pass

    for ours in alsh.Index.build(ITEMS), alsh.HammingIndex([[1]]), alsh.Hasher.fit(ITEMS, bits=8):
        with pytest.raises(AttributeError, match="no setting 'nprobe'"):
            ours.nprobe = 8
    (tagged := Tagged.build(ITEMS)).name = "mine"
    assert tagged.name == "mine"


def test_too_many_results_are_refused_before_the_queries_are_converted():
    index, queries = alsh.Index.build(gaussian(2000)), np.broadcast_to(1.0, (1 << 20, 12))
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="results in one call"):
            index.search(queries, 2000)
        assert tracemalloc.get_traced_memory()[1] < 1 << 20
    finally:
        tracemalloc.stop()
