import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.search.ordering import select
from alsh.kernels.search.shortlist import raise_cutoff
from alsh.kernels.search.workspace import Query, Shortlist
from tests.kernels.naive import alone, assigned, seeds, spare


@given(st.integers(0, 100), st.sampled_from([-np.inf, -1.0, 0.0, 9.0]), st.booleans(), seeds)
def test_select_keeps_what_reaches_the_floor_nearly_in_order(count, floor, tied, seed):
    values = np.random.default_rng(seed).standard_normal(count + 16, np.float32) * (not tied)
    order, scratch = np.empty(count + 1, np.int32), np.empty(2 * count + 16, np.int32)
    order = order[: alone(select)(values, count, floor, order, scratch)]
    assert sorted(order) == list(np.flatnonzero(values[:count] >= floor))
    if len(order):
        rises = values[order] - np.minimum.accumulate(values[order])
        assert rises.max() <= np.ptp(values[order]) / 10


@given(st.integers(1, 500), st.integers(1, 100), st.sampled_from([-np.inf, 0.5]), seeds)
def test_a_cutoff_rises_nearly_to_the_last_of_the_best_floors(size, depth, before, seed):
    rng = np.random.default_rng(seed)
    floors = rng.standard_normal(size, np.float32)
    ceilings, slots = floors + rng.random(size, np.float32), np.arange(size)
    shortlist = Shortlist(spare(floors), spare(ceilings), *[spare(slots, "i4")] * 2, size, size)
    query = Query(floors, np.zeros(0, np.int16), cutoff=before)
    alone(raise_cutoff)(shortlist, depth, query)
    cutoff, kept = assigned(query).cutoff, shortlist.slots[: assigned(shortlist).size]
    if np.sum(floors >= before) < depth:
        assert cutoff == before and len(kept) == size
    else:
        assert before <= cutoff and depth <= np.sum(floors >= cutoff) <= 1.25 * depth
        assert set(slots[ceilings >= cutoff]) <= set(kept)
        assert ceilings[kept].min() >= floors[floors < cutoff].max(initial=-np.inf)
    assert (shortlist.floors[: len(kept)] == floors[kept]).all()
    assert (shortlist.ceilings[: len(kept)] == ceilings[kept]).all()
