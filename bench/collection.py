"""A `Collection` as a store of documents with ten fields, one query a call.

`filters` times a search under a new `where` against exact search, and `writer` times searches
beside a writer. `--peers` times filling, opening and searching beside LanceDB, Chroma or
sqlite-vec, which must be installed. Beyond the set's own size, an item is a mixture of two.

With `--folder`, the stores are kept there, and a later run does not fill them again.
"""

import itertools
import json
import multiprocessing
import shutil
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import numpy as np

import alsh
from alsh.support.metrics import unit_rows
from bench import harness, sets
from bench.collection_peers import ENGINES, K
from bench.harness import timed, warm_up

BATCH = 10_000
QUERIES, RECALL = 100, 0.95
PATIENCE = 3.0  # seconds, after which an effort is judged by the queries so far
WRITES = 6
FIRST_SECOND, SECONDS = 1_600_000_000, 100_000_000


class Documents:
    """Items are made a batch at a time, so that they never all take memory."""

    def __init__(self, workload, count):
        self.source, self.count = unit_rows(workload.items.astype(np.float32)), count
        self.queries = unit_rows(workload.queries[:QUERIES].astype(np.float32))

    def vectors(self, start):
        rows = np.arange(start, start + BATCH)
        others = np.random.default_rng(start).integers(len(self.source), size=BATCH)
        weights = np.float32(0.7) * (rows >= len(self.source))[:, None]
        return unit_rows(self.source[rows % len(self.source)] + weights * self.source[others])

    def fields(self, start):
        rng, rows = np.random.default_rng([start, 1]), np.arange(start, start + BATCH)
        return {
            "user": rng.integers(1000, size=BATCH),
            "team": np.char.add("team ", rng.integers(10, size=BATCH).astype(str)),
            "score": rng.random(BATCH).round(6),
            "created": FIRST_SECOND + rng.integers(SECONDS, size=BATCH),
            "file": np.char.add("reports/file-", (rows // 20).astype(str)),
            "page": rows % 20,
            "lang": rng.choice(["en", "fr", "de"], BATCH),
            "public": rng.random(BATCH) < 0.5,
            "year": rng.integers(1990, 2026, BATCH),
            "title": np.char.add("The title of chunk ", rows.astype(str)),
        }

    def batch(self, start):
        fields = {key: column.tolist() for key, column in self.fields(start).items()}
        rows = zip(*fields.values(), strict=True)
        metadata = [dict(zip(fields, row, strict=True)) for row in rows]
        return (
            [f"chunk-{row}" for row in range(start, start + BATCH)],
            self.vectors(start),
            metadata,
        )

    def truths(self, wheres):
        """For each kind of filter, the ids of each query's best under its own `where`."""
        starts = range(0, self.count, BATCH)
        scores = np.hstack([self.queries @ self.vectors(start).T for start in starts])
        parts = list(map(self.fields, starts))
        fields = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}

        def best(row, where):
            admitted = np.ones(self.count, bool)
            for key, wanted in (where or {}).items():
                ((word, operand),) = wanted.items() if isinstance(wanted, dict) else [("", wanted)]
                test = {"$in": np.isin, "$gte": np.greater_equal, "$lt": np.less, "": np.equal}[
                    word
                ]
                admitted &= test(fields[key], operand)
            rows = np.flatnonzero(admitted)
            return {f"chunk-{one}" for one in rows[np.argsort(-row[rows])[:K]]}

        return {name: list(map(best, scores, some)) for name, some in wheres.items()}


def draw_wheres():
    """For each kind of filter, and the share that it admits, a `where` for each query."""
    rng = np.random.default_rng(0)

    def since(share):
        return {"$gte": FIRST_SECOND + int(SECONDS * (1 - share * rng.uniform(0.99, 1.01)))}

    def teams(count):
        return [f"team {one}" for one in rng.choice(10, count, replace=False)]

    kinds = {
        "none": lambda: None,
        "equal, 0.1%": lambda: {"user": int(rng.integers(1000))},
        "range, 1%": lambda: {"created": since(0.01)},
        "both, 3%": lambda: {"team": teams(1)[0], "created": since(0.3)},
        "$in, 5%": lambda: {"user": {"$in": rng.choice(1000, 50, replace=False).tolist()}},
        "equal, 10%": lambda: {"team": teams(1)[0]},
        "range, 20%": lambda: {"created": since(0.2)},
        "three, 40%": lambda: {
            "team": {"$in": teams(8)},
            "created": since(0.7),
            "score": {"$lt": rng.uniform(0.7, 0.72)},
        },
        "range, 90%": lambda: {"score": {"$lt": rng.uniform(0.89, 0.91)}},
    }
    return {name: [draw() for _ in range(QUERIES)] for name, draw in kinds.items()}


def filled(name, documents, home):
    """The engine's folder, and the seconds that filling it took, less those of making the items."""
    folder = home / f"{name}-{documents.count}"
    if not (note := folder.with_suffix(".json")).exists():
        making = []

        def batches():
            for start in range(0, documents.count, BATCH):
                batch, seconds = timed(lambda start=start: documents.batch(start))
                making.append(seconds)
                yield batch

        shutil.rmtree(folder, ignore_errors=True)
        seconds = timed(lambda: ENGINES[name]().fill(folder, batches()))[1]
        note.write_text(json.dumps(seconds - sum(making)))
    return folder, json.loads(note.read_text())


@mock.patch("alsh.collection.view.CACHED_FILTERS", 0)  # so that every filter is new
def trial(engine, effort, queries, wheres, truths):
    """The mean seconds of a search, and its recall."""
    engine.search(queries[-1], wheres[-1], effort)
    times, found, end = [], [], time.perf_counter() + PATIENCE
    for query, where, truth in zip(queries, wheres, truths, strict=True):
        start = time.perf_counter()
        ids, _ = engine.search(query, where, effort)
        times.append(time.perf_counter() - start)
        found.append(len(truth.intersection(ids)) / len(truth) if truth else 1)
        if start > end:
            break
    return np.mean(times), np.mean(found)


def quickest(engine, *task):
    """The trial of the least effort that reaches the recall, and that once more, now warm."""
    for effort in engine.efforts:
        if (first := trial(engine, effort, *task))[1] >= RECALL:
            break
    return min(first, trial(engine, effort, *task)) if first[0] * QUERIES < PATIENCE else first


def peers(documents, home, names):
    wheres, columns, own = draw_wheres(), {}, None
    truths = documents.truths(wheres)
    for name in ["alsh", *names]:
        (folder, filling), engine = filled(name, documents, home), ENGINES[name]()
        opening = timed(lambda engine=engine, folder=folder: engine.open(folder))[1]
        trials = [quickest(engine, documents.queries, wheres[one], truths[one]) for one in wheres]
        own = own or trials
        columns[name] = [f"{filling:.1f} s", f"{opening:.2f} s"] + [
            f"{1e3 * seconds:.2f} ms at {recall:.3f}, {seconds / ours:.1f}×"
            for (seconds, recall), (ours, _) in zip(trials, own, strict=True)
        ]
    rows = zip(["fill", "open", *wheres], *columns.values(), strict=True)
    harness.show("Beside the peers", [f"{documents.count:,} items", *columns], rows)


def filters(documents, home):
    wheres, engine, rows = draw_wheres(), ENGINES["alsh"](), []
    truths = documents.truths(wheres)
    engine.open(filled("alsh", documents, home)[0])
    with engine.docs as docs:
        first = timed(lambda: docs.count({"file": ""}))[1]
        exact = trial(engine, 1.0, documents.queries, wheres["none"], truths["none"])[0]
        for name, some in wheres.items():
            task = RECALL, documents.queries, some, truths[name]
            seconds, recall = min(trial(engine, *task) for _ in range(3))
            rows.append(
                [name, f"{1e3 * seconds:.2f} ms", f"{seconds / exact:.3f}", f"{recall:.3f}"]
            )
    rows.append(["exact", f"{1e3 * exact:.2f} ms", 1, 1])
    rows.append(["a key's first use", f"{1e3 * first:.0f} ms", f"{first / exact:.0f}", ""])
    harness.show("Filters", [f"{documents.count:,} items", "Time", "Of exact", "Recall"], rows)


def write_batches(docs, batches):
    for ids, vectors, metadata in batches:
        docs.upsert(ids, vectors, metadata=metadata)


def write_elsewhere(folder, batches, ready):
    with alsh.Collection.open(folder, mmap=True) as docs:
        warm_up()
        ready.wait()
        write_batches(docs, batches)
        ready.wait()


def search_while(docs, queries, wheres, busy):
    times = []
    for query, where in itertools.cycle(zip(queries, wheres, strict=True)):
        start = time.perf_counter()
        _ = docs.search(query, where=where).metadata
        times.append(time.perf_counter() - start)
        if not busy(len(times)):
            return 1e3 * np.array(times)


def writer(documents, home):
    """The writer adds batches without a pause: on a thread, and then in another process."""
    rows, wheres = [], draw_wheres()
    batches = [documents.batch(documents.count + n * BATCH) for n in range(WRITES)]
    for place, kind in itertools.product(["thread", "process"], ["none", "equal, 10%"]):
        with tempfile.TemporaryDirectory(dir=home) as folder:
            shutil.copytree(filled("alsh", documents, home)[0], folder, dirs_exist_ok=True)
            with alsh.Collection.open(folder, read_only=place == "process") as docs:
                task = docs, documents.queries, wheres[kind]
                idle = np.median(search_while(*task, lambda done: done < 500))
                if place == "thread":
                    other = threading.Thread(target=write_batches, args=(docs, batches))
                    other.start()
                    times = search_while(*task, lambda _, other=other: other.is_alive())
                else:
                    context = multiprocessing.get_context("spawn")
                    ready = context.Barrier(2)
                    other = context.Process(target=write_elsewhere, args=(folder, batches, ready))
                    other.start()
                    ready.wait()
                    times = search_while(*task, lambda _, ready=ready: not ready.n_waiting)
                    other.kill()
                other.join()
                docs._writer and docs._writer.abandon()  # as the copy needs no snapshot
        median, tail = np.percentile(times, [50, 99.9])
        figures = [f"{one:.2f} ms" for one in (idle, median, tail, times.max())]
        rows.append([f"{place}, {kind}", len(times), *figures, f"{tail / median:.1f}×"])
    header = ["Searches", "Idle", "Median", "p99.9", "Worst", "Ratio"]
    harness.show("Searches beside a writer", [f"{documents.count:,} items", *header], rows)


def arguments(parser):
    parser.add_argument("set", nargs="?", default="minilm-384", help="a set's name, or its file")
    parser.add_argument("--items", type=int, default=100_000, help=f"a multiple of {BATCH:,}")
    parser.add_argument("--parts", nargs="*", choices=["filters", "writer"], default=["filters"])
    parser.add_argument("--peers", nargs="*", choices=list(ENGINES)[1:])
    parser.add_argument("--folder", type=Path, help="in which to keep the stores")


def run(options):
    documents = Documents(sets.load(options.set), options.items)
    warm_up()
    with tempfile.TemporaryDirectory(dir=harness.cache_folder()) as scratch:
        (home := options.folder or Path(scratch)).mkdir(exist_ok=True)
        for part in options.parts:
            {"filters": filters, "writer": writer}[part](documents, home)
        if options.peers is not None:
            peers(documents, home, options.peers)
