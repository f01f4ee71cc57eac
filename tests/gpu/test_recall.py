"""The named recall, through the scan of a calibrated copy and of a certified one."""

from contextlib import nullcontext
from functools import cache

import numpy as np
import pytest
import torch

import alsh
from alsh.gpu import device, kernels, rounds
from alsh.index.data.blocks import MISFIT
from alsh.synthetic import synthetic_workload
from tests.gpu.helpers import DEVICE, in_bulk, scanning, tensor, unusual_defaults
from tests.index.helpers import assert_same, goodness, recall_of, topic, walking

WORKLOAD = synthetic_workload(7000, 24, queries=300, sample=800)
ITEMS, QUERIES = WORKLOAD.items, WORKLOAD.queries
SAMPLED, UNSAMPLED = ("ip", "float32", True, False), ("l2", "int8", False, False)
CERTIFIED = [("ip", "int8", True, True), ("cosine", "float16", False, True)]
CERTIFIED += [("l2", "float32", False, True)]


@cache
def copied(metric, store, sampled, certified):
    """An index, its copy, and every query's true scores."""
    sample = WORKLOAD.sample if sampled else None
    with nullcontext() if sampled or certified else walking():  # its cells are then in groups
        index = alsh.Index.build(
            ITEMS, queries=sample, metric=metric, store=store, certified=certified
        )
    with in_bulk(), unusual_defaults():
        return index, index.to(DEVICE), goodness(index.get(index.ids), QUERIES, metric)


def search(copy, *arguments, **options):
    with in_bulk(), scanning():
        return copy.search(*arguments, **options)


@pytest.mark.parametrize("kind", [SAMPLED, UNSAMPLED, *CERTIFIED], ids=str)
def test_the_named_recall_holds_and_scores_are_true(kind):
    _, copy, good = copied(*kind)
    for k, recall in (10, 0.8), (10, 0.95), (10, 0.99), (1, 0.9), (100, 0.95), (1024, 0.9):
        count = 300 if k <= 10 else 30
        scores, ids = search(copy, QUERIES[:count], k, recall=recall)
        assert recall_of(ids, good[:count]) >= recall, (k, recall)
        true = np.take_along_axis(good[:count], ids, 1)
        np.testing.assert_allclose(-scores if kind[0] == "l2" else scores, true, rtol=2e-7)
        assert (np.diff(true) <= 1e-6 * np.abs(true[:, 1:])).all()


@pytest.mark.parametrize("kind", [SAMPLED, CERTIFIED[0]], ids=str)
def test_a_lower_recall_scores_fewer_rows(kind, monkeypatch):
    copy, counts, offer = copied(*kind)[1], [], rounds.offer
    monkeypatch.setattr(rounds, "offer", lambda *a: counts.append(offer(*a)) or counts[-1])
    scored = []
    for recall in 0.7, 0.999:
        search(copy, QUERIES, recall=recall)
        scored.append(int(torch.cat(counts).sum()) / len(QUERIES))
        counts.clear()
    assert scored[0] < scored[1] < len(ITEMS) / 10


@pytest.mark.parametrize("kind", [SAMPLED, UNSAMPLED, CERTIFIED[1]], ids=str)
def test_the_recall_holds_under_filters(kind):
    _, copy, good = copied(*kind)
    random, liking = np.random.default_rng(0).random(len(ITEMS)), good.mean(axis=0)
    for allowed in random < 0.5, random < 0.03, liking < np.quantile(liking, 0.3):
        ids = search(copy, QUERIES, allow=np.flatnonzero(allowed))[1]
        assert recall_of(ids, np.where(allowed, good, -np.inf)) >= 0.95
    ids = search(copy, QUERIES[:3], 5, allow=[7, 4000, 10**9])[1]
    assert np.sort(ids).tolist() == [[-1, -1, -1, 7, 4000]] * 3


@pytest.mark.parametrize("kind", [SAMPLED, UNSAMPLED], ids=str)
def test_neighbors(kind):
    index, copy, _ = copied(*kind)
    wanted, items = np.arange(0, len(ITEMS), 23), index.get(index.ids)
    good = goodness(items, items[wanted], index.metric)
    good[np.arange(len(wanted)), wanted] = -np.inf
    with in_bulk(), scanning():
        assert recall_of(copy.neighbors(ids=wanted)[1], good) >= 0.95


