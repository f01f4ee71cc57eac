"""These tests run on a GPU if there is one, and otherwise in Triton's interpreter."""

import importlib.util
import os

import pytest

if not all(map(importlib.util.find_spec, ("torch", "triton"))):
    collect_ignore_glob = ["test_*.py"]
else:
    import torch

    if not torch.cuda.is_available():
        os.environ["TRITON_INTERPRET"] = "1"  # which Triton reads as it is imported


@pytest.fixture(autouse=True)
def one_thread():
    """PyTorch's threads would only wait for those of the tests that run beside these."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
