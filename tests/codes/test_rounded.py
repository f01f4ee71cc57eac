"""`round_factors`: its intervals hold for each pair, seen or unseen, as often as they say."""

import copy
import pickle
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy.stats import binom, binomtest

import alsh
from tests.support.fuzzing import fuzz_loader

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

SEEN, ALL, SEEDS = 16, 24, 300
FALSE_ALARM = 1e-6


class Case(NamedTuple):
    """`sim` is among the first `SEEN` rows and columns, and the others."""

    factors: object
    new_rows: np.ndarray
    new_columns: np.ndarray
    sim: np.ndarray
    headroom: float


def vectors(kind, rng):
    queries, items = rng.normal(size=(2, ALL, 6))
    if kind == "heavy tails":
        return rng.standard_t(2, (ALL, 6)), rng.standard_t(2, (ALL, 6))
    if kind == "near-ties":
        return 1 + 1e-3 * queries, 1 + 1e-3 * items
    if kind == "unlike scales":
        return queries * np.geomspace(1e-60, 1e60, 6), items * np.geomspace(1e60, 1e-60, 6)
    if kind == "low rank":
        return queries[:, :2] @ items[:2], items
    if kind == "copies and zeros":
        return np.repeat(queries[:8], 3, axis=0).astype("f4"), (
            items * (np.arange(ALL)[:, None] % 3)
        ).astype("f4")
    return queries, items


KINDS = ["plain", "heavy tails", "near-ties", "unlike scales", "low rank", "copies and zeros"]
CASES = [(kind, by) for kind in KINDS for by in ("product", "matrix")] + [("plain", "centred")]


@cache
def case(kind, by):
    queries, items = vectors(kind, np.random.default_rng(0))
    sim = queries.astype(float) @ items.T + (5 if by == "centred" else 0)
    if by == "product":
        factors, new = alsh.factorize_product(queries[:SEEN], items[:SEEN]), (queries, items)
    else:
        factors = alsh.factorize(sim[:SEEN, :SEEN], center=by == "centred")
        new = sim[:, :SEEN], sim[:SEEN].T
    for headroom in 1.2 ** np.arange(40):
        try:
            codes = alsh.round_factors(factors, 1, headroom=headroom)
            codes.encode_rows(new[0]), codes.encode_columns(new[1])
        except ValueError:
            continue
        return Case(factors, new[0][SEEN:], new[1][SEEN:], sim, headroom)
    raise AssertionError("no headroom admits the unseen rows")


def hamming(rows, columns):
    return np.bitwise_count(rows[:, None] ^ columns).sum(axis=2)


def drawn(one, bits, seed):
    codes = alsh.round_factors(one.factors, bits, headroom=one.headroom, seed=seed, threads=1)
    rows = np.vstack([codes.row_codes, codes.encode_rows(one.new_rows, threads=1)])
    columns = np.vstack([codes.column_codes, codes.encode_columns(one.new_columns, threads=1)])
    return codes, hamming(rows, columns)


def refuted(misses, confidence):
    """The pairs that were missed more often than an interval of this confidence could be."""
    return binom.sf(misses.sum(axis=0) - 1, len(misses), 1 - confidence) < FALSE_ALARM / ALL**2


@pytest.mark.parametrize(("kind", "by"), CASES)
def test_each_pair_is_covered_and_a_quarter_of_the_interval_is_refuted(kind, by):
    one = case(kind, by)
    codes, draws = drawn(one, 100, 0)[0], [drawn(one, 100, seed)[1] for seed in range(SEEDS)]
    middle = codes.estimate(draws)
    for confidence in 0.8, 0.95:
        low, high = codes.interval(draws, confidence)
        assert not refuted((one.sim < low) | (one.sim > high), confidence).any()
    low, high = middle + (low - middle) / 4, middle + (high - middle) / 4
    cut = refuted((one.sim < low) | (one.sim > high), confidence)
    if kind != "near-ties":  # whose seen codes hardly ever differ
        assert cut[:SEEN, :SEEN].mean() > 0.5 and cut[SEEN:].mean() > 0.5
        assert cut[:, SEEN:].mean() > 0.5


