"""Files written by earlier versions keep their meaning. Add fixtures; never write one again."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import alsh
from alsh.codes.embedding import Embedding
from tests.index.helpers import goodness, recall_of, scanned
from tests.support.fuzzing import fuzz_loader

FIXTURES = Path(__file__).with_name("fixtures")

either_way = pytest.mark.parametrize("mmap", [False, True])


def index_vectors():
    """The items and the queries of the indexes. NumPy keeps this generator's stream fixed."""
    return np.split(np.random.RandomState(0).randint(-50, 51, (1100, 5)).astype("f4"), [600])


@either_way
@pytest.mark.parametrize(
    ("metric", "store"), [("ip", "float32"), ("l2", "float16"), ("cosine", None)]
)
def test_a_version_1_index(metric, store, mmap):
    """Row n has id 2**32 + n. Rows from 560 were added later, and those below 20 removed."""
    index = alsh.Index.load(FIXTURES / f"index-{metric}-v1.alsh", mmap=mmap)
    then = json.loads((FIXTURES / "index-v1.json").read_text())[metric]
    items, queries = index_vectors()
    assert (index.metric, index.store, index.bits) == (metric, store, 40)
    np.testing.assert_array_equal(index.ids, 2**32 + np.arange(20, 600))
    ids = scanned(index.search, queries, recall=0.6)[1]
    # Searches stop elsewhere than they did then, but each item has the score that it had.
    for query, known, old in zip(queries, then["ids"], then["scores"], strict=False):
        again = scanned(index.search, query, 3, recall=0.3, allow=known)
        assert again[1].tolist() == known
        np.testing.assert_allclose(again[0], old, rtol=1e-4)
    good = goodness(items[20:], queries, metric)
    assert recall_of(ids - index.ids[0], good) >= 0.6
    if store:
        np.testing.assert_array_equal(index.get(index.ids), items[20:])
    assert index.add(items[:20]).tolist() == (2**32 + np.arange(600, 620)).tolist()
    found = scanned(index.search, queries, recall=0.6)[1] - index.ids[0]
    assert recall_of(found, goodness(np.roll(items, -20, axis=0), queries, metric)) >= 0.6


@either_way
def test_a_version_1_index_of_too_few_items_for_codes(mmap):
    index = alsh.Index.load(FIXTURES / "index-few-v1.alsh", mmap=mmap)
    assert [part.tolist() for part in index.search([1, 0], 2)] == [[10, 1], [2**32 + 1, 7]]


@either_way
def test_a_version_1_hamming_index(mmap):
    """It holds the numbers n below 600, lowest bit first, with ids 2**32 - n."""
    index = alsh.HammingIndex.load(FIXTURES / "hamming-v1.alsh", mmap=mmap)
    numbers = np.array([0, 341, 1023])
    distances, ids = index.search(np.packbits(numbers[:, None] >> np.arange(10) & 1, axis=1), 600)
    assert (np.sort(2**32 - ids) == np.arange(600)).all()
    np.testing.assert_array_equal(distances, np.bitwise_count((2**32 - ids) ^ numbers[:, None]))


@either_way
@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
def test_a_version_1_hasher_gives_the_codes_that_it_gave_when_saved(metric, mmap):
    hasher = alsh.Hasher.load(FIXTURES / f"hasher-{metric}-v1.alsh", mmap=mmap)
    then = json.loads((FIXTURES / "hasher-v1.json").read_text())
    assert hasher.encode_items(then["vectors"]).tobytes().hex() == then[metric]["items"]
    assert hasher.encode_queries(then["vectors"]).tobytes().hex() == then[metric]["queries"]


@either_way
def test_a_version_1_embedding(mmap):
    embedding = Embedding.load(FIXTURES / "embedding-v1.alsh", mmap=mmap)
    distances = np.array([[0, 10, 5], [2, 8, 3]])
    np.testing.assert_allclose(embedding.estimate(), 2.5 * (1 - 2 * distances / 10) + 0.5)


def test_an_embedding_survives_saving_pickling_and_fuzzing(tmp_path):
    embedding = alsh.embed(np.random.default_rng(0).random((6, 5)), 13)
    embedding.save(path := tmp_path / "嵌入.alsh")
    for other in Embedding.load(path), pickle.loads(pickle.dumps(embedding)):
        np.testing.assert_array_equal(other.estimate(), embedding.estimate())
    fuzz_loader(path, Embedding.load, Embedding.estimate)


def test_one_kind_is_not_read_as_another():
    with pytest.raises(ValueError, match="kind 'HammingIndex'; expected 'Hasher'"):
        alsh.Hasher.load(FIXTURES / "hamming-v1.alsh")
