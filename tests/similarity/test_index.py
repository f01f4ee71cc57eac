from functools import cache

import numpy as np
import pytest

import alsh
from alsh import SimilarityIndex
from alsh.similarity import calls, storage, tuning
from tests.cli.running import rows
from tests.support.fuzzing import fuzz_loader

pytestmark = pytest.mark.filterwarnings("error")
_RNG = np.random.default_rng(0)
ITEMS, SAMPLE, QUERIES = (_RNG.standard_normal((count, 6)) for count in (900, 120, 200))


def score(query, ids):
    """Minus the L1 distance, which is no inner product."""
    return -np.abs(ITEMS[ids] - query).sum(axis=1)


def proxy_for(count):
    return lambda query: ITEMS[:count, :4] @ query[:4]


class Counted:
    def __init__(self, fail_at=None, error=None):
        self.batches, self.fail_at, self.error = [], fail_at, error

    def __call__(self, query, ids):
        if len(self.batches) == self.fail_at:
            raise self.error
        self.batches.append(ids)
        return score(query, ids)

    @property
    def calls(self):
        return sum(map(len, self.batches))


@cache
def built(with_proxy=True):
    counted, proxy = Counted(), proxy_for(800) if with_proxy else None
    return SimilarityIndex.build(counted, 800, queries=SAMPLE, proxy=proxy), counted


def small(function=score, count=60, **options):
    return SimilarityIndex.build(function, count, **{"queries": SAMPLE[:8]} | options)


def recall_of(index, k=10, queries=QUERIES, **options):
    scores, ids = index.search(queries, k, **options)
    truth = np.array([score(query, np.arange(len(index))) for query in queries])
    np.testing.assert_array_equal(scores, np.take_along_axis(truth, ids, axis=1))
    assert (np.diff(scores) <= 0).all() and all(len(set(row)) == k for row in ids)
    return np.mean(scores >= np.sort(truth, axis=1)[:, -k, None])


@pytest.mark.parametrize("with_proxy", [False, True])
@pytest.mark.parametrize(("k", "recall"), [(10, 0.95), (10, 0.8), (1, 0.95), (37, 0.9)])
def test_the_named_recall_is_kept_with_few_calls(with_proxy, k, recall):
    index, counted = built(with_proxy)
    counted.batches.clear()
    assert recall - 0.02 <= recall_of(index, k, recall=recall) <= recall + 0.08
    assert counted.calls / len(QUERIES) < 100


def test_each_small_sample_keeps_the_recall_with_few_calls():
    """One sample of 40 moves the recall at k = 3 by several hundredths, so several are drawn."""
    for sample in np.random.default_rng(1).standard_normal((4, 40, 6)):
        index = small(counted := Counted(), 200, queries=sample, proxy=proxy_for(200))
        counted.batches.clear()
        assert recall_of(index, 3, QUERIES[:100], recall=0.9) >= 0.9
        assert counted.calls / 100 < 50


@pytest.mark.parametrize("noise", [0, 0.02], ids=["exactly", "under a noisy function"])
def test_sample_queries_that_repeat_count_once(noise):
    rng = np.random.default_rng(2)
    sample = rng.permutation(np.repeat(SAMPLE[:40], 4, axis=0))
    scores = np.array([score(query, np.arange(800)) for query in sample])
    index = small(count=800, queries=sample, scored=rng.normal(scores, noise))
    assert "160 sample queries, 40 distinct" in repr(index)
    assert recall_of(index, recall=0.9) >= 0.9


def test_a_sample_of_one_repeated_query_vouches_for_nothing():
    index = small(counted := Counted(), queries=[SAMPLE[0]] * 50)
    counted.batches.clear()
    assert recall_of(index, queries=QUERIES[:2]) == 1 and counted.calls == 120


def test_an_older_file_whose_sample_repeats_is_calibrated_again(tmp_path, monkeypatch):
    options = {"count": 400, "queries": np.repeat(SAMPLE[:30], 4, axis=0), "proxy": proxy_for(400)}
    save = storage.save_archive

    def save_as_before(path, kind, fields, arrays):
        save(path, kind, {name: fields[name] for name in fields.keys() - {"distinct"}}, arrays)

    with monkeypatch.context() as patch:
        patch.setattr(tuning, "repeats_of", lambda scores: np.eye(len(scores), dtype=bool))
        patch.setattr(storage, "save_archive", save_as_before)
        (older := small(**options)).save(path := tmp_path / "index")
    assert recall_of(older, recall=0.9) < 0.88
    assert recall_of(SimilarityIndex.load(path, score, proxy=proxy_for(400)), recall=0.9) >= 0.9


def test_a_budget_is_spent_exactly_in_batches_and_beats_the_proxy():
    index, counted = built()
    counted.batches.clear()
    index.search(QUERIES[:1], calls=45)
    assert [len(ids) for ids in counted.batches] == [10, 10, 10, 10, 5]
    assert len(np.unique(np.concatenate(counted.batches))) == 45
    truth = np.array([score(query, np.arange(800)) for query in QUERIES])
    reranked = np.take_along_axis(truth, np.argsort(-proxy_for(800)(QUERIES.T).T)[:, :90], axis=1)
    assert recall_of(index, calls=45) > (reranked >= np.sort(truth)[:, -10, None]).sum() / 2000


def test_the_extremes_of_recall_and_k():
    index = built()[0]
    assert recall_of(index, queries=QUERIES[:5], recall=1.0) == 1
    assert recall_of(index, 300, QUERIES[:20]) > 0.93
    scores, ids = small(count=3).search(QUERIES[:1], 5)
    assert ids[0, 3:].tolist() == [-1, -1] and scores[0, 3:].tolist() == [-np.inf] * 2
    assert index.search([])[1].shape == (0, 10)


