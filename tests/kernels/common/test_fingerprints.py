import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.common.fingerprints import enter_fingerprints, write_fingerprints
from tests.kernels.naive import seeds


def fingerprints(vectors, halves):
    keys = np.empty(len(vectors), np.int64)
    write_fingerprints(vectors, *vectors.shape, halves, keys)
    return keys


@given(st.integers(1, 70), st.booleans(), seeds)
def test_equal_vectors_share_a_fingerprint_and_others_do_not(dimensions, halves, seed):
    vectors = np.random.default_rng(seed).standard_normal((30, dimensions), np.float32)
    vectors[0], vectors[1, 0], vectors[3] = 0, 1e-6, vectors[2, ::-1]
    equal = vectors.astype(np.float16).astype(np.float32) if halves else vectors.copy()
    equal[0] = -0.0
    keys = fingerprints(vectors, halves)
    assert (keys == fingerprints(equal, halves)).all() and (keys >= 0).all()
    distinct = np.unique(np.where(halves & (np.abs(equal) < 2**-14), 0, equal), axis=0)
    assert len(set(keys)) == len(distinct)


@given(st.integers(1, 60), seeds)
def test_the_newest_eight_slots_of_each_key_follow_its_home(count, seed):
    rng = np.random.default_rng(seed)
    keys, table = rng.choice(rng.integers(2**31, size=5), count), np.full(count + 1, -1)
    enter_fingerprints(table, len(table), keys, np.arange(count), count)
    for key in set(keys):
        run = np.roll(table, -(key * len(table) >> 31))
        run = run[: np.argmax(run < 0)]
        slots = run[run >> 32 == key] & 0xFFFFFFFF
        assert slots.tolist() == np.flatnonzero(keys == key)[::-1][:8].tolist()
