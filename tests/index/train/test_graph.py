"""An index with groups, sketches and neighbour lists; and one of wide vectors."""

import copy
import pickle
from functools import cache

import numpy as np
import pytest

import alsh
from alsh.index.search.efforts import Setting
from alsh.index.search.exclusions import NO_EXCLUSIONS
from alsh.index.search.scan import Scan
from alsh.index.train.finish import Extras
from alsh.support.checks import METRICS
from alsh.support.metrics import unit_rows
from tests.index.helpers import assert_same, gaussian, goodness, recall_of, scanned, walking

ITEMS, MORE, QUERIES = np.split(unit_rows(gaussian(21_500, 20)), [18_000, 21_000])


@cache
def _linked(metric, threads=1):
    with walking():
        return alsh.Index.build(ITEMS, metric=metric, bits=64, threads=threads)


def recall_now(index, **options):
    ids, found = index.ids, scanned(index.search, QUERIES, **options)[1]
    assert np.isin(found, ids).all()
    return recall_of(np.searchsorted(ids, found), goodness(index.get(ids), QUERIES, index.metric))


def walk_alone(index, queries, k=10):
    """The ids that a wide walk finds from a single block."""
    scanner, effort = index._state.scanner, Setting.uniform(2, 0, 1, 100).effort(k, 10)
    return Scan(scanner.layout, effort).run(queries, scanner.admitted(), NO_EXCLUSIONS, 1)[1]


def test_lists_are_built_only_where_answers_are_each_others_neighbours():
    lengths = np.random.default_rng(0).lognormal(size=(len(ITEMS), 1))
    for items, lists in (ITEMS[:, :12], True), (ITEMS * lengths, False):
        index = alsh.Index.build(unit_rows(items) if lists else items, bits=32)
        assert Extras.of(index._state.scanner.blocks) == (lists, lists)


@pytest.mark.parametrize("metric", METRICS)
def test_the_recall_is_delivered(metric):
    for k, recall in (1, 0.9), (10, 0.8), (10, 0.98), (60, 0.9):
        assert recall_now(_linked(metric), k=k, recall=recall) >= recall - 0.015, (k, recall)
    assert recall_of(walk_alone(_linked(metric), QUERIES), goodness(ITEMS, QUERIES, metric)) > 0.97


def test_a_seed_gives_the_same_lists_whatever_the_threads():
    assert pickle.dumps(_linked("ip")) == pickle.dumps(_linked("ip", 3))


def test_lists_stay_right_through_changes_and_saving(tmp_path):
    index = copy.copy(_linked("l2"))
    index.remove(range(0, 18_000, 24))
    index.add(MORE[:1200])
    index.wait()
    added = np.concatenate([index.add(vector) for vector in MORE[2000:2050]])
    index.update(MORE[2100:2200], ids=range(1, 1200, 12))
    index.save(tmp_path / "index")
    for one in index, alsh.Index.load(tmp_path / "index", mmap=True):
        assert_same(one.search(QUERIES), index.search(QUERIES))
        assert recall_now(one) >= 0.95 - 0.015
        found, good = walk_alone(one, QUERIES), goodness(one.get(one.ids), QUERIES, "l2")
        assert np.isin(found, one.ids).all()
        assert recall_of(np.searchsorted(one.ids, found), good) > 0.97
        assert np.mean(walk_alone(one, MORE[2000:2050], 1).ravel() == added) > 0.95
    index.remove(range(2, 18_000, 12))  # which packs the blocks, and finds the lists again
    index.wait()
    assert index._state.drift.unchecked == 0 and Extras.of(index._state.scanner.blocks).lists
    assert recall_now(index) >= 0.95 - 0.015


