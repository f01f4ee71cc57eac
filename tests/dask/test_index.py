import dataclasses
import os
import pickle
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pandas
import psutil
import pytest
import scipy.sparse
from distributed import Client, LocalCluster
from distributed.scheduler import NoWorkerError

import alsh
from alsh.dask import ShardedIndex, build, calibration, cluster, folder, search
from alsh.dask.serving import is_served, locked
from alsh.formats import read_vectors
from alsh.index import limits
from alsh.support.archive import load_archive
from alsh.synthetic import synthetic_workload
from tests.index.helpers import assert_same, gaussian, goodness, recall_of, topic
from tests.support.processes import run_python

WORKLOAD = synthetic_workload(24_000, 16, queries=500, sample=2000)
ITEMS, QUERIES, SAMPLE = WORKLOAD.items, WORKLOAD.queries, WORKLOAD.sample
# Few values, so that many scores are equal; few rows, so that a build takes no time.
SMALL = np.random.default_rng(0).integers(-2, 3, (900, 4)).astype(np.float32)
SMALL_IDS = np.append(np.random.default_rng(1).permutation(899) * 3, 2**63 - 1)
IN_PROCESS = cluster.LOOPBACK | {"protocol": "tcp://", "processes": False}


def lazy(array, rows=250):
    return da.from_array(array, chunks=(rows, -1)[: array.ndim])


