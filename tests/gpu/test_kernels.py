"""Each kernel beside its twin, and through the compiler."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from alsh.gpu import kernels
from alsh.gpu.results import keys_of, rows_of, scores_of
from alsh.index.data.blocks import MISFIT
from tests.gpu import naive
from tests.gpu.helpers import needs_gpu, tensor


@pytest.mark.parametrize(
    ("bits", "queries", "width"), [(1, 1, 1), (32, 3, 5), (77, 33, 2), (64, 300, 3)]
)
def test_scan(bits, queries, width):
    rng, blocks = np.random.default_rng(bits), 5
    planes = rng.integers(-(2**31), 2**31, (blocks, bits + 1, 8), np.int32)
    scales, errors = rng.random((2, blocks, 256), np.float32)
    errors[rng.random(errors.shape) < 0.02] = MISFIT
    rows = rng.integers(-1, 4, (blocks, 256), np.int32)
    weights = rng.standard_normal((queries, bits)).astype(np.float16)
    terms = rng.random((queries, 3), np.float32)
    visits = rng.integers(-1, blocks - 1, (queries, width))  # some are void, and a block has none
    visits[:, 0] = 2  # which then takes every program that shares it more than one turn
    bases = rng.standard_normal((queries, width), np.float32)
    arguments = list(map(tensor, (planes, scales, errors, rows, weights, terms, visits, bases)))
    torch.testing.assert_close(kernels.scan(*arguments), naive.scan(*arguments), atol=1e-4, rtol=0)


@pytest.mark.parametrize("metric", range(3))
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int8])
@pytest.mark.parametrize(("dimensions", "width"), [(1, 1), (64, 16), (150, 37)])
def test_score(metric, dtype, dimensions, width):
    rng = np.random.default_rng(dimensions)
    vectors = (30 * rng.standard_normal((50, dimensions))).clip(-128, 127).astype(dtype)
    terms, rows = rng.random((50, 2), np.float32), rng.integers(-1, 50, (3, width))
    vectors[0] = terms[0] = rows[0, 0] = 0
    rows[1, :16] = -1
    queries = rng.standard_normal((3, dimensions))
    arguments = tensor(vectors), tensor(terms), metric, tensor(queries), tensor(rows)
    torch.testing.assert_close(
        kernels.score(*arguments), naive.score(*arguments), atol=0, rtol=2e-7
    )


@needs_gpu
def test_rows_beyond_the_reach_of_int32():
    vectors = torch.zeros((2**21 + 8, 1024), dtype=torch.float16, device="cuda")
    vectors[-1] = 2
    rows, terms = tensor(np.int32([[0, len(vectors) - 1]])), tensor(np.zeros((1, 2), np.float32))
    assert kernels.score(vectors, terms, 0, tensor(np.ones((1, 1024))), rows).tolist() == [
        [0, 2048]
    ]


def test_keys_sort_by_score_and_then_by_the_smaller_row():
    scores = tensor(np.float32([3e38, 1, 1, 1e-45, -0.0, 0, -1e-45, -2, -2, -3e38, -np.inf]))
    rows = tensor([5, 0, 2**30, 7, 1, 2, 0, 3, 4, 9, -1])
    keys = keys_of(scores, rows)
    assert (keys.diff() < 0).all()
    assert scores_of(keys).equal(scores) and rows_of(keys).equal(rows)


def test_the_kernels_compile_for_ampere_and_hopper(tmp_path):
    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command, root = [sys.executable, "-m", "tests.gpu.compiling"], Path(__file__).parents[2]
    run = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "sm_80" in run.stdout and "sm_90" in run.stdout
