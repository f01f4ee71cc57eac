"""A collection, and a reader of it, behave as a dict does through any calls and reopenings."""

import datetime
import json
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import alsh
from tests.collection.naive import bm25, matches, patched

QUERY = np.array([1, 7, 49], np.float32)
IDS = st.sampled_from(["a", "A", "7", "007", "é 表", "x\0y", "x", "'; DROP TABLE items; --"])
KEYS = st.sampled_from(["n", "n.n", 'a.b"[0]\0{key}'])
ORDERED = st.sampled_from(
    [-1, 1, 1.0, 2.5, 2**53 + 1, 2.0**53, "", "1", "b", "b\0", "表", "b" * 128]
    + ["2024-03", "2024-03-01", "2024-02-29T19:00:00-05:00", "2024-03-01 00:00:01"]
)
SCALARS = ORDERED | st.sampled_from([None, True, False, "true", "b" * 129, "b" * 130])
NESTED = st.fixed_dictionaries({"n": SCALARS})
TEXTS = st.lists(st.sampled_from(["fig", "pear", "lime"]), min_size=1, max_size=3).map(" ".join)
METADATA = st.builds(
    lambda some, others: some | others,
    st.dictionaries(KEYS, SCALARS | NESTED | st.lists(SCALARS | NESTED, max_size=2)),
    st.fixed_dictionaries({}, optional={"text": TEXTS, "file": st.sampled_from([1, "f", None])}),
)
VECTORS = st.lists(st.integers(-3, 3), min_size=3, max_size=3)
BOUNDS = ORDERED | st.just(datetime.date(2024, 3, 1))
OPERATORS = st.one_of(
    st.dictionaries(
        st.sampled_from(["$gt", "$gte", "$lt", "$lte"]), BOUNDS, min_size=1, max_size=2
    ),
    st.dictionaries(st.sampled_from(["$eq", "$ne"]), SCALARS, min_size=1),
    st.dictionaries(st.sampled_from(["$in", "$nin"]), st.lists(SCALARS, max_size=3), min_size=1),
    st.fixed_dictionaries({"$exists": st.booleans()}),
)
TESTS = SCALARS | OPERATORS | st.fixed_dictionaries({"$not": OPERATORS})
WHERE = st.recursive(
    st.dictionaries(KEYS, TESTS, min_size=1, max_size=2),
    lambda inner: (
        st.fixed_dictionaries({"$not": inner})
        | st.dictionaries(
            st.sampled_from(["$and", "$or"]), st.lists(inner, min_size=1, max_size=2), min_size=1
        )
    ),
    max_leaves=3,
)
CHOICES = st.tuples(st.lists(IDS, max_size=3), st.none() | WHERE) | st.tuples(st.none(), WHERE)


