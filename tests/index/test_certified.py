"""A certified index keeps its theorem: over seeds, for each query apart, on hard data."""

import pickle
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
from scipy.special import rel_entr

import alsh
from alsh.index.model import certified
from alsh.index.search.efforts import Proven
from tests.index.helpers import assert_same, gaussian, goodness, scanned, scanning, walking

COUNT, SIZE, QUERIES, K = 1500, 24, 12, 10
SEEDS, RECALLS = 40, (0.8, 0.99)
SURELY = 1 - 1e-12  # no answer is lost by chance at this recall, so any loss is a gap in the bound
METRICS = "ip", "cosine", "l2"


@pytest.fixture(autouse=True)
def small_indexes_are_scanned():
    with scanning(fewest=500):
        yield


def build(items, **options):
    return alsh.Index.build(items, certified=True, threads=1, **options)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


# Each case gives a function from a seed to an index, the queries, and the ids that are allowed.
# Codes have the fewest bits that are accepted, so that their errors are as large as can be.


def near_ties(metric):
    """Each query has 30 items whose scores differ by a millionth, though they lie far apart."""
    queries, items = unit(gaussian(QUERIES, SIZE, 1)), unit(gaussian(COUNT, SIZE))
    own = np.repeat(queries, 30, axis=0)
    across = unit(items[: len(own)] - own * np.sum(items[: len(own)] * own, axis=1, keepdims=True))
    items[: len(own)] = (0.8 + 1e-6 * gaussian(len(own), 1)) * own + 0.6 * across
    return partial(build, items, metric=metric, bits=SIZE), queries, None


def heavy_tails():
    rng = np.random.default_rng(0)
    items, queries = rng.standard_t(2, (COUNT, SIZE)), rng.standard_t(1, (QUERIES, SIZE))
    return partial(build, items, metric="l2", bits=SIZE), queries, None


def misfits():
    """Items that come after the fit, far away, in directions where no earlier one varied."""
    old = np.arange(SIZE) < SIZE // 2
    items, new = gaussian(COUNT, SIZE) * old, (gaussian(150, SIZE, 1) + 3) * ~old

    def grown(seed):
        index = build(items, bits=SIZE, seed=seed)
        index.add(new)
        index.wait()
        assert index._state.drift.added == len(new)
        return index

    return grown, (gaussian(QUERIES, SIZE, 2) + 1) * ~old, None


def orthogonal_to_the_sample():
    seen = np.arange(SIZE) < 4
    sample, queries = gaussian(300, SIZE, 1) * seen, gaussian(QUERIES, SIZE, 2) * ~seen
    return partial(build, gaussian(COUNT, SIZE), queries=sample, bits=SIZE), queries, None


