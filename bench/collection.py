"""What a `Collection` costs beside its index, and whether it survives kills.

    python -m bench.collection [SET ...] [--items N] [--kills 200] [--folder FOLDER]

For each set: the time to open a collection over the time to build its index, and the time of one
query over the index's. Before that, writers are killed at random moments, and what each leaves is
checked.
"""

import itertools
import os
import signal
import tempfile
import time
import traceback
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import alsh
from alsh.evaluation import timed
from bench import sets
from bench.common import table, warm_up

BATCH = 50_000
ROUNDS, QUERIES = 5, 500
WIDTH, NAMES = 8, 300  # of the collection whose writers are killed


def write_number(step):
    """The ids of a write, and their vectors, or None for a deletion."""
    rng = np.random.default_rng(step)
    ids = [f"item {n}" for n in rng.choice(NAMES, rng.integers(1, 40), replace=False)]
    return ids, None if step % 4 == 3 else rng.standard_normal((len(ids), WIDTH), np.float32)


def apply(model, step):
    ids, vectors = write_number(step)
    if vectors is None:
        return {id: item for id, item in model.items() if id not in ids}
    return model | {id: (row, step) for id, row in zip(ids, vectors.tolist(), strict=True)}


def write_until_killed(folder, first, pipe):
    """Send a byte after each write. Kills also meet opening, closing and snapshots."""
    steps = itertools.count(first)
    with mock.patch("alsh.collection.writer._MIN_UNSAVED", 100):
        while True:
            with alsh.Collection.open(folder, metric="l2") as docs:
                for step in itertools.islice(steps, 8):
                    ids, vectors = write_number(step)
                    if vectors is None:
                        docs.delete(ids)
                    else:
                        docs.upsert(ids, vectors, metadata=[{"step": step}] * len(ids))
                    os.write(pipe, b".")


def kill_a_writer(folder, first, delay):
    """The number of writes that a writer acknowledged before it was killed."""
    reading, writing = os.pipe()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of threads
        child = os.fork()
    if not child:
        try:
            write_until_killed(folder, first, writing)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    os.close(writing)
    with open(reading, "rb") as pipe:
        try:
            count = len(pipe.read(1))
            time.sleep(delay)
        finally:
            os.kill(child, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "the writer failed by itself"
        return count + len(pipe.read())


def contents(docs):
    """Each id's vector and step, after checking that the index and the filters agree with them."""
    ids, vectors, metadata = docs.get(docs.ids)
    hits = docs.search(vectors, 1, recall=1.0)
    assert hits.ids == [[id] for id in ids] and hits.metadata == [[one] for one in metadata]
    later = docs.search(np.zeros(WIDTH), NAMES, where={"step": {"$gte": metadata[0]["step"]}}).ids
    steps = [one["step"] for one in metadata]
    assert sorted(later) == [id for id, step in zip(ids, steps, strict=True) if step >= steps[0]]
    return dict(zip(ids, zip(vectors.tolist(), steps, strict=True), strict=True))


def survive_kills(folder, kills, longest=0.15):
    """Kill so many writers in turn. It raises unless each leaves just what it had acknowledged,
    perhaps with the whole of the write that it was making."""
    rng, (ids, vectors) = np.random.default_rng(0), write_number(0)
    with alsh.Collection.open(folder, metric="l2") as docs:
        for _ in range(2):  # which also loads the kernels, once for all the writers
            docs.upsert(ids, vectors, metadata=[{"step": 0}] * len(ids))
        model, step, acknowledged = contents(docs), 1, 0
    for _ in range(kills):
        count = kill_a_writer(folder, step, rng.uniform(0, longest))
        for number in range(step, step + count):
            model = apply(model, number)
        step, acknowledged = step + count, acknowledged + count
        # A writer would tidy up, and leave the next one nothing to recover.
        with (
            warnings.catch_warnings(action="error", category=UserWarning),
            alsh.Collection.open(folder, read_only=True) as docs,
        ):
            found = contents(docs)
        if found != model:
            model, step = apply(model, step), step + 1
        assert found == model, f"the collection is wrong after write {step - 1}"
    return {"kills": kills, "acknowledged": acknowledged, "unacknowledged": step - 1 - acknowledged}


def microseconds(calls, queries):
    """The time of each call for one query: the best of some rounds, in which they take turns."""
    best = dict.fromkeys(calls, np.inf)
    for _, (name, call) in itertools.product(range(ROUNDS), calls.items()):
        start = time.perf_counter()
        for query in queries:
            call(query)
        best[name] = min(best[name], 1e6 * (time.perf_counter() - start) / len(queries))
    return best


def measure(workload, folder, count):
    items, queries = workload.items[:count], list(workload.queries[:QUERIES].astype(np.float32))
    build = timed(lambda: alsh.Index.build(items, metric=workload.metric))[1]

    def fill():
        with alsh.Collection.open(folder, metric=workload.metric) as docs:
            for start in range(0, len(items), BATCH):
                rows = range(start, min(start + BATCH, len(items)))
                metadata = [{"half": row % 2, "title": f"Title {row}"} for row in rows]
                ids = [f"document-{row}" for row in rows]
                docs.upsert(ids, items[start : rows.stop], metadata=metadata)

    filling = timed(fill)[1]
    docs, opening = timed(lambda: alsh.Collection.open(folder))
    with docs, alsh.Collection.open(folder, read_only=True) as reader:
        index = alsh.Index.load(next(folder.glob("*.alsh")))  # the same index, by itself
        first = timed(lambda: docs.search(queries[0], where={"half": 0}))[1]
        calls = {
            "the index's search": index.search,
            "search": docs.search,
            "search, and reading its metadata": lambda query: docs.search(query).metadata,
            "a reader's search, which fetches the metadata": reader.search,
            "search where half match": lambda query: docs.search(query, where={"half": 0}),
        }
        times = microseconds(calls, queries)
        writes = [timed(lambda: docs.upsert("one", queries[0]))[1] for _ in range(50)]
    own = times["the index's search"]
    rows = [
        ["Index.build", f"{build:.2f} s", ""],
        [f"upserts of {BATCH:,}, and close", f"{filling:.2f} s", f"{filling / build:.2f} builds"],
        ["open", f"{opening:.2f} s", f"{opening / build:.3f} builds"],
        *([name, f"{one:.1f} µs", f"{one / own:.2f}×"] for name, one in times.items()),
        ["the first search with that where", f"{1e3 * first:.1f} ms", ""],
        ["one upsert, the median", f"{1e3 * np.median(writes):.2f} ms", ""],
    ]
    title = f"{workload.name}, {len(items):,} × {items.shape[1]}"
    print(table([title, "Time", "Ratio"], rows), end="\n\n", flush=True)


def main():
    parser = sets.parser_for(__doc__)
    parser.set_defaults(sets=[])
    parser.add_argument("--items", type=int, help="how many of a set's items to take (all)")
    parser.add_argument("--kills", type=int, default=200, help="writers to kill (200)")
    parser.add_argument("--folder", help="in which to make the collections (the cache)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder or sets.cache_folder()) as scratch:
        if options.kills:
            report = (
                "{kills} kills: all {acknowledged:,} acknowledged writes were kept, and "
                "{unacknowledged} more were there whole\n"
            )
            print(report.format(**survive_kills(Path(scratch, "kills"), options.kills)), flush=True)
        if options.sets:
            warm_up()
        for number, name in enumerate(options.sets):
            measure(sets.load(name, options.data), Path(scratch, str(number)), options.items)


if __name__ == "__main__":
    main()