@pytest.mark.parametrize("kind", [SAMPLED, CERTIFIED[2]], ids=str)
def test_the_kernels_search_tensors_without_the_host_or_the_defaults(kind, monkeypatch):
    copy, queries, allow = copied(*kind)[1], tensor(QUERIES[:3]), tensor(np.arange(3000))
    expected = search(copy, QUERIES[:3], recall=0.8, allow=np.arange(3000))
    with scanning(), unusual_defaults(), monkeypatch.context() as patch:
        for name in "cpu", "numpy", "tolist":
            patch.setattr(torch.Tensor, name, lambda *_: pytest.fail("a tensor went to the host"))
        scores, ids = copy.search(queries, recall=0.8, allow=allow)
    assert scores.device == ids.device == queries.device
    assert_same((scores.cpu().numpy(), ids.cpu().numpy()), expected)


def test_a_query_with_a_low_lead_is_held_to_the_limit_of_unlike_ones():
    copy = copied(*SAMPLED)[1]
    items, codes, calibration = copy._items, copy._codes, copy._calibration
    setting = calibration.setting(10, 0.95)._replace(limit=1e9, unlike_limit=-1e3)
    asked = items.prepared(tensor(QUERIES[:20])), tensor(np.zeros((20, 0), np.int64))
    for low_lead, some_stop_at_once in (-100, True), (100, False):
        effort = calibration.effort(10, setting._replace(low_lead=low_lead))
        with in_bulk():
            taken = list(rounds.rounds(items, codes, codes.everything, effort, *asked))
        assert (len(taken[-1].numbers) < 20 or len(taken) == 1) == some_stop_at_once


def test_a_batch_that_does_not_fit_is_cut(monkeypatch):
    copy = copied(*SAMPLED)[1]
    expected, room = search(copy, QUERIES[:50]), 7
    with in_bulk(), scanning(), monkeypatch.context() as patch:
        scan = kernels.scan

        def cramped(*arguments):
            if len(arguments[-1]) > room:
                raise torch.OutOfMemoryError
            return scan(*arguments)

        patch.setattr(kernels, "scan", cramped)
        assert_same(copy.search(QUERIES[:50]), expected)
        room = 0
        with pytest.raises(MemoryError, match="too little free memory for this search"):
            copy.search(QUERIES[:50])
        room = 1
        patch.setattr(device, "WORKING_BYTES", 1)
        assert_same(copy.search(QUERIES[:3]), [one[:3] for one in expected])


def test_a_certified_copy_drops_nothing_among_many_ties(monkeypatch):
    monkeypatch.setattr(rounds, "_MAX_VISITS", 3)
    items = ITEMS[:5000].copy()
    items[::2] = 3 * QUERIES[0]
    ids = np.random.default_rng(0).permutation(5000)
    copy = alsh.Index.build(items, ids=ids, certified=True).to(DEVICE)
    found = search(copy, np.array([QUERIES[0], 0 * QUERIES[0]]), 20, recall=1 - 1e-9)[1]
    assert found.tolist() == [sorted(ids[::2])[:20], list(range(20))]


@pytest.mark.parametrize("kind", CERTIFIED, ids=str)
def test_certified_ceilings_fail_no_more_often_than_the_proof_allows(kind):
    index, copy, good = copied(*kind)
    codes, proven, queries = copy._codes, index._state.calibration, tensor(QUERIES[:40])
    rows, every = codes.everything.rows, torch.arange(codes.count, device=DEVICE).repeat(40, 1)
    used = rows.flatten() >= 0
    true = tensor(good[:40])[:, rows.flatten()[used].long()]
    for recall in 0.5, 0.9, 0.999:
        effort = proven.effort(10, proven.setting(10, recall))
        asked = codes.project(copy._items.prepared(queries), codes.everything, effort)
        bases = codes.scan_bases(asked, every, torch.full_like(asked.radius, -torch.inf))
        arrays = codes.planes, codes.scales, codes.errors, rows, asked.weights, asked.terms
        with in_bulk():
            ceilings = kernels.scan(*arrays, every, bases)[:, used]
        assert (asked.shift + asked.factor * ceilings < true).double().mean() <= 1 - recall
    bounds = (asked.bases + asked.radius * codes.radii).repeat_interleave(256, 1)[:, used]
    assert (asked.shift + asked.factor * bounds >= true).all()


def test_misfits_and_pending_writes_are_found():
    old, new = topic(0, 4500, 48), topic(1, 60, 48)
    index = alsh.Index.build(old, metric="cosine")
    index.add(new[:30])
    index.remove(np.arange(100))
    with in_bulk():
        copy = index.to(DEVICE)
    assert (copy._codes.errors >= MISFIT).any(), "the case has no misfit"
    good = goodness(np.vstack([old, new[:30]]), np.vstack([new[30:], old[:100]]), "cosine")
    good[:, :100] = -np.inf
    assert recall_of(search(copy, new[30:], 5, recall=0.95)[1], good[:30]) >= 0.95
    assert recall_of(search(copy, old[:100])[1], good[30:]) >= 0.95
