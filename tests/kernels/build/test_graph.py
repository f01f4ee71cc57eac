"""Sketches and neighbour lists against naive twins."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.index.data.neighbours import sketch
from alsh.kernels.build.graph import (
    bridge,
    link_all,
    link_new,
    nearest_slots,
    prune,
    squared_lengths,
)
from alsh.kernels.common.sketches import DEGREE, Sketches
from alsh.support.checks import readonly

sizes, seeds = st.sampled_from([2, 64, 65, 700]), st.integers(0, 2**32)
COUNT = 60
EVERY = np.arange(COUNT)


def random_sketches(rng, dimensions, links=4):
    """Sketches with random lists, and the squared distances between them."""
    values, factors = sketch(rng.standard_normal((COUNT, dimensions), np.float32), dimensions)
    lists = EVERY.astype(np.int32)[:, None].repeat(DEGREE, axis=1)
    lists[:, :links] = (EVERY[:, None] + 1 + rng.permutation(COUNT - 1)[:links]) % COUNT
    places = values * factors[:, :1].astype(np.float64)
    return Sketches(values, factors, lists), np.sum((places[:, None] - places) ** 2, axis=2)


def others(row, own):
    return [slot for slot in row.tolist() if slot != own]


@given(sizes, st.booleans(), st.integers(-20, 10), seeds)
def test_a_sketch_is_within_half_a_step_of_its_place(dimensions, extra, power, seed):
    places = (
        np.random.default_rng(seed).standard_normal((9, dimensions + extra), "f4") * 10.0**power
    )
    places[0] = 0
    values, factors = sketch(places, dimensions)
    errors = values[:, :dimensions] * factors[:, :1] - places[:, :dimensions]
    assert (np.abs(errors) <= 0.5001 * factors[:, :1]).all() and not values[:, dimensions:].any()
    assert (np.abs(values[1:]).max(axis=1) == 127).all()
    assert (factors[:, 1] == places[:, -1] * extra).all()


def naive_walk(lists, distances, own, width):
    met, followed = set(), {own}
    while True:
        met |= {slot for slot in lists[list(followed)].flat if np.isfinite(distances[slot])} - {own}
        nearest = sorted(met, key=distances.__getitem__)
        waiting = [slot for slot in nearest[:width] if slot not in followed]
        if not waiting:
            return nearest
        followed.add(waiting[0])


@given(st.sampled_from([5, 64, 700]), st.integers(1, 20), st.integers(1, 40), seeds)
def test_a_walk_keeps_the_nearest_that_it_meets(dimensions, width, kept, seed):
    sketches, distances = random_sketches(np.random.default_rng(seed), dimensions)
    sketches.factors[::7], distances[:, ::7] = np.nan, np.inf
    squares = np.sum((sketches.values * sketches.factors[:, :1]) ** 2, axis=1)
    sketches = sketches._make(map(readonly, sketches))
    slots = np.array([9, 3, 3, 50], np.int32)
    for own, found in zip(slots, nearest_slots(sketches, squares, slots, width, kept), strict=True):
        expected = (naive_walk(sketches.lists, distances[own], own, width) + [own] * kept)[:kept]
        np.testing.assert_allclose(distances[own, found], distances[own, expected], rtol=1e-4)


@given(sizes, seeds)
def test_a_wide_walk_finds_the_nearest(dimensions, seed):
    sketches, distances = random_sketches(np.random.default_rng(seed), dimensions)
    sketches.lists[:, 4] = (EVERY + 1) % COUNT  # so that every slot can be reached
    squares, slots = squared_lengths(sketches, EVERY), EVERY[5:].astype(np.int32)
    found = nearest_slots(sketches._make(map(readonly, sketches)), squares, slots, COUNT, COUNT)
    assert (np.sort(found) == EVERY).all() and (found[:, -1] == EVERY[5:]).all()
    ranked = np.take_along_axis(distances[5:], found[:, :-1], axis=1)
    np.testing.assert_allclose(ranked, np.sort(distances[5:])[:, 1:], rtol=1e-4, atol=1e-4)


@given(sizes, st.integers(1, 12), st.sampled_from([1.0, 1.3]), seeds)
def test_prune(dimensions, most, relax, seed):
    rng = np.random.default_rng(seed)
    sketches, distances = random_sketches(rng, dimensions)
    sketches.factors[7] = np.nan
    candidates = rng.integers(COUNT, size=(6, 30), dtype=np.int32)
    for own, row in enumerate(prune(sketches, EVERY[:6], candidates, most, relax)):
        taken = []
        for slot in sorted(
            set(candidates[own].tolist()) - {own, 7}, key=distances[own].__getitem__
        ):
            if all(relax * distances[other, slot] >= distances[own, slot] for other in taken):
                taken.append(slot)
        assert others(row, own) == taken[:most]


@given(st.integers(0, 20), seeds)
def test_link_all_keeps_the_forward_links_and_leads_back(inward, seed):
    nearest = random_sketches(np.random.default_rng(seed), 2, 12)[0].lists[:, :12].copy()
    lists = np.empty((len(nearest), DEGREE), np.int32)
    link_all(nearest, nearest, 3, inward, lists)
    for own, row in enumerate(lists):
        row = others(row, own)
        assert row[:3] == nearest[own, :3].tolist() and len(set(row)) == len(row)
        assert all(own in nearest[other] for other in row[3:])
        assert all(own in lists[other] for other in row[:3])
        assert np.sum(lists == own) - (DEGREE - len(row)) >= min(inward, 12)


def test_a_new_slot_can_be_reached_even_from_full_lists():
    for links, expected in (4, [5, 6]), (DEGREE, [5]):
        sketches, _ = random_sketches(np.random.default_rng(0), 2, links)
        sketches.lists[sketches.lists == 0] = 1
        link_new(sketches, np.array([0]), np.array([[5, 6, 0]], np.int32))
        assert others(sketches.lists[0], 0) == [5, 6]
        assert [slot for slot in (5, 6) if 0 in sketches.lists[slot]] == expected


def test_the_neighbours_of_an_emptied_slot_are_joined():
    sketches, _ = random_sketches(np.random.default_rng(0), 2, 0)
    sketches.lists[0, :3], sketches.lists[1, :2], sketches.lists[2, 0] = [1, 2, 3], [0, 2], 0
    sketches.factors[0] = np.nan
    bridge(sketches, np.array([0]))
    assert [others(sketches.lists[slot], slot) for slot in (1, 2, 3)] == [[3, 2], [1], []]
