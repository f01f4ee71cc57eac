"""The named recall on data as it comes: with copies, with topics that come and go, and filtered."""

import copy
from functools import cache

import numpy as np
import pytest

import alsh
from alsh.support.checks import METRICS
from alsh.support.metrics import unit_rows
from bench.profile import traced
from tests.index.helpers import (
    assert_same,
    counting_scans,
    gaussian,
    goodness,
    recall_of,
    scanned,
    scanning,
    topic,
)
from tests.support.fuzzing import join, split

SLACK, QUERIES = 0.015, 400
COMMON, OTHER, RARE, NEW = range(4)
SIZES = {COMMON: 6000, OTHER: 2000, RARE: 150}


class Store:
    """An index beside its items, the topic of each, and which of them it holds."""

    def __init__(self, metric, copies):
        self.topics = np.repeat([*SIZES], [*SIZES.values()])
        self.items = np.vstack(
            [topic(seed, size + QUERIES)[QUERIES:] for seed, size in SIZES.items()]
        )
        if copies:
            half = np.arange(len(self.items)) // 2 * 2
            self.items = self.items[half]
        self.held = np.ones(len(self.items), bool)
        self.index = alsh.Index.build(self.items, metric=metric)

    def add(self, vectors, topics):
        self.index.add(vectors)
        self.items, self.topics = np.vstack([self.items, vectors]), np.append(self.topics, topics)
        self.held = np.append(self.held, np.ones(len(vectors), bool))

    def remove(self, gone):
        self.index.remove(np.flatnonzero(gone & self.held))
        self.held &= ~gone


@cache
def built(metric, copies):
    return Store(metric, copies)


def add_a_topic(store, rng):
    vectors = topic(NEW, QUERIES + rng.choice([60, 300, 1200]))[QUERIES:]
    store.add(vectors, [NEW] * len(vectors))
    return NEW


def add_copies(store, rng):
    rows = np.repeat(rng.permutation(np.flatnonzero(store.held))[:150], 5)
    store.add(store.items[rows], store.topics[rows])
    return rng.choice([COMMON, RARE])


def delete_a_topic(store, rng):
    store.remove(store.topics == (gone := rng.choice([OTHER, RARE])))
    return gone


def remove_at_random(store, rng):
    store.remove(rng.random(len(store.held)) < rng.choice([0.05, 0.2]))
    return rng.choice([COMMON, RARE])


def some_filter(store, rng, asked):
    """None, a random share, or all but the topic that is asked for."""
    draws = rng.random(len(store.held))
    return [None, draws < 0.6, store.topics != asked][rng.integers(3 - (asked == COMMON))]


def queries_of(name):
    """Points of a topic that are none of its items."""
    return topic(name, QUERIES + SIZES.get(name, 0))[:QUERIES]


@pytest.mark.parametrize("seed", range(8))
def test_the_recall_holds_through_any_life(seed):
    rng = np.random.default_rng(seed)
    store = copy.deepcopy(built(METRICS[seed % 3], seed % 4 == 3))
    changes = add_a_topic, add_copies, delete_a_topic, remove_at_random
    checks = []

    def check(asked, event):
        queries, allowed = queries_of(asked), some_filter(store, rng, asked)
        k, recall = rng.choice([1, 10, 30]).item(), rng.choice([0.8, 0.9, 0.95]).item()
        allow = None if allowed is None else np.flatnonzero(allowed)
        with counting_scans() as scans:
            found = store.index.search(queries, k, recall=recall, allow=allow)[1]
        good = goodness(store.items, queries, store.index.metric)
        good[:, ~store.held if allowed is None else ~(store.held & allowed)] = -np.inf
        assert recall_of(found, good) >= recall - SLACK, (event, asked, k, recall, allow is None)
        checks.append(bool(scans))

    check(RARE, "built")
    for change in rng.permutation(changes)[:3]:
        asked = change(store, rng)
        store.index.wait()
        check(asked, change.__name__)
    assert sum(checks) >= 3, "the searches were exact"


@pytest.mark.parametrize("metric", METRICS)
def test_the_strays_in_a_deleted_topic_s_cells_do_not_end_a_search(metric):
    store, queries = copy.deepcopy(built(metric, False)), queries_of(OTHER)
    store.remove(store.topics == OTHER)
    store.index.wait()
    good = np.where(store.held, goodness(store.items, queries, metric), -np.inf)
    for k in 1, 10, 100:
        assert recall_of(scanned(store.index.search, queries, k, recall=0.9)[1], good) >= 0.9


