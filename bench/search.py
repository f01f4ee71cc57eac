"""alsh beside its peers.

Times batches, single queries, two threads and the build, writes SET.json to the results folder,
and prints the tables of bench.report. Peers first go through bench.explore; with --quick only
their recorded best points are timed. alsh is built with defaults, and only `recall=` varies.
"""

import math
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter

import numpy as np
from threadpoolctl import threadpool_limits

import alsh
from alsh.evaluation import Truth, best_time, latencies, timed
from bench import harness, profile, report, sets
from bench.explore import CONTENDING, QUERIES, Trials, explore, speed, walk
from bench.frontier import TARGETS, least_ask, searcher
from bench.peers import RabitqlibGraph, Scann, comparable, index_folder, open_index, peers_for

PARTS = ["single", "curves", "threads", "build", "growth"]
TURNS = 4
OVERSHOOT = 0.2  # a peer that leaves more of its allowed misses unused is tuned again
CURVE_ASKS = [0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997]


def measure(search, truth):
    """The recall and queries a second of one batch call: warm, best of three."""
    recall = truth.recall(search(truth.queries))
    return {"recall": recall, "qps": len(truth.queries) / best_time(lambda: search(truth.queries))}


def measure_single(search, queries):
    """Speed and latency with one query a call, in the quickest of three passes."""
    seconds = min((latencies(search, queries) for _ in range(3)), key=np.sum)
    p50, p99 = np.percentile(seconds, [50, 99]) * 1e6
    return {"qps": len(queries) / seconds.sum(), "p50_us": p50, "p99_us": p99}


def in_turns(measures):
    """The best result of each measure, over rounds in which they take turns."""
    rounds = [[one() for one in measures] for _ in range(TURNS)]
    return [max(results, key=itemgetter("qps")) for results in zip(*rounds, strict=True)]


def run_alsh(index, target, rivals, peers, truth, parts):
    """alsh's point at `target`. The two fastest of the points `rivals` are timed again beside it.

    They take turns, since a shared machine's speed drifts by more than some of them differ.
    """

    def again(point, call):
        peer = peers[point["peer"]]
        rebuilt, _ = open_index(peer, point["settings"])
        return getattr(peer, call)(rebuilt, target.k, **point["knobs"])

    ask = least_ask(index, target.k, truth, target.recall)
    ours = searcher(index, target.k, ask)
    fastest = sorted(rivals, key=itemgetter("qps"))[-2:]
    searches = [ours, searcher(index, *target), *(again(point, "batch") for point in fastest)]
    result, as_asked, *theirs = in_turns([partial(measure, one, truth) for one in searches])
    for point, new in zip(fastest, theirs, strict=True):
        point["qps"] = max(point["qps"], new["qps"])
    if "single" in parts and target.k == 10:
        timed_alone = [point for point in rivals if "single" in point]
        fastest = sorted(timed_alone, key=lambda point: point["single"]["qps"])[-2:]
        searches = [ours, *(again(point, "single") for point in fastest)]
        alone = [partial(measure_single, one, truth.queries) for one in searches]
        result["single"], *theirs = in_turns(alone)
        for point, new in zip(fastest, theirs, strict=True):
            point["single"] = max(point["single"], new, key=itemgetter("qps"))
    return result | {"asked": ask, "as_asked": as_asked}


def run_threads(index, queries):
    """Two threads against one on 5,000 queries, and whether threads or batching change a result."""
    queries = np.resize(queries, (5000, queries.shape[1]))
    search = partial(index.search, k=10, recall=0.95)
    # They take turns, since a shared machine's speed drifts.
    turns = [[timed(partial(search, queries, threads=n))[1] for n in (1, 2)] for _ in range(7)]
    one, two = len(queries) / np.min(turns, axis=0)
    whole = search(queries, threads=1)
    others = [search(queries, threads=2), search(queries[:37]), search(queries[:1])]
    same = all(
        np.array_equal(part, full[: len(part)])
        for other in others
        for part, full in zip(other, whole, strict=True)
    )
    return {"one": one, "two": two, "same_results": same}