@pytest.mark.parametrize(("kind", "by"), CASES)
def test_long_codes_pin_every_entry_down(kind, by):
    codes, distances = drawn(one := case(kind, by), 65_536, 0)
    low, high = codes.interval(distances, 1 - FALSE_ALARM / ALL**2)
    assert ((low <= one.sim) & (one.sim <= high)).all() and (high - low).max() < 0.08 * codes.scale
    assert codes.scale == pytest.approx(one.factors.upper * one.headroom**2, 1e-6)


def test_the_interval_is_clopper_and_pearsons_and_the_estimate_is_nearly_unbiased():
    codes = alsh.round_factors(alsh.factorize([[1.0, -1.0]]), 50)
    for distance, found in enumerate(np.transpose(codes.interval(np.arange(51), 0.9))):
        exact = binomtest(distance, 50).proportion_ci(0.9)
        assert found == pytest.approx(np.cos(np.pi * np.array(exact[::-1])), abs=1e-4)
    chances = np.linspace(0, 1, 101)
    means = binom.pmf(np.arange(51), 50, chances[:, None]) @ codes.estimate(np.arange(51))
    assert np.abs(means - np.cos(np.pi * chances)).max() < 1.3 / 50
    assert codes.interval(7, 1.0) == pytest.approx((-1, 1), 1e-4)


def test_hyperplanes_do_not_follow_data_of_the_same_seed():
    rows = np.random.default_rng(0).standard_normal((64, 3), np.float32)
    planes = alsh.round_factors(alsh.factorize([[1.0]]), 64)._rows.planes
    assert not np.isin(planes, rows).any()


def test_a_search_with_missing_places_can_be_estimated():
    codes = alsh.round_factors(case("plain", "product").factors, 4096)
    distances, ids = alsh.HammingIndex(codes.column_codes).search(codes.row_codes, SEEN + 2)
    for values in codes.estimate(distances), *codes.interval(distances.astype(float)):
        assert (np.isnan(values) == (ids < 0)).all() and (np.diff(values[:, :SEEN]) <= 0).all()
    assert codes.estimate([]).shape == (0,)


def test_a_code_depends_on_its_row_and_the_seed_alone():
    queries, items = np.random.default_rng(1).standard_normal((2, 20_000, 40), np.float32)
    factors = alsh.factorize_product(queries[:300], items, tol=0.1)
    codes = alsh.round_factors(factors, 77, threads=1)
    np.testing.assert_array_equal(
        alsh.round_factors(factors, 77, threads=3).column_codes, codes.column_codes
    )
    np.testing.assert_array_equal(codes.encode_columns(items, threads=3), codes.column_codes)
    np.testing.assert_array_equal(codes.encode_rows(queries[5].tolist()), codes.row_codes[5])
    assert codes.encode_rows([]).shape == (0, 10) and not (codes.row_codes[:, -1] & 7).any()
    assert (alsh.round_factors(factors, 77, seed=1).row_codes != codes.row_codes).mean() > 0.9


@pytest.mark.parametrize("by", ["product", "matrix"])
def test_a_long_row_is_refused_with_the_headroom_that_admits_it(by):
    factors, rows = case("plain", by).factors, case("plain", by).new_rows
    with pytest.raises(ValueError, match=r"in row 3; .* headroom=([\d.]+)") as caught:
        alsh.round_factors(factors, 8).encode_rows(
            rows := rows * (1 + 9 * (np.arange(8) == 3))[:, None]
        )
    headroom = float(str(caught.value).split("headroom=")[1].split()[0])
    alsh.round_factors(factors, 8, headroom=headroom).encode_rows(rows)
    with pytest.raises(ValueError, match="headroom="):
        alsh.round_factors(factors, 8, headroom=0.99 * headroom).encode_rows(rows)


@pytest.mark.parametrize("by", ["product", "matrix"])
def test_a_row_outside_the_span_is_refused_without_a_word_of_headroom(by):
    one = case("low rank", by)
    codes, rows = alsh.round_factors(one.factors, 8, headroom=100), one.new_rows.copy()
    codes.encode_rows(rows.astype(np.float32))
    rows[2, 0] += 0.01
    with pytest.raises(ValueError, match="outside the span .* in row 2") as caught:
        codes.encode_rows(rows)
    assert "headroom" not in str(caught.value)


