"""Recall and speed in service.

- filters: filters that work against the queries, and thresholds, beside their exact search.
- stores: what float16 and int8 cost, against the original vectors.
- removal: the items that are returned most often are removed.
- costs: the time of saving and loading, and the longest wait for a Ctrl-C.
- checkins: each Gowalla user's own places are excluded. This refits the factors, with `implicit`.

Searches ask for the top 10 on one thread, and are timed in processor seconds.
"""

import os
import signal
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import scipy.sparse

import alsh
from alsh.evaluation import TIE, ExactSearch, Workload, best_time, true_scores
from bench import harness, recipes, sets
from bench.harness import save, table, warm_up

K = 10
RECALLS = (0.9, 0.95, 0.99)
TIMED_RECALL = 0.95
QUERIES = 1000
RECALL_COLUMNS = [f"Recall at {recall}" for recall in RECALLS]


def build(workload, rows):
    items, sample, metric = workload.items[rows], workload.sample, workload.metric
    return alsh.Index.build(items, queries=sample, ids=rows, metric=metric, threads=1)


def seconds(call, repeats=3):
    return best_time(call, repeats, time.process_time)


def right_answers(workload, rows=None, excluded=None):
    """Each query's best K among `rows`, but for its row of `excluded`. No `Index` is involved."""
    rows = np.arange(len(workload.items)) if rows is None else rows
    depth = K + (0 if excluded is None else max(map(len, excluded)))
    exact = ExactSearch(workload.items[rows], workload.metric)
    best = rows[exact.search(workload.queries, depth, threads=1)]
    if excluded is None:
        return best
    return np.array([row[~np.isin(row, out)][:K] for row, out in zip(best, excluded, strict=True)])


def recalls(index, workload, answers, asks=RECALLS, **limits):
    """The share of the answers, or of their ties, that is found for each recall asked."""
    scores = partial(true_scores, workload.items, workload.queries, metric=workload.metric)
    last = scores(answers).min(axis=1, keepdims=True)
    found = (index.search(workload.queries, K, recall=r, threads=1, **limits)[1] for r in asks)
    return [f"{np.mean(scores(ids) >= last - TIE * np.abs(last)):.3f}" for ids in found]


def speeds(search):
    """Queries a second for `search(recall=...)`, and the ratio to its exact form."""
    usual = seconds(lambda: search(recall=TIMED_RECALL))
    return [f"{QUERIES / usual:,.0f}", f"{seconds(lambda: search(recall=1.0), 2) / usual:.1f}×"]


def for_each_query(exclude):
    if scipy.sparse.issparse(exclude):
        return np.split(exclude.indices, exclude.indptr[1:-1])
    return None if exclude is None else np.broadcast_to(exclude, (QUERIES, exclude.shape[-1]))


def filtered(index, workload, allow=None, exclude=None):
    limits = {"allow": allow, "exclude": exclude}
    answers = right_answers(workload, allow, for_each_query(exclude))
    shares = recalls(index, workload, answers, **limits)
    return shares + speeds(partial(index.search, workload.queries, K, threads=1, **limits))


def ranged(index, workload, threshold):
    """Recall here is the share of all (query, item) pairs beyond the threshold."""
    search = partial(index.search_within, workload.queries, threshold, threads=1)
    total = search(recall=1.0)[0][-1]
    shares = [f"{search(recall=recall)[0][-1] / total:.3f}" for recall in RECALLS]
    return [f"threshold, {total / QUERIES:,.0f} results a query", *shares, *speeds(search)]


FILTER_COLUMNS = ["Search", *RECALL_COLUMNS, "Queries/s", "Over exact"]


