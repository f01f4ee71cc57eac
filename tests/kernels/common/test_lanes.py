"""The operations that have a form of their own on some processor, each as a kernel with a twin."""

import numpy as np
import pytest

from alsh.kernels.common.lanes import (
    REGISTER,
    add_byte_products,
    add_pair_products,
    from_float16,
    lanes_at_least,
    load,
    load_first,
    majority,
    parity,
    store,
    store_marked,
    where_bits,
)
from alsh.kernels.common.structs import FloatPtr, Int32Ptr, Int64Ptr, Uint16Ptr
from alsh.kernels.jit import pointer_kernel

ROWS = 1 << 16  # as many as there are masks, and values of float16


@pointer_kernel
def marked(values: Int32Ptr, first: Int32Ptr, chosen: Int32Ptr, masks: Int64Ptr) -> None:
    for mask in range(ROWS):
        some = load(values, 16 * mask, 16)
        store_marked(first, 16 * mask, some, mask)
        store(chosen, 16 * mask, where_bits(mask, some, load(values, 0, 16)))
        masks[mask] = lanes_at_least(some, load(values, 0, 16))


def check_marked(run, rng):
    values, flags = (
        rng.integers(-5, 5, (ROWS, 16), "i4"),
        np.arange(ROWS)[:, None] >> np.arange(16) & 1,
    )
    first, chosen, masks = np.zeros_like(values), np.zeros_like(values), np.zeros(ROWS, np.int64)
    run(values, first, chosen, masks)
    assert (first[np.arange(16) < flags.sum(axis=1, keepdims=True)] == values[flags > 0]).all()
    assert (chosen == np.where(flags, values, values[0])).all()
    assert (masks == (values >= values[0]) @ (1 << np.arange(16))).all()


@pointer_kernel
def adders(words: Int64Ptr, results: Int64Ptr) -> None:
    a, b, c = load(words, 0, 4), load(words, 4, 4), load(words, 8, 4)
    store(results, 0, parity(a, b, c))
    store(results, 4, majority(a, b, c, 0))
    store(results, 8, majority(a, load(words, 12, 4), load(words, 16, 4), 1))


def check_adders(run, rng):
    bits, results = rng.random((5, 256)) < 0.5, np.zeros(12, np.int64)
    run(np.packbits(bits).view(np.int64), results)
    counts, inverted = bits[:3].sum(axis=0), bits[0] + (~bits[3:]).sum(axis=0)
    expected = np.packbits([counts % 2 == 1, counts >= 2, inverted >= 2])
    assert (results.view(np.uint8) == expected).all()


@pointer_kernel
def pair_products(left: Int32Ptr, right: Int32Ptr, sums: Int32Ptr) -> None:
    for at in range(0, ROWS, REGISTER):
        terms = load(sums, at, REGISTER), load(left, at, REGISTER), load(right, at, REGISTER)
        store(sums, at, add_pair_products(terms[0], terms[1], terms[2]))


def check_pair_products(run, rng):
    left, right = rng.integers(-32000, 32001, (2, ROWS, 2), np.int16)
    sums = np.arange(ROWS, dtype=np.int32)
    run(left.view(np.int32), right.view(np.int32), sums)
    assert (sums == np.arange(ROWS) + np.sum(left.astype(int) * right, axis=1)).all()


@pointer_kernel
def byte_products(levels: Int32Ptr, weights: Int32Ptr, sums: Int32Ptr) -> None:
    for at in range(0, ROWS, REGISTER):
        terms = load(sums, at, REGISTER), load(levels, at, REGISTER), load(weights, at, REGISTER)
        store(sums, at, add_byte_products(terms[0], terms[1], terms[2]))


def check_byte_products(run, rng):
    levels, weights = (rng.integers(low, 128, (ROWS, 4), np.int8) for low in (0, -128))
    levels[:2], weights[0], weights[1], sums = 127, -128, 127, np.arange(ROWS, dtype=np.int32)
    run(levels.view(np.int32), weights.view(np.int32), sums)
    assert (sums == np.arange(ROWS) + np.sum(levels.astype(int) * weights, axis=1)).all()


@pointer_kernel
def halves(words: Uint16Ptr, count: int, values: FloatPtr) -> None:
    for at in range(0, count, 16):
        store(values, at, from_float16(load_first(words, at, count - at, np.uint16)))


def check_halves(run, rng):
    every = rng.permutation(np.arange(ROWS, dtype=np.uint16)).view(np.float16)
    finite, values = every[np.isfinite(every)], np.ones(ROWS, np.float32)
    run(finite.view(np.uint16), len(finite) - 5, values)
    expected = np.append(finite[:-5], np.zeros(5)).astype(np.float32)
    assert values[: len(finite)].tobytes() == expected.tobytes()


CHECKS = {
    "marked": (marked, check_marked),
    "adders": (adders, check_adders),
    "pair_products": (pair_products, check_pair_products),
    "byte_products": (byte_products, check_byte_products),
    "halves": (halves, check_halves),
}


@pytest.mark.parametrize("name", CHECKS)
def test_an_operation_matches_its_twin(name):
    kernel, check = CHECKS[name]
    check(kernel, np.random.default_rng(0))
