"""Saving, mapping and pickling an `Index`, and loading files that are not as they should be."""

import errno
import os
import pickle
import shutil
import tracemalloc
import warnings
from pathlib import Path

import numpy as np
import pytest

import alsh
from alsh.support.archive import VERSION, load_archive, save_archive
from tests.index.helpers import (
    ITEMS,
    QUERIES,
    SAMPLE,
    assert_same,
    scanned,
    scanning,
    shared,
    walking,
)
from tests.support.fuzzing import fuzz_loader, join, split

ROUNDS = int(os.environ.get("ALSH_FUZZ_ROUNDS", 200))


def worn(index):
    index.remove(range(0, 600, 3))
    index.add(2 * ITEMS[:300])
    return index


@pytest.mark.parametrize("kind", [("ip", "float32"), ("l2", "float16"), ("ip", None)])
def test_a_loaded_index_answers_and_changes_as_the_original(kind, tmp_path):
    index = worn(shared(*kind))
    index.save(path := tmp_path / "index")
    saved = path.read_bytes()
    loaded = [alsh.Index.load(path, mmap=mmap) for mmap in (False, True)]
    loaded.append(pickle.loads(pickle.dumps(index)))
    for _ in range(2):
        expected = scanned(index.search, QUERIES, recall=0.4)
        for other in loaded:
            assert_same(scanned(other.search, QUERIES, recall=0.4), expected)
            assert repr(other) == repr(index)
        for one in index, *loaded:
            one.update(-ITEMS[:40], ids=range(1000, 1040))
            one.add(QUERIES[:40])
    assert path.read_bytes() == saved
    loaded[1].save(path)
    assert pickle.dumps(alsh.Index.load(path)) == pickle.dumps(index)


def test_a_mapped_index_leaves_its_vectors_unread(tmp_path):
    alsh.Index.build(items := np.ones((500, 2000), np.float32)).save(path := tmp_path / "index")
    data = bytearray(path.read_bytes())
    data[-4:] = np.float32(np.nan).tobytes()
    path.write_bytes(data)
    with pytest.raises(ValueError, match="'vectors' fails its checksum"):
        alsh.Index.load(path)
    alsh.Index.build(items[:1]).search(items[0])
    tracemalloc.start()
    try:
        assert alsh.Index.load(path, mmap=True).search(items[0], 2)[1].tolist() == [0, 1]
        assert tracemalloc.get_traced_memory()[1] < items.nbytes / 10
    finally:
        tracemalloc.stop()