def test_a_coordinate_that_was_always_zero_is_outside_the_span():
    codes = alsh.round_factors(alsh.factorize_product([[1, 0], [2, 0]], np.eye(2)), 8)
    np.testing.assert_array_equal(codes.encode_columns(np.eye(2)), codes.column_codes)
    with pytest.raises(ValueError, match="outside the span"):
        codes.encode_rows([1, 1e-6])


def test_a_constant_matrix_is_estimated_exactly():
    codes = alsh.round_factors(alsh.factorize(np.full((2, 3), 4.0), center=True), 16)
    distances = hamming(codes.encode_rows([[4, 4, 4]]), codes.column_codes)
    assert (np.array(codes.interval(distances)) == 4).all()
    with pytest.raises(ValueError, match="outside the span"):
        codes.encode_rows([4, 4, 5])


def test_a_factorization_that_a_release_pickled_is_rounded():
    path = Path(__file__).parent.parent / "releases" / "33148d1" / "factorization.pickle"
    codes = alsh.round_factors(factors := pickle.loads(path.read_bytes()), 64)
    assert hamming(codes.encode_rows(factors.U @ factors.V.T), codes.row_codes).trace() == 0
    one = case("low rank", "product")
    del (old := copy.copy(one.factors)).__dict__["_query_span"], old.__dict__["_item_span"]
    codes, expected = (alsh.round_factors(f, 64, headroom=9) for f in (old, one.factors))
    np.testing.assert_array_equal(
        codes.encode_rows(one.new_rows), expected.encode_rows(one.new_rows)
    )


@pytest.mark.parametrize("by", ["product", "centred"])
def test_saving_keeps_the_codes_the_maps_and_the_intervals(tmp_path, by):
    one, path = case("plain", by), tmp_path / "codes.alsh"

    def use(codes):
        distances = hamming(codes.encode_rows(one.new_rows), codes.encode_columns(one.new_columns))
        return codes.row_codes, codes.column_codes, *codes.interval(distances)

    (codes := drawn(one, 21, 0)[0]).save(path)
    loaded = [alsh.FactorCodes.load(path, mmap=mmap) for mmap in (False, True)]
    for other in *loaded, pickle.loads(pickle.dumps(codes)):
        np.testing.assert_equal(use(other), use(codes))

    def survive(codes):
        with suppress(ValueError):  # its maps may now refuse these rows
            use(codes)

    fuzz_loader(path, alsh.FactorCodes.load, survive, rounds=100)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda f, _: alsh.round_factors((f.U, f.V), 8), TypeError, "factorization is a tuple"),
        (lambda f, _: alsh.round_factors(f, 0), ValueError, "bits is 0"),
        (lambda f, _: alsh.round_factors(f, 65_537), ValueError, "at most 65,536"),
        (lambda f, _: alsh.round_factors(f, 8, headroom=0.5), ValueError, "headroom is 0.5"),
        (lambda f, _: alsh.round_factors(f, 8, headroom=np.nan), ValueError, "headroom is nan"),
        (lambda f, _: alsh.round_factors(f, 8, seed=-1), ValueError, "seed is -1"),
        (lambda _, c: c.encode_rows(np.ones(5)), ValueError, "width 5; expected 6"),
        (lambda _, c: c.encode_rows([np.nan] * 6), ValueError, "new has nan in row 0"),
        (lambda _, c: c.encode_rows([1e308] * 6), ValueError, "as long as any seen"),
        (lambda _, c: c.estimate([9]), ValueError, "distances has 9; expected whole numbers"),
        (lambda _, c: c.estimate([-1]), ValueError, "distances has -1"),
        (lambda _, c: c.interval([0.5]), ValueError, "distances has 0.5"),
        (lambda _, c: c.interval([1], 95), ValueError, "confidence is 95"),
    ],
)
def test_bad_calls(call, error, message):
    factors = case("plain", "product").factors
    with pytest.raises(error, match=message):
        call(factors, alsh.round_factors(factors, 8))
