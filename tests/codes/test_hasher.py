import pickle
from functools import cache

import numpy as np
import pytest

from alsh import HammingIndex, Hasher
from alsh.codes.vector import encoder
from alsh.codes.vector.validation import Validation
from alsh.evaluation import ExactSearch
from alsh.support.checks import METRICS
from tests.support.fuzzing import fuzz_loader

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@cache
def workload():
    """Items, a sample and test queries. The queries look where the items vary least."""
    rng, spread = np.random.default_rng(0), np.geomspace(0.1, 10, 16)
    items = (rng.standard_normal((3000, 16)) + 1) * spread * rng.lognormal(0, 0.2, (3000, 1))
    queries = rng.standard_normal((700, 16)) / spread
    return items.astype("f4"), queries[:500].astype("f4"), queries[500:].astype("f4")


@cache
def fitted(metric="ip", refine=True):
    items, sample, _ = workload()
    return Hasher.fit(items, queries=sample, metric=metric, bits=100, refine=refine)


def share_found(item_codes, query_codes, best, shortlist=50):
    found = HammingIndex(item_codes).search(query_codes, shortlist)[1]
    return (found[:, :, None] == best[:, None, :]).any(axis=1).mean()


def recall(hasher, items, queries):
    best = ExactSearch(items, hasher.metric).search(queries, 10)
    return share_found(hasher.encode_items(items), hasher.encode_queries(queries), best)


def simple_lsh_recall(items, queries, bits):
    planes = np.random.default_rng(0).standard_normal((items.shape[1] + 1, bits))
    squares = np.sum(items**2, axis=1)
    padded = np.column_stack([items, np.sqrt(squares.max() - squares)])
    codes = [np.packbits(side > 0, axis=1) for side in (padded @ planes, queries @ planes[:-1])]
    return share_found(*codes, ExactSearch(items).search(queries, 10))


def test_the_maps_beat_simple_lsh_and_refinement_adds_more():
    items, _, queries = workload()
    plain, refined = (recall(fitted("ip", refine), items, queries) for refine in (False, True))
    assert plain > simple_lsh_recall(items, queries, 100) + 0.4
    assert refined > plain + 0.05


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("sample", [None, 3, 100])
def test_each_metric_ranks_with_any_sample(metric, sample):
    rng = np.random.default_rng(1)
    vectors = (rng.standard_normal((1400, 12)) + 0.5) * rng.lognormal(0, 0.4, (1400, 1))
    items, queries = vectors[:1200], sample and vectors[1200:][:sample]
    hasher = Hasher.fit(items, queries=queries, metric=metric, bits=128)
    assert recall(hasher, items, vectors[1300:]) > 0.9


@pytest.mark.parametrize("metric", ["cosine", "l2"])
def test_a_cloud_far_from_the_origin_is_resolved(metric):
    vectors = np.random.default_rng(2).standard_normal((1300, 8)) + 30
    hasher = Hasher.fit(vectors[:1200], metric=metric, bits=128)
    assert recall(hasher, vectors[:1200], vectors[1200:]) > 0.9


@pytest.mark.parametrize("metric", METRICS)
def test_a_code_depends_on_its_vector_alone(metric):
    hasher, items = fitted(metric), workload()[0]
    for encode in hasher.encode_items, hasher.encode_queries:
        whole = encode(items, threads=2)
        np.testing.assert_array_equal(encode(items[::-1], threads=1), whole[::-1])
        np.testing.assert_array_equal([encode(row) for row in items[:40]], whole[:40])


def test_a_seed_gives_one_hasher_on_any_threads():
    items, sample, _ = workload()
    first, second, other = (
        pickle.dumps(Hasher.fit(items[:500], queries=sample, bits=32, seed=seed, threads=threads))
        for seed, threads in ((0, 1), (0, 3), (1, 1))
    )
    assert first == second != other


