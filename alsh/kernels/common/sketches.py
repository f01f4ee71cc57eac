"""Sketches: items' places in 8 bits a coordinate, a quarter of the bytes of their vectors."""

from typing import Any, NamedTuple

import numpy as np

from alsh.kernels.common.lanes import (
    HALVES,
    REGISTER,
    add_pair_products,
    convert,
    load,
    peek,
    prefetch,
    reinterpret,
    splat,
    total,
)
from alsh.kernels.jit import step
from alsh.support.checks import Array

LINE = 64  # a sketch is filled up with zeros to whole cache lines
DEGREE = 32  # the length of a neighbour list, which then takes two cache lines
_EAGER = 8 * LINE  # so much of a sketch is fetched at once, and the rest as its turn nears


class Sketches(NamedTuple):
    """A row of each array for each slot, or none.

    A place is about `factors[slot, 0] * values[slot]`, followed for L2 by `factors[slot, 1]`.
    The first factor of an empty slot is NaN. `lists` has each slot's neighbours, and is filled up
    with the slot itself.
    """

    values: Array
    factors: Array
    lists: Array


@step
def fetch_sketch(sketches: Sketches, slot: int) -> None:
    size = sketches.values.shape[1]
    prefetch(sketches.factors, 2 * slot, 1)
    for at in range(slot * size, slot * size + min(size, _EAGER), LINE):
        prefetch(sketches.values, at, 1)


@step
def fetch_list(sketches: Sketches, slot: int) -> None:
    prefetch(sketches.lists, slot * DEGREE, 1)
    prefetch(sketches.lists, slot * DEGREE + DEGREE // 2, 1)


@step
def as_pairs(values: Array, at: int) -> Any:
    """A register of int16 pairs, from the int8 at `at`."""
    return reinterpret(convert(load(values, at, HALVES), np.int16), np.int32)


@step
def four_products(values: Array, pairs: Array, slots: Array, first: int) -> Any:
    """The products of a query's int16 `pairs` with the sketches `slots[first : first + 4]`.

    The four slots after those are fetched meanwhile, and need not be valid.
    """
    size = values.shape[1]
    at_a, at_b = peek(slots, first) * size, peek(slots, first + 1) * size
    at_c, at_d = peek(slots, first + 2) * size, peek(slots, first + 3) * size
    a = b = c = d = splat(np.int32(0), REGISTER)
    for line in range(0, size, LINE):
        if line >= _EAGER:
            for ahead in range(4, 8):
                prefetch(values, peek(slots, first + ahead) * size + line, 1)
        for part in range(LINE // (2 * REGISTER)):
            column = line + 2 * REGISTER * part
            query = load(pairs, column >> 1, REGISTER)
            a = add_pair_products(a, query, as_pairs(values, at_a + column))
            b = add_pair_products(b, query, as_pairs(values, at_b + column))
            c = add_pair_products(c, query, as_pairs(values, at_c + column))
            d = add_pair_products(d, query, as_pairs(values, at_d + column))
    return np.float32(total(a)), np.float32(total(b)), np.float32(total(c)), np.float32(total(d))


@step
def pad_slots(slots: Array, count: int) -> None:
    """Repeat the last of `count` slots, so that `four_products` can take them all."""
    for spare in range(count, count + 7):
        slots[np.uint32(spare)] = peek(slots, count - 1)
