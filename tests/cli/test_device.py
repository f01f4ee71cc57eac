"""--device, in processes of their own, since PyTorch and Triton read their settings only once."""

from importlib.util import find_spec

import numpy as np
import pytest

import alsh
from tests.cli.running import refusal
from tests.support.processes import run_python

needs_extra = pytest.mark.skipif(
    not (find_spec("torch") and find_spec("triton")), reason="no gpu extra"
)
COMMANDS = [
    "search index queries.npy --allow allowed.npy",
    "graph index -k 2",
    "eval index queries.npy --recall 0.9",
]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    items = np.random.default_rng(0).integers(-9, 9, (30, 4))  # so that every sum is exact
    alsh.Index.build(items, ids=3 * np.arange(30)).save("index")
    np.save("queries.npy", items[:3])
    np.save("allowed.npy", [3, 6, 30, 33])


def run(commands, prelude="", **variables):
    """What each command prints to stdout, and the lines of all to stderr."""
    script = f"{prelude}\nfrom alsh.cli import main\n"
    script += f"for command in {commands}:\n    print('status', main(command.split()))"
    child = run_python(script, **variables)
    return child.stdout, child.stderr.splitlines()


@needs_extra
def test_a_device_gives_the_same_rows():
    commands = [f"{command}{flag}" for flag in ("", " --device cpu") for command in COMMANDS]
    out, notes = run(commands, TRITON_INTERPRET="1")
    search, graph, _, *on_device, evaluated, _ = out.split("status 0\n")
    assert on_device == [search, graph] and "\nalsh,10,0.9,1.0," in evaluated
    assert notes.count("alsh: copying the index to cpu") == 3


@pytest.mark.parametrize(
    ("prelude", "cause"),
    [
        pytest.param("", "GPU", marks=needs_extra),
        ("import sys; sys.modules['torch'] = None", "'gpu' extra"),
    ],
)
def test_a_missing_gpu_or_extra_is_named(prelude, cause):
    out, errors = run(
        [f"{one} --device cuda" for one in COMMANDS], prelude, CUDA_VISIBLE_DEVICES=""
    )
    assert out == "status 1\n" * 3 and [cause in line for line in errors] == [True] * 3


@pytest.mark.parametrize("flag", ["--within 1", "--exclude allowed.npy"])
def test_what_a_device_cannot_do_is_refused(capsys, flag):
    error = refusal(capsys, "search", "index", "queries.npy", "--device", "cuda", *flag.split())
    assert f"{flag.split()[0]} cannot be used with --device" in error
