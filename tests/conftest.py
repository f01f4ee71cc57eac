import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# A kernel's first call compiles it, so no example has a deadline.
settings.register_profile(
    "alsh",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("alsh")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets named by ALSH_DATA. Tests that need it skip without it."""
    folder = os.environ.get("ALSH_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("ALSH_DATA names no folder")
    return Path(folder)