def run_growth(workload, index, truth, targets):
    """A lone query's time on all the items, over that on a tenth of them, at equal recall."""
    few = replace(workload, items=workload.items[: len(workload.items) // 10], neighbors=None)
    small = alsh.Index.build(few.items, queries=few.sample, metric=few.metric, threads=1)
    sides, ratios = [(small, Truth(few, 10, QUERIES)), (index, truth)], {}
    for target in targets:
        searches = [searcher(one, 10, least_ask(one, 10, own, target.recall)) for one, own in sides]
        tenth, whole = in_turns([partial(measure_single, one, truth.queries) for one in searches])
        ratios[str(target)] = tenth["qps"] / whole["qps"]
    return ratios


def graph_bytes(peers):
    """What SymphonyQG's file holds beside the vectors at its least degree, if it is cached."""
    peer = peers.get(RabitqlibGraph.name)
    if peer is None or not (file := index_folder(peer, peer.start) / "index").exists():
        return None
    return file.stat().st_size - 4 * peer.items.size


def run_trial(peer, trial, targets, truth, contending, parts):
    """Time one of a peer's indexes at its recorded points. Returns them, and points for a curve."""
    settings = trial["settings"]
    index, seconds = open_index(peer, settings)

    @cache
    def at(k, knobs):
        return measure(peer.batch(index, k, **dict(knobs)), truth)

    points, curve = {}, []
    for target in targets:
        knobs = trial["points"][str(target)]["knobs"]
        spare = at(target.k, tuple(knobs.items()))["recall"] - target.recall
        if not 0 <= spare <= OVERSHOOT * (1 - target.recall):
            # A rebuilt index may differ from the recorded one, for better or worse.
            found = walk(peer, settings, index, target.k, truth).best(target.recall, hint=knobs)
            if found is None:
                continue
            knobs = found.knobs
        point = at(target.k, tuple(knobs.items())) | {"settings": settings, "knobs": knobs}
        points[str(target)] = point = point | {"peer": peer.name, "build": seconds}
        if target.k != 10 or target not in contending:
            continue
        if "single" in parts:
            point["single"] = measure_single(peer.single(index, 10, **knobs), truth.queries)
        if "curves" in parts and knobs:
            least, most = peer.breadths(settings, 10)
            for factor in (0.5, 2) if target.recall < 0.95 else (0.5,):
                scaled = {name: math.ceil(value * factor) for name, value in knobs.items()}
                scaled["breadth"] = min(max(scaled["breadth"], least), most)
                if "shortlist" in scaled:
                    scaled["shortlist"] = max(scaled["shortlist"], 10)
                curve.append(at(10, tuple(scaled.items())))
    return points, curve


def run_peers(peers, trials, truth, within, parts):
    points, curves = {str(target): [] for target in TARGETS}, {}
    for trial in trials.all:
        shares = {
            target: speed(trial, target) / trials.lead(target)
            for target in TARGETS
            if trial in trials.finalists(target)
        }
        targets = [target for target, share in shares.items() if share * within >= 1]
        if not targets or trial["peer"] not in peers:
            continue
        # A peer well behind in batches can still lead one query at a time, so cast a wider net.
        contending = [target for target in targets if shares[target] * CONTENDING**2 >= 1]
        found, curve = run_trial(peers[trial["peer"]], trial, targets, truth, contending, parts)
        for target, point in found.items():
            points[target].append(point)
        curves.setdefault(trial["peer"], []).extend(curve)
    return points, curves


def run_set(workload, trials, within, parts):
    peers = peers_for(workload)
    truth = Truth(workload, max(target.k for target in TARGETS), QUERIES)
    result = {"set": workload.name, "shape": workload.items.shape, "queries": len(truth.queries)}
    result |= {"tried": len(trials.all), "untried": len(trials.untried(peers))}
    result["peers_tried"] = list(dict.fromkeys(trial["peer"] for trial in trials.all))
    with threadpool_limits(1):
        index, seconds = timed(
            lambda: alsh.Index.build(
                workload.items, queries=workload.sample, metric=workload.metric, threads=1
            )
        )
        result |= {"index": repr(index), "bits": index.bits, "memory": index.memory()}
        result["build"] = {"alsh": seconds}
        if "build" in parts and (scann := peers.get(Scann.name)):
            result["build"][Scann.name] = timed(lambda: scann.build(scann.start))[1]
        result["peers"], result["curves"] = run_peers(peers, trials, truth, within, parts)
        result["alsh"] = {
            str(target): run_alsh(index, target, result["peers"][str(target)], peers, truth, parts)
            for target in TARGETS
        }
        result["graph_bytes"] = graph_bytes(peers)
        result["profile"] = profile.stages(
            index, truth.queries, result["alsh"][str(TARGETS[0])]["asked"]
        )
        if "growth" in parts and len(workload.items) >= 1_000_000:
            result["growth"] = run_growth(workload, index, truth, TARGETS[:2])
        if "curves" in parts:
            curve = [measure(searcher(index, 10, ask), truth) for ask in CURVE_ASKS]
            result["curves"]["alsh"] = curve
        if "threads" in parts:
            result["threads"] = run_threads(index, workload.queries)
    return result


def arguments(parser):
    sets.add_sets(parser)
    parser.add_argument("--quick", action="store_true", help="time only the recorded best points")
    parser.add_argument(
        "--within",
        type=float,
        default=math.inf,
        metavar="FACTOR",
        help="time only peers that were within this factor of the fastest",
    )
    parser.add_argument("--skip", nargs="+", choices=PARTS, default=[], help="parts to leave out")


def run(options):
    harness.warm_up()
    results = []
    for name in options.sets:
        workload = comparable(sets.load(name, options.data))
        trials = Trials(workload.name) if options.quick else explore(workload)
        if not trials.all:
            raise SystemExit(f"no points are recorded for {workload.name}: run without --quick")
        results.append(run_set(workload, trials, options.within, set(PARTS) - set(options.skip)))
        harness.save(options.results / "search" / f"{workload.name}.json", results[-1])
    print(report.tables(results))