@pytest.mark.parametrize("count", [40, 1000], ids=["kept as misfits", "taken in by a refit"])
def test_a_new_topic_is_found_alone_as_in_any_batch(count):
    store = copy.deepcopy(built("cosine", False))
    store.add(topic(NEW, QUERIES + count)[QUERIES:], [NEW] * count)
    store.index.wait()
    assert bool(store.index._state.misfits) == (count == 40)
    queries = np.vstack([queries_of(NEW)[:100], queries_of(COMMON)[:30]])
    with counting_scans() as scans:
        whole = store.index.search(queries, threads=1)
        assert_same(store.index.search(queries, threads=3), whole)
        for number, query in enumerate(queries):
            assert_same(store.index.search(query), [part[number] for part in whole])
    assert len(scans) == 2 + len(queries)
    assert recall_of(whole[1][:100], goodness(store.items, queries[:100], "cosine")) >= 0.95 - SLACK


@pytest.mark.parametrize("count", [300, 1600])
def test_a_file_of_version_2_finds_a_topic_that_its_code_never_saw(tmp_path, monkeypatch, count):
    """That version had no misfits, so its files hold such items with no mark and no refit."""
    store, path = copy.deepcopy(built("cosine", False)), tmp_path / "index"
    with monkeypatch.context() as patch:
        patch.setattr("alsh.index.write.changes._MISFITS_A_ROOT", np.inf)
        store.add(topic(NEW, QUERIES + count)[QUERIES:], [NEW] * count)
        store.index.save(path)
    path.write_bytes(join(*split(path.read_bytes()), version=2))
    index = alsh.Index.load(path, mmap=True)
    for queries in map(queries_of, (NEW, COMMON)):
        found = scanned(index.search, queries)[1]
        assert recall_of(found, goodness(store.items, queries, "cosine")) >= 0.95 - SLACK


def test_a_topic_that_crowds_old_cells_gets_its_recall():
    """It lies in the directions of the fit, so it has no misfits, and is too small for a repack."""
    rng, scales = np.random.default_rng(0), np.geomspace(0.3, 2, 24)
    centres, new = rng.standard_normal((40, 24)), 1.5 * rng.standard_normal(24)
    old = rng.choice(centres, 20_000) + rng.standard_normal((20_000, 24))
    sample = rng.choice(centres, 2000) + rng.standard_normal((2000, 24))
    added, queries = new + rng.standard_normal((2, 2000, 24))
    index = alsh.Index.build(old * scales, queries=sample * scales, metric="l2")
    index.add(added * scales)
    index.wait()
    assert index._state.drift.unchecked and index._state.scanner.layout.routes.crowded
    good = goodness(np.vstack([old, added]) * scales, queries[:QUERIES] * scales, "l2")
    for k, recall in (1, 0.9), (10, 0.8), (10, 0.95):
        found = scanned(index.search, queries[:QUERIES] * scales, k, recall=recall)[1]
        assert recall_of(found, good) >= recall - SLACK


@pytest.mark.parametrize("metric", METRICS)
def test_a_query_among_thousands_of_its_copies_scores_few_of_them(metric):
    items = unit_rows(topic(COMMON, 12_000, 200))
    items[:4000] = items[0]
    index = alsh.Index.build(items, metric=metric)
    assert index._state.scanner.layout.codes.misfit_count < 50  # which every search would score
    with scanning():
        assert (index.search(items[0], recall=0.99)[1] < 4000).all()
        assert traced(index, items[:1], 10, 0.99)[1][-1] < 2000


def test_a_longer_item_beats_the_copies_among_unit_vectors():
    items = unit_rows(gaussian(12_000, 32))
    items[:4000] = items[0]
    index = alsh.Index.build(items)
    index.add(unit_rows(items[:1] + 0.2 * gaussian(1, 32, seed=1)) * 1.6, ids=[10**6])
    index.wait()
    assert index._state.scanner.layout.codes.misfit_count
    assert scanned(index.search, items[0], recall=0.5)[1][0] == 10**6
