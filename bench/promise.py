"""Delivered against asked recall, on the sets as they are and on live data.

Each scenario is searched at each k for recalls of 0.8 to 0.99, with queries that no build has seen.
A check passes if it is at most 0.015 short. Speeds are of batches at 0.95 and k = 10.

  plain       the set as it is
  filters     50%, 10% or 1% allowed: at random, by length, by cluster, or against the queries'
              mean; and each query's own best 50 excluded
  thresholds  `search_within`, at scores that a tenth of the queries reach with their k-th best
  deleted     a cluster is removed, and its queries still come
  popular     the items that are found most often are removed
  copies      each item is stored twice
  unseen      queries of a cluster that the items and the sample lack
  added       that cluster is added after the build
  rare        it is a hundredth of the items from the start
  ordered     an empty index is filled cluster by cluster, and asked about the last

The first five share one build, which is cached, and `unseen` and `added` share another. `ordered`
costs several. With 1,000 queries, a check at k = 1 has a standard error of up to 0.013.
"""

import itertools
from functools import cache, partial
from operator import itemgetter
from statistics import fmean

import numpy as np

from bench import harness, indexes, sets
from bench.frontier import TruthAmong
from bench.scenarios import Scenarios, Topic, cluster_labels

RECALLS = (0.8, 0.9, 0.95, 0.99)
SHARES = (0.5, 0.1, 0.01)
OWN_BEST = 50
TOLERANCE = 0.015
TIMED_QUERIES = 256
SCENARIOS = [*Scenarios.NAMES, "filters", "thresholds"]


def check(case, k, asked, delivered):
    return {"case": case, "k": k, "asked": asked, "delivered": float(delivered)}


def gap(one):
    return one["delivered"] - one["asked"]


class Checker:
    """Checks the indexes of one set. Exact answers are found once for each scenario."""

    def __init__(self, ks, queries):
        self.ks, self.queries, self._truths = ks, queries, {}

    def truth(self, name, workload, rows, k):
        """A recall at a large k varies little between queries, so a quarter of them will do."""
        deep = max(*self.ks, OWN_BEST + 10), self.queries // 4
        depth, count = (10, self.queries) if k <= 10 else deep
        if (name, depth) not in self._truths:
            self._truths[name, depth] = TruthAmong(workload, rows, depth, count)
        return self._truths[name, depth]

    def searches(self, name, index, workload, rows, **only):
        for k, recall in itertools.product(self.ks, RECALLS):
            truth = self.truth(name, workload, rows, k)
            found = index.search(truth.queries, k, recall=recall, threads=1, **only)[1]
            yield check(name, k, recall, truth.recall(found))

    def filters(self, index, workload, rows):
        for (name, keys), share in itertools.product(rankings(workload), SHARES):
            allowed = np.sort(np.argsort(keys, kind="stable")[: int(share * len(keys))])
            yield from self.searches(f"{name} {share:.0%}", index, workload, allowed, allow=allowed)
        truth = self.truth("plain", workload, rows, OWN_BEST + 10)
        best = truth.neighbors[:, :OWN_BEST]
        for recall in RECALLS:
            found = index.search(truth.queries, 10, recall=recall, exclude=best, threads=1)[1]
            hits = truth.recall(np.hstack([best, found])) * (OWN_BEST + 10) - OWN_BEST
            yield check("own best excluded", 10, recall, hits / 10)

    def thresholds(self, index, workload, rows):
        queries, ks = workload.queries[: self.queries], [k for k in self.ks if k <= 100]
        best = index.search(queries, 100, recall=1.0, threads=1)[0]
        for k in ks:
            threshold = np.quantile(best[:, k - 1], 0.1 if index.metric == "l2" else 0.9)
            search = partial(index.search_within, queries, float(threshold), threads=1)
            true = np.diff(search(recall=1.0)[0])
            for recall in RECALLS:
                found = np.diff(search(recall=recall)[0])
                yield check("by query", k, recall, np.mean(found[true > 0] / true[true > 0]))
                yield check("by pair", k, recall, found.sum() / true.sum())


