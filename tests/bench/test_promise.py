"""The scenarios are what they say, and the checks can fail. Indexes this small are exact."""

import json
from functools import cache

import numpy as np
import pytest

import alsh
from alsh.evaluation import Truth
from alsh.formats.hdf5 import write_set
from alsh.synthetic import synthetic_workload
from bench import __main__ as runner
from bench import indexes, promise
from bench.frontier import TruthAmong
from bench.scenarios import Scenarios, Topic

WORKLOAD = synthetic_workload(2000, 8, queries=200, sample=400)
topic = cache(lambda: Topic.of(WORKLOAD))


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    monkeypatch.setenv("ALSH_CACHE", str(tmp_path))
    monkeypatch.setenv("ALSH_DATA", str(tmp_path))
    monkeypatch.setattr(indexes, "_warm_up", lambda: None)


def test_each_scenario_holds_the_items_that_it_says():
    scenarios, inside = Scenarios(WORKLOAD, topic, "whole"), topic().inside
    cases = {name: getattr(scenarios, name)() for name in Scenarios.NAMES}
    for index, workload, rows in cases.values():
        np.testing.assert_array_equal(index.ids, rows)
        np.testing.assert_array_equal(index.get(rows), workload.items[rows])
    held = {name: np.isin(inside, case.rows).sum() for name, case in cases.items()}
    assert held["deleted"] == held["unseen"] == 0 and held["rare"] == 20
    assert held["added"] == held["ordered"] == len(inside) > 100
    assert len(np.unique(cases["copies"].workload.items, axis=0)) == 1000


def test_the_topics_queries_are_its_own_and_not_in_the_sample():
    known, unknown = topic().known, topic().unknown
    for workload in known, unknown:
        assert np.isin(Truth(workload, 1).neighbors, topic().inside).all()
        assert not np.isin(workload.queries[:, 0], workload.sample[:, 0]).any()


def test_a_barred_answer_is_an_error():
    truth = TruthAmong(WORKLOAD, np.arange(0, 2000, 2), 10, 5)
    assert truth.recall(truth.neighbors) == 1
    with pytest.raises(AssertionError, match="barred"):
        truth.recall(truth.neighbors + 1)


def delivered(folder, *scenarios):
    write_set(path := folder / "set.hdf5", WORKLOAD)
    options = ["--samples", "none", "--queries", "40", "-k", "10", "--scenarios", *scenarios]
    runner.main(["promise", str(path), *options])
    results = json.loads((folder / "results" / "promise.json").read_text())["results"]
    return [check["delivered"] for result in results for check in result["checks"]]


def test_exact_searches_pass_every_check(tmp_path, capsys):
    np.testing.assert_allclose(delivered(tmp_path, *promise.SCENARIOS), 1)
    assert "(100.0%)" in capsys.readouterr().out.split("In all")[1]


def test_a_search_that_loses_a_tenth_fails_above_that(tmp_path, capsys, monkeypatch):
    search = alsh.Index.search

    def lossy(*given, **options):
        scores, ids = search(*given, **options)
        return scores, np.where(np.arange(ids.shape[1]) == 0, -1, ids)

    monkeypatch.setattr(alsh.Index, "search", lossy)
    np.testing.assert_allclose(delivered(tmp_path, "deleted", "filters"), 0.9)
    assert "(50.0%) | -0.090" in capsys.readouterr().out.split("In all")[1]
