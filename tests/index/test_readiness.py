"""No search and no small write waits for the compiler. Each case runs in a new process."""

import numpy as np
import pytest

import alsh
from tests.index.helpers import gaussian, shared, walking
from tests.support.processes import run_python

# `asked` has each kernel that a thread has asked for, whether it was then compiled or loaded.
PRELUDE = """
import threading
import numpy as np
from numba.core.dispatcher import Dispatcher
import alsh

asked, compile = [], Dispatcher.compile
def noted(self, signature):
    if self.targetoptions.get("nogil"):
        asked.append((threading.current_thread().name, self.__name__))
    return compile(self, signature)
Dispatcher.compile = noted
rng = np.random.default_rng(0)

def search(index):
    queries, ids = rng.standard_normal((20, index.dimensions)), index.ids
    filters = [{}, {"exclude": ids[:1]}, {"exclude": ids[:300]}, {"allow": ids[:9]}]
    filters += [{"allow": ids[1:]}, {"allow": index.filter(ids[::2])}]
    for recall in (0.5, 1.0) if index.store else (0.5,):
        for only in filters:
            for some in queries[0], queries:
                best = index.search(some, recall=recall, **only)[0].flat[0]
            index.search_within(queries[:1], best, recall=recall, **only)
        index.search(queries, recall=recall, exclude=[ids[:2]] * 20)

def serve(index):
    asked.clear()
    search(index)
    new = index.add(rng.standard_normal((3, index.dimensions)))
    index.update(rng.standard_normal(index.dimensions), ids=new[:1])
    index.remove(index.ids[:1])
    search(index)
    index.wait()
    search(index)
    print(asked)
"""


def walked():
    with walking():
        index = alsh.Index.build(gaussian(5000), metric="cosine", store="int8")
    assert len(index._state.scanner.blocks.sketches.lists)
    return index


@pytest.mark.parametrize(
    ("make", "mmap"),
    [
        (walked, True),
        (lambda: shared(store=None), False),
        (lambda: alsh.Index.build(gaussian(5000), metric="l2", certified=True), False),
    ],
    ids=["lists", "no vectors", "certified"],
)
def test_a_loaded_index_is_ready(tmp_path, make, mmap):
    make().save(path := tmp_path / "index.alsh")
    script = f"serve(alsh.Index.load({str(path)!r}, mmap={mmap}))"
    assert run_python(PRELUDE + script).stdout == "[]\n"


def test_a_small_index_is_ready_with_few_kernels_and_gets_the_rest_in_the_background():
    script = """
index = alsh.Index.build(rng.standard_normal((4000, 12)))
print(len(asked))
serve(index)
index.add(rng.standard_normal((300, 12)))
search(index)
for thread in threading.enumerate():
    if thread.name == "alsh-writes":
        thread.join()
print(index.bits > 0, "MainThread" in dict(asked), "search_blocks" in str(asked))
serve(index)
"""
    count, before, grown, after = run_python(PRELUDE + script).stdout.splitlines()
    assert int(count) <= 5 and (before, grown, after) == ("[]", "True False True", "[]")


def test_a_loaded_hamming_index_is_ready(tmp_path):
    alsh.HammingIndex(np.packbits(gaussian(3000) > 0, axis=1)).save(path := tmp_path / "codes")
    script = f"""
index, codes = alsh.HammingIndex.load({str(path)!r}, mmap=True), np.ones((20, 2), np.uint8)
asked.clear()
for _ in range(2):
    for only in {{}}, {{"allow": [3, 4]}}, {{"exclude": [5]}}, {{"exclude": [[5]] * 20}}:
        index.search(codes, **only), index.search_within(codes, 2, **only)
    index.search(codes[0]), index.add(codes), index.remove(index.ids[:1])
print(asked)
"""
    assert run_python(PRELUDE + script).stdout == "[]\n"


def test_an_empty_collection_is_ready():
    script = """
docs = alsh.Collection.open()
asked.clear()
docs.upsert(["a", "b"], np.eye(2), metadata=[{"n": 1}, {"n": 2}])
docs.search([1, 0]), docs.search(np.ones((20, 2)), where={"n": 2})
docs.delete("a"), docs.search([1, 0])
print(asked)
"""
    assert run_python(PRELUDE + script).stdout == "[]\n"
