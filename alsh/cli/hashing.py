"""`alsh hash`: from a similarity matrix to α, its bounds and codes."""

import argparse
import math
from collections.abc import Iterator
from typing import Any

import alsh
from alsh.cli.options import MATRIX_OPTIONS, add_output, add_reading, advising, given, progress

BITS = 256


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "hash",
        help="turn a similarity matrix into binary codes",
        description="Print a code for each row and column, such that an entry is about "
        "alpha * (1 - 2 * hamming / bits) - theta, and bounds on the least alpha of any "
        "unbiased binary codes.",
    )
    parser.add_argument("matrix", metavar="MATRIX", help="a matrix, perhaps with labels")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--bits", type=int, help=f"the length of a code ({BITS})")
    length.add_argument(
        "--error", type=float, help="enough bits to put all entries this near, 99 times in 100"
    )
    parser.add_argument(
        "--refine",
        action="store_true",
        help="fit the codes: more accurate but biased; entries may be unknown",
    )
    parser.add_argument(
        "--rounding",
        choices=("krivine", "tight", "mixture"),
        help="from the quickest to the least alpha (tight)",
    )
    parser.add_argument("--no-center", action="store_true", help="keep theta at 0")
    parser.add_argument("--no-codes", action="store_true", help="print one row, without codes")
    parser.add_argument("--seed", type=int, default=0, help="of the codes (0)")
    parser.add_argument("-o", "--output", metavar="FILE", help="also save the embedding")
    add_output(parser)
    add_reading(parser, MATRIX_OPTIONS)
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    import numpy as np

    from alsh.cli.inputs import holds_ratings, refuse_archive, require_destination
    from alsh.cli.labels import Labels
    from alsh.cli.output import emit
    from alsh.codes.embedding import MAX_BITS
    from alsh.formats import read_matrix
    from alsh.support.checks import as_integer

    bits = as_integer(BITS if options.bits is None else options.bits, "--bits", most=MAX_BITS)
    as_integer(options.seed, "--seed", least=0)
    if options.refine and (options.error is not None or options.no_center or options.rounding):
        raise ValueError(
            "--refine fits alpha and theta itself, so takes no --error, --no-center or --rounding"
        )
    if options.error is not None and not 0 < options.error < math.inf:
        raise ValueError(f"--error is {options.error}; expected a finite number above 0")
    if options.output is not None:
        require_destination(options.output, options.matrix)
    refuse_archive(options.matrix, "a matrix")
    if holds_ratings(options.matrix, given(options)):
        raise ValueError(f"{options.matrix} lists ratings; expected a matrix with every entry")
    with advising():
        matrix = read_matrix(options.matrix, **given(options))
    if not options.refine:
        _require_known(options.matrix, matrix)
    sim, center = matrix.values, not options.no_center
    progress(options, f"hashing a matrix of {len(sim):,} × {sim.shape[1]:,}")
    known = ~np.isnan(sim)
    if options.refine:
        embedding = alsh.embed(sim, bits, seed=options.seed)
        lower, upper = alsh.alpha_bounds(sim) if known.all() else (None, None)
    else:
        family = alsh.hash_family(sim, center=center, rounding=options.rounding or "tight")
        lower, upper = alsh.alpha_bounds(sim, center=center)
        upper = min(upper, family.alpha)
        lower = min(max(lower, family.lower), upper)
        if options.error is not None:
            bits = alsh.bits_needed(family.alpha, options.error, pairs=sim.size)
            if bits > MAX_BITS:
                raise ValueError(
                    f"--error is {options.error:g}, which takes {bits:.3g} bits; expected at most "
                    f"{MAX_BITS:,}, so allow more error"
                )
        embedding = family.sample(bits, seed=options.seed)
    errors = np.abs(embedding.estimate() - sim)[known]
    rms = np.hypot.reduce(errors, axis=None) / np.sqrt(errors.size)
    progress(options, f"errors at {bits:,} bits: {rms:.3g} in RMS, {errors.max():.3g} at most")
    if options.output is not None:
        embedding.save(options.output)
        names = matrix.column_labels  # a search finds the columns, and its queries name them too
        Labels.of_pairs(dict(enumerate(names or ())), names).save(options.output)
    names = ["alpha", "theta", "bits", "alpha_lower", "alpha_upper"]
    figures = [embedding.alpha, embedding.theta, bits, lower, upper]
    if options.no_codes:
        emit(options, names, [figures])
    else:
        rows = ([*code, *figures] for code in _codes(matrix, embedding))
        emit(options, ["side", "number", "label", "code", *names], rows)


def _require_known(path: str, matrix: Any) -> None:
    import numpy as np

    if len(unknown := np.argwhere(np.isnan(matrix.values))):
        row, column = (
            repr(labels[place]) if labels else place + 1
            for labels, place in zip(
                (matrix.row_labels, matrix.column_labels), unknown[0], strict=True
            )
        )
        raise ValueError(
            f"{path} has no entry in row {row}, column {column}; expected all, or else --refine"
        )


def _codes(matrix: Any, embedding: Any) -> Iterator[list[Any]]:
    for side, labels, codes in [
        ("row", matrix.row_labels, embedding.row_codes),
        ("column", matrix.column_labels, embedding.column_codes),
    ]:
        for number, code in enumerate(codes):
            # Behind 0x, no spreadsheet takes a code for a number.
            yield [side, number, labels[number] if labels else None, f"0x{code.tobytes().hex()}"]
