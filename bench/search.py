"""The race: alsh beside its peers, at the same delivered recall.

Times batches and one query a call, writes a JSON file for each set and sample, and prints the
tables of `report`. alsh is built with its defaults, and only `recall=` varies.

Each peer is timed at the settings that `explore` has recorded as its best; its search knobs are
tuned again if they now miss the recall or overshoot it. Indexes are cached, so `--prepare` can
build them beforehand on a busy machine. For a short run, add `--top 2`.
"""

import json
import math
from functools import cache, lru_cache, partial

import numpy as np
from threadpoolctl import threadpool_limits

from alsh.evaluation import Truth, latencies
from bench import harness, indexes, report, sets
from bench.explore import CONTENDING, QUERIES, Trials, speed, walk
from bench.frontier import TARGETS, least_ask, searcher
from bench.peers import RabitqlibGraph, Scann, comparable, index_folder, open_index, peers_for

EXTRAS = {
    "build": "build alsh and ScaNN anew, for their times",
    "curves": "more points, for the plot",
    "threads": "two threads against one",
    "growth": "all the items against a tenth",
}
OVERSHOOT = 0.2  # a peer that leaves more of its allowed misses unused is tuned again
CURVE_ASKS = [0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997]
RIVALS = 2  # the fastest peers in batches, and alone, are timed again in turns with alsh


def measure(search, truth):
    """The recall and the queries a second of a batch."""
    recall = truth.recall(search(truth.queries))
    seconds = harness.best_time(partial(search, truth.queries))
    return {"recall": recall, "qps": len(truth.queries) / seconds}


def measure_single(search, queries):
    """The queries a second with one a call, and their latencies."""
    seconds = harness.best_time(harness.one_by_one(search, queries))
    p50, p99 = 1e6 * np.percentile(latencies(search, queries), [50, 99])
    return {"qps": len(queries) / seconds, "p50_us": p50, "p99_us": p99}


def entries(trials, peers, options):
    """The recorded trials that race, each with its targets."""
    chosen = {}
    for target in TARGETS:
        finalists = [trial for trial in trials.finalists(target) if trial["peer"] in peers]
        finalists.sort(key=lambda trial: -speed(trial, target))
        if options.top:
            names = list(dict.fromkeys(trial["peer"] for trial in finalists))[: options.top]
            finalists = [trials.ranked(target, name)[0] for name in names]
        for trial in finalists:
            if speed(trial, target) * options.within >= trials.lead(target):
                chosen.setdefault(trials.all.index(trial), []).append(target)
    return [(trials.all[number], targets) for number, targets in chosen.items()]


def left_out(trials, entered):
    """The peers that do not race for a target, though they were within `CONTENDING` of the lead."""
    names = set()
    for target in TARGETS:
        close = (
            t for t in trials.ranked(target) if speed(t, target) * CONTENDING >= trials.lead(target)
        )
        racing = {trial["peer"] for trial, targets in entered if target in targets}
        names |= {f"{trial['peer']} ({target})" for trial in close if trial["peer"] not in racing}
    return sorted(names)


class Race:
    """The peers' points on one set, for each target, and alsh's beside them."""

    def __init__(self, peers, truth):
        self.peers, self.truth = peers, truth
        self.points, self.curves = {str(target): [] for target in TARGETS}, {}
        self._open = lru_cache(2 * RIVALS)(
            lambda name, settings: open_index(peers[name], json.loads(settings))
        )

    def _index(self, trial):
        return self._open(trial["peer"], json.dumps(trial["settings"]))

    def enter(self, trial, targets, curves):
        """Time one of a peer's indexes at its recorded points."""
        peer, settings, truth = self.peers[trial["peer"]], trial["settings"], self.truth
        index, seconds = self._index(trial)

        @cache
        def at(k, **knobs):
            return measure(peer.batch(index, k, **knobs), truth)

        for target in targets:
            k, knobs = target.k, trial["points"][str(target)]["knobs"]
            if not 0 <= at(k, **knobs)["recall"] - target.recall <= OVERSHOOT * (1 - target.recall):
                # A rebuilt index may differ from the recorded one, for better or worse.
                found = walk(peer, settings, index, k, truth).best(target.recall, hint=knobs)
                if found is None:
                    continue
                knobs = found.knobs
            point = {"peer": peer.name, "settings": settings, "knobs": knobs, "build": seconds}
            point["single"] = measure_single(peer.single(index, k, **knobs), truth.queries)
            self.points[str(target)].append(point | at(k, **knobs))
            if curves and knobs and k == 10:
                factors = (0.5, 2) if target.recall < 0.95 else (0.5,)
                others = (_scaled(knobs, factor, *peer.breadths(settings, k)) for factor in factors)
                self.curves.setdefault(peer.name, []).extend(at(k, **one) for one in others)

    def finish(self, own, target):
        """For each of alsh's indexes, its point at the least `recall=` that delivers the target,
        which has that for the target `as_asked`."""
        truth, runners, results = self.truth, [], {}
        for sample, index in own.items():
            points = []
            for ask in least_ask(index, target.k, truth, target.recall), target.recall:
                search = searcher(index, target.k, ask)
                single = measure_single(search, truth.queries)
                points.append(measure(search, truth) | {"asked": ask, "single": single})
                runners.append((points[-1], search, search))
            results[sample], points[0]["as_asked"] = points
        rivals = self.points[str(target)]
        leaders = sorted(rivals, key=lambda point: -point["qps"])[:RIVALS]
        leaders += sorted(rivals, key=lambda point: -point["single"]["qps"])[:RIVALS]
        for point in (point for point in rivals if point in leaders):
            peer, given = self.peers[point["peer"]], (self._index(point)[0], target.k)
            searches = (make(*given, **point["knobs"]) for make in (peer.batch, peer.single))
            runners.append((point, *searches))
        timings = []
        for point, batch, single in runners:
            timings.append((point, partial(batch, truth.queries)))
            timings.append((point["single"], harness.one_by_one(single, truth.queries)))
        seconds = harness.in_turns({n: call for n, (_, call) in enumerate(timings)}, 7)
        for (figures, _), spent in zip(timings, seconds.values(), strict=True):
            figures["qps"] = max(figures["qps"], len(truth.queries) / spent)
        return results


