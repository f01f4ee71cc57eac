"""Running a check in another process."""

import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import alsh

PATIENCE = 300  # seconds, after which a wait counts as a deadlock

forking = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")


def succeeds_in_a_fork(check):
    child = multiprocessing.get_context("fork").Process(target=check)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of threads
        child.start()
    child.join(PATIENCE)
    child.kill()
    return child.exitcode == 0


def run_python(script, *folders, **variables):
    """The finished process. It finds modules in `folders`, and this alsh."""
    path = os.pathsep.join(map(str, [*folders, Path(alsh.__file__).parent.parent]))
    child = subprocess.run(
        [sys.executable, "-P", "-c", script],
        env=os.environ | {"PYTHONPATH": path} | variables,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert child.returncode == 0, child.stderr
    return child


@pytest.fixture(autouse=True)
def hearing_ctrl_c():
    """For tests that send SIGINT, which a shell's background job starts out ignoring."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
