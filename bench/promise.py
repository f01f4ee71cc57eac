"""Delivered against asked recall: python -m bench.promise [SET ...] [--seeds N]

Each set is built with its whole sample of queries, with 200 of them, and with none, once for each
seed, and searched with test queries that no build has seen. The promise is a shortfall of at most
0.015 in 95% of builds. Without a sample it covers only queries that resemble the items, so those
builds are then given `tune(sample)` and measured again.
"""

import itertools

import numpy as np

import alsh
from alsh.evaluation import Truth
from bench import common, sets

RECALLS = [0.8, 0.9, 0.95, 0.99]
KS = [1, 10, 100]
SAMPLES = ["large", "200", "none"]
ALLOWED = 0.015


def check(index, truth):
    """Asked, expected and delivered recall, for every k and recall."""
    return [
        {
            "k": k,
            "asked": recall,
            "expected": float(index.expected_recall(k, recall=recall)),
            "delivered": truth.recall(index.search(truth.queries, k, recall=recall)[1]),
        }
        for k, recall in itertools.product(KS, RECALLS)
    ]


def run_set(workload, seeds, samples, count):
    truth = Truth(workload, max(KS), count)
    builds = []
    for kind, seed in itertools.product(samples, range(seeds)):
        if kind != "none" and workload.sample is None:
            continue
        sample = None if kind == "none" else workload.sample
        if kind == "200":
            sample = np.random.default_rng(seed).permutation(sample)[:200]
        index = alsh.Index.build(workload.items, queries=sample, metric=workload.metric, seed=seed)
        builds.append({"sample": kind, "seed": seed, "checks": check(index, truth)})
        if kind == "none" and workload.sample is not None:
            index.tune(workload.sample)
            builds.append({"sample": "none, tuned", "seed": seed, "checks": check(index, truth)})
    return {"set": workload.name, "queries": len(truth.queries), "builds": builds}


def summary(result):
    """One row for each kind of sample."""
    for kind in dict.fromkeys(build["sample"] for build in result["builds"]):
        checks = [c for b in result["builds"] if b["sample"] == kind for c in b["checks"]]
        gaps = np.array([c["delivered"] - c["asked"] for c in checks])
        worst = checks[gaps.argmin()]
        at_ten = {
            recall: [c["delivered"] for c in checks if c["k"] == 10 and c["asked"] == recall]
            for recall in RECALLS
        }
        yield [
            result["set"],
            kind,
            *(f"{np.mean(delivered):.3f}" for delivered in at_ten.values()),
            f"{np.sum(gaps >= -ALLOWED - 1e-9)} of {len(gaps)}",
            f"{gaps.min():+.3f} (k={worst['k']}, {worst['asked']})",
            f"{max(max(delivered) - recall for recall, delivered in at_ten.items()):+.3f}",
            f"{max(abs(c['delivered'] - c['expected']) for c in checks):.3f}",
        ]


def main():
    parser = sets.parser_for(__doc__)
    parser.add_argument("--seeds", type=int, default=20, help="builds of each kind (20)")
    parser.add_argument("--samples", nargs="+", choices=SAMPLES, default=SAMPLES)
    parser.add_argument("--queries", type=int, default=5000, help="test queries at most (5000)")
    common.add_results_option(parser)
    options = parser.parse_args()
    rows = []
    for name in options.sets:
        workload = sets.load(name, options.data)
        result = run_set(workload, options.seeds, options.samples, options.queries)
        common.save(options.results / "promise" / f"{workload.name}.json", result)
        rows += summary(result)
    header = ["Set", "Sample", *(f"k=10, {recall}" for recall in RECALLS)]
    header += [f"Within {ALLOWED}", "Worst", "Most over, k=10", "`expected_recall` off by"]
    print(common.table(header, rows))


if __name__ == "__main__":
    main()
