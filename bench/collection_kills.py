"""Whether a `Collection` that is killed keeps every write that it acknowledged.

A seeded machine makes writes and transactions amid second writers, readers, copies, backups, swaps
of the folder, forks and signals. It is killed at random moments. One reader stays open throughout,
and each of its searches must show just what some commit left.
"""

import itertools
import os
import shutil
import signal
import sqlite3
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from unittest import mock

import numpy as np

import alsh
from bench.harness import cache_folder

WIDTH, FILES, TENANTS = 8, 24, 3
EVERY = 1000  # a k above the number of items


class Write:
    """The write with some number. Making it twice is the same as making it once."""

    def __init__(self, seed, number):
        rng = np.random.default_rng([seed, number])
        self.kind = rng.choice(["replace", "replace", "upsert", "delete", "move", "give up"])
        self.file, self.tenant = int(rng.integers(FILES)), int(rng.integers(TENANTS))
        vectors = rng.standard_normal((rng.integers(2, 20), WIDTH), np.float32).tolist()
        metadata = {"file": self.file, "tenant": self.tenant, "text": f"chunk of write{number}"}
        self.chunks = {f"{self.file}/{n}": (vector, metadata) for n, vector in enumerate(vectors)}

    def make(self, docs, midway=lambda: None):
        if self.kind == "upsert":
            store(docs, self.chunks)
        elif self.kind == "delete":
            docs.delete(where={"file": self.file})
        elif self.kind == "move":
            docs.update(where={"file": self.file}, metadata={"tenant": self.tenant})
        else:
            with suppress(LookupError), docs.transaction():
                docs.delete(where={"file": self.file})
                store(docs, dict(list(self.chunks.items())[:1]))
                midway()
                store(docs, dict(list(self.chunks.items())[1:]))
                if self.kind == "give up":
                    raise LookupError

    def applied(self, model):
        others = {id: item for id, item in model.items() if item[1]["file"] != self.file}
        if self.kind == "move":
            moved = {id: (v, m | {"tenant": self.tenant}) for id, (v, m) in model.items()}
            return moved | others
        results = {"upsert": model | self.chunks, "replace": others | self.chunks, "delete": others}
        return results.get(self.kind, model)


def store(docs, items):
    vectors, metadata = ([item[part] for item in items.values()] for part in (0, 1))
    docs.upsert(list(items), vectors, metadata=metadata)


def open_writer(folder):
    return alsh.Collection.open(folder, metric="l2", text_key="text")


def contents(docs):
    ids, vectors, metadata = docs.get()
    return dict(zip(ids, zip(vectors.tolist(), metadata, strict=True), strict=True))


def searched(docs, tenant, by_words):
    """A tenant's items, with their lengths as the index has them."""
    options = {"text": "chunk"} if by_words else {"queries": np.zeros(WIDTH)}
    hits = docs.search(k=EVERY, where={"tenant": tenant}, **options)
    return dict(zip(hits.ids, zip(hits.scores.tolist(), hits.metadata, strict=True), strict=True))


def shows(found, model, tenant, by_words):
    own = {id: item for id, item in model.items() if item[1]["tenant"] == tenant}
    return found.keys() == own.keys() and all(
        found[id][1] == metadata and (by_words or abs(found[id][0] - np.dot(v, v)) < 1e-3)
        for id, (v, metadata) in own.items()
    )


def check(docs, model):
    assert contents(docs) == model
    for tenant in range(TENANTS):
        assert shows(searched(docs, tenant, tenant == 0), model, tenant, tenant == 0)


