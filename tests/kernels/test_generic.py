import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__)
# Only lanes.py asks what the processor has. These cover its operations and its widths.
TESTS = ["common", "search/test_weights.py", "search/test_shortlist.py"]


def test_the_kernels_match_their_twins_without_the_hosts_instructions():
    environment = {name: value for name, value in os.environ.items() if "XDIST" not in name}
    environment |= {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *TESTS]
    run = subprocess.run(command, cwd=HERE.parent, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
