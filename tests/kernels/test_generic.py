import os
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__)
# Two runs, which a parallel test session can start side by side.
SEARCH, REST = ["search"], ["common", "build", "fitting"]


@pytest.mark.parametrize("names", [SEARCH, REST], ids=["search", "rest"])
def test_the_kernels_match_their_twins_without_the_hosts_instructions(names):
    environment = {name: value for name, value in os.environ.items() if "XDIST" not in name}
    environment |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *names]
    run = subprocess.run(command, cwd=HERE.parent, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