def filters(workload, data):
    count = len(workload.items)
    index = build(workload, np.arange(count))
    cases = {"no filter": {}}
    by_length = np.argsort(np.linalg.norm(workload.items, axis=1))
    cases["the shorter half allowed"] = {"allow": by_length[: count // 2]}
    scores, best = index.search(workload.queries, 1000, recall=1.0, threads=1)
    for depth in (50, 200, 1000):
        cases[f"each query's best {depth:,} excluded"] = {"exclude": best[:, :depth]}
    rows = [[name, *filtered(index, workload, **limits)] for name, limits in cases.items()]
    sign = -1 if workload.metric == "l2" else 1
    for wanted in (1, 30):
        threshold = sign * np.sort(sign * scores, axis=None)[-wanted * QUERIES]
        rows.append(ranged(index, workload, float(threshold)))
    return FILTER_COLUMNS, rows


def checkins(workload, data):
    if not workload.name.startswith("gowalla"):
        return FILTER_COLUMNS, []
    seen = scipy.sparse.load_npz(data / "gowalla-checkins.npz").tocsr()
    cached = harness.cache_folder() / "gowalla-factors.npz"
    if not cached.exists():
        np.savez(cached, *recipes.gowalla(data))
    with np.load(cached) as factors:
        places, users = factors.values()
    _, numbers = recipes._hold_out(np.arange(seen.shape[0]), recipes.POOL)
    order = np.random.default_rng(0).permutation(len(users))
    tests, sample = order[:QUERIES], order[QUERIES:]
    workload = Workload(workload.name, places, users[tests], users[sample])
    index = build(workload, np.arange(len(places)))
    row = filtered(index, workload, exclude=seen[numbers[tests]])
    return FILTER_COLUMNS, [["each user's check-ins excluded", *row]]


def beside_fresh(index, workload):
    """Recalls, and the speed as a share of that of a new index of the same items."""
    rows = index.ids
    searches = [
        partial(one.search, workload.queries, K, recall=TIMED_RECALL, threads=1)
        for one in (index, build(workload, rows))
    ]
    worn, fresh = np.min([[seconds(search) for search in searches] for _ in range(2)], axis=0)
    return [*recalls(index, workload, right_answers(workload, rows)), f"{fresh / worn:.2f}"]


def stores(workload, data):
    """Recall here is that of the original vectors' best ten, whatever a store's scores say."""
    answers, rows = right_answers(workload), []
    for store in ("float32", "float16", "int8"):
        options = {"queries": workload.sample, "metric": workload.metric, "store": store}
        index = alsh.Index.build(workload.items, **options)
        shares = recalls(index, workload, answers, asks=(TIMED_RECALL, 1.0))
        spent = seconds(lambda: [index.search(query) for query in workload.queries])  # noqa: B023
        sizes = [f"{index.memory()[part] / len(index):.0f}" for part in ("vectors", "per_item")]
        rows.append([f"`{store}`", *shares, f"{1e6 * spent / len(workload.queries):.0f}", *sizes])
    header = ["Store", f"Recall at {TIMED_RECALL}", "At 1.0", "One query, µs"]
    return [*header, "Vector bytes an item", "Other bytes"], rows


def removal(workload, data):
    count = len(workload.items)
    index, rows = build(workload, np.arange(count)), []
    asked = workload.items if workload.sample is None else workload.sample
    returned = np.bincount(index.search(asked[:5000], 100, threads=1)[1].ravel(), minlength=count)
    order = np.argsort(-returned, kind="stable")
    for share in (0.001, 0.01, 0.1):
        index.remove(order[count - len(index) : int(share * count)])
        index.wait()
        rows.append([f"{100 * share:g}%", *beside_fresh(index, workload)])
    return ["Removed", *RECALL_COLUMNS, "Speed over fresh"], rows


def longest_deafness(call):
    """The result, and the longest time in which Python would not have heard a signal."""
    heard = [time.process_time()]
    previous = signal.signal(signal.SIGPROF, lambda *_: heard.append(time.process_time()))
    signal.setitimer(signal.ITIMER_PROF, 0.01, 0.01)
    try:
        return call(), np.diff([*heard, time.process_time()]).max()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def costs(workload, data):
    items, queries = workload.items, np.tile(workload.queries, (4, 1))
    index, deaf = longest_deafness(partial(build, workload, np.arange(len(items))))
    times = {"Ctrl-C is heard in a build within": deaf}
    searches = (partial(index.search, queries, recall=r, threads=1) for r in (0.99, 1.0))
    times["and in a search within"] = max(longest_deafness(search)[1] for search in searches)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "index"
        times["`save`"] = seconds(partial(index.save, path))
        times["`load`"] = seconds(partial(alsh.Index.load, path))
        times["`load(mmap=True)`"] = seconds(partial(alsh.Index.load, path, mmap=True))
    return ["Call", "ms"], [[name, f"{1e3 * value:.1f}"] for name, value in times.items()]


PARTS = {part.__name__: part for part in (filters, checkins, stores, removal, costs)}


def arguments(parser):
    sets.add_sets(parser, ["gowalla-128", "gpt2-attn-64"])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))


def run(options):
    data = Path(options.data or os.environ.get("ALSH_DATA") or ".")
    warm_up()
    for name in options.sets:
        whole = sets.load(name, options.data)
        workload = replace(whole, queries=whole.queries[:QUERIES], neighbors=None)
        for part in options.parts:
            header, rows = PARTS[part](workload, data)
            if rows:
                print(f"{workload.name}: {part}\n\n{table(header, rows)}\n", flush=True)
                path = options.results / "production" / f"{workload.name}.{part}.json"
                save(path, {"header": header, "rows": rows})
