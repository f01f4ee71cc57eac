import re
import shlex
from pathlib import Path

import pytest

from bench import __main__ as runner
from bench import harness

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
TEXT = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
# Those in a code span may run over the end of a line, and those in a block do not.
COMMANDS = re.findall(r"`python -m bench([^`]+)`", TEXT)
COMMANDS += re.findall(r"^ *python -m bench(.+)", TEXT, re.MULTILINE)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ALSH_CACHE", str(tmp_path))


def test_the_benchmarks_are_listed_and_their_helpers_are_not(capsys):
    assert runner.main([]) == 0
    names = re.findall(r"^  (\w+) ", capsys.readouterr().out, re.MULTILINE)
    assert {"promise", "search"} <= set(names) and "harness" not in names
    assert "no benchmark is named harness" in runner.main(["harness"])


@pytest.mark.parametrize("command", sorted({" ".join(one.split()) for one in COMMANDS}))
def test_a_command_in_the_manual_is_understood(command):
    name, *words = shlex.split(command, comments=True)
    assert name in runner.benchmarks()
    try:
        parser = runner.parser_for(name)
    except ModuleNotFoundError as error:
        if error.name.startswith(("alsh", "bench")):
            raise
        pytest.skip(f"needs {error.name}")
    parser.parse_args(words)


def test_calls_take_turns_and_each_keeps_its_least_time(monkeypatch):
    order, seconds = [], iter([3, 5, 1, 7])
    monkeypatch.setattr(harness, "timed", lambda call: (call(), next(seconds)))
    calls = {"a": lambda: order.append("a"), "b": lambda: order.append("b")}
    assert harness.in_turns(calls, 2) == {"a": 1, "b": 5}
    assert order == ["a", "b", "a", "b"]
