"""Files written by earlier versions keep their meaning. Add fixtures; never write one again."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import alsh
from alsh.codes.embedding import Embedding
from tests.support.fuzzing import fuzz_loader

FIXTURES = Path(__file__).with_name("fixtures")

either_way = pytest.mark.parametrize("mmap", [False, True])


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
