"""Record a release: python -m tests.releases.record tests/releases/COMMIT

Run it with that release installed. It saves one small object of every kind, what each answered,
and the names in its manual. The tests beside it hold every later commit to each such folder.
"""

import contextlib
import json
import pickle
import sys
from importlib import import_module
from pathlib import Path

import numpy as np

import alsh
from alsh import cli
from tests.index.helpers import walking
from tests.releases.surface import flags, signatures

# NumPy keeps this generator's stream fixed. Small whole numbers are exact in every store.
_DRAWS = np.random.RandomState(0)
ITEMS, SAMPLE, QUERIES = (
    _DRAWS.randint(-50, 51, (count, 4)).astype(np.float32) for count in (4300, 400, 300)
)
IDS = 2**32 + np.arange(len(ITEMS))
SIMILARITY = _DRAWS.rand(6, 5)
CODES = _DRAWS.randint(256, size=(40, 3)).astype(np.uint8)
INDEXES = [("ip", "float32"), ("l2", "float16"), ("cosine", None)]
NAMES = [f"Łódź {row}" for row in range(300)]


def make_index(metric, store):
    """An index of `ITEMS[20:]` that has been added to and removed from."""
    sample = None if metric == "l2" else SAMPLE
    options = {"queries": sample, "metric": metric, "store": store, "bits": 40}
    index = alsh.Index.build(ITEMS[:4200], ids=IDS[:4200], **options)
    index.add(ITEMS[4200:])
    index.remove(IDS[:20])
    return index


def closeness(query, ids):
    """A score that is no inner product, of the first few hundred `ITEMS`."""
    return -np.abs(ITEMS[ids] - query).sum(axis=1)


def _neighbours():
    return import_module("alsh.sklearn").KNeighborsTransformer().fit(ITEMS[:50])


def _metric_embedding():
    return alsh.MetricEmbedding(2, random_state=0).fit(ITEMS[:60], ITEMS[:60, 0] > 0)


# For each kind of object: how to make one, and a use whose answer must never change.
OBJECTS = {
    "few": (lambda: alsh.Index.build(ITEMS[:50]), lambda one: one.search(QUERIES[:3], 4)),
    "hamming": (
        lambda: alsh.HammingIndex(CODES, ids=IDS[:40]),
        lambda one: one.search(CODES[:3], 4),
    ),
    "hasher": (
        lambda: alsh.Hasher.fit(ITEMS[:500], queries=SAMPLE, bits=16),
        lambda one: [one.encode_items(ITEMS[:5]), one.encode_queries(QUERIES[:5])],
    ),
    "embedding": (lambda: alsh.embed(SIMILARITY, 12), lambda one: one.estimate()),
    "family": (lambda: alsh.hash_family(SIMILARITY), lambda one: one.expected()),
    "factorization": (lambda: alsh.factorize(SIMILARITY), lambda one: one.U @ one.V.T),
    "ratio": (lambda: alsh.cluster_ratio(SIMILARITY[:3, :3]), lambda one: one.alpha),
    "coclustering": (lambda: alsh.CoClustering().fit(SIMILARITY), lambda one: one.row_labels_),
    "metric": (_metric_embedding, lambda one: one.transform(QUERIES[:3])),
    "neighbours": (_neighbours, lambda one: one.transform(QUERIES[:2]).toarray()),
}


def _record_shards(folder):
    import dask.array

    from alsh.dask import ShardedIndex

    items = dask.array.from_array(np.vstack([ITEMS, -ITEMS]), chunks=(len(ITEMS), -1))
    with ShardedIndex.build(items, queries=SAMPLE, bits=40, shards=2) as index:
        index.save(folder / "shards")


def _record_labels(folder):
    table = folder / "cities.csv"
    table.write_text("name,east,north\nŁódź,1,0\n東京,0,2\nLima,-3,1\n", encoding="utf-8")
    with contextlib.redirect_stdout(sys.stderr):
        assert cli.main(["build", str(table), "-o", str(folder / "cities.alsh")]) == 0


def _record_collection(folder):
    with alsh.Collection.open(folder / "collection", metric="l2") as collection:
        collection.upsert(NAMES, ITEMS[:300], metadata=[{"row": n} for n in range(300)])
        collection.delete(NAMES[:20])


def record(folder):
    folder.mkdir()
    answers = {}
    for name, (make, use) in OBJECTS.items():
        made = make()
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(made))
        if hasattr(made, "save"):
            made.save(folder / f"{name}.alsh")
        answers[name] = np.asarray(use(made), float).tolist()
    for metric, store in INDEXES:
        make_index(metric, store).save(folder / f"index-{store}.alsh")
    (folder / "index.pickle").write_bytes(pickle.dumps(make_index(*INDEXES[1])))
    with walking():
        make_index("cosine", "int8").save(folder / "index-lists.alsh")
    alsh.SimilarityIndex.build(closeness, 300, queries=SAMPLE[:60]).save(folder / "similarity.alsh")
    _record_collection(folder)
    _record_shards(folder)
    _record_labels(folder)
    for name, table in (
        ("answers", answers),
        ("signatures", signatures()),
        ("flags", flags(shown=True)),
    ):
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in table.items())
        (folder / f"{name}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]))
