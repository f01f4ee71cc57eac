from types import SimpleNamespace

import h5py
import numpy as np
import psutil
import pytest

from alsh.evaluation import Workload
from alsh.formats.hdf5 import write_set
from bench import vibe
from bench.vibe import Alsh
from tests.index.helpers import ITEMS, QUERIES, SAMPLE, goodness, recall_of, scanned


@pytest.mark.parametrize(("name", "metric"), [("euclidean", "l2"), ("angular", "cosine")])
def test_a_harness_gets_row_numbers_by_its_own_metric(name, metric):
    algorithm = Alsh(name)
    algorithm.fit(ITEMS[:30])
    expected = np.argsort(-goodness(ITEMS[:30], QUERIES[:1], metric))[0]
    np.testing.assert_array_equal(algorithm.query(QUERIES[0], 100), expected)


def test_the_query_argument_is_the_recall():
    algorithm, recalls = Alsh("ip"), []
    algorithm.fit_ood(ITEMS, SAMPLE, None)
    for recall in (0.7, 0.98):
        algorithm.set_query_arguments(recall)
        scanned(algorithm.batch_query, QUERIES, 10)
        found = algorithm.get_batch_results()
        np.testing.assert_array_equal(scanned(algorithm.query, QUERIES[5], 10), found[5])
        recalls.append(recall_of(found, goodness(ITEMS, QUERIES)))
        assert str(recall) in str(algorithm)
    assert 0.7 <= recalls[0] < 0.98 <= recalls[1]


def test_another_metric_is_refused():
    with pytest.raises(ValueError, match="metric is 'hamming'"):
        Alsh("hamming")


@pytest.mark.parametrize(("harness", "kilobytes"), [("vibe", 1), ("ann_benchmarks", 3)])
def test_memory_is_counted_as_each_harness_counts_it(monkeypatch, harness, kilobytes):
    memory = SimpleNamespace(uss=1024, rss=3072)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: memory)
    monkeypatch.setattr(psutil.Process, "memory_full_info", lambda _: memory)
    monkeypatch.setattr(vibe, "__name__", f"{harness}.algorithms.alsh.module")
    assert Alsh.get_memory_usage(None) == kilobytes


def test_a_written_set_has_what_vibe_reads(tmp_path):
    write_set(tmp_path / "a.hdf5", Workload("", ITEMS[:50], QUERIES[:3], SAMPLE[:4]), depth=5)
    with h5py.File(tmp_path / "a.hdf5") as file:
        assert dict(file.attrs) == {"distance": "ip", "dimension": 12, "point_type": "float"}
        best = np.argsort(-goodness(ITEMS[:50], SAMPLE[:4]))[:, :5]
        np.testing.assert_array_equal(file["learn_neighbors"], best)