def hostile_filter():
    """It admits only the items that queries like the sample rate worst."""
    items, queries = gaussian(COUNT, SIZE), gaussian(300, SIZE, 1) / 4 + 1
    allow = np.argsort(items.sum(axis=1))[: COUNT // 4]
    return partial(build, items, queries=queries[QUERIES:], bits=SIZE), queries[:QUERIES], allow


CASES = {f"near-ties, {metric}": partial(near_ties, metric) for metric in METRICS}
CASES |= {
    one.__name__: one for one in (heavy_tails, misfits, orthogonal_to_the_sample, hostile_filter)
}


def falls_short(shares, recall):
    """Whether any mean over the seeds, the first axis, is significantly under `recall`.

    By Hoeffding's bound for variables from 0 to 1, chance does that less than once in 10,000.
    """
    means = np.minimum(np.mean(shares, axis=0), recall)
    surprises = len(shares) * (rel_entr(means, recall) + rel_entr(1 - means, 1 - recall))
    return surprises.max() > np.log(1e4 * means.size)


def any_query_falls_short(indexes, queries, allow, recall):
    """For the best k, and for a threshold that is just reached by the k-th best of one query."""
    scores, true = indexes[0].search(queries, K, recall=1.0, allow=allow)
    found, reached = [], []
    for index in indexes:
        ids = scanned(index.search, queries, K, recall=recall, allow=allow, threads=1)[1]
        found.append((true[:, :, None] == ids[:, None]).any(axis=2))
        within = scanned(index.search_within, queries[0], scores[0, -1], recall=recall, allow=allow)
        reached.append(np.isin(true[0], within[2]))
    return any(falls_short(one, recall) for one in (found, np.mean(found, axis=2), reached))


@pytest.mark.parametrize("case", CASES)
def test_every_query_gets_its_recall_but_not_with_a_quarter_of_the_slack(case, monkeypatch):
    make, queries, allow = CASES[case]()
    indexes = [make(seed=seed) for seed in range(SEEDS)]
    for recall in RECALLS:
        assert not any_query_falls_short(indexes, queries, allow, recall)

    def quartered(self, k, recall, proven=Proven.setting):
        setting = proven(self, k, recall)
        return setting._replace(slack=setting.slack / 4)

    monkeypatch.setattr(Proven, "setting", quartered)
    assert any_query_falls_short(indexes, queries, allow, max(RECALLS))


def assert_exact(index, queries, k=K, **options):
    found = scanned(index.search, queries, k, recall=SURELY, **options)
    assert_same(found, index.search(queries, k, recall=1.0, **options))


@pytest.mark.parametrize("store", ["float32", "float16", "int8"])
@pytest.mark.parametrize("metric", METRICS)
def test_the_answers_are_those_of_the_stored_vectors(metric, store):
    # Far from the origin, a short store rounds by more than the items differ.
    items, queries = gaussian(COUNT, 37) / 50 + 40 * gaussian(1, 37, 1), gaussian(20, 37, 2)
    index = build(items, metric=metric, store=store)
    assert_exact(index, np.vstack([queries, items[:20]]))


AWKWARD = {
    "scores that float32 cannot tell apart": lambda rows: 1000 + rows / 1e4,
    "tight clusters, far apart": lambda rows: 1e3 * np.sign(rows[:, :1]) + rows / 1e3,
    "scores that underflow": lambda rows: rows * 1e-23,
    "huge": lambda rows: rows * 1e15,
    "uneven coordinates": lambda rows: rows * np.logspace(-8, 8, SIZE),
    "uneven lengths": lambda rows: rows * np.logspace(-12, 12, len(rows))[:, None],
    "copies": lambda rows: rows[np.arange(len(rows)) % 7],
    "all alike": np.ones_like,
    "whole numbers": np.sign,
    "mostly zeros": lambda rows: rows * (rows > 2),
    "one dimension": lambda rows: rows[:, :1],
}


@pytest.mark.parametrize("kind", AWKWARD)
@pytest.mark.parametrize("metric", METRICS)
def test_rounding_loses_no_answer(metric, kind):
    items, plain = AWKWARD[kind](gaussian(COUNT, SIZE)), gaussian(8, SIZE, 1)
    queries = np.vstack(
        [AWKWARD[kind](plain), plain[:, : items.shape[1]], -items[:2], 0 * items[:1]]
    )
    assert_exact(build(items, metric=metric), queries)


@pytest.mark.parametrize("metric", ["ip", "l2"])
def test_items_beyond_the_range_of_the_codes_are_found(metric):
    items, giants = gaussian(3000, SIZE) * 1e-18, gaussian(100, SIZE, 1) * 1e15
    index = build(items, metric=metric)
    index.add(giants)
    index.wait()
    assert index._state.misfits == len(giants)
    assert_exact(index, np.vstack([gaussian(10, SIZE, 2) * 1e15, items[:10]]))


def test_wide_vectors_keep_every_dimension():
    """Their cells are found in a subspace, and these queries lie outside it."""
    items = gaussian(COUNT, 400) * np.where(np.arange(400) < 300, 1, 0.01)
    index = build(items, queries=items[:200], metric="cosine")
    assert index._state.scanner.model.quantizer.subspace.rank < 400 <= index.bits
    assert_exact(index, gaussian(10, 400, 1) * (np.arange(400) >= 300))


def test_a_sample_of_one_query_serves_wide_vectors():
    items = gaussian(COUNT, 400)
    assert_exact(build(items, queries=items[:1]), gaussian(5, 400, 1))


def test_filters_exclusions_and_any_k_lose_no_answer():
    index, queries = build(gaussian(6000, SIZE)), gaussian(20, SIZE, 1)
    best = index.search(queries, 300, recall=1.0)[1]
    for k in 1, 1200:
        assert_exact(index, queries, k)
    for barred in best[:, :5], best:
        assert_exact(index, queries, exclude=barred.tolist())
    assert_exact(index, queries, allow=np.arange(0, 6000, 40))
    assert_exact(index, queries, allow=np.arange(12), exclude=np.arange(5))


def written(index):
    """Change an index in place, until it is packed again, by `tune`, and until it is refitted."""
    steps = (
        partial(index.add, gaussian(40, SIZE, 1) + 5),
        partial(index.remove, np.arange(0, 60)),
        partial(index.update, gaussian(400, SIZE, 2) * 3, ids=np.arange(100, 500)),
        partial(index.tune, gaussian(200, SIZE, 3) + 1),
        partial(index.add, gaussian(2 * COUNT, SIZE, 4) - 2),
    )
    for step in steps:
        step()
        yield
        index.wait()
        yield


@pytest.mark.parametrize("size", [nullcontext, walking], ids=["small", "clustered as if large"])
def test_writes_lose_no_answer(size):
    with size():
        index = build(gaussian(COUNT, SIZE), metric="l2")
        for _ in written(index):
            assert index.certified
            assert_exact(index, 3 * gaussian(20, SIZE, 5))


def test_nothing_that_is_fitted_depends_on_the_rotation(monkeypatch):
    def history(stream):
        monkeypatch.setattr(certified, "_ROTATION_STREAM", stream)
        index = build(gaussian(COUNT, SIZE))
        for _ in written(index):
            index.wait()
            state = index._state
            quantizer, router = state.scanner.model[:2]
            cells, codes, *_ = state.scanner.blocks.encoded(state.table.find(index.ids))
            unrotated = quantizer.encoder @ quantizer.encoder.T
            yield (
                codes,
                (cells, router.centres.projection.panels, quantizer.space.origin),
                unrotated,
            )

    for one, other in zip(list(history(1)), list(history(2)), strict=True):
        assert (one[0] != other[0]).mean() > 0.9
        assert_same(one[1], other[1])
        np.testing.assert_allclose(one[2], other[2], atol=1e-4 * one[2].max())


def test_the_rotation_is_uniform():
    """Each entry then has the mean 0 and the mean square 1 / bits, which a bare QR's do not."""
    model = build(gaussian(COUNT, 3))._state.scanner.model.quantizer
    draw = partial(model.drawn, model.space, model.subspace, np.eye(3), np.ones(4), 4)
    rotations = np.array([draw(seed).encoder for seed in range(400)])
    assert np.allclose(rotations @ rotations.transpose(0, 2, 1), np.eye(3), atol=1e-6)
    assert np.abs(rotations.mean(axis=0)).max() < 0.1
    assert np.abs(np.mean(rotations**2, axis=0) - 1 / 4).max() < 0.05


def test_results_are_the_same_in_any_batch_and_from_a_file(tmp_path):
    items, queries = gaussian(COUNT, SIZE), gaussian(200, SIZE, 1)
    np.save(tmp_path / "items.npy", items)
    index = build(items, bits=SIZE)
    found = scanned(index.search, queries, recall=0.05, threads=2)
    assert (found[1] != np.argsort(-goodness(items, queries))[:, :K]).any()  # so chance shows
    assert_same(zip(*(index.search(one, recall=0.05) for one in queries), strict=True), found)
    index.save(tmp_path / "index")
    for other in (
        alsh.Index.load(tmp_path / "index"),
        alsh.Index.load(tmp_path / "index", mmap=True),
        pickle.loads(pickle.dumps(index)),
        build(np.load(tmp_path / "items.npy", mmap_mode="r"), bits=SIZE),
    ):
        assert other.certified
        assert_same(scanned(other.search, queries, recall=0.05), found)
        other.add(queries[:50] * 2)
        other.wait()
        assert_exact(other, queries)


def test_it_stays_certified_from_empty_and_in_an_index_built_like_it():
    index = build(gaussian(0, SIZE))
    index.add(gaussian(COUNT, SIZE))
    index.wait()
    for one in index, index.build_like(gaussian(COUNT, SIZE, 1) * 100 + 1000):
        assert one.certified and one.bits >= SIZE
        assert one.expected_recall(recall=0.97) == 0.97
        assert_exact(one, gaussian(20, SIZE, 2))
    assert not alsh.Index.build(gaussian(10)).certified


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"store": None}, ValueError, "store is None"),
        ({"bits": SIZE - 1}, ValueError, f"at least the {SIZE} dimensions"),
        ({"certified": "yes"}, TypeError, "certified"),
    ],
)
def test_what_would_void_the_proof_is_refused(options, error, message):
    with pytest.raises(error, match=message):
        alsh.Index.build(gaussian(10, SIZE), **{"certified": True} | options)