class Machine(RuleBasedStateMachine):
    """`model` is what the writer's thread sees, and `blocks` has the model before each block."""

    @initialize(on_disk=st.sampled_from([True, True, False]))
    def start(self, on_disk):
        self.folder = Path(tempfile.mkdtemp()) if on_disk else None
        self.writer = alsh.Collection.open(self.folder, metric="ip", text_key="text")
        self.reader = alsh.Collection.open(self.folder, read_only=True) if on_disk else self.writer
        self.model, self.blocks, self.asked, self.held = {}, [], [None], []
        self.elsewhere = ThreadPoolExecutor(1)

    def teardown(self):
        if not hasattr(self, "writer"):
            return
        while self.blocks:
            self.end(well=False)
        self.elsewhere.shutdown()
        self.writer.verify()
        self.reader.close()
        self.writer.close()
        if self.folder:
            shutil.rmtree(self.folder)
        for hits, metadata in self.held:
            assert json.dumps(hits.metadata) == metadata

    def chosen(self, ids, where):
        model = self.model
        return [i for i in model if (ids is None or i in ids) and matches(model[i][1], where or {})]

    @rule(items=st.dictionaries(IDS, st.tuples(VECTORS, METADATA), min_size=1, max_size=5))
    def upsert(self, items):
        vectors, metadata = ([item[part] for item in items.values()] for part in (0, 1))
        self.writer.upsert(list(items), vectors, metadata=metadata)
        self.model = self.model | items

    @rule(choice=CHOICES)
    def delete(self, choice):
        gone = self.chosen(*choice)
        assert self.writer.delete(choice[0], where=choice[1]) == len(gone)
        self.model = {id: item for id, item in self.model.items() if id not in gone}

    @rule(choice=CHOICES, patch=METADATA.filter(lambda patch: "n.n" not in patch))
    def update(self, choice, patch):
        model, changed = self.model, self.chosen(*choice)
        assert self.writer.update(choice[0], where=choice[1], metadata=patch) == len(changed)
        self.model = model | {id: (model[id][0], patched(model[id][1], patch)) for id in changed}

    @precondition(lambda self: len(self.blocks) < 2)
    @rule()
    def begin(self):
        (block := self.writer.transaction()).__enter__()
        self.blocks.append((block, self.model))

    @precondition(lambda self: self.blocks)
    @rule(well=st.booleans())
    def end(self, well):
        block, before = self.blocks.pop()
        block.__exit__(None if well else KeyError, None, None)
        self.model = self.model if well else before

    @rule(where=WHERE)
    def ask_from_now_on(self, where):
        self.asked = [*self.asked[-1:], where]

    @precondition(lambda self: self.folder and not self.blocks)
    @rule(cleanly=st.booleans())
    def reopen(self, cleanly):
        if not cleanly:  # without a snapshot, so that the changes are replayed
            self.writer._writer.abandon()
        self.writer.close()
        self.writer = alsh.Collection.open(self.folder)

    @rule(anew=st.booleans())
    def read(self, anew):
        if anew and self.folder:
            self.reader.close()
            self.reader = alsh.Collection.open(self.folder, read_only=True)
        committed = self.blocks[0][1] if self.blocks else self.model
        for docs in self.reader, self.writer:
            self.elsewhere.submit(self.check, docs, committed).result()

    @invariant()
    def agrees(self):
        self.check(self.writer, self.model)

    def check(self, docs, model):
        admitted = [sorted(i for i in model if matches(model[i][1], w or {})) for w in self.asked]
        for where, ids in zip(self.asked, admitted, strict=True):
            hits = docs.search(QUERY, 10, where=where)
            scores = [QUERY @ model[id][0] for id in hits.ids]
            assert sorted(hits.ids) == ids and docs.count(where) == len(ids)
            assert hits.scores.tolist() == scores == sorted(scores, reverse=True)
            self.held.append((hits, json.dumps([model[id][1] for id in hits.ids])))
            first = docs.get(where=where, limit=2).ids
            assert first == ids[:2]
            assert docs.get(where=where, after=max(first, default=None)).ids == ids[2:]
        self.check_rankings(docs, model, where, ids)
        each = docs.search([QUERY] * len(self.asked), where=self.asked)
        assert list(map(sorted, each.ids)) == admitted
        assert (len(docs), docs.ids, "a" in docs) == (len(model), sorted(model), "a" in model)
        items = docs.get(list(model))
        found = list(zip(items.vectors.astype(int).tolist(), items.metadata, strict=True))
        assert json.dumps(found) == json.dumps(list(model.values()))  # as True == 1 == 1.0

    def check_rankings(self, docs, model, where, ids):
        texts = {id: one["text"] for id, (_, one) in model.items() if "text" in one}
        expected = {id: score for id, score in bm25(texts, "fig lime").items() if id in ids}
        words = docs.search(None, text="fig lime", where=where)
        assert dict(zip(words.ids, words.scores, strict=True)) == pytest.approx(expected, 1e-5)
        sums = dict.fromkeys(ids, 0)
        for ranking in words.ids, docs.search(QUERY, where=where).ids:
            for rank, id in enumerate(ranking, 1):
                sums[id] += 1 / (60 + rank)
        fused = docs.search(QUERY, text="fig lime", where=where)
        assert dict(zip(fused.ids, fused.scores, strict=True)) == pytest.approx(sums)
        best = {}
        for id in ids:
            file = model[id][1].get("file") or [id]
            best[str(file)] = max(best.get(str(file), -np.inf), QUERY @ model[id][0])
        groups = docs.search(QUERY, 2, where=where, group_by="file")
        assert groups.scores.tolist() == sorted(best.values(), reverse=True)[:2]


@pytest.fixture(autouse=True)
def small_thresholds():
    """So that few items meet the packing of rows, and several rounds of a search for groups."""
    with (
        mock.patch("alsh.collection.view._SPARE_ROWS", 0),
        mock.patch("alsh.collection.searching._ITEMS_A_GROUP", 1),
    ):
        yield


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=20, stateful_step_count=25)
