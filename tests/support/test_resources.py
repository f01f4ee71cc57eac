import os

import pytest

from alsh.formats.guards import require_memory
from alsh.support import resources
from alsh.support.threads import thread_count

VERSION_1 = "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a\n0::/\n"
QUOTA_1 = {"cpu/cpu.cfs_quota_us": "250000\n", "cpu/cpu.cfs_period_us": "100000\n"}


@pytest.fixture
def container(tmp_path, monkeypatch):
    def enter(membership, files):
        for name, text in ({"membership": membership} | files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    monkeypatch.setattr(resources, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(resources, "_core_quotas", resources._core_quotas.__wrapped__)
    resources.usable_memory.cache_clear()
    yield enter
    resources.usable_memory.cache_clear()


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "max 100000\n"}, 64),
        ("0::/\n", {"cpu.max": "9900000 100000\n"}, 64),
        ("0::/pod/a\n", {"pod/cpu.max": "10000 100000\n", "pod/a/cpu.max": "max 100000\n"}, 1),
        (VERSION_1, QUOTA_1, 3),
        (VERSION_1, QUOTA_1 | {"cpu/cpu.cfs_quota_us": "-1\n"}, 64),
        ("", {}, 64),
    ],
)
def test_the_default_threads_keep_to_a_quota(container, membership, files, cores):
    container(membership, files)
    assert (thread_count(None), thread_count(5)) == (cores, 5)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/pod/a\n", {"pod/memory.max": "4096\n", "pod/a/memory.max": "max\n"}),
        (VERSION_1, {"memory/memory.limit_in_bytes": "4096\n"}),
    ],
)
def test_the_memory_guard_keeps_to_a_limit(container, membership, files):
    container(membership, files)
    require_memory("a file", 4096)
    with pytest.raises(ValueError, match="the memory holds 4,096"):
        require_memory("a file", 4097)