def test_a_walk_returns_nothing_that_a_filter_bars():
    index, good = _linked("ip"), goodness(ITEMS, QUERIES)
    best = np.argpartition(-good, 5)[:, :5]
    np.put_along_axis(good, best, -np.inf, axis=1)
    assert recall_of(scanned(index.search, QUERIES, exclude=best)[1], good) >= 0.95 - 0.015
    good[:, 1::2] = -np.inf
    found = scanned(index.search, QUERIES, exclude=best, allow=range(0, 18_000, 2))[1]
    assert recall_of(found, good) >= 0.95 - 0.015


@pytest.mark.parametrize("share", [0.97, 0.5, 0.2])
def test_a_walk_under_a_random_filter_gets_its_recall_and_not_far_more(share):
    index, good = _linked("ip"), goodness(ITEMS, QUERIES)
    barred = np.random.default_rng(0).random(len(ITEMS)) > share
    good[:, barred], allowed = -np.inf, index.filter(np.flatnonzero(~barred))
    for recall in 0.8, 0.95:
        found = scanned(index.search, QUERIES, recall=recall, allow=allowed)[1]
        assert recall - 0.015 <= recall_of(found, good) < recall + 0.6 * (1 - recall)


@pytest.mark.parametrize(("metric", "store"), [("cosine", "float32"), ("l2", "float16")])
def test_wide_vectors_are_coded_in_a_subspace_and_scored_whole(metric, store):
    rows = gaussian(5400, 40) @ gaussian(40, 700, seed=1) + gaussian(5400, 700, seed=2)
    index, queries = alsh.Index.build(rows[:4900], metric=metric, store=store), rows[5000:]
    index.add(rows[4900:5000])
    index = pickle.loads(pickle.dumps(index))
    assert index._state.scanner.model.quantizer.subspace.rank == 256
    (scores, ids), good = index.search(queries), goodness(index.get(range(5000)), queries, metric)
    assert 0.95 - 0.015 <= recall_of(ids, good) < 1
    np.testing.assert_allclose(np.abs(scores), np.abs(np.take_along_axis(good, ids, 1)), rtol=1e-4)


def test_one_query_a_call_is_answered_as_in_a_batch_and_checked_as_ever():
    index = copy.copy(_linked("cosine"))
    whole, query = index.search(QUERIES, recall=0.8), QUERIES[3]
    for given in query, query, query.astype("f8"), query.astype(">f4"), np.repeat(query, 2)[::2]:
        assert_same(index.search(given, recall=0.8), [part[3] for part in whole])
    assert_same(index.search(query[None], recall=0.8), [part[3:4] for part in whole])
    for bad, error, message in (
        (
            {"queries": np.append(query[1:], np.float32("nan"))},
            ValueError,
            "nan in row 0, column 19",
        ),
        ({"queries": 1e300 * query.astype("f8")}, ValueError, "expected finite"),
        ({"queries": 1e20 * query}, ValueError, "at most 1e"),
        ({"queries": query[1:]}, ValueError, "width 19"),
        ({"queries": query, "k": 10.0}, TypeError, "k is 10.0"),
        ({"queries": query, "threads": 0}, ValueError, "threads is 0"),
    ):
        with pytest.raises(error, match=message):
            index.search(recall=0.8, **bad)
    index.remove(whole[1][3, 0])
    assert index.search(query, recall=0.8)[1][0] == whole[1][3, 1]


def test_a_wide_vector_s_code_does_not_lose_what_lies_outside_the_subspace():
    """A query that equals its residual would otherwise score it by the inside alone."""
    state = alsh.Index.build(gaussian(4200, 600), metric="cosine")._state
    (quantizer, router, *_), rows = state.scanner.model, np.arange(300)
    assert quantizer.subspace.rank < 300
    cells, codes, scales, _ = state.scanner.blocks.encoded(rows)
    residuals = quantizer.residuals(state.table.store.read(rows), router.centres, cells)[1]
    estimates = scales * np.sum(quantizer.decode(codes) * residuals, axis=1)
    inside = np.sum(quantizer.subspace.reduce(residuals) ** 2, axis=1)
    assert np.median(estimates / inside) > 1.25
    assert np.median(estimates / np.sum(residuals**2, axis=1)) < 1.1
