"""Ways to put queries and items on a sphere for hyperplanes to cut, and the choice among them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from alsh.codes.hyperplanes import hyperplanes
from alsh.codes.vector.encoder import bands, lean, signs_of
from alsh.codes.vector.exact import lengths, nonzero
from alsh.codes.vector.validation import Validation
from alsh.factor.product import product_maps
from alsh.support.checks import Array
from alsh.support.progress import Report
from alsh.support.threads import map_spans

# A larger sphere distorts distances less, and uses the bits less evenly.
_SPHERES = (1.0, 1.6, 2.5)


@dataclass(frozen=True)
class Map:
    """`placed @ linear + shift`, with the weightiest column first."""

    linear: Array
    shift: Array

    def __call__(self, placed: Array) -> Array:
        return placed @ self.linear + self.shift

    def leading(self, rank: int) -> "Map":
        return Map(self.linear[:, :rank], self.shift[:rank])


@dataclass(frozen=True)
class Construction:
    """A map for each side, and the length to which mapped items are padded."""

    name: str
    queries: Map
    items: Map
    radius: float = 0.0

    @property
    def rank(self) -> int:
        return len(self.items.shift)

    def planes(self, bits: int, seed: int) -> Array:
        """Normals at which a unit vector's distances have a mean square of 1."""
        size = self.rank + 1
        return hyperplanes(size, bits, np.random.default_rng(seed)) * np.float32(size**0.5)


def choose_construction(
    validation: Validation, bits: int, seed: int, threads: int, report: Report
) -> Construction:
    """The construction whose codes serve the held-out queries best. One band stands for all."""
    families, judged = list(_families(validation)), []
    for number, family in enumerate(families):
        report(f"trying {family.name} maps", number / len(families))
        judged += _judge(family, validation, bits, seed, threads)
    return max(judged, key=lambda pair: pair[0])[1]


def _judge(
    family: Construction, validation: Validation, bits: int, seed: int, threads: int
) -> list[tuple[float, Construction]]:
    """The merit of a family at each rank and radius.

    A lower rank spends more bits on each direction. A smaller radius spreads the items' codes
    further, and forgets the lengths of those beyond it.
    """
    queries, pool = family.queries(validation.held_out), family.items(validation.pool)
    leaders = family.items(validation.leaders)
    ranks = {min(max(rank, 1), family.rank) for rank in (bits // 4, bits // 2, bits - 1)}
    options = []
    for rank in [family.rank] if family.name == "simple" else sorted(ranks):
        cut = Construction(family.name, family.queries.leading(rank), family.items.leading(rank))
        radii = {0.0}
        if family.name != "symmetric":
            radii |= {*np.quantile(lengths(leaders[:, :rank]), [0.5, 0.9]).tolist()}
            radii |= {float(lengths(pool[:, :rank]).max())}
        options += [replace(cut, radius=radius) for radius in sorted(radii)]

    def judge(which: int, _: int) -> tuple[float, Construction]:
        option = options[which]
        planes = option.planes(bands(bits)[0].stop, seed)
        sides = (queries, 0.0), (pool, option.radius)
        signs = [signs_of(lean(rows[:, : option.rank], radius, planes)) for rows, radius in sides]
        return validation.merit(*signs), option

    return map_spans(judge, len(options), 1, threads)


def _families(validation: Validation) -> Iterator[Construction]:
    """Pairs of maps at full rank. All but the symmetric one keep each query's ranking exactly."""
    frame, centre = validation.frame, validation.typical.mean(axis=0)
    centred, width = validation.typical - centre, len(frame.origin)

    def family(name: str, query_map: Array, item_map: Array, zero: Array) -> Construction:
        queries = Map(query_map, np.zeros(query_map.shape[1]))
        return Construction(name, queries, Map(item_map, -zero @ item_map))

    if frame.metric == "l2":
        kept = np.eye(frame.size, width + 1)
        yield family("simple", kept, kept, np.zeros(frame.size))
    else:
        yield family("simple", np.eye(width), np.eye(width), -frame.origin / frame.scale)

    variances, axes = np.linalg.eigh(centred.T @ centred)
    axes = axes[:, ::-1][:, : max(1, int(np.sum(variances > 1e-14 * variances[-1])))]
    yield family("principal", axes, axes, centre)

    # On unit rows, because otherwise a few long ones decide the maps.
    sides = validation.queries[:, frame.scoring], centred[:, frame.scoring]
    maps = product_maps(*(rows / nonzero(lengths(rows)) for rows in sides), tol=0.05, max_steps=4)
    query_map, item_map = (np.pad(part, ((0, frame.size - len(part)), (0, 0))) for part in maps)
    yield family("max-norm", query_map, item_map, centre)

    # Where near means alike, a query can be hashed as an item is: equal vectors get equal codes.
    still = np.zeros(axes.shape[1])
    if frame.metric == "cosine":
        yield Construction("symmetric", Map(axes, -frame.origin @ axes), Map(axes, still))
    elif frame.metric == "l2":
        for size in _SPHERES:
            # Stereographic projection: y goes along [y, (size² - |y|²) / (2 size)].
            shift = (size - 1 / size) / 2 * axes[width]
            item_map = np.vstack([axes[:width], axes[width] / size, still])
            query_map = np.vstack([axes[:width], shift, axes[width] / size])
            yield Construction("symmetric", Map(query_map, still), Map(item_map, shift))
