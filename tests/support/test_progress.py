import io
import sys

import pytest

import alsh
from alsh.support import progress
from tests.index.helpers import ITEMS, SAMPLE


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_a_long_build_shows_progress_only_on_a_terminal(monkeypatch, stream, shown):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    alsh.Index.build(ITEMS, queries=SAMPLE[:50])
    text = sys.stderr.getvalue()
    assert ("indexing 6,000 items: calibrating" in text, "%|" in text) == (shown, shown)


def test_fitting_a_hasher_shows_progress(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(sys, "stderr", Terminal())
    alsh.Hasher.fit(ITEMS[:500], bits=32)
    assert "fitting codes of 32 bits: refining  65%" in sys.stderr.getvalue()


def closed():
    stream = io.StringIO()
    stream.close()
    return stream


@pytest.mark.parametrize("stream", [lambda: None, closed, object])
def test_work_goes_on_without_a_usable_stderr(monkeypatch, stream):
    monkeypatch.setattr(sys, "stderr", stream())
    with progress.progress("title") as report:
        assert report("stage", 0.5) is None


def test_quick_work_shows_nothing(monkeypatch):
    monkeypatch.setattr(progress, "DELAY", 1000)
    monkeypatch.setattr(sys, "stderr", Terminal())
    with progress.progress("title") as report:
        report("stage", 0.5)
    assert sys.stderr.getvalue() == ""