def start(work):
    """The id of a child that does the work, and ends with status 0 unless that raises."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # of threads
        child = os.fork()
    if not child:
        try:
            work()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    return child


def in_a_child(work):
    assert os.waitpid(start(work), 0)[1] == 0, "a child failed"


@contextmanager
def refusal(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"expected {kind.__name__}")


@contextmanager
def signalling(step, handler):
    """Send a signal as the block enters its `step`-th function, if it gets so far."""
    steps, previous = itertools.count(), signal.signal(signal.SIGUSR1, handler)

    def count(frame, event, argument):
        if event == "call" and next(steps) == step:
            signal.raise_signal(signal.SIGUSR1)

    try:
        sys.setprofile(count)
        yield
    finally:
        sys.setprofile(None)
        signal.signal(signal.SIGUSR1, previous)


class Machine:
    """Each event makes one write, amid some trouble. `home`/docs links to the collection."""

    TROUBLES = ("reopen", "rival", "copy", "backup", "swap", "fork", "ctrl_c", "handler")

    def __init__(self, home, seed, number=0, model=None):
        self.home, self.folder, self.seed = home, home / "docs", seed
        self.number, self.model, self.events = number, model or {}, Counter()
        if not self.folder.exists():
            self.folder.symlink_to(self.new_folder())
        self.docs = open_writer(self.folder)
        self.reader = alsh.Collection.open(self.folder, read_only=True)
        # The write that a kill interrupted is in doubt until a writer has opened the collection.
        self.model, before = contents(self.docs), self.model
        assert self.model in (before, Write(seed, number).applied(before))

    def new_folder(self):
        return Path(tempfile.mkdtemp(dir=self.home))

    def run(self, writes, acknowledge=lambda: None, plain=2 / 3):
        """A share of the writes is `plain`, and not checked, so that many kills meet a write."""
        self.rng = np.random.default_rng([self.seed, self.number, 1])
        for _ in range(writes):
            write = Write(self.seed, self.number)
            event = "plain" if self.rng.random() < plain else str(self.rng.choice(self.TROUBLES))
            with mock.patch("alsh.collection.writer._MIN_UNSAVED", 50):  # for many snapshots
                getattr(self, event)(write)
            acknowledge()
            self.number, self.model = self.number + 1, write.applied(self.model)
            self.events[event] += 1
            for docs in () if event == "plain" else (self.docs, self.reader):
                check(docs, self.model)

    def close(self):
        self.docs.close()
        self.reader.close()

    def plain(self, write):
        write.make(self.docs)

    def reopen(self, write):
        self.close()
        self.docs = open_writer(self.folder)
        self.reader = alsh.Collection.open(self.folder, read_only=True)
        write.make(self.docs)

    def rival(self, write):
        """A second writer has its turn, and ends without closing."""
        self.docs.close()
        in_a_child(lambda: write.make(open_writer(self.folder)))
        self.docs = open_writer(self.folder)

    def copy(self, write):
        """After a copy has dropped SQLite's locks, another program and a second writer come."""

        def visit():
            with closing(sqlite3.connect(self.folder / "collection.sqlite")) as sqlite:
                assert sqlite.execute("SELECT count(*) FROM items").fetchone() == (len(self.model),)
            with refusal(BlockingIOError):
                open_writer(self.folder)

        go, ready = os.pipe()  # it forks first, since a fork makes the writer connect again
        visitor = start(lambda: (os.close(ready), os.read(go, 1) and visit()))
        self.docs.delete("nothing")
        shutil.copytree(self.folder, copy := self.new_folder(), dirs_exist_ok=True)
        os.write(ready, b".")
        assert os.waitpid(visitor, 0)[1] == 0, "the visitor failed"
        os.close(go), os.close(ready)
        write.make(self.docs)
        self.discard(copy, [self.model])

    def backup(self, write):
        copy = self.new_folder()
        write.make(self.docs, lambda: self.docs.backup(copy))
        if any(copy.iterdir()):
            self.discard(copy, [self.model])

    def discard(self, copy, models):
        with alsh.Collection.open(copy, read_only=True) as docs:
            docs.verify()
            assert contents(docs) in models
        shutil.rmtree(copy)

    def swap(self, write):
        """Another collection takes its place, in which the same items have other numbers."""
        with open_writer(other := self.new_folder()) as docs:
            store(docs, {id: self.model[id] for id in self.rng.permutation(sorted(self.model))})
        (link := other.with_suffix(".link")).symlink_to(other)
        link.replace(self.folder)
        stale, self.docs = self.docs, open_writer(self.folder)
        with refusal(OSError):
            store(stale, write.chunks)
        write.make(self.docs)
        stale.close()

    def fork(self, write):
        def child():
            check(self.docs, self.model)
            with refusal(OSError):
                write.make(self.docs)
            self.close()

        in_a_child(child)
        write.make(self.docs, lambda: in_a_child(child))

    def ctrl_c(self, write):
        with (
            suppress(KeyboardInterrupt),
            signalling(self.rng.integers(400), signal.default_int_handler),
        ):
            write.make(self.docs)
        assert contents(self.docs) in (self.model, write.applied(self.model))
        write.make(self.docs)

    def handler(self, write):
        copy = self.new_folder()

        def handle(number, frame):
            with suppress(RuntimeError):
                self.docs.delete("nothing")
            self.docs.backup(copy)

        with signalling(self.rng.integers(400), handle):
            write.make(self.docs)
        if any(copy.iterdir()):
            with warnings.catch_warnings(action="ignore"):
                self.discard(copy, [self.model, write.applied(self.model)])


