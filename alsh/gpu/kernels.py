"""The two Triton kernels, each with the function that launches it.

They trust their arguments to be contiguous and on the current card. Each output has one writer, and
no program reads what another writes. Whatever multiplies a row's length is first made int64.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from alsh.index.data.blocks import MISFIT
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.scoring import COSINE, L2

_VISITS = 32  # of one block, that are multiplied by its codes at a time
_MAX_SHARERS = 8  # programs among which the visits of one block are divided
_ROWS, _COLUMNS = 16, 64  # that a program scores at a time
# Unfused, an int8 level times its scale is rounded before its offset is added, as on the host.
_OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}

_BLOCK, _MISFIT = tl.constexpr(BLOCK), tl.constexpr(MISFIT)
_COSINE, _L2 = tl.constexpr(COSINE), tl.constexpr(L2)


@triton.jit(do_not_specialize=["width"])
def scan_kernel(
    planes: tl.tensor,
    scales: tl.tensor,
    errors: tl.tensor,
    rows: tl.tensor,
    weights: tl.tensor,
    terms: tl.tensor,
    bases: tl.tensor,
    order: tl.tensor,
    starts: tl.tensor,
    ceilings: tl.tensor,
    width: int,
    BITS: tl.constexpr,
    VISITS: tl.constexpr,
) -> None:
    block, lane = tl.program_id(0).to(tl.int64), tl.arange(0, 32)
    start = tl.load(starts + block) + tl.program_id(1) * VISITS
    stop = tl.load(starts + block + 1)
    slot = tl.arange(0, _BLOCK)[None, :]
    words = planes + block * (BITS + 1) * (_BLOCK // 32) + tl.arange(0, _BLOCK // 32)[None, :]
    while start < stop:
        place = start + tl.arange(0, VISITS)[:, None]
        real = place < stop
        visit = tl.load(order + place, real, 0)
        query = visit // width
        sums = tl.zeros([VISITS, _BLOCK], tl.float32)
        for first in range(0, BITS, 32):
            bit = first + lane
            packed = tl.load(words + bit[:, None] * (_BLOCK // 32), bit[:, None] < BITS, 0)
            ones = tl.reshape((packed[:, :, None] >> lane[None, None, :]) & 1, [32, _BLOCK])
            some = tl.load(weights + query * BITS + bit[None, :], real & (bit[None, :] < BITS), 0.0)
            sums = tl.dot(some, tl.where(ones != 0, 1.0, -1.0).to(tl.float16), sums)
        unit = tl.load(terms + 3 * query)
        padding = tl.load(terms + 3 * query + 1)
        slack = tl.load(terms + 3 * query + 2)
        error = tl.load(errors + block * _BLOCK + slot)
        values = tl.load(scales + block * _BLOCK + slot) * (unit * sums + padding) + slack * error
        values = tl.where(error >= _MISFIT, float("inf"), values + tl.load(bases + visit))
        values = tl.where(tl.load(rows + block * _BLOCK + slot) >= 0, values, float("-inf"))
        tl.store(ceilings + visit * _BLOCK + slot, values, real)
        start += tl.num_programs(1) * VISITS


def scan(
    planes: Tensor,
    scales: Tensor,
    errors: Tensor,
    rows: Tensor,
    weights: Tensor,
    terms: Tensor,
    visits: Tensor,
    bases: Tensor,
) -> Tensor:
    """The ceiling of each slot in each query's `visits`: queries × (visits · 256), in float32.

    `planes` has the blocks' codes as int32 words. `weights` is float16, and `terms` has each
    query's unit, padding and slack. A ceiling is infinity for a misfit, minus infinity if the block
    or the slot's row is -1, and otherwise

        base + scale * (unit * weights · signs + padding) + slack * error

    Visits are sorted by block, so that a block is unpacked once for many queries, and multiplied by
    their weights on the tensor cores.
    """
    (count, width), blocks = visits.shape, len(planes)
    visited, order = visits.flatten().sort()
    starts = torch.searchsorted(visited, torch.arange(blocks + 1, device=visits.device))
    ceilings = bases.new_full((count, width * BLOCK), -torch.inf)
    grid = blocks, min(triton.cdiv(count, _VISITS), _MAX_SHARERS)
    arrays = planes, scales, errors, rows, weights, terms, bases, order, starts
    contiguous = [one.contiguous() for one in arrays]
    scan_kernel[grid](*contiguous, ceilings, width, weights.shape[1], _VISITS, **_OPTIONS)
    return ceilings


@triton.jit(do_not_specialize=["width"])
def score_kernel(
    vectors: tl.tensor,
    terms: tl.tensor,
    queries: tl.tensor,
    rows: tl.tensor,
    scores: tl.tensor,
    width: int,
    METRIC: tl.constexpr,
    DIMENSIONS: tl.constexpr,
    LEVELS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    program, tiles = tl.program_id(0).to(tl.int64), (width + ROWS - 1) // ROWS
    query, place = program // tiles, program % tiles * ROWS + tl.arange(0, ROWS)
    listed = tl.load(rows + query * width + place, place < width, -1).to(tl.int64)
    row = listed[:, None]
    if tl.max(listed) >= 0:
        sums = tl.zeros([ROWS, COLUMNS], tl.float64)
        squares = tl.zeros([ROWS, COLUMNS], tl.float64)
        for first in range(0, DIMENSIONS, COLUMNS):
            column = first + tl.arange(0, COLUMNS)[None, :]
            inside = column < DIMENSIONS
            stored = tl.load(vectors + row * DIMENSIONS + column, (row >= 0) & inside, 0)
            values = stored.to(tl.float32)
            if LEVELS:
                values = values * tl.load(terms + 2 * row, row >= 0, 0.0)
                values = tl.where(inside, values + tl.load(terms + 2 * row + 1, row >= 0, 0.0), 0.0)
            item = values.to(tl.float64)
            asked = tl.load(queries + query * DIMENSIONS + column, inside, 0.0)
            if METRIC == _L2:
                sums -= (item - asked) * (item - asked)
            else:
                sums += item * asked
            if METRIC == _COSINE:
                squares += item * item
        total = tl.sum(sums, 1)
        if METRIC == _COSINE:
            square = tl.sum(squares, 1)
            total = total / tl.sqrt(tl.where(square > 0, square, 1.0))
        tl.store(scores + query * width + place, total.to(tl.float32), listed >= 0)


def score(vectors: Tensor, terms: Tensor, metric: int, queries: Tensor, rows: Tensor) -> Tensor:
    """Each query's float32 scores for its `rows`, and minus infinity for -1. Higher is better.

    `queries` are float64, of unit length for a cosine. int8 `vectors` are levels, with a scale and
    an offset in `terms`. Sums are in float64, which costs little beside the wait for the rows.
    """
    count, width = rows.shape
    scores = torch.full((count, width), -torch.inf, dtype=torch.float32, device=rows.device)
    arrays = [one.contiguous() for one in (vectors, terms, queries, rows)]
    constants = metric, vectors.shape[1], vectors.dtype == torch.int8, _ROWS, _COLUMNS
    grid = (count * triton.cdiv(width, _ROWS),)
    score_kernel[grid](*arrays, scores, width, *constants, **_OPTIONS)
    return scores


INTERPRETED = not isinstance(score_kernel, triton.JITFunction)
