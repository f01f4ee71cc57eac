"""Delivered against asked recall.

Each set is built with its whole sample of queries, with 200 of them, with none, and with a sample
of the wrong kind, and searched with test queries that no build has seen. The build without a sample
is also searched under filters and by thresholds. The promise is a shortfall of at most 0.015 in 95%
of the checks.
"""

import itertools
from functools import partial

import numpy as np
from alsh.index.recall.validation import higher_is_better, measured_recall

import alsh
from alsh.evaluation import Truth, best_time
from bench import harness, sets

RECALLS = [0.8, 0.9, 0.95, 0.99]
KS = [1, 10, 100]
SAMPLES = ["large", "200", "none", "wrong"]
SHARES = [0.5, 0.1, 0.01]
ALLOWED = 0.015
OTHER_HEAD = {"gpt2-attn-64": "gpt2-attn2-64", "gpt2-attn2-64": "gpt2-attn-64"}


def sample_of(kind, workload, seed):
    """The wrong kind is another head's queries for attention keys, and otherwise the items."""
    rng = np.random.default_rng(seed)
    if kind == "wrong" and workload.name in OTHER_HEAD:
        return sets.load(OTHER_HEAD[workload.name]).sample
    if kind == "wrong":
        return workload.items[rng.choice(len(workload.items), 4000, replace=False)]
    if kind == "200":
        return rng.permutation(workload.sample)[:200]
    return workload.sample if kind == "large" else None


def check_plain(index, truth):
    for k, recall in itertools.product(KS, RECALLS):
        found = index.search(truth.queries, k, recall=recall)[1]
        yield {"case": f"k={k}", "asked": recall, "delivered": truth.recall(found)}


def rankings(workload):
    """Orders of the items, of which a filter admits the first."""
    items, rng = workload.items, np.random.default_rng(0)
    centres = items[rng.choice(len(items), 200, replace=False)]
    halves = np.einsum("ij,ij->i", centres, centres) / 2
    spans = np.array_split(items, len(items) // 20_000 + 1)
    yield "random", rng.random(len(items))
    yield "norm", np.einsum("ij,ij->i", items, items)
    yield "cluster", np.concatenate([np.argmax(s @ centres.T - halves, axis=1) for s in spans])
    yield "against the mean", items @ workload.queries.mean(axis=0)


def check_filters(index, workload, queries):
    """`exclude` must give what `allow` gives for the same items, so it has the same recall."""
    for (name, keys), share in itertools.product(rankings(workload), SHARES):
        allow, exclude = np.split(np.argsort(keys, kind="stable"), [int(share * len(keys))])
        search = partial(index.search, queries)
        exact = search(max(KS), recall=1.0, allow=allow)
        if not np.array_equal(search(allow=allow)[1], search(exclude=exclude)[1]):
            raise AssertionError(f"allow and exclude differ for {name}, {share}")
        for k, recall in itertools.product(KS, RECALLS):
            found = search(k, recall=recall, allow=allow)
            delivered = measured_recall(index.metric, found, [part[:, :k] for part in exact])
            yield {"case": f"{name} {share:.0%}, k={k}", "asked": recall, "delivered": delivered}


def check_thresholds(index, queries):
    """Thresholds that nine queries in ten miss with their best 1, 10 or 100, as others do not."""
    best = index.search(queries, max(KS), recall=1.0)[0]
    for k in KS:
        good = np.quantile(higher_is_better(index.metric, best[:, k - 1]), 0.9)
        search = partial(index.search_within, queries, higher_is_better(index.metric, good))
        true = np.diff(search(recall=1.0)[0])
        for recall in RECALLS:
            found = np.diff(search(recall=recall)[0])
            shares = {
                "query": np.mean(found[true > 0] / true[true > 0]),
                "pair": found.sum() / true.sum(),
            }
            for name, share in shares.items():
                yield {"case": f"rank {k}, by {name}", "asked": recall, "delivered": float(share)}


def speeds(indexes, queries):
    """Batches at 0.95 with no sample, as multiples of that with one and of exact search."""
    calls = [(indexes["none"], 0.95), (indexes["large"], 0.95), (indexes["none"], 1.0)]
    own, *others = (
        best_time(partial(index.search, queries, recall=recall, threads=1), 3 if recall < 1 else 1)
        for index, recall in calls
    )
    return [other / own for other in others]


def run_set(workload, options):
    truth, checks, indexes = Truth(workload, max(KS), options.queries), {}, {}
    for kind, seed in itertools.product(options.samples, range(options.seeds)):
        if workload.sample is None and kind in ("large", "200"):
            continue
        sample = sample_of(kind, workload, seed)
        index = alsh.Index.build(workload.items, queries=sample, metric=workload.metric, seed=seed)
        checks.setdefault(kind, []).extend(check_plain(index, truth))
        if kind in ("large", "none"):
            indexes[kind] = index
    result = {"set": workload.name, "queries": len(truth.queries), "checks": checks}
    if "none" in indexes:
        some = truth.queries[: options.filtered]
        checks["filters"] = list(check_filters(indexes["none"], workload, some))
        checks["thresholds"] = list(check_thresholds(indexes["none"], truth.queries))
    if len(indexes) == 2:
        result["speeds"] = speeds(indexes, truth.queries[:500])
    return result


def summary(result):
    """A row with the checks of each kind that passed, and the worst difference."""
    row = [result["set"]]
    for kind in (*SAMPLES, "filters", "thresholds"):
        gaps = np.array([one["delivered"] - one["asked"] for one in result["checks"].get(kind, [])])
        passed = f"{np.sum(gaps >= -ALLOWED - 1e-9)}/{len(gaps)}"
        row.append(f"{passed}, {gaps.min():+.3f}" if len(gaps) else "–")
    large = result["checks"].get("large", [])
    usual = [one["delivered"] for one in large if (one["case"], one["asked"]) == ("k=10", 0.9)]
    ratios = [f"{ratio:.2f}×" for ratio in result.get("speeds", [])] or ["–", "–"]
    return [*row, f"{np.mean(usual):.3f}" if usual else "–", *ratios]


def arguments(parser):
    sets.add_sets(parser)
    parser.add_argument("--seeds", type=int, default=5, help="builds of each kind (5)")
    parser.add_argument("--samples", nargs="+", choices=SAMPLES, default=SAMPLES)
    parser.add_argument("--queries", type=int, default=2000, help="test queries at most (2000)")
    parser.add_argument("--filtered", type=int, default=500, help="of those, for filters (500)")


def run(options):
    rows = []
    for name in options.sets:
        result = run_set(sets.load(name, options.data), options)
        harness.save(options.results / "promise" / f"{result['set']}.json", result)
        rows.append(summary(result))
    header = ["Set", "Large sample", "200", "None", "Wrong kind", "Filters", "Thresholds"]
    print(harness.table([*header, "0.9 gives", "No sample: speed", "Over exact"], rows))
