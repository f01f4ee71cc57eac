"""Find the quickest knobs at which a search reaches a recall, without running a full grid."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from alsh.evaluation import Truth
from bench.harness import cpu_timed

# Knobs move on a ladder with this many rungs to a doubling.
RUNGS = 8
# What alsh may be asked for: 0.5 to 0.9998, the share of misses falling by 8% a step.
ASKS = [round(1 - 0.5 * 2 ** (-step / 8), 5) for step in range(92)]


class Target(NamedTuple):
    k: int
    recall: float

    def __str__(self):
        return f"{self.k}@{self.recall:.2f}"


TARGETS = [Target(10, 0.9), Target(10, 0.99), Target(100, 0.9)]


class Point(NamedTuple):
    knobs: dict
    recall: float
    qps: float


class TruthAmong:
    """`Truth` for some ascending `rows` of the items. Any other row among the found is an error."""

    def __init__(self, workload, rows, depth, count):
        if len(rows) < len(workload.items):
            workload = replace(workload, items=workload.items[rows], neighbors=None)
        self._truth, self._rows = Truth(workload, depth, count, threads=1), rows
        self.queries, self.neighbors = self._truth.queries, rows[self._truth.neighbors]

    def recall(self, found):
        if not np.isin(found[found >= 0], self._rows).all():
            raise AssertionError("an item was returned that is barred or was removed")
        return self._truth.recall(np.where(found >= 0, np.searchsorted(self._rows, found), -1))


def pareto(points):
    """The (recall, speed) pairs that no other beats on both, by rising recall."""
    kept = []
    for recall, speed in sorted(points, reverse=True):
        if not kept or speed > kept[-1][1]:
            kept.append((recall, speed))
    return kept[::-1]


class Walk:
    """Measurements of one index at one k. It relies on recall and time rising with each knob.

    `searcher(**knobs)` gives the function to time, and `ranges` each knob's least and most value.
    A place is a tuple of rungs, one for each knob. Time is the processor's, so that other work on
    the machine disturbs the ranking little.
    """

    def __init__(self, searcher, ranges, truth):
        self.searcher, self.ranges, self.truth = searcher, ranges, truth
        self.tops = [math.ceil(RUNGS * math.log2(most / least)) for least, most in ranges.values()]
        self.seen = {}

    def at(self, place, again=False):
        knobs = {
            name: min(most, round(least * 2 ** (rung / RUNGS)))
            for (name, (least, most)), rung in zip(self.ranges.items(), place, strict=True)
        }
        key = tuple(knobs.values())
        if again or key not in self.seen:
            search = self.searcher(**knobs)
            found, seconds = cpu_timed(search, self.truth.queries)
            old = self.seen.get(key) or Point(knobs, self.truth.recall(found), 0)
            self.seen[key] = old._replace(qps=max(old.qps, len(found) / max(seconds, 1e-6)))
        return self.seen[key]

    def best(self, recall, floor=0.0, polish=0.0, hint=None):
        """The quickest point that reaches `recall`, or None if it cannot be faster than `floor`.

        Trading one knob for the other is tried only on a point faster than `polish`. The walk
        starts from the knobs in `hint`, or else from the least.
        """
        start = tuple(
            round(RUNGS * math.log2(min(max(hint[name], least), most) / least)) if hint else 0
            for name, (least, most) in self.ranges.items()
        )
        place = self._climb(start, recall, floor)
        if place is None:
            return None
        for axis in range(len(place)):
            place = self._lowered(place, axis, recall)
        if self.at(place).qps < polish or not place:
            return self.at(place)
        self.at(place, again=True)
        if len(place) == 2:
            place = self._traded(place, recall)
        return self.at(place)

    def _moved(self, place, axis, rungs):
        rung = min(max(place[axis] + rungs, 0), self.tops[axis])
        return (*place[:axis], rung, *place[axis + 1 :])

    def _climb(self, place, recall, floor):
        """Keep doubling the knob that buys the most recall for its time."""
        while (here := self.at(place)).recall < recall:
            steps = {self._moved(place, axis, RUNGS) for axis in range(len(place))} - {place}
            if not steps or (here.qps < floor and any(place)):
                return None
            place = max(sorted(steps), key=lambda step: _worth(here, self.at(step), recall))
        return place

    def _lowered(self, place, axis, recall):
        """The lowest rung of one knob that still reaches `recall`, as `place` does."""
        step = RUNGS // 2
        galloping = True
        while step:
            lower = self._moved(place, axis, -step)
            reaches = lower != place and self.at(lower).recall >= recall
            place = lower if reaches else place
            galloping &= reaches
            step = step if galloping else step // 2
        return place

    def _traded(self, place, recall):
        """Raise one knob and lower the other for as long as that is quicker."""
        for up, down in ((1, 0), (0, 1)):
            for rungs in (RUNGS // 2, RUNGS // 4):
                while True:
                    raised = self._moved(place, up, rungs)
                    trial = self._moved(raised, down, -1)
                    if raised == place or self.at(trial).recall < recall:
                        break
                    trial = self._lowered(trial, down, recall)
                    if self.at(trial, again=True).qps <= self.at(place).qps:
                        break
                    place = trial
        return place


def _worth(here, there, recall):
    """A step's fall in log misses for each unit of log time. Reaching the target beats all."""
    if there.recall >= recall:
        return (1, there.qps)
    gain = math.log((1 - here.recall) / (1 - there.recall))
    return (0, gain / max(math.log(here.qps / there.qps), 0.1))


def searcher(index, k, recall, allow=None, exclude=None):
    return lambda queries: index.search(
        queries, k, recall=recall, allow=allow, exclude=exclude, threads=1
    )[1]


def least_ask(index, k, truth, recall, **only):
    """The least `recall=` that measures `recall` on these queries, as the peers' knobs do."""
    low, high = -1, len(ASKS)
    while high - low > 1:
        middle = (low + high) // 2
        if truth.recall(searcher(index, k, ASKS[middle], **only)(truth.queries)) >= recall:
            high = middle
        else:
            low = middle
    return ASKS[high] if high < len(ASKS) else 1.0