@pytest.mark.parametrize("bits", [1, 10, 63, 65])
def test_any_number_of_bits(bits):
    items = workload()[0][:200]
    hasher = Hasher.fit(items, bits=bits)
    for codes in hasher.encode_items(items), hasher.encode_queries(items):
        assert codes.dtype == np.uint8 and codes.shape == (200, (bits + 7) // 8)
        unpacked = np.unpackbits(codes, axis=1)
        assert unpacked[:, :bits].any() and not unpacked[:, bits:].any()
    assert hasher.encode_items([]).shape == (0, (bits + 7) // 8)


def test_long_codes_are_refined_in_bands(monkeypatch, tmp_path):
    monkeypatch.setattr(encoder, "WIDEST_BAND", 100)
    items, sample, queries = workload()
    hasher = Hasher.fit(items, queries=sample, bits=299)
    hasher.save(tmp_path / "a")
    hasher, best = Hasher.load(tmp_path / "a"), ExactSearch(items).search(queries, 10)
    sides = [
        np.unpackbits(c, 1) for c in (hasher.encode_items(items), hasher.encode_queries(queries))
    ]
    *each, whole = (
        share_found(*(np.packbits(side[:, band], 1) for side in sides), best)
        for band in (*encoder.bands(299), slice(None))
    )
    assert len(each) == 3 and whole > max(each)
    assert min(each) > recall(fitted("ip", False), items, queries) + 0.05


def test_bands_cover_every_length_of_code():
    for bits in *range(1, 3100), 65_535, 65_536:
        parts = encoder.bands(bits)
        assert [part.start for part in parts] + [bits] == [0] + [part.stop for part in parts]
        assert max(part.stop - part.start for part in parts) == parts[0].stop <= 1024


@pytest.mark.parametrize("refine", [False, True])
@pytest.mark.parametrize("factor", [3, 1e30])
def test_items_longer_than_any_seen_still_rank_high(refine, factor):
    (items, _, queries), hasher = workload(), fitted("ip", refine)
    index = HammingIndex(hasher.encode_items(items))
    codes, best = hasher.encode_queries(queries), ExactSearch(items).search(queries, 1)[:, 0]
    limits = index.search(codes, 50)[0][:, -1]

    def listed(stretch):
        """How often a query's best item makes its shortlist, once moved away from the centre."""
        moved = items.mean(axis=0) + stretch * (items[best] - items.mean(axis=0))
        return np.mean(np.bitwise_count(hasher.encode_items(moved) ^ codes).sum(axis=1) <= limits)

    assert listed(factor) > listed(1) - 0.05 > 0.6
    assert listed(-factor) == 0


def test_lengths_that_do_not_matter_change_no_code():
    items, _, queries = workload()
    for encode, rows in (fitted().encode_queries, queries), (fitted("cosine").encode_items, items):
        np.testing.assert_array_equal(encode(rows * 2.0**60), encode(rows))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_the_units_do_not_matter(metric, scale):
    items, sample = workload()[0][:150], workload()[1][:60]
    codes = [
        Hasher.fit(items * s, queries=sample * s, metric=metric, bits=24).encode_items(items * s)
        for s in (1, scale)
    ]
    np.testing.assert_array_equal(*codes)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "items",
    [
        [[1.0, 2.0]],
        np.zeros((60, 3)),
        np.full((60, 3), 0.1),
        np.arange(60)[:, None],
        np.eye(5, 40),
        [[3e38, 1e-45], [3e38, 0]],
        [[3e38, -3e38], [1e-40, 0], [0, 1e-40], [-3e38, 3e38], [0, 0], [1e-40, 1e-40]],
    ],
)
def test_degenerate_items_fit_encode_and_reload(items, metric):
    hasher, width = Hasher.fit(items, metric=metric, bits=16), np.shape(items)[1]
    probes = np.vstack([items, np.zeros(width), np.ones(width), np.full(width, 3e38)])
    other = pickle.loads(pickle.dumps(hasher))
    np.testing.assert_array_equal(other.encode_items(probes), hasher.encode_items(probes))
    np.testing.assert_array_equal(other.encode_queries(probes), hasher.encode_queries(probes))


def test_a_longer_item_beats_a_better_aligned_one():
    hasher = Hasher.fit(items := [[1, 0], [10, 1]])
    index = HammingIndex(hasher.encode_items(items))
    assert index.search(hasher.encode_queries([1, 0]), 2)[1].tolist() == [1, 0]


def test_any_form_of_vectors_works_and_stays_as_it_was():
    hasher, whole = fitted("l2"), np.rint(workload()[0][:20])
    expected, before = hasher.encode_items(whole), whole.copy()
    frozen = np.frombuffer(whole.tobytes(), np.float32).reshape(whole.shape)
    forms = [whole.astype(dtype) for dtype in ("f2", "f8", "i2")]
    for form in *forms, whole.tolist(), frozen, np.repeat(whole, 2, axis=1)[:, ::2]:
        np.testing.assert_array_equal(hasher.encode_items(form), expected)
    Hasher.fit(whole, queries=whole, metric="cosine", bits=8)
    np.testing.assert_array_equal(whole, before)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"items": [[0, 1], [np.nan, 0]]}, ValueError, "items has nan in row 1"),
        ({"items": [0, 1]}, ValueError, "items has shape"),
        ({"items": np.zeros((0, 2))}, ValueError, "items is empty"),
        ({"items": np.zeros((1, 8193))}, ValueError, "expected at most 8,192"),
        ({"queries": [[0, np.inf]]}, ValueError, "queries has inf in row 0"),
        ({"queries": [[0]]}, ValueError, "queries has rows of width 1; expected 2"),
        ({"metric": "l1"}, ValueError, "metric is 'l1'; expected one of"),
        ({"bits": 0}, ValueError, "bits is 0"),
        ({"bits": 10**9}, ValueError, "expected at most 65,536"),
        ({"bits": 8.0}, TypeError, "bits is 8.0"),
        ({"refine": "no"}, TypeError, "refine is 'no'"),
        ({"seed": -1}, ValueError, "seed is -1"),
    ],
)
def test_bad_fits(options, error, message):
    with pytest.raises(error, match=message):
        Hasher.fit(**{"items": np.eye(2), **options})


