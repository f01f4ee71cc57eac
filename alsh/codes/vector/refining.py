"""Fitting each side's codes to the other's, by least squares."""

from dataclasses import dataclass, replace

import numpy as np

from alsh.codes.vector.constructions import Construction
from alsh.codes.vector.encoder import UNIT, Refinement, bands, lean, signs_of
from alsh.codes.vector.exact import lengths, nonzero
from alsh.codes.vector.validation import SAMPLE, Validation
from alsh.support.checks import Array
from alsh.support.progress import Report
from alsh.support.threads import map_spans

QUERIES, ITEMS = 0, 1
_TURNS = (QUERIES, ITEMS, QUERIES)
# How much wider than under the hyperplanes alone the scores are spread over the distances.
_GAINS = (1.1, 1.5, 2.2)

Sides = tuple[Refinement | None, Refinement | None]


@dataclass(frozen=True)
class _Coded:
    """Vectors of one side with their present codes for one band."""

    vectors: Array
    leaning: Array
    signs: Array
    refinement: Refinement | None = None

    def refined(self, refinement: Refinement) -> "_Coded":
        signs = refinement.settle(self.leaning, self.vectors @ refinement.pull)
        return replace(self, signs=signs, refinement=refinement)


def refine(
    validation: Validation, construction: Construction, planes: Array, threads: int, report: Report
) -> Sides:
    """Each side's refinement, or None if the held-out queries are better served without one.

    The sides take turns. The first band finds the turns and gains that help; the rest repeat them.
    """
    # Most weight goes to the items that compete for the top, and some to keeping the rest down.
    items = np.vstack([validation.leaders, validation.typical[: SAMPLE // 4]])
    first, *others = (planes[:, band] for band in bands(planes.shape[1]))
    fitted = _start(validation.queries, items, construction, first)
    judged = _start(validation.held_out, validation.pool, construction, first)
    slope, best = _slope(*fitted), validation.merit(*(side.signs for side in judged))
    turns = []

    def attempt(which: int, _: int) -> tuple[float, float, _Coded]:
        gain = _GAINS[which] * slope
        coded = judged[side].refined(_fit(side, gain, *fitted))
        signs = [coded.signs if other == side else judged[other].signs for other in (0, 1)]
        return validation.merit(*signs), gain, coded

    for number, side in enumerate(_TURNS):
        report("refining", number / (len(_TURNS) + len(others)))
        attempts = map_spans(attempt, len(_GAINS), 1, threads)
        merit, gain, coded = max(attempts, key=lambda attempt: attempt[0])
        if merit > best:
            best, judged[side] = merit, coded
            fitted[side] = fitted[side].refined(_fit(side, gain, *fitted))
            turns.append((side, gain))

    def repeat(band: int, _: int) -> list[Refinement | None]:
        sides = _start(validation.queries, items, construction, others[band])
        for side, gain in turns:
            # The product of two codes, and so the gain, grows with their length.
            gain *= others[band].shape[1] / first.shape[1]
            sides[side] = sides[side].refined(_fit(side, gain, *sides))
        return [side.refinement for side in sides]

    parts = [[side.refinement for side in fitted], *map_spans(repeat, len(others), 1, threads)]
    return _joined([part[QUERIES] for part in parts]), _joined([part[ITEMS] for part in parts])


def _start(queries: Array, items: Array, construction: Construction, planes: Array) -> list[_Coded]:
    mapped = construction.queries(queries)
    sides = (
        (queries / nonzero(lengths(mapped)), lean(mapped, 0.0, planes)),
        (items, lean(construction.items(items), construction.radius, planes)),
    )
    return [_Coded(vectors, leaning, signs_of(leaning)) for vectors, leaning in sides]


def _centred(rows: Array) -> Array:
    return rows - rows.mean(axis=0)


def _slope(queries: _Coded, items: _Coded) -> float:
    """The regression of the codes' products on the scores, over all pairs."""
    spread = _centred(items.vectors)
    shared = np.sum((queries.signs.T @ queries.vectors) * (items.signs.T @ spread))
    variance = np.sum((queries.vectors.T @ queries.vectors) * (spread.T @ spread))
    return float(shared / variance) if variance > 1e-30 else 0.0


def _fit(side: int, gain: float, queries: _Coded, items: _Coded) -> Refinement:
    """One side's refinement against the other's codes. Each query's products may be off by a
    constant, which changes no ranking, so the items are centred."""
    if side == QUERIES:
        vectors, codes = _centred(items.vectors), _centred(items.signs)
    else:
        vectors, codes = queries.vectors, queries.signs
    moment = codes.T @ codes / len(codes)
    pull, bias = gain * (vectors.T @ codes) / len(codes), np.zeros(len(moment))
    if side == ITEMS:
        bias = items.signs.mean(axis=0) @ moment - items.vectors.mean(axis=0) @ pull
    upper = np.triu(np.rint(moment * UNIT), 1).astype(np.int16)
    reach = lengths((queries, items)[side].vectors @ pull).max(axis=0)
    return Refinement(pull, bias, upper + upper.T, reach)


def _joined(optional: list[Refinement | None]) -> Refinement | None:
    parts = [part for part in optional if part]
    if not parts:
        return None
    width = len(parts[0].bias)
    return Refinement(
        np.hstack([part.pull for part in parts]),
        np.concatenate([part.bias for part in parts]),
        np.vstack(
            [np.pad(part.couplings, ((0, 0), (0, width - len(part.bias)))) for part in parts]
        ),
        np.concatenate([part.reach for part in parts]),
    )
