"""Programs and files of every release keep working. Add a folder for each; never change one."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import alsh
from alsh.dask import ShardedIndex
from alsh.index.train.finish import Extras
from alsh.support.metrics import unit_rows
from tests.cli.running import rows
from tests.dask.conftest import client as client
from tests.index.helpers import goodness, recall_of, scanned
from tests.releases import record, surface
from tests.releases.record import IDS, ITEMS, NAMES, QUERIES

FOLDERS = sorted(path.parent for path in Path(__file__).parent.glob("*/answers.json"))
# Each has its upgrade step in the changelog.
NEW_DEFAULTS = {"alsh.MetricEmbedding": ["n_components", "same_margin", "different_margin"]}


@pytest.fixture(params=FOLDERS, ids=lambda folder: folder.name)
def release(request):
    return request.param


@pytest.fixture(params=[one for one in FOLDERS if one.name != "863ecdc"], ids=lambda one: one.name)
def later_release(request):
    """The first had no collections, no `SimilarityIndex` and no neighbour lists.

    Only its files are kept working, and not its programs.
    """
    return request.param


def recorded(release, name):
    return json.loads((release / f"{name}.json").read_text())


def test_the_releases_are_recorded():
    assert {"863ecdc", "33148d1"} <= {folder.name for folder in FOLDERS}


def test_every_call_that_worked_still_binds(later_release):
    """Parameters keep their names, places and defaults. A new one has a default."""
    today = surface.signatures()
    for name, then in recorded(later_release, "signatures").items():
        now = today[name]
        assert (then is None) == (now is None), name
        if then is not None:
            placed = [one[:2] for one in then if one[1].startswith("POSITIONAL")]
            assert [one[:2] for one in now[: len(placed)]] == placed, name
            defaults = {key: default for key, _, default in now}
            for key, _, default in then:
                kept = defaults.pop(key) == default or default is None
                assert kept or key in NEW_DEFAULTS.get(name, ()), (name, key)
            assert None not in defaults.values(), name


def test_every_flag_remains(later_release):
    today = surface.flags()
    for name, (choices, default) in recorded(later_release, "flags").items():
        assert set(choices) <= set(today[name][0]) and default == today[name][1], name


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", record.OBJECTS)
def test_an_object_answers_as_it_did(release, name):
    loaded = [pickle.loads((release / f"{name}.pickle").read_bytes())]
    if (path := release / f"{name}.alsh").exists():
        loaded += [type(loaded[0]).load(path, mmap=mmap) for mmap in (False, True)]
    for one in loaded:
        answer = record.OBJECTS[name][1](one)
        np.testing.assert_allclose(answer, recorded(release, "answers")[name], 1e-6, 1e-6)


def check_index(index, metric, store):
    assert (index.metric, index.store, index.bits) == (metric, store, 40)
    np.testing.assert_array_equal(index.ids, IDS[20:])
    if store:
        np.testing.assert_array_equal(index.get(IDS[20:]), ITEMS[20:])
    recall = 0.9 if store else 0.2
    ids = scanned(index.search, QUERIES, recall=recall)[1]
    assert recall_of(ids - IDS[20], goodness(ITEMS[20:], QUERIES, metric)) >= recall
    assert index.add(ITEMS[:20]).tolist() == (IDS[-1] + 1 + np.arange(20)).tolist()
    ids = scanned(pickle.loads(pickle.dumps(index)).search, QUERIES, recall=recall)[1]
    assert recall_of(ids - IDS[20], goodness(np.roll(ITEMS, -20, 0), QUERIES, metric)) >= recall


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(("metric", "store"), record.INDEXES)
def test_an_index_is_whole_and_takes_changes(release, metric, store, mmap):
    check_index(alsh.Index.load(release / f"index-{store}.alsh", mmap=mmap), metric, store)


def test_a_pickled_index(release):
    check_index(pickle.loads((release / "index.pickle").read_bytes()), *record.INDEXES[1])


@pytest.mark.parametrize("mmap", [False, True])
def test_a_folder_of_shards(release, client, mmap):
    good = goodness(np.vstack([ITEMS, -ITEMS]), QUERIES)
    with ShardedIndex.load(release / "shards", mmap=mmap, client=client) as index:
        assert (len(index), index.shards) == (2 * len(ITEMS), 2)
        for recall in 0.9, 1.0:
            assert recall_of(index.search(QUERIES, recall=recall)[1], good) >= recall


def test_labels(release, capsys):
    found = rows(capsys, "search", release / "cities.alsh", release / "cities.csv", "-k", 1)
    assert [row["label"] for row in found] == ["Łódź", "東京", "Lima"]


@pytest.mark.parametrize("mmap", [False, True])
def test_an_index_of_bytes_with_neighbour_lists(later_release, mmap):
    index = alsh.Index.load(later_release / "index-lists.alsh", mmap=mmap)
    assert index.store == "int8" and Extras.of(index._state.scanner.blocks).lists
    np.testing.assert_array_equal(index.ids, IDS[20:])
    stored = index.get(IDS[20:])
    np.testing.assert_allclose(unit_rows(stored), unit_rows(ITEMS[20:]), atol=0.01)
    ids = scanned(index.search, QUERIES, recall=0.9)[1]
    assert recall_of(ids - IDS[20], goodness(stored, QUERIES, "cosine")) >= 0.9


def test_a_similarity_index(later_release):
    index = alsh.SimilarityIndex.load(later_release / "similarity.alsh", record.closeness)
    good = np.array([record.closeness(query, np.arange(300)) for query in QUERIES[:50]])
    assert len(index) == 300 and recall_of(index.search(QUERIES[:50], recall=0.9)[1], good) >= 0.9


def test_a_collection_is_whole_and_takes_changes(later_release, tmp_path):
    with alsh.Collection.open(shutil.copytree(later_release / "collection", tmp_path / "c")) as one:
        assert one.metric == "l2" and sorted(one.ids) == sorted(NAMES[20:])
        held = one.get(NAMES[20:])
        np.testing.assert_array_equal(held.vectors, ITEMS[20:300])
        assert held.metadata == [{"row": row} for row in range(20, 300)]
        one.upsert(NAMES[:1], ITEMS[:1], metadata=[{"row": 0}])
        assert one.search(ITEMS[0], where={"row": {"$lt": 21}}).ids == [NAMES[0], NAMES[20]]
