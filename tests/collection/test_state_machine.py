"""A collection, and a reader of it, behave as a dict does through any calls and reopenings."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import alsh
from tests.collection.naive import matches

IDS = st.sampled_from(["a", "A", "7", "007", "é 表", "x\0y", "x", "'; DROP TABLE items; --"])
KEYS = st.sampled_from(["n", 'a.b"[0]\0{key}'])
ORDERED = st.sampled_from(
    [-1, 1, 1.0, 2.5, 2**53 + 1, 2.0**53, "", "1", "b", "b\0", "表", "b" * 128]
)
SCALARS = ORDERED | st.sampled_from([None, True, False, "true", "b" * 129, "b" * 130])
METADATA = st.dictionaries(KEYS, SCALARS | st.lists(SCALARS, max_size=2) | st.just({"n": 1}))
VECTORS = st.lists(st.integers(-3, 3), min_size=3, max_size=3)
OPERATORS = st.one_of(
    st.dictionaries(
        st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), ORDERED, min_size=1, max_size=2
    ),
    st.dictionaries(st.sampled_from(["$eq", "$ne"]), SCALARS, min_size=1),
    st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(SCALARS, max_size=3), min_size=1),
)
WHERE = st.recursive(
    st.dictionaries(KEYS, SCALARS | OPERATORS | st.fixed_dictionaries({"$not": OPERATORS})),
    lambda inner: (
        st.fixed_dictionaries({"$not": inner})
        | st.dictionaries(st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=2))
    ),
    max_leaves=3,
)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        self.writer = alsh.Collection.open(self.folder, metric="ip")
        self.reader = alsh.Collection.open(self.folder, read_only=True)
        self.model, self.asked, self.held = {}, [None], []

    def teardown(self):
        self.reader.close()
        self.writer.close()
        shutil.rmtree(self.folder)
        for hits, metadata in self.held:
            assert json.dumps(hits.metadata) == metadata

    @rule(items=st.dictionaries(IDS, st.tuples(VECTORS, METADATA), max_size=5))
    def upsert(self, items):
        vectors, metadata = ([item[part] for item in items.values()] for part in (0, 1))
        self.writer.upsert(list(items), vectors, metadata=metadata)
        self.model |= items

    @rule(ids=st.lists(IDS, max_size=3))
    def delete(self, ids):
        assert self.writer.delete(ids) == len(self.model.keys() & ids)
        self.model = {id: item for id, item in self.model.items() if id not in ids}

    @rule(where=WHERE)
    def ask_from_now_on(self, where):
        self.asked = [*self.asked[-2:], where]

    @rule(cleanly=st.booleans())
    def reopen(self, cleanly):
        if not cleanly:  # without a snapshot, so that the changes are replayed
            self.writer._release()
        self.writer.close()
        self.writer = alsh.Collection.open(self.folder)

    @rule(anew=st.booleans())
    def read(self, anew):
        if anew:
            self.reader.close()
            self.reader = alsh.Collection.open(self.folder, read_only=True)
        self.check(self.reader)

    @invariant()
    def agrees(self):
        self.check(self.writer)

    def check(self, docs):
        model, query = self.model, np.array([1, 7, 49], np.float32)
        for where in self.asked:
            hits = docs.search(query, 10, where=where)
            assert sorted(hits.ids) == sorted(i for i in model if matches(model[i][1], where or {}))
            scores = [query @ model[id][0] for id in hits.ids]
            assert hits.scores.tolist() == scores == sorted(scores, reverse=True)
            self.held.append((hits, json.dumps([model[id][1] for id in hits.ids])))
        assert (len(docs), docs.ids, "a" in docs) == (len(model), sorted(model), "a" in model)
        items = docs.get(list(model))
        found = list(zip(items.vectors.astype(int).tolist(), items.metadata, strict=True))
        assert json.dumps(found) == json.dumps(list(model.values()))  # as True == 1 == 1.0


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=15, stateful_step_count=25)