def _scaled(knobs, factor, least, most):
    scaled = {name: math.ceil(value * factor) for name, value in knobs.items()}
    scaled["breadth"] = min(max(scaled["breadth"], least), most)
    if "shortlist" in scaled:
        scaled["shortlist"] = max(scaled["shortlist"], 10)
    return scaled


def two_threads(index, queries):
    """Two threads against one on 5,000 queries, and whether threads or batching change a result."""
    queries = np.resize(queries, (5000, queries.shape[1]))
    seconds = harness.in_turns({n: partial(index.search, queries, threads=n) for n in (1, 2)}, 7)
    whole = index.search(queries, threads=1)
    same = all(
        np.array_equal(part, full[:count])
        for count in (len(queries), 37, 1)
        for part, full in zip(index.search(queries[:count], threads=2), whole, strict=True)
    )
    one, two = (len(queries) / spent for spent in seconds.values())
    return {"one": one, "two": two, "same_results": same}


def growth(workload, sample, index, truth):
    """A lone query's time on all the items, over that on a tenth of them, at equal recall."""
    few = sets.capped(workload, len(workload.items) // 10)
    sides = {"tenth": (indexes.cached(few, sample)[0], Truth(few, 10, QUERIES))}
    sides["all"], ratios = (index, truth), {}
    for target in TARGETS[:2]:
        calls = {}
        for name, (one, own) in sides.items():
            search = searcher(one, 10, least_ask(one, 10, own, target.recall))
            calls[name] = harness.one_by_one(search, truth.queries)
        seconds = harness.in_turns(calls)
        ratios[str(target)] = seconds["all"] / seconds["tenth"]
    return ratios


def graph_bytes(peers, entered):
    """The least that any SymphonyQG in the race holds beside its vectors."""
    sizes = []
    for settings in (t["settings"] for t, _ in entered if t["peer"] == RabitqlibGraph.name):
        peer = peers[RabitqlibGraph.name]
        file = index_folder(peer, settings) / "index"
        sizes.append(file.stat().st_size - settings["bits"] // 8 * peer.items.size)
    return min(sizes, default=None)


def run_set(workload, options):
    """A result for each sample."""
    trials, installed, extras = Trials(workload.name), peers_for(workload), options.extras
    peers = {name: peer for name, peer in installed.items() if peer.is_among(options.peers)}
    if not (entered := entries(trials, peers, options)):
        raise SystemExit(
            f"no such peer is installed and has points on {workload.name}; see the bench extra, "
            "and python -m bench explore"
        )
    with threadpool_limits(1):
        built = {s: indexes.cached(workload, s, rebuild="build" in extras) for s in options.samples}
        if options.prepare:
            for trial, _ in entered:
                seconds = open_index(peers[trial["peer"]], trial["settings"])[1]
                print(f"{workload.name}: {trial['peer']} is built, in {seconds:.0f} s", flush=True)
            return
        builds = {}
        if "build" in extras and (scann := installed.get(Scann.name)):
            builds[Scann.name] = harness.cpu_timed(scann.build, scann.start)[1]
        race = Race(peers, truth := Truth(workload, max(t.k for t in TARGETS), QUERIES))
        for trial, targets in entered:
            race.enter(trial, targets, "curves" in extras)
        own = {sample: index for sample, (index, _) in built.items()}
        points = {str(target): race.finish(own, target) for target in TARGETS}
        for sample, (index, seconds) in built.items():
            result = {"set": workload.name, "sample": sample, "shape": workload.items.shape}
            result |= {"tried": len(trials.all), "untried": len(trials.untried(installed))}
            result["left_out"] = left_out(trials, entered)
            result |= {"bits": index.bits, "memory": index.memory()}
            result |= {"build": builds | {"alsh": seconds}, "peers": race.points}
            result["alsh"] = {target: point[sample] for target, point in points.items()}
            result["graph_bytes"], result["curves"] = graph_bytes(peers, entered), dict(race.curves)
            if "curves" in extras:
                searches = (searcher(index, 10, ask) for ask in CURVE_ASKS)
                result["curves"]["alsh"] = [measure(search, truth) for search in searches]
            if "growth" in extras:
                result["growth"] = growth(workload, sample, index, truth)
            if "threads" in extras:
                result["threads"] = two_threads(index, workload.queries)
            yield result


def arguments(parser):
    sets.add_sets(parser)
    sets.add_cap(parser)
    indexes.add_samples(parser, ["whole"])
    add = parser.add_argument
    add("--peers", nargs="+", metavar="WORD", help="only those with such a word in their name")
    add("--top", type=int, metavar="N", help="only the N that were fastest, for each target")
    add("--within", type=float, default=math.inf, help="only those within this factor of the lead")
    add("--prepare", action="store_true", help="build the indexes, and time nothing")
    described = "; ".join(f"{name}: {text}" for name, text in EXTRAS.items())
    add("--extras", nargs="+", choices=EXTRAS, default=[], help=described)


def run(options):
    results = []
    for workload in sets.each(options):
        for result in run_set(comparable(workload), options):
            results.append(result)
            name = f"{workload.name}.{result['sample']}.json"
            harness.save(options.results / "search" / name, result)
    report.show(results)
