"""Binary codes for vectors, to be searched by plain Hamming distance in any store."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from alsh.codes.packed import MAX_BITS
from alsh.codes.vector import refining
from alsh.codes.vector.constructions import choose_construction
from alsh.codes.vector.encoder import Encoder, bounded
from alsh.codes.vector.frame import Frame
from alsh.codes.vector.validation import Validation
from alsh.kernels.build.signs import pack_signs
from alsh.support.archive import Archive
from alsh.support.checks import (
    METRICS,
    Array,
    as_flag,
    as_integer,
    as_matched,
    as_matrix,
    as_metric,
    as_named,
    readonly,
)
from alsh.support.frames import Names
from alsh.support.progress import portion, progress
from alsh.support.saving import Contents, Saveable
from alsh.support.sealed import Sealed
from alsh.support.threads import map_spans, serial_blas, thread_count

MAX_DIMENSIONS = 8192
CONSTRUCTIONS = ("simple", "principal", "max-norm", "symmetric")


class Hasher(Saveable, Sealed):
    """Two hash functions: a query's code is nearest to the codes of the items that score best.

    Make one with `Hasher.fit` or `Hasher.load`. Choose it when the codes must live in a store that
    knows only Hamming distance; otherwise `Index` finds more with the same bits.
    """

    _KIND = "Hasher"

    def __init__(
        self,
        frame: Frame,
        construction: str,
        queries: Encoder,
        items: Encoder,
        columns: Names = None,
    ) -> None:
        self._frame, self._construction, self._columns = frame, construction, columns
        self._queries, self._items = queries, items

    @classmethod
    def fit(
        cls,
        items: Any,
        *,
        queries: Any = None,
        metric: str = "ip",
        bits: int = 256,
        refine: bool = True,
        seed: int = 0,
        threads: int | None = None,
    ) -> Self:
        """Fit codes of `bits` bits to `items` (n, d) and a sample of `queries` (m, d).

        Without queries, the items stand in for them. `metric` is "ip", "cosine" or "l2". Several
        constructions compete on held-out queries. `refine` then fits each side's codes to the
        other's, which finds more neighbours and makes encoding slower.
        """
        items, columns = as_named(items, "items")
        items = as_matrix(items, "items")
        if items.shape[1] > MAX_DIMENSIONS:
            raise ValueError(
                f"items has rows of width {items.shape[1]:,}; expected at most {MAX_DIMENSIONS:,}"
            )
        if queries is not None:
            queries = as_matched(queries, "queries", columns)
            queries = as_matrix(queries, "queries", dimensions=items.shape[1])
        metric, bits = as_metric(metric), as_integer(bits, "bits", most=MAX_BITS)
        refine, seed = as_flag(refine, "refine"), as_integer(seed, "seed", least=0)
        threads = thread_count(threads)
        with serial_blas(), progress(f"fitting codes of {bits:,} bits") as report:
            report("answering sample queries", 0.0)
            validation = Validation(
                items, queries, metric, np.random.default_rng([1, seed]), threads
            )
            chosen = choose_construction(
                validation, bits, seed, threads, portion(report, 0.2, 0.65)
            )
            planes = chosen.planes(bits, seed)
            fine: refining.Sides = (None, None)
            if refine:
                fine = refining.refine(
                    validation, chosen, planes, threads, portion(report, 0.65, 1)
                )
        return cls(
            validation.frame,
            chosen.name,
            Encoder(chosen.queries.linear, chosen.queries.shift, None, planes, fine[0]),
            Encoder(chosen.items.linear, chosen.items.shift, chosen.radius, planes, fine[1]),
            columns,
        )

    @property
    def bits(self) -> int:
        """The length of a code."""
        return self._items.planes.shape[1]

    @property
    def dimensions(self) -> int:
        """The width of a vector."""
        return len(self._frame.origin)

    @property
    def metric(self) -> str:
        """What the codes rank by."""
        return self._frame.metric

    def __repr__(self) -> str:
        refined = ", refined" if self._items.refinement or self._queries.refinement else ""
        return (
            f"<Hasher of {self.dimensions} dimensions to {self.bits} bits for {self.metric}: "
            f"{self._construction}, rank {len(self._items.shift)}{refined}>"
        )

    def encode_items(self, vectors: Any, *, threads: int | None = None) -> Array:
        """The codes to store: a row of uint8 for each vector, in the order of `numpy.packbits`.

        A vector gets the same code in any batch. A 1-D vector gives a 1-D code.
        """
        return self._encode(vectors, self._frame.place_items, self._items, threads)

    def encode_queries(self, vectors: Any, *, threads: int | None = None) -> Array:
        """The codes to search with, in the same form as those of `encode_items`."""
        return self._encode(vectors, self._frame.place_queries, self._queries, threads)

    def _encode(
        self, vectors: Any, place: Callable[[Array], Array], encoder: Encoder, threads: int | None
    ) -> Array:
        array = as_matched(vectors, "vectors", self._columns)
        single = array.ndim == 1 and len(array) > 0
        rows = as_matrix(
            array[None] if single else array, "vectors", dimensions=self.dimensions, empty=True
        )
        codes = np.empty((len(rows), (self.bits + 7) // 8), np.uint8)

        def encode(start: int, stop: int) -> None:
            codes[start:stop] = pack_signs(readonly(encoder.signs(place(rows[start:stop]))))

        step = max(32, (1 << 17) // (self.dimensions + self.bits))
        with serial_blas():
            map_spans(encode, len(rows), step, thread_count(threads))
        return codes[0] if single else codes

    def _to_archive(self) -> Contents:
        fields = {
            "metric": self.metric,
            "construction": self._construction,
            "scale": self._frame.scale,
            "radius": self._items.radius,
            **({"columns": self._columns} if self._columns else {}),
        }
        arrays = {"origin": self._frame.origin, "planes": self._items.planes}
        return fields, arrays | self._queries.arrays("query") | self._items.arrays("item")

    @classmethod
    def _from_archive(cls, archive: Archive) -> Self:
        origin = bounded(archive, "origin", (None,))
        planes = archive.array("planes", np.float32, (None, None), finite=True)
        fits = 1 <= len(origin) <= MAX_DIMENSIONS and 2 <= len(planes) <= len(origin) + 3
        archive.require(fits and 1 <= planes.shape[1] <= MAX_BITS, "its sizes are impossible")
        frame = Frame(
            archive.choice("metric", METRICS), origin, archive.real("scale", 1e-100, 1e100)
        )
        radius = archive.real("radius", 0, 1e100)
        return cls(
            frame,
            archive.choice("construction", CONSTRUCTIONS),
            Encoder.from_archive(archive, "query", frame.size, None, planes),
            Encoder.from_archive(archive, "item", frame.size, radius, planes),
            archive.names("columns", len(origin)),
        )
