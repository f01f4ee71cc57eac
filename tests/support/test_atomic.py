"""What `replacing` does for other systems, whose calls are simulated."""

import errno
import os
from types import SimpleNamespace

import pytest

from alsh.support import atomic


@pytest.mark.parametrize("supported", [True, False])
def test_macos_is_asked_to_flush_the_drive(tmp_path, monkeypatch, supported):
    fcntl, calls = pytest.importorskip("fcntl"), []

    def control(_, command):
        calls.append(command)
        if not supported:
            raise OSError(errno.ENOTTY, "Inappropriate ioctl for device")

    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", "full", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: calls.append("plain"))
    with atomic.replacing(tmp_path / "a") as file:
        file.write(b"new")
    assert calls == (["full"] if supported else ["full", "plain"]) * 2  # the file, then its folder
    assert (tmp_path / "a").read_bytes() == b"new"


def test_windows_says_why_a_mapped_file_stays(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EACCES, "Access is denied")

    (tmp_path / "a").write_bytes(b"old")
    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(os, "replace", refuse)
    with (
        pytest.raises(PermissionError, match="mmap=True"),
        atomic.replacing(tmp_path / "a") as file,
    ):
        file.write(b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
