"""Live data, made from any set: what is built, what is written next, and who then asks.

The items are split into ten clusters by k-means, and one is chosen as the topic. A query belongs
to the cluster that holds its best item.
"""

import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from alsh import Index
from alsh.evaluation import ExactSearch, Workload
from alsh.support.metrics import unit_rows
from bench import indexes

CLUSTERS = 10
RARE = 0.01  # of the items, at most, are of a rare topic
POPULAR = 0.01
BATCH = 1000


class Case(NamedTuple):
    """An index that now holds some `rows` of the workload's items, under their row numbers."""

    index: Index
    workload: Workload
    rows: np.ndarray


def cluster_labels(items, count):
    """Each item's cluster by direction, from a few rounds of k-means on some of them."""
    some = unit_rows(items[np.random.default_rng(0).permutation(len(items))[:10_000]])
    centres = some[:count]
    for _ in range(10):
        members = np.argmax(some @ centres.T, axis=1) == np.arange(count)[:, None]
        centres = unit_rows(members.astype(np.float32) @ some)
    spans = np.array_split(items, len(items) // 20_000 + 1)
    return np.concatenate([np.argmax(span @ centres.T, axis=1) for span in spans])


class Topic(NamedTuple):
    """Each item's cluster, in which the topic is the last. Its queries are the test queries of
    both workloads; the sample of `known` has others of its kind, and that of `unknown` has none."""

    labels: np.ndarray
    known: Workload
    unknown: Workload

    @classmethod
    def of(cls, workload):
        labels = cluster_labels(workload.items, CLUSTERS)
        sample = workload.queries[:0] if workload.sample is None else workload.sample
        pool, tests = np.vstack([workload.queries, sample]), len(workload.queries)
        some = np.random.default_rng(0).permutation(len(labels))[:20_000]  # which is close enough
        best = ExactSearch(workload.items[some], workload.metric).search(pool, 1)[:, 0]
        asked = labels[some[best]]
        # The topic is the cluster whose shares of the items and of the queries are most ordinary.
        shares = [(np.bincount(of, minlength=CLUSTERS) + 1) / len(of) for of in (labels, asked)]
        topic = np.abs(np.log(CLUSTERS * np.array(shares))).max(axis=0).argmin()
        own, others = pool[asked == topic], sample[asked[tests:] != topic]
        unknown = replace(workload, queries=own, neighbors=None)
        unknown = replace(unknown, sample=others if len(others) else None)
        known = replace(workload, queries=pool[:tests][asked[:tests] == topic], neighbors=None)
        return cls((labels - topic - 1) % CLUSTERS, known, unknown)

    @property
    def inside(self):
        return np.flatnonzero(self.labels == CLUSTERS - 1)

    @property
    def outside(self):
        return np.flatnonzero(self.labels < CLUSTERS - 1)


class Scenarios:
    """Each of `NAMES` is a method that gives a `Case`. They share builds where they can.

    `topic()` gives the workload's `Topic`, and `options` are those of `Index.build`.
    """

    NAMES = ("plain", "copies", "deleted", "popular", "unseen", "added", "rare", "ordered")

    def __init__(self, workload, topic, sample, **options):
        self.workload, self.topic, self.sample, self.options = workload, topic, sample, options
        self.rows = np.arange(len(workload.items))

    def _built(self, workload, rows):
        index = Index.build(
            workload.items[rows],
            ids=rows,
            queries=indexes.sample_of(workload, self.sample),
            metric=workload.metric,
            threads=1,
            **self.options,
        )
        return Case(index, workload, rows)

    @cached_property
    def _whole(self):
        return indexes.cached(self.workload, self.sample, **self.options)[0]

    @cached_property
    def _without_topic(self):
        return self._built(self.topic().unknown, self.topic().outside)

    def _after_removing(self, rows, workload):
        index = copy.deepcopy(self._whole)
        index.remove(rows)
        index.wait()
        return Case(index, workload, np.setdiff1d(self.rows, rows))

    def plain(self):
        """The set as it is."""
        return Case(self._whole, self.workload, self.rows)

    def copies(self):
        """Half of the items, each stored twice."""
        items = self.workload.items[self.rows // 2 * 2]
        items = np.random.default_rng(0).permutation(items)
        return self._built(replace(self.workload, items=items, neighbors=None), self.rows)

    def deleted(self):
        """The topic's items are removed, and its queries still come."""
        return self._after_removing(self.topic().inside, self.topic().known)

    def popular(self):
        """The hundredth of the items that the queries find most often is removed."""
        found = self._whole.search(self.workload.queries[-1000:], 10, recall=1.0)[1]
        counts = np.bincount(found.ravel(), minlength=len(self.rows))
        most = np.argsort(-counts, kind="stable")[: int(POPULAR * len(self.rows))]
        return self._after_removing(most, self.workload)

    def unseen(self):
        """Queries of a topic that neither the items nor the sample have."""
        return self._without_topic

    def added(self):
        """The topic's items are added after the build."""
        index, rows = copy.deepcopy(self._without_topic.index), self.topic().inside
        index.add(self.workload.items[rows], ids=rows)
        index.wait()
        return Case(index, self.topic().unknown, self.rows)

    def rare(self):
        """The topic is a hundredth of the items from the start, and the sample lacks it."""
        topic = self.topic()
        few = np.random.default_rng(0).permutation(topic.inside)[: int(RARE * len(self.rows))]
        return self._built(topic.unknown, np.union1d(topic.outside, few))

    def ordered(self):
        """An empty index is filled one cluster after another, and asked about the last."""
        topic = self.topic()
        index = self._built(topic.unknown, self.rows[:0]).index
        order = np.argsort(topic.labels, kind="stable")
        for rows in np.array_split(order, -(-len(order) // BATCH)):
            index.add(self.workload.items[rows], ids=rows)
        index.wait()
        return Case(index, topic.unknown, self.rows)
