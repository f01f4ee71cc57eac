import h5py
import numpy as np
import pytest

from alsh.evaluation import ExactSearch, Truth, Workload
from alsh.formats.hdf5 import read_set, write_set
from alsh.support.checks import METRICS

RNG = np.random.default_rng(0)
ITEMS, QUERIES, SAMPLE = (RNG.standard_normal((n, 5), dtype=np.float32) for n in (200, 20, 30))


def make(tmp_path, distance="ip", **arrays):
    path = tmp_path / "set.hdf5"
    with h5py.File(path, "w") as file:
        if distance is not None:
            file.attrs["distance"] = distance
        for name, array in ({"train": ITEMS, "test": QUERIES} | arrays).items():
            if array is not None:
                file[name] = array
    return path


@pytest.mark.parametrize("metric", METRICS)
def test_round_trip(tmp_path, metric):
    path = tmp_path / "mine.hdf5"
    write_set(path, Workload("", ITEMS, QUERIES, SAMPLE, metric), depth=7)
    read = read_set(path)
    assert (read.name, read.metric) == ("mine", metric)
    for array, written in [(read.items, ITEMS), (read.queries, QUERIES), (read.sample, SAMPLE)]:
        np.testing.assert_array_equal(array, written)
    np.testing.assert_array_equal(read.neighbors, ExactSearch(ITEMS, metric).search(QUERIES, 7))
    query, item = QUERIES[0], ITEMS[read.neighbors[0, 0]]
    distance = {
        "ip": -query @ item,
        "cosine": 1 - query @ item / np.linalg.norm(query) / np.linalg.norm(item),
        "l2": np.linalg.norm(query - item),
    }[metric]
    with h5py.File(path) as file:
        assert file["distances"][0, 0] == pytest.approx(distance, abs=1e-5)


@pytest.mark.parametrize(
    ("distance", "metric"),
    [("angular", "cosine"), (np.bytes_("euclidean"), "l2"), ("normalized", "ip"), ("dot", "ip")],
)
def test_the_distance_attribute_names_the_metric(tmp_path, distance, metric):
    read = read_set(make(tmp_path, distance, train=ITEMS.astype(np.float16)))
    assert (read.metric, read.items.dtype, read.sample) == (metric, np.float32, None)


@pytest.mark.parametrize("metric", METRICS)
def test_stored_neighbours_reveal_an_unnamed_metric(tmp_path, metric):
    neighbors = ExactSearch(ITEMS, metric).search(QUERIES, 10)
    assert read_set(make(tmp_path, None, neighbors=neighbors)).metric == metric


def test_neighbours_that_fit_no_metric_need_one_named(tmp_path):
    path = make(tmp_path, None, neighbors=RNG.integers(200, size=(20, 10)))
    with pytest.raises(ValueError, match="names no distance.*metric="):
        read_set(path)
    assert read_set(path, metric="l2").neighbors is None
    with pytest.warns(UserWarning, match="names no distance"):
        assert read_set(make(tmp_path, None)).metric == "ip"


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"distance": "jaccard"}, "has distance 'jaccard'; expected one of"),
        ({"test": None}, "has no array 'test', only train"),
        ({"test": QUERIES[:, :3]}, "'test' of .* width 3; expected 5"),
        ({"learn": np.full((2, 5), np.nan)}, "'learn' of .* nan in row 0"),
        ({"train": 1.0}, "'train' of .* expected 2 dimensions"),
        ({"neighbors": np.zeros((3, 2), int)}, "expected 20 rows of integers"),
        ({"neighbors": np.full((20, 2), 200)}, "200 in row 0; expected ids from 0 to 199"),
    ],
)
def test_bad_sets_are_named(tmp_path, contents, message):
    with pytest.raises(ValueError, match=message):
        read_set(make(tmp_path, **contents))


def test_a_real_set_without_attributes(real_data):
    read = read_set(real_data / "formats" / "opensearch-knn.hdf5")
    fresh = Truth(Workload("", read.items, read.queries, metric=read.metric), 10)
    assert fresh.recall(read.neighbors[:, :10]) == 1.0
