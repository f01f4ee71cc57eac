"""Sweeps over a signed graph: ascent on its nodes' unit vectors, and moves of their labels."""

from typing import NamedTuple

import numpy as np

from alsh.kernels.common.lanes import load, splat, store, total
from alsh.kernels.jit import kernel, step
from alsh.support.checks import Array

LANES = 16  # vectors are float32, and their width is a multiple of this
LEAST_GAIN = 1e-13  # as a share of a node's weight; below it, rounding could move a node for ever


class Edges(NamedTuple):
    """A symmetric CSR matrix with nothing on its diagonal: int64, int32 and float64."""

    starts: Array
    ends: Array
    weights: Array


class Floor(NamedTuple):
    """An augmented Lagrangian that holds each edge's inner product at `level` or above.

    An edge's penalty is `stiffness` times the size of its weight. Stiffness 0 means no floor.
    """

    level: float
    stiffness: float
    multipliers: Array


@step
def _dot(vectors: Array, first: int, second: int) -> float:
    width = vectors.shape[1]
    sums = splat(np.float32(0), LANES)
    for place in range(0, width, LANES):
        left = load(vectors, first * width + place, LANES)
        sums = sums + left * load(vectors, second * width + place, LANES)
    return total(sums)


@step
def _add_row(sums: Array, factor: float, vectors: Array, row: int) -> None:
    width, factors = vectors.shape[1], splat(np.float32(factor), LANES)
    for place in range(0, width, LANES):
        term = factors * load(vectors, row * width + place, LANES)
        store(sums, place, load(sums, place, LANES) + term)


@step
def _push(edges: Edges, floor: Floor, vectors: Array, node: int, edge: int) -> float:
    slack = _dot(vectors, node, edges.ends[edge]) - floor.level
    return max(0.0, floor.multipliers[edge] - floor.stiffness * abs(edges.weights[edge]) * slack)


@kernel
def turn_vectors(edges: Edges, floor: Floor, vectors: Array) -> None:
    """Turn each node's vector, in order, towards the weighted sum of its neighbours'.

    Edges that press on the floor hold it back by their stiffness, so that it does not overshoot.
    """
    sums = np.empty(vectors.shape[1], np.float32)
    for node in range(len(vectors)):
        sums[:] = 0
        inertia = 0.0
        for edge in range(edges.starts[node], edges.starts[node + 1]):
            push = _push(edges, floor, vectors, node, edge) if floor.stiffness else 0.0
            if push:
                inertia += floor.stiffness * abs(edges.weights[edge])
            _add_row(sums, edges.weights[edge] + push, vectors, edges.ends[edge])
        _add_row(sums, inertia, vectors, node)
        square = 0.0
        for value in sums:
            square += np.float64(value) ** 2
        if square:
            shrink = 1 / np.sqrt(square)
            for place in range(len(sums)):
                vectors[node, place] = sums[place] * shrink


@kernel
def update_multipliers(edges: Edges, floor: Floor, vectors: Array) -> None:
    """Raise the multipliers of the edges below the floor, and lower the rest."""
    for node in range(len(vectors)):
        for edge in range(edges.starts[node], edges.starts[node + 1]):
            floor.multipliers[edge] = _push(edges, floor, vectors, node, edge)


@kernel
def edge_products(edges: Edges, vectors: Array) -> Array:
    """The inner product of the vectors at the ends of each edge."""
    products = np.empty(len(edges.ends), np.float32)
    for node in range(len(vectors)):
        for edge in range(edges.starts[node], edges.starts[node + 1]):
            products[edge] = _dot(vectors, node, edges.ends[edge])
    return products


@kernel
def move_labels(edges: Edges, labels: Array, limit: int) -> tuple[int, float]:
    """Give each node, in order, the label below `limit` to which it has the most weight.

    Returns the number of moves, and the weight of the stored edges that then lie within a label.
    """
    sizes, vacant, vacancies = np.zeros(limit, np.int64), np.empty(limit, np.int64), 0
    for label in labels:
        sizes[label] += 1
    for label in range(limit):
        vacant[vacancies] = label
        vacancies += sizes[label] == 0
    pulls, seen_by = np.zeros(limit), np.full(limit, -1)
    moves = 0
    for node in range(len(labels)):
        first, last, own = edges.starts[node], edges.starts[node + 1], labels[node]
        pulls[own], seen_by[own], seen, weight = 0, node, 1, 0.0
        for edge in range(first, last):
            label = labels[edges.ends[edge]]
            if seen_by[label] != node:
                pulls[label], seen_by[label], seen = 0, node, seen + 1
            pulls[label] += edges.weights[edge]
            weight += abs(edges.weights[edge])
        best, most = own, pulls[own] + LEAST_GAIN * weight
        for edge in range(first, last):
            label = labels[edges.ends[edge]]
            if pulls[label] > most:
                best, most = label, pulls[label]
        if most < 0 and vacancies:
            vacancies -= 1
            best = vacant[vacancies]
        elif most < 0 and seen < limit:
            best = 0
            while seen_by[best] == node:
                best += 1
        if best != own:
            labels[node], moves = best, moves + 1
            sizes[best] += 1
            sizes[own] -= 1
            if not sizes[own]:
                vacant[vacancies], vacancies = own, vacancies + 1
    inside = 0.0
    for node in range(len(labels)):
        for edge in range(edges.starts[node], edges.starts[node + 1]):
            inside += edges.weights[edge] * (labels[edges.ends[edge]] == labels[node])
    return moves, inside