def test_a_full_disk_leaves_the_old_file_and_a_working_index(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    index = shared()
    index.save(path := tmp_path / "index")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        worn(index).save(path)
    assert os.listdir(tmp_path) == ["index"] and len(alsh.Index.load(path)) == len(ITEMS)
    assert index.add(ITEMS[0]) == 6300


def test_truncated_newer_and_oversized_files_are_refused(tmp_path):
    shared().save(path := tmp_path / "index")
    data = path.read_bytes()
    header, parts = split(data)
    newer = join(header, parts, version=VERSION + 1)
    header["arrays"][-1]["shape"][0] = 2**40
    for contents, cause in [
        (data[:-1], "is truncated"),
        (newer, f"version {VERSION + 1}.*upgrade"),
        (join(header, parts), "is truncated"),
    ]:
        path.write_bytes(contents)
        for mmap in False, True:
            with pytest.raises(ValueError, match=cause):
                alsh.Index.load(path, mmap=mmap)


def put(name, value):
    """Give a field a value, or the first element of an array."""

    def change(fields, arrays):
        if name in arrays:
            arrays[name].flat[0] = value
        else:
            fields[name] = value

    return change


def shorten(name):
    return lambda _, arrays: arrays.update({name: arrays[name][:-1]})


INCONSISTENCIES = [
    (put("rows", 600), "slots and its items do not match"),
    (put("rows", -1), "slots and its items do not match"),
    (put("rows", 1), "an item has no slot"),
    (put("cells", 10**6), "a block has no cell"),
    (put("sketch_lists", 10**6), "a neighbour has no slot"),
    (put("sketch_lists", -1), "a neighbour has no slot"),
    (put("scales", 0xFFFF), "a scale is out of range"),
    (put("errors", 0x7FC0), "an error is out of range"),
    (put("settings", -1), "calibration is unsound"),
    (put("limits", 0), "limits are unsound"),
    (put("vectors", 1e20), "'vectors' holds.*out of range"),
    (put("sample", 1e20), "'sample' has a value out of range"),
    (put("fitted", 10**6), "do not add up"),
    (put("bits", 4097), "field 'bits'"),
    (put("asked_bits", 4097), "field 'asked_bits'"),
    (put("certified", True), "no array 'proof'"),
    (lambda fields, _: fields.pop("certified"), "no field 'certified'"),
    (shorten("sketch_factors"), "a slot has no sketch"),
    (shorten("sketch_lists"), "a slot has no list"),
    *(
        (shorten(name), f"array '{name}' is")
        for name in ("sketch_levels", "sketch_axis", "sketch_flips", "stop_hidden")
    ),
    (shorten("gauge_panels"), "gauge panels have no known shape"),
]


def test_a_file_that_contradicts_itself_is_refused_with_the_cause(tmp_path):
    with walking(), scanning(fewest=64):
        alsh.Index.build(ITEMS[:600], queries=SAMPLE[:60], bits=20).save(sound := tmp_path / "a")
    for change, cause in INCONSISTENCIES:
        archive = load_archive(sound, "Index")
        change(archive._fields, archive._arrays)
        save_archive(tmp_path / "b", "Index", archive._fields, archive._arrays)
        with pytest.raises(ValueError, match=f"is damaged.*{cause}"):
            alsh.Index.load(tmp_path / "b")


def use(index):
    """Unsound numbers may spoil the scores, but not the ids, and must not crash anything."""
    queries = QUERIES[:13, :1].repeat(index.dimensions, axis=1)
    some = index.ids[:3]
    for options in {}, {"allow": index.ids[::2], "exclude": [some] * 13}:
        found = index.search(queries, recall=0.5, **options)[1]
        assert np.isin(found[found >= 0], index.ids).all()
    index.search_within(queries[:2], 1.0, recall=0.5)
    index.update(queries[:2], ids=some[:2])
    index.remove(some)
    index.add(queries[:3], ids=some)
    index.wait()
    index.search(queries[0], 300, recall=0.5)
    index.expected_recall(5)
    index.memory()


@pytest.mark.parametrize(
    ("metric", "store", "count"), [("l2", "float32", 300), ("ip", None, 300), ("ip", "float16", 30)]
)
def test_fuzz(tmp_path, metric, store, count, certified=False):
    with scanning(fewest=64), warnings.catch_warnings(action="ignore"):
        options = {"queries": SAMPLE[:60, :5], "metric": metric, "store": store, "bits": 20}
        index = alsh.Index.build(ITEMS[:count, :5], certified=certified, **options)
        index.save(path := tmp_path / "index")
        fuzz_loader(path, alsh.Index.load, use, rounds=ROUNDS)


def test_fuzz_with_groups_sketches_and_lists(tmp_path):
    with walking():
        test_fuzz(tmp_path, "l2", "float32", 600)


def test_fuzz_of_a_certified_index(tmp_path):
    test_fuzz(tmp_path, "l2", "float32", 300, certified=True)


@pytest.mark.parametrize("name", ["fixtures/index-ip-v1.alsh", "33148d1/index-None.alsh"])
def test_fuzz_of_earlier_versions(tmp_path, name):
    path = Path(shutil.copy(Path(__file__).parents[1] / "releases" / name, tmp_path))
    with scanning(), warnings.catch_warnings(action="ignore"):
        fuzz_loader(path, alsh.Index.load, use, rounds=ROUNDS // 8)