def test_bad_vectors():
    for encode in fitted().encode_items, fitted().encode_queries:
        with pytest.raises(ValueError, match="vectors has rows of width 3; expected 16"):
            encode([1, 2, 3])
        with pytest.raises(ValueError, match="vectors has nan in row 1"):
            encode([[0] * 16, [np.nan] * 16])


def test_the_pool_judges_codes_as_all_the_items_would():
    rng = np.random.default_rng(3)
    items, planes = rng.standard_normal((40_000, 6)), rng.standard_normal((6, 24))
    validation = Validation(items, rng.standard_normal((300, 6)), "ip", rng, 1)
    everything = validation.frame.place_items(items)
    asked, pool, coded = (
        encoder.signs_of(rows @ planes)
        for rows in (validation.held_out, validation.pool, everything)
    )
    ranks = [
        (products[:, None] > products[best]).sum(0)
        + (products[:, None] == products[best]).sum(0) / 2
        for products, best in zip(
            asked @ coded.T, ExactSearch(items).search(validation.held_out, 10), strict=True
        )
    ]
    assert len(pool) < len(items) / 4
    assert validation.merit(asked, pool) == pytest.approx(
        np.mean(100 / (100 + np.array(ranks))), abs=0.02
    )


@pytest.mark.parametrize(("metric", "refine"), [("ip", False), *((m, True) for m in METRICS)])
def test_saving_and_pickling_keep_every_code(tmp_path, metric, refine):
    (items, _, queries), hasher = workload(), fitted(metric, refine)
    hasher.save(path := tmp_path / "哈希.alsh")
    for other in (
        Hasher.load(path),
        Hasher.load(path, mmap=True),
        pickle.loads(pickle.dumps(hasher)),
    ):
        assert repr(other) == repr(hasher)
        np.testing.assert_array_equal(other.encode_items(items), hasher.encode_items(items))
        np.testing.assert_array_equal(other.encode_queries(queries), hasher.encode_queries(queries))


def test_fuzz(tmp_path):
    def use(hasher):
        vectors = np.random.default_rng(0).standard_normal((3, hasher.dimensions))
        for codes in hasher.encode_items(vectors), hasher.encode_queries(vectors):
            assert codes.shape == (3, (hasher.bits + 7) // 8)

    fitted().save(tmp_path / "a")
    fuzz_loader(tmp_path / "a", Hasher.load, use)
