"""Damage that a mapped object has not seen never gets a new checksum."""

import copy
import json
import pickle
from functools import partial

import numpy as np
import pytest

import alsh
from tests.index.helpers import gaussian

CODES = np.packbits(gaussian(300) > 0, axis=1)
OBJECTS = {
    "vectors": lambda: alsh.Index.build(gaussian(300)),
    "planes": lambda: alsh.HammingIndex(CODES),
    "row_codes": lambda: alsh.round_factors(alsh.factorize(gaussian(5)), 16),
    "column_codes": lambda: alsh.embed(gaussian(5), 16),
}


def damage(path, name):
    """Flip the first bit of an array."""
    data = bytearray(path.read_bytes())
    offset = 20 + int.from_bytes(data[12:16], "little")
    for entry in json.loads(data[20:offset])["arrays"]:
        if entry["name"] == name:
            data[offset] ^= 1
        offset += -(-np.empty(entry["shape"], entry["dtype"]).nbytes // 64) * 64
    path.write_bytes(data)


@pytest.mark.parametrize("name", OBJECTS)
def test_a_damaged_mapped_object_is_neither_saved_nor_pickled(tmp_path, name):
    made, path = OBJECTS[name](), tmp_path / "first.alsh"
    made.save(path)
    type(made).load(path, mmap=True).save(path)
    damage(path, name)
    mapped = type(made).load(path, mmap=True)
    for write in partial(type(made).save, path=tmp_path / "second.alsh"), pickle.dumps, copy.copy:
        with pytest.raises(ValueError, match=f"first.alsh is damaged: array '{name}' fails"):
            write(mapped)
    assert [one.name for one in tmp_path.iterdir()] == ["first.alsh"]


def test_a_write_that_copies_the_damage_does_not_hide_it(tmp_path):
    OBJECTS["vectors"]().save(path := tmp_path / "index.alsh")
    damage(path, "vectors")
    index = alsh.Index.load(path, mmap=True)
    index.add(gaussian(500, seed=1))
    index.wait()
    with pytest.raises(ValueError, match="is damaged"):
        index.save(path)
