"""Neighbour lists against naive twins."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.build.graph import MAX_CANDIDATES, Graph, bridge, link_back, link_new, prune
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.sketches import DEGREE
from tests.kernels.naive import as_items, as_mask, naive_scores, seeds

COUNT = 60
EVERY = np.arange(COUNT, dtype=np.int32)


def random_lists(rng, links):
    lists = EVERY[:, None].repeat(DEGREE, axis=1)
    for own, row in enumerate(lists):
        row[:links] = rng.permutation(np.delete(EVERY, own))[:links]
    return lists


def graph_of(lists, empty=()):
    """Its blocks have codes of one bit."""
    used = ~np.isin(np.arange(BLOCK), empty)
    return Graph(lists, as_mask(np.stack([~used, used])), 2)


def others(row, own):
    return [slot for slot in row.tolist() if slot != own]


@given(
    st.sampled_from([1, 2]),
    st.sampled_from([3, 16, 70]),
    st.sampled_from(["float32", "float16", "int8"]),
    st.integers(1, MAX_CANDIDATES),
    st.integers(1, 12),
    st.sampled_from([1.0, 1.3]),
    seeds,
)
def test_prune(metric, dimensions, store, size, most, relax, seed):
    rng = np.random.default_rng(seed)
    vectors, rows = rng.standard_normal((COUNT, dimensions), np.float32), rng.permutation(EVERY)
    items, vectors = as_items(metric, vectors, np.arange(COUNT), store)
    distances = (metric == 1) - naive_scores(metric, vectors[rows], vectors[rows])
    candidates, lists = rng.choice(EVERY, (6, size)), np.empty((6, most), np.int32)
    prune(items, rows, EVERY, candidates, 6, size, relax, lists, most)
    for own, row in enumerate(lists):
        taken = []
        for slot in sorted(set(candidates[own].tolist()) - {own}, key=distances[own].__getitem__):
            if all(relax * distances[other, slot] >= distances[own, slot] for other in taken):
                taken.append(slot)
        assert row.tolist() == (taken + [own] * most)[:most]


@given(st.integers(0, DEGREE), st.integers(0, 20), seeds)
def test_slots_enter_the_lists_of_their_nearest_that_have_room(links, wanted, seed):
    rng = np.random.default_rng(seed)
    near, before = random_lists(rng, 12)[:, :14].copy(), random_lists(rng, links)
    lists, sizes, listed = before.copy(), np.full(COUNT, links, "i4"), np.zeros(COUNT, "i4")
    link_back(near, COUNT, 14, lists, sizes, listed, wanted)
    assert (lists[:, :links] == before[:, :links]).all()
    for own, row in enumerate(lists):
        assert len(set(others(row, own))) == len(others(row, own)) == sizes[own]
        lacking = [other for other in near[own, :12] if own not in before[other]]
        entered = [other for other in lacking if own in lists[other]]
        assert len(entered) == listed[own] <= wanted
        passed = lacking[: lacking.index(entered[-1]) if entered else 0]
        for other in passed if len(entered) == wanted else lacking:
            assert other in entered or sizes[other] == DEGREE
    assert listed.sum() == np.sum(sizes - links)


def test_a_new_slot_takes_a_free_place_or_else_the_last_of_its_nearest():
    for links, emptied, expected in (
        (4, False, [5, 6]),
        (DEGREE, False, [5]),
        (DEGREE, True, [5, 6]),
    ):
        lists = EVERY[:, None].repeat(DEGREE, axis=1)
        lists[5:7, :links] = 10 + np.arange(links)
        link_new(graph_of(lists, [12] * emptied), EVERY, np.int32([5, 6, 0]), 1, 3)
        assert others(lists[0], 0) == [5, 6]
        assert np.nonzero(lists[1:] == 0)[0].tolist() == [slot - 1 for slot in expected]
        assert (12 in lists[5]) != emptied


def test_the_neighbours_of_an_emptied_slot_are_joined():
    lists = EVERY[:, None].repeat(DEGREE, axis=1)
    lists[0, :4], lists[1, :2], lists[2, 0] = [4, 1, 2, 3], [0, 2], 0
    bridge(graph_of(lists, [0, 4]), EVERY, 1)
    assert [others(lists[slot], slot) for slot in (1, 2, 3)] == [[3, 2], [1], []]
