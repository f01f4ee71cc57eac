"""The cores and the memory that this process may use, which a container may limit."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """The cores that this process may run on, or its quota of CPU time if that is less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([cores or 1, *_core_quotas()])


@cache
def usable_memory() -> int:
    """In bytes. Where the system does not say, more than most machines have."""
    try:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError, OSError):
        memory = 1 << 39
    limits = *_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")
    return min([memory, *(limit for (limit,) in limits)])


@cache
def _core_quotas() -> list[int]:
    quotas = *_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    return [math.ceil(quota / period) for quota, period in quotas]


def _limits(controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group that sets a limit with them.

    The groups above this process's own bind it too. Version 2 of Linux's control groups has one
    tree, whose controller is "". It writes no limit as "max", and version 1 as -1.
    """
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controller in controllers.split(","):
                own = PurePosixPath(path.lstrip("/"))
                for group in own, *own.parents:
                    with suppress(OSError, ValueError):
                        texts = [(_GROUPS / controller / group / f).read_text() for f in files]
                        numbers = list(map(int, " ".join(texts).split()))
                        if min(numbers) > 0:
                            yield numbers
