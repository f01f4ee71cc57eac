"""Where the tests run, and how they reach the scan in little time."""

from contextlib import contextmanager

import pytest
import torch

from alsh.gpu import costs, index, kernels
from tests.gpu import naive

DEVICE = "cpu" if kernels.INTERPRETED else "cuda"
needs_gpu = pytest.mark.skipif(kernels.INTERPRETED, reason="there is no GPU")
needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")


def tensor(array):
    return torch.tensor(array, device=DEVICE)


@contextmanager
def in_bulk():
    """Without a GPU, the twins stand in for the kernels, which the interpreter runs too slowly for
    thousands of queries. test_kernels.py shows that they agree."""
    with pytest.MonkeyPatch.context() as patch:
        if kernels.INTERPRETED:
            patch.setattr(kernels, "scan", naive.scan)
            patch.setattr(kernels, "score", naive.score)
        yield


@contextmanager
def scanning():
    """Make a plain product as dear as it is among many more items, and see that none is taken."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(costs, "scan_pays", lambda queries, dimensions, eligible, *_: eligible > 0)
        patch.setattr(index, "search_exactly", lambda *_, **__: pytest.fail("the search was exact"))
        yield


@contextmanager
def unusual_defaults():
    """Settings of a program that must not reach the search. A tensor that is made without naming
    its device has no values here, so the processor shows what would be misplaced beside a card."""
    torch.set_default_dtype(torch.float64)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.device("meta"), torch.autocast(DEVICE):
            yield
    finally:
        torch.set_default_dtype(torch.float32)
        torch.set_float32_matmul_precision("highest")
