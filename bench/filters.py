"""One query a call under a filter, beside faiss.

Each side takes the least effort that measures the recall among the admitted items. faiss has a
prepared bitmap as its selector, or for exact search a list of ids. Its IVF-PQ and HNSW indexes have
the settings that `explore` found best without a filter.
"""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from bench import harness, indexes, sets
from bench.explore import Trials
from bench.frontier import TARGETS, TruthAmong, Walk, least_ask, searcher
from bench.peers import FaissFlat, FaissHNSW, FaissPQ, comparable, open_index

K, QUERIES = 10, 300
SHARES = (1, 0.5, 0.1, 0.01, 0.001)
EXCLUDED = 1000
HOPELESS = 4  # a peer is given up once it is so many times slower than alsh, short of the recall
PEERS = (FaissPQ, FaissHNSW, FaissFlat)


def ours(index, truth, recall, **only):
    """alsh's search, at the least `recall=` that measures `recall`."""
    return searcher(index, K, least_ask(index, K, truth, recall, **only), **only)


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
    with_knobs = partial(selected, peer, index, rows)
    point = Walk(with_knobs, {name: ranges[name] for name in peer.knobs}, truth).best(recall, floor)
    search = point and with_knobs(**point.knobs)
    return point and (lambda query: search(query[None]))


def run_set(workload, recall, with_peers):
    count, rng, trials = len(workload.items), np.random.default_rng(0), Trials(workload.name)
    index = indexes.cached(workload)[0]
    peers = []
    for peer in (kind(workload) for kind in PEERS * with_peers):
        best = trials.ranked(TARGETS[0], peer.name)
        settings = best[0]["settings"] if best else peer.start
        peers.append((peer, settings, open_index(peer, settings)[0]))
    plain = ours(index, TruthAmong(workload, np.arange(count), K, QUERIES), recall)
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
        truth = TruthAmong(workload, rows := np.sort(rows), K, QUERIES)
        searches = {"plain": plain, "alsh": ours(index, truth, recall, **only)}
        floor = (
            len(truth.queries)
            / harness.best_time(harness.one_by_one(searches["alsh"], truth.queries))
            / HOPELESS
        )
        raced = peers if 2 * len(rows) <= count + 1 else []
        searches |= {peer[0].name: theirs(*peer, rows, truth, recall, floor) for peer in raced}
        seconds = harness.in_turns(
            {who: harness.one_by_one(one, truth.queries) for who, one in searches.items() if one}
        )
        unfiltered, own = seconds.pop("plain"), seconds.pop("alsh")
        beside = f"over {HOPELESS}×" if raced else "–"
        if fastest := min(seconds, key=seconds.get, default=None):
            beside = f"{seconds[fastest] / own:.1f}× {fastest}"
        microseconds = f"{1e6 * own / len(truth.queries):.0f}"
        yield [workload.name, name, microseconds, harness.times(own / unfiltered), beside]


def arguments(parser):
    sets.add_sets(parser, ["gowalla-128", "roberta-768", "minilm-384"])
    sets.add_cap(parser)
    parser.add_argument("--recall", type=float, default=0.95)
    parser.add_argument("--no-peers", action="store_true", help="time alsh alone")


def run(options):
    given = options.recall, not options.no_peers
    rows = (row for one in sets.each(options) for row in run_set(comparable(one), *given))
    header = ["Set", "Filter", "µs", "Time over no filter", "Speed over the fastest peer"]
    with threadpool_limits(1):
        harness.show(f"One query a call, at {options.recall}", header, rows)