def test_a_sample_too_small_to_vouch_for_a_recall_scores_everything():
    index = small(counted := Counted())
    counted.batches.clear()
    assert recall_of(index, queries=QUERIES[:2]) == 1 and counted.calls == 120


@pytest.mark.parametrize(
    "function",
    [
        lambda query, ids: np.zeros(len(ids)),
        lambda query, ids: ids % 7,
        lambda query, ids: 1e-20 * score(query, ids),
        lambda query, ids: 1e25 * score(query, ids),
    ],
)
def test_flat_tied_and_scaled_scores_with_a_perfect_proxy(function):
    everything = np.arange(60)
    index = small(function, proxy=lambda query: function(query, everything))
    best = np.sort(function(QUERIES[0], everything))[::-1][:5]
    np.testing.assert_array_equal(index.search(QUERIES[:1], 5, calls=25)[0][0], best)


@pytest.mark.parametrize("error", [OSError("no route"), KeyboardInterrupt()])
def test_a_failed_build_keeps_its_scores(error, monkeypatch):
    monkeypatch.setattr(calls, "MAX_BATCH", 25)
    with pytest.raises((RuntimeError, KeyboardInterrupt)) as failure:
        small(Counted(10, error))
    assert error in (failure.value, failure.value.__cause__)
    assert "205 of 480 scores are kept" in failure.value.__notes__[0]
    resumed = small(counted := Counted(), scored=failure.value.scored)
    assert counted.calls == 480 - 205 and max(map(len, counted.batches)) == 25
    np.testing.assert_equal(
        resumed.search(QUERIES[:9], calls=20), small().search(QUERIES[:9], calls=20)
    )


@pytest.mark.parametrize("many", [False, True])
def test_new_items_are_found_after_saving_and_loading(many, tmp_path, monkeypatch):
    if many:
        monkeypatch.setattr(tuning, "MANY_ITEMS", 100)
        monkeypatch.setattr("alsh.similarity.model.FIRST_FAVOURITES", 20)
    count, queries = 500, QUERIES[:80]

    def proxy(query):
        return proxy_for(count)(query)

    first = SimilarityIndex.build(score, count, queries=SAMPLE[:60], proxy=proxy)
    assert isinstance(first._state.model.shortlister, alsh.Index) == many
    first.save(path := tmp_path / "index")
    index = SimilarityIndex.load(path, score, proxy=proxy, queries=SAMPLE[:60])
    np.testing.assert_equal(index.search(queries[:9]), first.search(queries[:9]))
    for before, count in (500, 540), (540, 900):  # only the second calibrates again
        assert index.add(count - before).tolist() == list(range(before, count))
        assert index.search(ITEMS[count - 5 : count], 1, calls=60)[1].min() == count - 5
        assert recall_of(index, queries=queries) >= 0.93


def test_a_failed_add_changes_nothing_and_can_go_on():
    index = small(counted := Counted())
    counted.fail_at, counted.error = len(counted.batches) + 6, OSError()
    with pytest.raises(RuntimeError) as failure:
        index.add(20)
    assert len(index) == 60 and np.isfinite(failure.value.scored).sum() == 60
    counted.fail_at = None
    index.add(20, scored=failure.value.scored)
    assert recall_of(index, queries=QUERIES[:3]) == 1 and len(index) == 80


def test_load_needs_what_the_build_had(tmp_path, capsys):
    small(proxy=proxy_for(60)).save(path := tmp_path / "index")
    (info,) = rows(capsys, "info", path)
    assert list(info.values()) == ["SimilarityIndex", "60", "8", "yes", "60"]
    for options, message in [
        ({"proxy": None}, "proxy is missing"),
        ({}, "pass it to load as queries="),
        ({"queries": SAMPLE[:7]}, "expected the 8 of the build"),
        ({"queries": SAMPLE[7::-1]}, "their order has changed"),
    ]:
        with pytest.raises(ValueError, match=message):
            SimilarityIndex.load(path, score, **{"proxy": proxy_for(61)} | options).add(1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_damaged_file_is_refused_or_harmless(tmp_path):
    small(count=30).save(path := tmp_path / "index")
    fuzz_loader(
        path,
        lambda path, mmap: SimilarityIndex.load(path, score),
        lambda index: index.search(QUERIES[:1], calls=25),
        rounds=60,
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: small(lambda q, ids: 1 / 0), r"score raised ZeroDivisionError.* for query 0"),
        (lambda: small(lambda q, ids: np.where(ids == 7, np.nan, 0)), "nan for query 0 and item 7"),
        (lambda: small(lambda q, ids: ids[:, None]), r"shape \(60, 1\) .* expected \(60,\)"),
        (lambda: small(lambda q, ids: None), "what score returned for query 0 has dtype object"),
        (lambda: small(proxy=proxy_for(59)), r"proxy returned shape \(59,\)"),
        (lambda: small(proxy=3), "proxy is 3"),
        (lambda: small("score"), "score is 'score'"),
        (lambda: small(count=0), "n_items is 0"),
        (lambda: small(queries=SAMPLE[:1]), "a sample of 2 to 4,096"),
        (lambda: small(scored=np.zeros((8, 59))), r"expected \(8, 60\)"),
        (lambda: small(scored=np.full((8, 60), np.inf)), "inf in row 0, column 0"),
        (lambda: small().search("a query"), r"give one as \[query\]"),
        (lambda: small().search([[1, 2]]), "score raised ValueError"),
        (lambda: small().search(QUERIES, calls=9), "calls is 9; expected at least 10"),
        (lambda: small().search(QUERIES, recall=95), "recall is 95"),
        (SimilarityIndex, "SimilarityIndex.build"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises((ValueError, TypeError, RuntimeError), match=message):
        call()
