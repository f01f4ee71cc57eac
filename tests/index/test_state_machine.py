"""Any sequence of calls, against a dictionary and brute force."""

import pickle
import tempfile
from contextlib import nullcontext
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import alsh
from alsh.index.search.efforts import Calibration, Setting
from tests.index.helpers import goodness, scanning, walking

START, DIMENSIONS = 280, 3  # a little over one block
THOROUGH = Setting.uniform(slack=1e4, limit=0, blocks=np.inf, width=20)
seeds = st.integers(0, 999).map(np.random.default_rng)
sizes = st.sampled_from([1, 2, 7, 0, 30, 150, 400])


def draw(rng, count):
    """Small whole numbers, so that scores are exact in any precision and ties are common."""
    return rng.integers(-9, 10, (count, DIMENSIONS)).astype(np.float32)


@cache
def first_index(metric, store, walks):
    rng = np.random.default_rng(0)
    items = draw(rng, START)
    index = alsh.Index.build(items, queries=draw(rng, 40), metric=metric, store=store, bits=24)
    return pickle.dumps(index), items


class Machine(RuleBasedStateMachine):
    def __init__(self, metric, store, walks, folder):
        super().__init__()
        pickled, items = first_index(metric, store, walks)
        self.index, self.model = pickle.loads(pickled), dict(enumerate(items))
        self.path, self.gone, self.next_id = Path(folder) / "index", [], START
        self.even = self.index.filter(range(0, 4 * START, 2))

    def some_ids(self, rng, count):
        return rng.permutation(np.array(sorted(self.model), np.int64))[:count]

    @rule(rng=seeds, count=sizes, source=st.sampled_from(["default", "new", "removed"]))
    def add(self, rng, count, source):
        ids = self.next_id + np.arange(count)
        if source != "default":
            pool = self.gone if source == "removed" else rng.integers(2**62, size=count).tolist()
            ids = rng.permutation(np.array(sorted(set(pool) - set(self.model)), np.int64))[:count]
        vectors = draw(rng, len(ids))
        added = self.index.add(vectors, ids=None if source == "default" else ids)
        assert added.tolist() == ids.tolist()
        self.model.update(zip(ids.tolist(), vectors, strict=True))
        self.next_id = max(self.next_id, ids.max(initial=-1) + 1)

    @rule(rng=seeds, count=sizes)
    def update(self, rng, count):
        ids = self.some_ids(rng, count)
        vectors = draw(rng, len(ids))
        self.index.update(vectors, ids=ids)
        self.model.update(zip(ids.tolist(), vectors, strict=True))

    @rule(rng=seeds, count=sizes)
    def remove(self, rng, count):
        ids = self.some_ids(rng, count).tolist()
        self.index.remove(ids)
        self.gone += ids
        for id in ids:
            del self.model[id]

    @rule(rng=seeds, count=sizes)
    def upsert_and_remove_what_is_there(self, rng, count):
        ids, gone = (rng.permutation(2 * START)[:size] for size in (count, count // 2))
        vectors = draw(rng, count)
        self.index.upsert(vectors, ids=ids)
        self.index.remove(gone, missing_ok=True)
        self.model.update(zip(ids.tolist(), vectors, strict=True))
        self.gone += [id for id in gone.tolist() if self.model.pop(id, None) is not None]
        self.next_id = max(self.next_id, ids.max(initial=-1) + 1)

    @rule()
    def wait(self):
        self.index.wait()

    @rule(mmap=st.booleans())
    def save_and_load(self, mmap):
        self.index.save(self.path)
        self.index = alsh.Index.load(self.path, mmap=mmap)

    @rule(rng=seeds, k=st.sampled_from([1, 10, 300]), allowed=sizes, per_query=st.booleans())
    def search_with_filters(self, rng, k, allowed, per_query):
        allow = [*self.some_ids(rng, allowed), *self.gone[:3]] if allowed else None
        lists = [[*self.some_ids(rng, rng.choice([0, 5, 200])), *self.gone[-1:]] for _ in range(13)]
        if not per_query:
            lists = lists[:1] * 13
        admitted = set(self.model) & set(allow or self.model)
        options = {"allow": allow, "exclude": lists if per_query else lists[0]}
        self.check(draw(rng, 13), k, [admitted - set(barred) for barred in lists], **options)

    @invariant()
    def holds_what_the_model_holds(self):
        ids = sorted(self.model)
        assert self.index.ids.tolist() == ids and len(self.index) == len(ids)
        assert all((id in self.index) == (id in self.model) for id in ids[:9] + self.gone[-9:])
        if self.index.store:
            assert self.index.get(ids).tolist() == [self.model[id].tolist() for id in ids]
        self.check(draw(np.random.default_rng(len(ids)), 2), len(ids) + 1, [set(ids)] * 2)
        self.check(draw(np.random.default_rng(len(ids)), 2), 5, [set(ids)] * 2)
        even = set(ids) & set(self.even.ids.tolist())
        queries = draw(np.random.default_rng(len(ids)), 2)
        self.check(queries, 5, [even, set(ids)], allow=[self.even, None])
        self.check(queries[:1], 5, [set(ids) - even], exclude=self.even)

    def teardown(self):
        self.index.wait()

    def check(self, queries, k, eligible, **options):
        """Any search returns as many eligible ids as it can. A thorough one returns the best."""
        index = self.index
        found = index.search(queries, k, recall=0.3, **options)[1]
        for row, ids in zip(found.tolist(), eligible, strict=True):
            count = min(k, len(ids))
            assert len(set(row[:count]) & ids) == count and set(row[count:]) <= {-1}
        if not index.store:
            return
        exact = index.search(queries, k, recall=1.0, **options)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Calibration, "setting", lambda *_: THOROUGH)
            thorough = index.search(queries, k, recall=0.31, **options)  # a plan of its own
        for number, ids in enumerate(map(sorted, eligible)):
            vectors = np.reshape([self.model[id] for id in ids], (-1, DIMENSIONS))
            good = goodness(vectors, queries[number, None], index.metric)[0]
            best = np.argsort(-good, kind="stable")[:k]
            for scores, found in exact, thorough:
                assert found[number, : len(best)].tolist() == [ids[row] for row in best]
                signed = -scores if index.metric == "l2" else scores
                assert signed[number, : len(best)].tolist() == good[best].tolist()


@pytest.mark.filterwarnings("ignore:.*store=None", "error::RuntimeWarning")
@pytest.mark.parametrize(
    ("metric", "store", "walks"),
    [
        ("ip", "float32", False),
        ("l2", "float16", False),
        ("ip", "int8", False),
        ("ip", None, False),
        ("l2", "float32", True),
    ],
)
def test_the_index_follows_the_model(metric, store, walks):
    layout = walking() if walks else nullcontext()
    with layout, scanning(fewest=128) as scans, tempfile.TemporaryDirectory() as folder:
        run_state_machine_as_test(
            lambda: Machine(metric, store, walks, folder),
            settings=settings(max_examples=8, stateful_step_count=20),
        )
    assert len(scans) > 100
