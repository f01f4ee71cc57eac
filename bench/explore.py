"""Find each peer's best settings and knobs.

Every peer is tried at its starting settings. Those near the lead then move one setting at a time,
the most promising first, until no neighbour of a best point is untried. A run resumes where the
last one stopped. Trials on the named sets are kept in bench/points/, others in the cache.
"""

import json
import math
import time
from functools import partial
from pathlib import Path

from threadpoolctl import threadpool_limits

from alsh.evaluation import Truth
from bench import harness, sets
from bench.frontier import TARGETS, Walk
from bench.peers import comparable, discard_index, open_index, peers_for

QUERIES = 500
# A configuration this many times slower than the leader is given up at that target.
HOPELESS = 3.0
# A peer within this factor of the leader has its knobs polished and its settings varied.
CONTENDING = 2.0
# Speeds within this factor may be in the wrong order through noise alone.
CLOSE = 1.3


class Trials:
    """What has been tried on one set: a peer, its settings, and its best point for each target."""

    def __init__(self, name):
        home = Path(__file__).parent if name in sets.NAMES else harness.cache_folder()
        self.path = home / "points" / f"{name}.json"
        self.all = json.loads(self.path.read_text()) if self.path.exists() else []

    def add(self, trial):
        self.all.append(trial)
        self.path.parent.mkdir(exist_ok=True)
        self.path.write_text("[\n" + ",\n".join(map(json.dumps, self.all)) + "\n]\n")

    def has(self, peer, settings):
        return any(trial["peer"] == peer and trial["settings"] == settings for trial in self.all)

    def ranked(self, target, peer=None):
        """The trials that reached `target`, the quickest first."""
        reached = [
            trial
            for trial in self.all
            if str(target) in trial["points"] and peer in (None, trial["peer"])
        ]
        return sorted(reached, key=lambda trial: -speed(trial, target))

    def lead(self, target):
        return max((speed(trial, target) for trial in self.ranked(target)), default=0.0)

    def finalists(self, target):
        """Each peer's best trial, and its second too if that is close to the lead."""
        chosen = []
        for peer in dict.fromkeys(trial["peer"] for trial in self.all):
            best = self.ranked(target, peer)[:2]
            chosen += best[:1] + [
                t for t in best[1:] if speed(t, target) > self.lead(target) / CLOSE
            ]
        return chosen

    def untried(self, peers):
        """The (peer, settings) pairs that remain, the most promising first."""
        waiting = [(math.inf, peer, peer.start) for peer in peers.values()]
        waiting += [(0.7, peer, peer.start | peer.rescue) for peer in peers.values()]
        for peer in peers.values():
            effort = sum(trial["peer"] == peer.name for trial in self.all)
            for target in TARGETS:
                for best in self.ranked(target, peer.name)[:1]:
                    share = speed(best, target) / self.lead(target)
                    if share < 1 / CONTENDING:
                        continue
                    for name, settings in _neighbours(peer, best["settings"]):
                        # Settings that were never varied, and peers tried least, come first.
                        varied = self._values(peer.name, name)
                        promise = share * 0.95**effort * 0.85 ** len(varied)
                        if settings[name] in varied:
                            promise /= 2
                        waiting.append((promise, peer, settings))
        waiting.sort(key=lambda entry: -entry[0])
        unique = {(peer.name, json.dumps(s, sort_keys=True)): (peer, s) for _, peer, s in waiting}
        return [(peer, s) for peer, s in unique.values() if not self.has(peer.name, s)]

    def _values(self, peer, name):
        return {trial["settings"][name] for trial in self.all if trial["peer"] == peer}


def speed(trial, target):
    return trial["points"][str(target)]["qps"]


def _neighbours(peer, settings):
    for name, ladder in peer.ladders.items():
        rung = ladder.index(settings[name])
        for other in (rung + 1, rung - 1):
            if 0 <= other < len(ladder):
                yield name, settings | {name: ladder[other]}


def walk(peer, settings, index, k, truth):
    ranges = {"breadth": peer.breadths(settings, k), "shortlist": (k, max(k, peer.count))}
    return Walk(partial(peer.batch, index, k), {name: ranges[name] for name in peer.knobs}, truth)


def _try(peer, settings, truth, trials):
    index, seconds = open_index(peer, settings)
    walks = {target.k: walk(peer, settings, index, target.k, truth) for target in TARGETS}
    points = {}
    for target in TARGETS:
        lead = trials.lead(target)
        hint, polish = None, lead / CONTENDING
        for best in trials.ranked(target, peer.name)[:1]:
            hint = dict(best["points"][str(target)]["knobs"])
            if "cells" in settings:
                hint["breadth"] *= math.sqrt(settings["cells"] / best["settings"]["cells"])
            polish = max(polish, speed(best, target) / CLOSE)
        point = walks[target.k].best(target.recall, lead / HOPELESS, polish, hint)
        if point is not None:
            points[str(target)] = {
                "knobs": point.knobs,
                "recall": round(point.recall, 4),
                "qps": round(point.qps),
            }
    return {"peer": peer.name, "settings": settings, "build": round(seconds, 1), "points": points}


def explore(workload, budget=math.inf, only=None):
    """Extend the trials on `workload` for about `budget` processor seconds, and return them."""
    stop = time.process_time() + budget
    trials = Trials(workload.name)
    peers = peers_for(workload)
    chosen = {name: peer for name, peer in peers.items() if peer.is_among(only)}
    truth = Truth(workload, max(target.k for target in TARGETS), QUERIES)
    while (waiting := trials.untried(chosen)) and time.process_time() < stop:
        start = time.process_time()
        with threadpool_limits(1):
            trial = _try(*waiting[0], truth, trials)
        trials.add(trial)
        speeds = {target: point["qps"] for target, point in trial["points"].items()}
        print(
            f"{workload.name}: {trial['peer']} {trial['settings']}: {speeds}; built in "
            f"{trial['build']} s, {time.process_time() - start:.0f} s in all",
            flush=True,
        )
        needed = [trial for target in TARGETS for trial in trials.finalists(target)]
        for trial in trials.all:
            if trial["peer"] in peers and trial not in needed:
                discard_index(peers[trial["peer"]], trial["settings"])
    print(f"{workload.name}: {len(trials.untried(peers))} configurations left to try", flush=True)
    return trials


def arguments(parser):
    sets.add_sets(parser)
    parser.add_argument("--budget", type=float, default=math.inf, help="seconds for each set")
    parser.add_argument(
        "--peers", nargs="+", metavar="WORD", help="only those with such a word in their name"
    )


def run(options):
    for name in options.sets:
        explore(comparable(sets.load(name)), options.budget, options.peers)