def write_files(place, *parts):
    paths = [place / f"{number}.npy" for number in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        np.save(path, part)
    return paths


@pytest.fixture(scope="module")
def index(client):
    with ShardedIndex.build(lazy(ITEMS, 5000), queries=SAMPLE, client=client) as index:
        yield index


@pytest.fixture(scope="module")
def small(client):
    with ShardedIndex.build(lazy(SMALL), ids=SMALL_IDS, shards=5, client=client) as index:
        yield index


def test_full_recall_gives_the_single_index_s_answers(index):
    single = alsh.Index.build(ITEMS, queries=SAMPLE)
    assert (len(index), index.shards, index.dimensions) == (len(ITEMS), 2, 16)
    for k in (1, 10, 300):
        assert_same(index.search(QUERIES, k, recall=1.0), single.search(QUERIES, k, recall=1.0))


@pytest.mark.parametrize(("k", "recall"), [(1, 0.9), (10, 0.8), (10, 0.95), (30, 0.9), (100, 0.95)])
def test_the_recall_is_delivered_and_foreseen(index, k, recall):
    delivered = recall_of(index.search(QUERIES, k, recall=recall)[1], goodness(ITEMS, QUERIES))
    assert delivered >= recall
    assert delivered == pytest.approx(index.expected_recall(k, recall=recall), abs=0.04)


def test_a_rare_topic_in_one_shard_gets_its_recall(client):
    common, rare = topic(0, 20_000, 32), topic(1, 500, 32)
    items, queries = np.vstack([common, rare[:300]]), rare[300:]
    with ShardedIndex.build(lazy(items, 5000), metric="cosine", client=client) as index:
        found = index.search(queries, recall=0.9)[1]
    assert recall_of(found, goodness(items, queries, "cosine")) >= 0.885


def test_copies_are_no_answers_and_repeated_queries_count_once(client):
    items, queries = np.tile(gaussian(10_000, 24), (2, 1)), gaussian(600, 24, seed=1)
    options = {"queries": np.tile(items[:800], (5, 1)), "metric": "cosine", "client": client}
    with ShardedIndex.build(lazy(items, 10_000), **options) as index:
        found, measured = index.search(queries, 1, recall=0.9)[1], index._manifest.calibration
    assert recall_of(found, goodness(items, queries, "cosine")) >= 0.885
    assert measured.recalls[0, 0] < 1  # which each query's copy would make it
    assert measured.bounds[0].max() < 0.985  # the most that 200 queries can vouch for


def test_certified_shards_keep_their_theorem_when_saved(client, tmp_path):
    options = {"queries": SAMPLE, "certified": True, "client": client}
    with ShardedIndex.build(lazy(ITEMS, 5000), **options) as built:
        built.save(tmp_path)
    with ShardedIndex.load(tmp_path, client=client) as index:
        assert index.certified and index.expected_recall(recall=0.8) == 0.8
        assert index._shards.futures[1].result().index.certified
        assert recall_of(index.search(QUERIES, 100, recall=0.8)[1], goodness(ITEMS, QUERIES)) >= 0.8
        assert dataclasses.replace(index._shards, counts=np.ones(9)).depth(100) == 100


def test_queries_unlike_the_sample_get_their_recall(index):
    queries = np.random.default_rng(0).standard_normal(QUERIES.shape) + 3
    delivered = recall_of(index.search(queries, recall=0.9)[1], goodness(ITEMS, queries))
    assert (
        index.measure_recall(queries, recall=0.9) == pytest.approx(delivered) and delivered >= 0.9
    )


def test_items_as_the_sample_leave_other_queries_their_recall(client):
    items, queries = gaussian(60_000, 24), gaussian(600, 24, seed=1)
    options = {"queries": items[::15], "metric": "cosine", "client": client}
    with ShardedIndex.build(lazy(items, 30_000), **options) as index:
        found = index.search(queries, 1, recall=0.9)[1]
    assert recall_of(found, goodness(items, queries, "cosine")) >= 0.885


def test_the_recall_holds_when_a_filter_leaves_one_shard(index):
    ids = index.search(QUERIES, recall=0.9, allow=np.arange(11_000))[1]
    assert recall_of(ids, goodness(ITEMS[:11_000], QUERIES)) >= 0.9


def test_the_recall_holds_for_sorted_items_without_a_sample(client):
    items, queries = ITEMS[500:][np.argsort(ITEMS[500:, 0])], ITEMS[:500]
    with ShardedIndex.build(lazy(items, 5000), metric="l2", client=client) as index:
        good = goodness(items, queries, "l2")
        assert 0.9 <= recall_of(index.search(queries, recall=0.9)[1], good) < 1
        assert recall_of(index.search(queries, 1, recall=0.9)[1], good) >= 0.9


PREPARED = [alsh.Index.build(SMALL[:9]).filter(ids) for ids in (SMALL_IDS[::2], SMALL_IDS[::3])]
FILTERS = {
    "none": {},
    "allow": {"allow": SMALL_IDS[::-7]},
    "allow nothing": {"allow": []},
    "both": {"allow": SMALL_IDS[:400], "exclude": SMALL_IDS[100:]},
    "prepared": {"allow": PREPARED[0], "exclude": PREPARED[1]},
    "one for each": {"allow": [*PREPARED, None, PREPARED[0]] * 5, "exclude": SMALL_IDS[:9]},
    "lists": {"exclude": [SMALL_IDS[row::3] if row % 2 else [] for row in range(20)]},
    "sparse": {"exclude": scipy.sparse.random(20, 2700, 0.3, "csc", random_state=0)},
}


@pytest.mark.parametrize("only", FILTERS.values(), ids=FILTERS)
def test_ties_filters_and_missing_places_are_as_in_one_index(small, only, monkeypatch):
    monkeypatch.setattr(search, "_MAX_QUERIES", 8)
    monkeypatch.setattr(cluster, "_FAN_IN", 3)
    single, queries = alsh.Index.build(SMALL, ids=SMALL_IDS), SMALL[:20]
    for k in (3, 150):
        assert_same(small.search(queries, k, **only), single.search(queries, k, **only))
    assert_same(small.search_within(queries, 6, **only), single.search_within(queries, 6, **only))


@pytest.mark.parametrize("store", ["float16", "int8"])
@pytest.mark.parametrize("metric", ["ip", "cosine", "l2"])
def test_one_shard_may_hold_all_the_answers(client, metric, store):
    items = SMALL[np.argsort(SMALL[:, 0])]
    queries = np.vstack([[9, 0, 0, 0], SMALL[:15]])
    options = {"metric": metric, "store": store}
    single = alsh.Index.build(items, **options)
    with ShardedIndex.build(lazy(items), shards=6, client=client, **options) as index:
        assert index._shards.depth(100) < 50
        for asked, k in (queries, 100), (queries[0], 100), (queries[:0], 5), (queries, 1000):
            assert_same(index.search(asked, k), single.search(asked, k))
        assert_same(index.search_within(queries, 0.9), single.search_within(queries, 0.9))


def test_files_are_numbered_throughout_or_bring_their_ids(client, tmp_path, monkeypatch):
    paths = write_files(tmp_path, SMALL[:10], SMALL[10:500], SMALL[500:850], SMALL[850:])
    monkeypatch.chdir(tmp_path)
    with ShardedIndex.build([path.name for path in paths], client=client) as index:
        assert index._manifest.counts.tolist() == [500, 400]
        assert_same(index.search(SMALL), alsh.Index.build(SMALL).search(SMALL))
    paths = [tmp_path / f"{number}.npz" for number in range(3)]
    for path, rows in zip(paths, np.split(np.arange(900), 3), strict=True):
        np.savez(path, mine=SMALL[rows], other=SMALL[:2], ids=SMALL_IDS[rows])
    read = partial(read_vectors, key="mine")
    with ShardedIndex.build(paths, read=read, shards=9, client=client) as index:
        assert index.shards == 3
        assert_same(index.search(SMALL), alsh.Index.build(SMALL, ids=SMALL_IDS).search(SMALL))


@pytest.mark.parametrize("sizes", [(0, 5, 0, 0, 5, 0), (90, 1, 1), (1, 1, 90), (0, 0, 3)])
@pytest.mark.parametrize("count", [1, 2, 3, 9])
def test_every_item_is_in_one_shard_and_no_shard_is_empty(sizes, count):
    firsts = np.cumsum([0, *sizes])
    counts = np.diff(firsts[build._shard_edges(firsts, count)])
    assert counts.sum() == sum(sizes) and counts.min() > 0 and len(counts) <= count


def test_each_worker_keeps_its_shard(client, index):
    def moved():
        sizes = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        return sum(sizes.values())

    homes, before = client.who_has(index._shards.futures), moved()
    assert len({address for holders in homes.values() for address in holders}) == 2
    for _ in range(5):
        index.search(QUERIES[:10])
    assert moved() - before < ITEMS.nbytes / 10


@pytest.mark.parametrize("mmap", [False, True])
def test_a_folder_loads_on_another_number_of_workers(index, tmp_path, mmap):
    index.save(tmp_path / "new" / "folder")
    with LocalCluster(n_workers=3 if mmap else 1, **IN_PROCESS) as other, Client(other):
        loaded = ShardedIndex.load(tmp_path / "new" / "folder", mmap=mmap)
        assert_same(loaded.search(QUERIES, recall=0.8), index.search(QUERIES, recall=0.8))
        assert (repr(loaded), loaded.expected_recall()) == (repr(index), index.expected_recall())
        assert (len(pickle.dumps(loaded._shards.futures[0].result())) < 1000) == mmap


def test_saving_replaces_the_index_whole_or_not_at_all(client, index, small, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    small.save(tmp_path)
    blocked = tmp_path / index._manifest.name(1)
    blocked.mkdir()
    with pytest.raises(IsADirectoryError):
        index.save(tmp_path)
    with ShardedIndex.load(tmp_path, client=client) as loaded:
        assert_same(loaded.search(SMALL), small.search(SMALL))
    blocked.rmdir()
    index.save(tmp_path)
    names = {"notes.txt", "manifest.alsh", "manifest.lock", index._manifest.name(0), blocked.name}
    assert set(os.listdir(tmp_path)) == names


def test_a_save_that_another_overtakes_writes_its_shards_again(client, index, small, tmp_path):
    submit, others = index._shards.cluster.submit, [small]

    def overtaken(task, *arguments, **place):
        if task is folder.save_manifest and others:
            others.pop().save(tmp_path)
        return submit(task, *arguments, **place)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index._shards.cluster, "submit", overtaken)
        index.save(tmp_path)
    with ShardedIndex.load(tmp_path, client=client) as loaded:
        assert not others and repr(loaded) == repr(index)


def test_a_save_deletes_nothing_while_another_writes_its_manifest(small, tmp_path):
    small.save(tmp_path)
    (other := tmp_path / "shard-0123456789ab-0.alsh").touch()
    with ThreadPoolExecutor() as pool:
        with locked(tmp_path / "manifest.lock"):
            saving = pool.submit(folder.save_manifest, str(tmp_path), small._manifest)
            with pytest.raises(TimeoutError):
                saving.result(0.2)
            assert other.exists()
        assert saving.result() == [] and not other.exists()


def test_an_older_folder_is_measured_again_and_saved_anew(client, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "releases/33148d1/shards", tmp_path / "old")
    with ShardedIndex.load(tmp_path / "old", client=client) as old:
        queries = gaussian(20, old.dimensions)
        expected = old.search(queries, recall=0.8)
        old.save(tmp_path / "old")
    manifest = folder.load_manifest(tmp_path / "old")
    assert manifest.calibration.levels.tolist() == list(calibration.LEVELS)
    assert load_archive(tmp_path / "old" / manifest.name(0), "Index").has("certified")
    with ShardedIndex.load(tmp_path / "old", client=client) as new:
        assert_same(new.search(queries, recall=0.8), expected)


def test_a_served_index_keeps_its_files_until_it_is_closed(client, index, small, tmp_path):
    small.save(tmp_path)
    served = set(os.listdir(tmp_path))
    with ShardedIndex.load(tmp_path, client=client) as loaded:
        for saved in loaded, index, index:
            saved.save(tmp_path)
        assert served < set(os.listdir(tmp_path))
    index.save(tmp_path)
    assert served & set(os.listdir(tmp_path)) == {"manifest.alsh", "manifest.lock"}


@pytest.mark.parametrize("end", ["close", "drop", "disconnect"])
def test_an_index_that_has_ended_leaves_no_plugin_and_no_lock(client, small, tmp_path, end):
    def plugins(dask_scheduler):
        return [
            name
            for name in (*dask_scheduler.plugins, *dask_scheduler.worker_plugins)
            if "alsh" in name
        ]

    small.save(tmp_path)
    first = str(tmp_path / small._manifest.name(0))
    with Client(client.scheduler.address, set_as_default=False) as own:
        loaded = ShardedIndex.load(tmp_path, client=own)
        assert is_served(first) and client.run_on_scheduler(plugins)
        if end == "drop":
            del loaded
        else:
            (loaded if end == "close" else own).close()
        deadline = time.monotonic() + 30
        while is_served(first) or client.run_on_scheduler(plugins):
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.mark.parametrize("loaded", [True, False])
def test_a_shard_that_could_not_be_restored_is_tried_again(tmp_path, loaded):
    (path,) = write_files(tmp_path, SMALL)
    with LocalCluster(n_workers=2, **IN_PROCESS) as other, Client(other) as client:
        index = ShardedIndex.build(path)
        expected = index.search(SMALL)
        if loaded:
            index.save(tmp_path)
            index, path = ShardedIndex.load(tmp_path), tmp_path / index._manifest.name(0)
        away = path.rename(tmp_path / "away")
        (holders,) = client.who_has(index._shards.futures).values()
        client.sync(next(w for w in other.workers.values() if w.address in holders).close)
        with pytest.raises(FileNotFoundError):
            index.search(SMALL)
        away.rename(path)
        assert_same(index.search(SMALL), expected)


def test_columns_are_matched_by_name(client, tmp_path):
    frame = pandas.DataFrame(SMALL, columns=list("wxyz"))
    turned, paths = frame[list("zyxw")], [tmp_path / "a.parquet", tmp_path / "b.parquet"]
    frame.to_parquet(paths[0]), turned.to_parquet(paths[1])
    with pytest.raises(ValueError, match="b.parquet has the columns of .* in another order"):
        ShardedIndex.build(paths, client=client)
    with ShardedIndex.build(paths[0], queries=turned, metric="dot", client=client) as built:
        built.save(tmp_path)
    with ShardedIndex.load(tmp_path, client=client) as loaded:
        assert_same(loaded.search(turned), alsh.Index.build(SMALL).search(SMALL))


def test_mistaken_filters_and_settings_do_not_pass_silently(small):
    with pytest.raises(ValueError, match="if they are positions"):
        small.search(SMALL[:2], exclude=scipy.sparse.eye_array(2, 900))
    with pytest.raises(AttributeError, match="no setting 'nprobe'"):
        small.nprobe = 8


def test_masks_and_oversized_calls_are_refused(small, monkeypatch):
    with pytest.raises(ValueError, match="only 0 and 1"):
        small.search(SMALL[:2], allow=np.arange(900) % 2)
    with pytest.raises(ValueError, match="the index has 900 items"):
        small.search(SMALL, 10**6)
    monkeypatch.setattr(limits, "MAX_RESULTS", 1500)  # which no shard passes by itself
    for queries in SMALL[:2], SMALL:
        with pytest.raises(ValueError, match="admits more than 1,500 results"):
            small.search_within(queries, -np.inf)


def test_a_damaged_folder_is_refused(client, small, tmp_path):
    load = partial(ShardedIndex.load, tmp_path, client=client)
    with pytest.raises(FileNotFoundError, match="manifest.alsh"):
        load()
    small.save(tmp_path)
    shard = tmp_path / small._manifest.name(3)
    alsh.Index.build(SMALL[:7]).save(shard)
    with pytest.raises(ValueError, match="as the manifest lists"):
        load()
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(ValueError, match="3.alsh is truncated"):
        load()
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=shard.name):
        load()


