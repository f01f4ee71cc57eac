"""The int8 store, and indexes that stay on disk."""

import errno
import os
import pickle

import numpy as np
import pytest

import alsh
from alsh.index.write import background as writes
from alsh.support import buffers
from alsh.support.archive import load_archive, save_archive
from alsh.support.buffers import is_on_disk
from alsh.support.checks import METRICS
from tests.index.helpers import (
    ITEMS,
    QUERIES,
    assert_same,
    gaussian,
    goodness,
    recall_of,
    scanned,
    scanning,
    shared,
    walking,
)
from tests.support.processes import forking, succeeds_in_a_fork


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, bool])
def test_int8_keeps_8_bit_input_exactly(dtype):
    items = np.random.default_rng(0).integers(0, 256, (300, 37)).astype(dtype)
    items[0], items[1] = 0, items.max()
    index = alsh.Index.build(items[:200], store="int8")
    index.add(items[200:])
    assert (index.get(range(300)) == items).all()
    assert_same(index.search(items[:9]), alsh.Index.build(items).search(items[:9]))
    index.wait()
    assert index.store == "int8" and index.memory()["vectors"] == 300 * (37 + 8)


@pytest.mark.parametrize("scale", [1e-40, 1e-20, 1, 1e16])
def test_int8_is_within_half_a_level_at_any_scale(scale):
    items = np.clip(gaussian(50, 20), -1, 1) * np.float32(scale)
    stored = alsh.Index.build(items, store="int8").get(range(50))
    assert np.abs(stored - items).max() <= max(1.001 * scale / 255, 1e-42)
    assert len(alsh.Index.build(stored)) == 50


@pytest.mark.parametrize("metric", METRICS)
def test_int8_scores_are_those_of_the_stored_vectors(metric):
    index = shared(metric, "int8")
    stored = index.get(index.ids)
    exact = alsh.Index.build(stored[:4000], metric=metric).search(QUERIES)
    assert_same(index.search(QUERIES, recall=1.0, allow=range(4000)), exact)
    assert recall_of(scanned(index.search, QUERIES)[1], goodness(stored, QUERIES, metric)) >= 0.95
    if metric != "ip":
        assert (scanned(index.search, stored[:300], 1, recall=0.1)[1].ravel() == range(300)).all()


def test_a_file_with_an_infinite_int8_scale_is_refused(tmp_path):
    alsh.Index.build(ITEMS[:9], store="int8").save(tmp_path / "index")
    archive = load_archive(tmp_path / "index", "Index")
    archive._arrays["vectors"][3, :4] = np.float32([np.inf]).view(np.int8)
    save_archive(tmp_path / "index", "Index", archive._fields, archive._arrays)
    with pytest.raises(ValueError, match="'vectors' holds NaN or infinity"):
        alsh.Index.load(tmp_path / "index")


def mapped_items(folder, items):
    np.save(folder / "items.npy", items)
    return np.load(folder / "items.npy", mmap_mode="r")


def bulk(index):
    sketches = index._state.scanner.blocks.sketches
    return index._state.table.store.array, sketches.levels, sketches.lists


@pytest.mark.parametrize(("dtype", "store"), [("f4", "float32"), ("f8", "float16"), ("f2", "int8")])
def test_a_mapped_index_stays_on_disk_and_equals_one_in_memory(tmp_path, dtype, store):
    items, path = ITEMS[:600].astype(dtype), tmp_path / "index"
    with walking(), scanning(fewest=512):
        held, index = (
            alsh.Index.build(one, store=store, bits=32)
            for one in (items, mapped_items(tmp_path, items))
        )
        for step in (
            lambda one: one.remove(range(3)),
            lambda one: one.add(QUERIES[:5]),
            lambda one: one.update(QUERIES[:90], ids=range(10, 100)),  # which repacks
            lambda one: one.add(ITEMS[600:1200]),  # which refits
        ):
            index.save(path)
            index, saved = alsh.Index.load(path, mmap=True), path.read_bytes()
            step(held), step(index)
            assert pickle.dumps(index) == pickle.dumps(held) and path.read_bytes() == saved
            assert all(map(is_on_disk, bulk(index))) and not any(map(is_on_disk, bulk(held)))
    assert sorted(os.listdir(tmp_path)) == ["index", "items.npy"]


def test_a_build_from_a_mapped_array_does_not_depend_on_it(tmp_path):
    index = alsh.Index.build(mapped_items(tmp_path, ITEMS[:99]))
    np.save(tmp_path / "items.npy", 0 * ITEMS[:99])
    assert is_on_disk(index._state.table.store.array) and (index.get(range(99)) == ITEMS[:99]).all()


@forking
def test_a_forked_childs_writes_to_a_mapped_index_are_its_own(tmp_path):
    index = alsh.Index.build(mapped_items(tmp_path, ITEMS[:99]))
    assert succeeds_in_a_fork(lambda: (index.remove(range(9)), index.wait()))
    assert (index.get(range(99)) == ITEMS[:99]).all()


@pytest.mark.parametrize("direct", [False, True])
def test_a_write_that_was_prepared_before_a_fork_spares_the_child(tmp_path, monkeypatch, direct):
    index, prepare = alsh.Index.build(mapped_items(tmp_path, ITEMS[:99])), writes.prepare
    shared_with_child, forks = index._state.table.store.array, iter([buffers._count_fork])
    before = shared_with_child.copy()

    def prepare_and_fork(*arguments):
        patch = prepare(*arguments)
        next(forks, int)()
        return patch

    monkeypatch.setattr(writes, "prepare", prepare_and_fork)
    monkeypatch.setattr(writes, "_ALWAYS_DIRECT", 1 if direct else 99)
    index.remove(range(9))
    index.wait()
    assert (shared_with_child == before).all() and (index.get(index.ids) == ITEMS[9:99]).all()
    assert index._state.table.capacity == 99  # a copy for the sake of a fork does not grow


@pytest.mark.parametrize("store", ["float32", "float16", "int8"])
def test_a_few_mapped_queries_or_new_items_make_no_file(tmp_path, monkeypatch, store):
    index = alsh.Index.build(ITEMS[:99], store=store)
    few = mapped_items(tmp_path, QUERIES[:9].astype(np.float64))
    monkeypatch.setattr(buffers, "_scratch", None)
    assert_same(index.search(few), index.search(QUERIES[:9]))
    assert_same(index.search_within(few[0], 3), index.search_within(QUERIES[0], 3))
    assert index.add(few).tolist() == [*range(99, 108)]


def test_a_full_disk_is_named(tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "posix_fallocate", full, raising=False)
    with pytest.raises(OSError, match="No space left.*mapped index fit neither in"):
        alsh.Index.build(mapped_items(tmp_path, ITEMS[:99]))