def rankings(workload):
    """Orders of the items, of which a filter admits the first."""
    items = workload.items
    yield "random", np.random.default_rng(0).random(len(items))
    yield "shortest", np.einsum("ij,ij->i", items, items)
    yield "clusters", cluster_labels(items, 200)
    yield "against the mean", items @ workload.queries.mean(axis=0)


def speed(index, queries):
    """The microseconds of a query in a batch, and of one in an exact search."""
    search = partial(index.search, queries := queries[:TIMED_QUERIES], threads=1)
    seconds = harness.in_turns({"usual": search, "exact": partial(search, recall=1.0)}, 2)
    return {name: 1e6 * spent / len(queries) for name, spent in seconds.items()}


def run_set(workload, options):
    checker, topic = Checker(options.k, options.queries), cache(partial(Topic.of, workload))
    for sample, seed in itertools.product(options.samples, range(options.seeds)):
        # Defaults are left out, so that the other benchmarks' cached builds serve here too.
        chosen = {"seed": seed, "certified": options.certified}
        chosen = {name: value for name, value in chosen.items() if value}
        scenarios = Scenarios(workload, topic, sample, **chosen)
        for name in options.scenarios:
            result = {"set": workload.name, "sample": sample, "seed": seed, "scenario": name}
            if name in Scenarios.NAMES:
                case = getattr(scenarios, name)()
                checks = checker.searches(name, *case)
                result["us"] = speed(case.index, case.workload.queries)
            else:
                case = scenarios.plain()
                checks = getattr(checker, name)(*case)
            result |= {"items": len(case.rows), "checks": list(checks)}
            yield result | {"queries": len(case.workload.queries[: options.queries])}


def cells(results):
    """The checks that passed, the worst, what 0.90 gives at k = 10, and the slowest search."""
    checks = [one for result in results for one in result["checks"]]
    passed, worst = sum(gap(one) >= -TOLERANCE - 1e-9 for one in checks), min(checks, key=gap)
    usual = [one["delivered"] for one in checks if (one["k"], one["asked"]) == (10, 0.9)]
    speeds = [result["us"] for result in results if "us" in result]
    slowest = min(speeds, key=lambda us: us["exact"] / us["usual"], default=None)
    return [
        f"{passed}/{len(checks)} ({passed / len(checks):.1%})",
        f"{gap(worst):+.3f} ({worst['case']}, k={worst['k']}, {worst['asked']})",
        f"{fmean(usual):.3f}" if usual else "–",
        f"{slowest['exact'] / slowest['usual']:.1f}× ({slowest['usual']:.0f} µs)"
        if speeds
        else "–",
    ]


def arguments(parser):
    sets.add_sets(parser)
    sets.add_cap(parser)
    indexes.add_samples(parser, ["whole", "none"])
    add = parser.add_argument
    add("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS, metavar="NAME")
    add("-k", type=int, nargs="+", default=[1, 10, 100, 1000])
    add("--certified", action="store_true", help="build with certified=True")
    add("--seeds", type=int, default=1, help="builds of each kind (1)")
    add("--queries", type=int, default=1000, help="at most; a quarter for k over 10 (1000)")


def run(options):
    results, keys = [], ("set", "sample", "scenario", "queries")

    def rows():
        for workload in sets.each(options):
            for result in run_set(workload, options):
                results.append(result)
                harness.save(options.results / "promise.json", {"results": results})
                yield [*itemgetter(*keys)(result), *cells([result])]

    header = [f"Within {TOLERANCE}", "Worst", "0.90 gives", "Least speed over exact"]
    harness.show("Every scenario", [*map(str.capitalize, keys), *header], rows())
    for key in keys[:3]:
        groups = {}
        for result in results:
            groups.setdefault(result[key], []).append(result)
        if len(groups) > 1:
            summary = ([name, *cells(group)] for name, group in groups.items())
            harness.show(f"By {key}", [key.capitalize(), *header], summary)
    harness.show("In all", header, [cells(results)])