def with_nan(array):
    array = array.copy()
    array[460, 2] = np.nan
    return array


@pytest.mark.parametrize(
    ("items", "options", "error", "message"),
    [
        (SMALL, {}, TypeError, "ndarray; expected a Dask array or paths"),
        ([], {}, ValueError, "names no file"),
        ({"a.npy"}, {}, TypeError, "no order"),
        ("absent.npy", {}, FileNotFoundError, "absent.npy"),
        ("a.npy", {"ids": [1]}, ValueError, "ids is given with files"),
        (lazy(SMALL[:, 0]), {}, ValueError, "expected 2 dimensions"),
        (lazy(SMALL)[:0], {}, ValueError, "is empty"),
        (lazy(SMALL)[lazy(SMALL[:, 0]) > 0], {}, ValueError, "compute_chunk_sizes"),
        (lazy(with_nan(SMALL)), {}, ValueError, r"items\[450:900\] has nan in row 10, column 2"),
        (lazy(SMALL), {"store": None}, ValueError, "merge by true scores"),
        (lazy(SMALL), {"metric": "l1"}, ValueError, "metric is 'l1'"),
        (lazy(SMALL), {"certified": True, "bits": 2}, ValueError, "at least the 4 dimensions"),
        (lazy(SMALL), {"shards": 0}, ValueError, "shards is 0"),
        (lazy(SMALL), {"queries": QUERIES}, ValueError, "queries has rows of width 16; expected 4"),
        (lazy(SMALL), {"ids": lazy(np.arange(5))}, ValueError, r"expected \(900,\)"),
        (lazy(SMALL), {"ids": lazy(np.arange(900) % 899)}, ValueError, "id 0 is in more than one"),
        (lazy(SMALL), {"client": "tcp://127.0.0.1"}, TypeError, "expected a dask.distributed"),
    ],
)
def test_bad_builds_are_refused(client, items, options, error, message):
    with pytest.raises(error, match=message):
        ShardedIndex.build(items, **{"client": client} | options)


