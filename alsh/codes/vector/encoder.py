"""One side of a `Hasher`: from placed vectors to signs."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from alsh.codes.vector.exact import ExactMatrix, lengths, nonzero
from alsh.kernels.fitting.settling import settle_signs
from alsh.support.archive import Archive
from alsh.support.checks import Array, readonly
from alsh.support.lazy import cached_property

WIDEST_BAND = 1024  # bits that settle together
UNIT = 4096  # couplings are whole multiples of 1 / UNIT, so float32 adds a band of them exactly
_SWEEPS = 4
_LARGEST = 1e100  # in a file


def bands(bits: int) -> list[slice]:
    """The fewest runs of at most `WIDEST_BAND` bits, of about equal length."""
    width = -(-bits // -(-bits // WIDEST_BAND))
    return [slice(start, min(start + width, bits)) for start in range(0, bits, width)]


def lean(mapped: Array, radius: float, planes: Any) -> Array:
    """How far each mapped vector lies from each hyperplane, once it is put on the unit sphere.

    A vector shorter than `radius` is padded to that length in one more coordinate. A longer one
    keeps only its direction.
    """
    length = lengths(mapped)
    padding = np.sqrt(np.maximum((radius - length) * (radius + length), 0))
    return (np.hstack([mapped, padding]) / nonzero(np.maximum(length, radius))) @ planes


def signs_of(values: Array) -> Array:
    return (values > 0) * np.float32(2) - np.float32(1)


@dataclass(frozen=True)
class Refinement:
    """Moves a code b towards the least `E (b·c - gain · score)²` over the other side's codes c.

    Expanded, that is `b·G·b - 2 b·(vector @ pull + bias)` and a constant, with G the second moment
    of c. `couplings` has G within each band, in units of 1 / `UNIT` and without its diagonal.
    `reach` has each band's longest `vector @ pull` in the sample. A longer one is cut back
    to it, since it would drown the couplings.
    """

    pull: Array
    bias: Array
    couplings: Array
    reach: Array

    def settle(self, leaning: Array, pulled: Array) -> Array:
        """The signs that single flips reach from those of `leaning`, given `vectors @ pull`.

        The hyperplanes keep a vote, since they carry detail that is of no use on average but tells
        close neighbours apart.
        """
        settled, parts = [], zip(bands(len(self.bias)), self._blocks, self.reach, strict=True)
        for band, couplings, reach in parts:
            pull = pulled[:, band] * (reach / nonzero(np.maximum(lengths(pulled[:, band]), reach)))
            target = np.clip(pull + self.bias[band] + leaning[:, band], -WIDEST_BAND, WIDEST_BAND)
            signs = signs_of(leaning[:, band])
            field = np.rint(target * UNIT).astype(np.float32) - signs @ couplings
            settle_signs(signs, field, couplings, _SWEEPS)
            settled.append(signs)
        return np.hstack(settled)

    @cached_property
    def _blocks(self) -> list[Array]:
        blocks = [self.couplings[band, : band.stop - band.start] for band in bands(len(self.bias))]
        return [readonly(block.astype(np.float32)) for block in blocks]


class Encoder:
    """The signs of `lean(vectors @ linear + shift, radius, planes)`, refined or not.

    Queries have no radius (None): their length says nothing, so it is divided out of the pull too.
    """

    def __init__(
        self,
        linear: Array,
        shift: Array,
        radius: float | None,
        planes: Array,
        refinement: Refinement | None,
    ) -> None:
        self.linear, self.shift, self.radius = linear, shift, radius
        self.planes, self.refinement = planes, refinement
        self._linear, self._planes = ExactMatrix(linear), ExactMatrix(planes.astype(np.float64))
        self._pull = ExactMatrix(refinement.pull) if refinement else None

    def signs(self, placed: Array) -> Array:
        """A float32 row of ±1 for each vector, which depends on that vector alone."""
        mapped = placed @ self._linear + self.shift
        leaning = lean(mapped, self.radius or 0.0, self._planes)
        if self.refinement is None or self._pull is None:
            return signs_of(leaning)
        pulled = placed @ self._pull
        if self.radius is None:
            pulled /= nonzero(lengths(mapped))
        return self.refinement.settle(leaning, pulled)

    def arrays(self, side: str) -> dict[str, Array]:
        """What `from_archive` needs, besides the radius and the planes."""
        own = {"linear": self.linear, "shift": self.shift}
        if self.refinement:
            own |= {part.name: getattr(self.refinement, part.name) for part in fields(Refinement)}
        return {f"{side}_{name}": array for name, array in own.items()}

    @classmethod
    def from_archive(
        cls, archive: Archive, side: str, size: int, radius: float | None, planes: Array
    ) -> "Encoder":
        rank, bits = len(planes) - 1, planes.shape[1]
        refinement = None
        if archive.has(f"{side}_pull"):
            refinement = Refinement(
                bounded(archive, f"{side}_pull", (size, bits)),
                bounded(archive, f"{side}_bias", (bits,)),
                archive.array(f"{side}_couplings", np.int16, (bits, bands(bits)[0].stop)),
                bounded(archive, f"{side}_reach", (len(bands(bits)),)),
            )
        linear = bounded(archive, f"{side}_linear", (size, rank))
        return cls(linear, bounded(archive, f"{side}_shift", (rank,)), radius, planes, refinement)


def bounded(archive: Archive, name: str, shape: tuple[int | None, ...]) -> Array:
    """A float64 array whose values are too small to make an encoder overflow."""
    array = archive.array(name, np.float64, shape)
    archive.require((np.abs(array) <= _LARGEST).all(), f"array {name!r} holds NaN or huge values")
    return array
