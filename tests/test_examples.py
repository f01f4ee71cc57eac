"""The examples that need neither a download nor a server, on made-up data."""

import runpy
from pathlib import Path

import h5py
import pytest
import scipy.sparse

from tests.index.helpers import ITEMS, QUERIES, SAMPLE

FOLDER = Path(__file__).parent.parent / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(FOLDER)
        monkeypatch.setattr("sys.argv", [name, *map(str, arguments)])
        runpy.run_path(str(FOLDER / name))
        return capsys.readouterr().out

    return run


def test_codes_in_faiss(run, tmp_path):
    with h5py.File(tmp_path / "set.hdf5", "w") as file:
        file.update(train=ITEMS[:2000], learn=SAMPLE, test=QUERIES)
    assert "on 400 queries" in run("codes_in_faiss.py", tmp_path / "set.hdf5", "--least", 0.97)
    with pytest.raises(SystemExit, match="at least 0.97"):
        run("codes_in_faiss.py", tmp_path / "set.hdf5", "--least", 0.97, "--shortlist", 10)


def test_recommend(run, tmp_path):
    seen = scipy.sparse.random(200, 500, 0.05, "csr", random_state=0)
    scipy.sparse.save_npz(tmp_path / "seen.npz", seen)
    assert "1.000 on 100 queries" in run("recommend.py", tmp_path / "seen.npz")