def test_files_must_agree(client, tmp_path):
    paths = write_files(tmp_path, SMALL, SMALL[:, :3])
    with pytest.raises(ValueError, match="1.npy has rows of width 3; expected 4"):
        ShardedIndex.build(paths, client=client)
    np.savez(tmp_path / "2.npz", vectors=SMALL, ids=SMALL_IDS)
    with pytest.raises(ValueError, match="0.npy has no ids"):
        ShardedIndex.build([paths[0], tmp_path / "2.npz"], client=client)


def test_bad_searches_are_refused(small):
    with pytest.raises(ValueError, match="queries has rows of width 16; expected 4"):
        small.search(QUERIES)
    for value in np.nan, 1e30:
        with pytest.raises(ValueError, match="queries has .* column 2"):
            small.search(np.array([0, 0, value, 0]))
    with pytest.raises(ValueError, match="recall is 95"):
        small.search(SMALL, recall=95)
    with pytest.raises(ValueError, match="exclude has 1 rows"):
        small.search(SMALL, exclude=[[1]])
    with pytest.raises(ValueError, match="threshold is nan"):
        small.search_within(SMALL, np.nan)


def test_its_own_cluster_listens_on_loopback_and_stops_with_it():
    me = psutil.Process()
    before = set(me.children(recursive=True))
    known = me.net_connections()
    with ShardedIndex.build(lazy(SMALL)) as index:
        started = set(me.children(recursive=True)) - before
        sockets = [socket for process in (me, *started) for socket in process.net_connections()]
        listening = [s for s in sockets if s.status == "LISTEN" and s not in known]
        assert {socket.laddr.ip for socket in listening} == {"127.0.0.1"}
        workers = index._shards.cluster.client.run(os.getpid).values()
    assert workers and not any(map(psutil.pid_exists, workers))
    with pytest.raises(ValueError, match="closed"):
        index.search(SMALL)