def kill_a_machine(home, seed, number, model, reader, delay):
    """The models after each write that it acknowledged, and after the next; and the searches."""
    reading, writing = os.pipe()

    def run():
        os.setpgid(0, 0)
        os.write(writing, b"!")
        Machine(home, seed, number, model).run(sys.maxsize, lambda: os.write(writing, b"."))

    child, models, searches = start(run), [model, Write(seed, number).applied(model)], 0
    os.close(writing)

    def hear():
        with suppress(BlockingIOError):
            while news := os.read(reading, 4096):
                for _ in news:
                    models.append(Write(seed, number + len(models) - 1).applied(models[-1]))

    try:
        os.read(reading, 1)
        os.set_blocking(reading, False)
        end = time.monotonic() + delay
        while time.monotonic() < end:
            hear()
            first, searches = len(models) - 2, searches + 1
            found = searched(reader, tenant := searches % TENANTS, by_words := searches % 2)
            hear()
            assert any(shows(found, one, tenant, by_words) for one in models[first:]), (
                f"a search was wrong after write {number + first}"
            )
    finally:
        with suppress(ProcessLookupError):
            os.killpg(child, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "the machine failed by itself"
    os.set_blocking(reading, True)
    hear()  # until its children too have gone
    os.close(reading)
    return models, searches


def survive_kills(home, kills, seed=0, longest=0.4):
    """It raises unless each kill leaves just what was acknowledged, and perhaps one more write."""
    machine, rng, counts = Machine(home, seed), np.random.default_rng(seed), Counter(kills=kills)
    machine.run(10, plain=0)  # which also loads the kernels, once for all the children
    machine.docs.close()
    number, model = machine.number, machine.model
    with machine.reader as reader:
        for _ in range(kills):
            delay = rng.uniform(0, longest)
            models, searches = kill_a_machine(home, seed, number, model, reader, delay)
            # A writer would tidy up, and leave the next one nothing to recover.
            with alsh.Collection.open(machine.folder, read_only=True) as docs:
                docs.verify()
                model = contents(docs)
            acknowledged = len(models) - 2
            assert model in models[-2:], f"it is wrong after write {number + acknowledged}"
            check(reader, model)
            number += acknowledged + (model != models[-2])
            counts.update(acknowledged=acknowledged, more=model != models[-2], searches=searches)
            for path in set(home.glob("tmp*/")) - {home / machine.folder.resolve().name}:
                path.unlink() if path.is_symlink() else shutil.rmtree(path)
    return counts


def arguments(parser):
    parser.add_argument("--kills", type=int, default=1000, help="how many (1000)")
    parser.add_argument("--seed", type=int, default=0, help="of the machine (0)")
    parser.add_argument("--folder", help="in which to make the collections (the cache)")


def run(options):
    with tempfile.TemporaryDirectory(dir=options.folder or cache_folder()) as home:
        counts = survive_kills(Path(home), options.kills, options.seed)
    print(
        "{kills:,} kills: all {acknowledged:,} acknowledged writes were kept, and {more} more were "
        "there whole. All {searches:,} searches beside them were right.".format_map(counts)
    )
