"""One query a call under a filter, beside faiss.

Each side takes the least effort that measures the recall among the admitted items. faiss has a
prepared bitmap as its selector, or for exact search a list of ids. Its IVF-PQ and HNSW indexes have
the settings that bench.explore found best without a filter.
"""

import time
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
from threadpoolctl import threadpool_limits

import alsh
from alsh.evaluation import Truth, best_time
from bench import harness, sets
from bench.explore import Trials
from bench.frontier import TARGETS, Walk, least_ask
from bench.peers import FaissFlat, FaissHNSW, FaissPQ, comparable, open_index

K, QUERIES, TURNS = 10, 300, 5
SHARES = (1, 0.5, 0.1, 0.01, 0.001)
EXCLUDED = 1000
HOPELESS = 4  # a peer is given up once it is so many times slower than alsh, short of the recall
PEERS = (FaissPQ, FaissHNSW, FaissFlat)


def truth_among(workload, rows):
    """`Truth` for the ascending `rows` alone."""
    truth = Truth(replace(workload, items=workload.items[rows], neighbors=None), K, QUERIES)

    def recall(found):
        if not np.isin(found[found >= 0], rows).all():
            raise AssertionError("a barred item was returned")
        # A missing place repeats another, and so counts for nothing.
        found = np.where(found >= 0, found, np.maximum(found[:, :1], rows[0]))
        return truth.recall(np.searchsorted(rows, found))

    return SimpleNamespace(queries=truth.queries, recall=recall)


def ours(index, truth, recall, **only):
    """alsh's search of one query, at the least `recall=` that measures `recall`."""
    search = partial(index.search, **only)
    ask = least_ask(SimpleNamespace(search=search), K, truth, recall)
    allow, exclude = only.get("allow"), only.get("exclude")
    return lambda query: index.search(query, K, recall=ask, allow=allow, exclude=exclude)


def selected(peer, index, rows, **knobs):
    """faiss's search of a matrix of queries among `rows`."""
    faiss = peer.library
    bits = np.packbits(np.isin(np.arange(peer.count), rows), bitorder="little")
    selector = faiss.IDSelectorBitmap(bits) if knobs else faiss.IDSelectorArray(rows)
    if "shortlist" in knobs:
        base = faiss.SearchParametersIVF(sel=selector, nprobe=knobs["breadth"])
        factor = (knobs["shortlist"] + 0.5) / K
        params = faiss.IndexRefineSearchParameters(k_factor=factor, base_index_params=base)
    elif knobs:
        params = faiss.SearchParametersHNSW(sel=selector, efSearch=knobs["breadth"])
    else:
        params = faiss.SearchParameters(sel=selector)
    return lambda queries, alive=bits: index.search(queries, K, params=params)[1]


def theirs(peer, settings, index, rows, truth, recall, floor):
    """The peer's quickest search of one query that reaches the recall, if it is not hopeless."""
    if not peer.knobs and len(rows) > peer.count / 50:
        return None
    ranges = {"breadth": peer.breadths(settings, K), "shortlist": (K, peer.count)}
    searcher = partial(selected, peer, index, rows)
    point = Walk(searcher, {name: ranges[name] for name in peer.knobs}, truth).best(recall, floor)
    search = point and searcher(**point.knobs)
    return point and (lambda query: search(query[None]))


def microseconds(search, queries):
    seconds = best_time(lambda: [search(query) for query in queries], 2, time.process_time)
    return 1e6 * seconds / len(queries)


def run_set(workload, recall, with_peers):
    count, rng, trials = len(workload.items), np.random.default_rng(0), Trials(workload.name)
    index = alsh.Index.build(workload.items, queries=workload.sample, metric=workload.metric)
    peers = []
    for peer in (kind(workload) for kind in PEERS * with_peers):
        best = trials.ranked(TARGETS[0], peer.name)
        settings = best[0]["settings"] if best else peer.start
        peers.append((peer, settings, open_index(peer, settings)[0]))
    plain = ours(index, truth_among(workload, np.arange(count)), recall)
    order = rng.permutation(count)
    cases = [
        (
            f"{100 * share:g}% allowed",
            rows := order[: round(share * count)],
            {"allow": index.filter(rows)},
        )
        for share in SHARES
    ]
    cases.append(("1,000 excluded", order[EXCLUDED:], {"exclude": order[:EXCLUDED]}))
    for name, rows, only in cases:
        truth = truth_among(workload, rows := np.sort(rows))
        searches = [plain, ours(index, truth, recall, **only)]
        floor = 1e6 / microseconds(searches[1], truth.queries) / HOPELESS
        if 2 * len(rows) <= count + 1:
            searches += [theirs(*peer, rows, truth, recall, floor) for peer in peers]
        turns = [
            [microseconds(one, truth.queries) if one else np.inf for one in searches]
            for _ in range(TURNS)
        ]
        unfiltered, own, *others = np.min(turns, axis=0)
        beside = "–"
        if others and min(others) < np.inf:
            beside = f"{min(others) / own:.1f}× {peers[np.argmin(others)][0].name}"
        elif others:
            beside = f"over {HOPELESS}×"
        yield [workload.name, name, f"{own:.0f}", f"{own / unfiltered:.2f}×", beside]


def arguments(parser):
    sets.add_sets(parser, ["gowalla-128", "roberta-768", "minilm-384"])
    parser.add_argument("--recall", type=float, default=0.95)
    parser.add_argument("--no-peers", action="store_true", help="time alsh alone")


def run(options):
    rows = []
    for name in options.sets:
        with threadpool_limits(1):
            workload = comparable(sets.load(name, options.data))
            rows += run_set(workload, options.recall, not options.no_peers)
    header = ["Set", "Filter", "µs", "Time over no filter", "Speed over the fastest peer"]
    print(harness.table(header, rows))