def test_a_missing_extra_is_named():
    script = """
import sys
sys.modules["distributed"] = sys.modules["sklearn"] = None
for name in ("dask", "sklearn"):
    try:
        __import__("alsh." + name)
    except ImportError as error:
        print(error)
"""
    first, second = run_python(script).stdout.splitlines()
    assert "'dask' extra" in first and "'learn' extra" in second


def test_losing_every_worker_is_an_error_after_dask_s_timeout():
    with (
        dask.config.set({"distributed.scheduler.no-workers-timeout": "0.3s"}),
        LocalCluster(n_workers=1, **IN_PROCESS) as other,
        Client(other) as client,
    ):
        index = ShardedIndex.build(lazy(SMALL))
        client.sync(other.workers[0].close)
        with pytest.raises(NoWorkerError):
            index.search(SMALL)


def _die_when_searching():
    alsh.index.search.run.best = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)


def doom_a_worker(client, index):
    """The holder of the first shard will be killed in the middle of its next search."""
    client.wait_for_workers(2)
    (holders,) = client.who_has(index._shards.futures[:1]).values()
    return client.run(lambda: _die_when_searching() or os.getpid(), workers=list(holders))


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="this system has no SIGKILL")
class TestKilledWorker:
    def test_the_answer_is_the_same_after_recovery(self, client, index):
        expected = index.search(QUERIES, recall=0.8)
        doomed = doom_a_worker(client, index)
        assert_same(index.search(QUERIES, recall=0.8), expected)
        assert not doomed.keys() & client.nthreads().keys()

    def test_a_changed_source_is_an_error(self, client, tmp_path):
        client.wait_for_workers(2)
        paths = write_files(tmp_path, SMALL[:450], SMALL[450:])
        with ShardedIndex.build(paths, client=client) as index:
            np.save(paths[0], -SMALL[:450])
            doom_a_worker(client, index)
            with pytest.raises(ValueError, match="0.npy has changed since it was first read"):
                index.search(SMALL)
