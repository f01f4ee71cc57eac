import re
import subprocess
import sys

import pytest

from alsh.cli import demo, main
from alsh.evaluation import Workload
from alsh.formats.hdf5 import write_set
from alsh.synthetic import synthetic_workload


def test_the_synthetic_demo_reports_recall_speed_and_memory(monkeypatch, capsys):
    monkeypatch.setattr(demo, "SYNTHETIC_SHAPE", (3000, 16))
    assert main(["demo", "--recall", "0.9", "-k", "5", "--threads", "1"]) == 0
    out = capsys.readouterr().out
    assert "synthetic: 3,000 × 16" in out
    assert float(re.search(r"recall@5 +([\d.]+) measured, 0.9 asked", out)[1]) >= 0.885
    assert re.search(r"speed-up +[\d.]+×\nmemory +0.2 MB of vectors", out)


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_a_set_is_searched_in_its_own_metric(tmp_path, capsys, metric):
    made = synthetic_workload(500, 8, queries=20)
    write_set(tmp_path / "tiny.hdf5", Workload("", made.items, made.queries, metric=metric))
    assert main(["demo", str(tmp_path / "tiny.hdf5"), "--recall", "1"]) == 0
    out = capsys.readouterr().out
    assert f"tiny: 500 × 8, metric {metric}" in out
    assert "1.000 measured" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--recall", "1.5"], "--recall is 1.5; expected a number in (0, 1]"),
        (["-k", "0"], "-k is 0; expected at least 1"),
        (["--threads", "0"], "threads is 0; expected at least 1"),
        (["missing.hdf5"], "missing.hdf5 is not a file"),
        ([__file__], "is not an HDF5 file"),
    ],
)
def test_bad_input_gets_one_line(capsys, arguments, message):
    assert main(["demo", *arguments]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert err.startswith("alsh: error: ") and message in err


@pytest.mark.parametrize("arguments", [[], ["nonsense"], ["demo", "-k", "ten"]])
def test_bad_usage_gets_one_line(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert capsys.readouterr().err.count("\n") == 1


def test_help_loads_no_compiler():
    command = [sys.executable, "-X", "importtime", "-m", "alsh", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "demo" in done.stdout
    assert "numba" not in done.stderr
