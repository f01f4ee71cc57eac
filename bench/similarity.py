"""`SimilarityIndex` against reranking a proxy.

The proxy's calls are the fewest that reach the index's measured recall on the test queries, which
it is thus tuned on. An item that ties with the tenth best counts as right.
"""

import numpy as np

import alsh
from bench import scorers
from bench.harness import cpu_timed, show
from bench.labelled import add_learning_options

K = 10
RECALLS = 0.8, 0.95


def measure(name, scores, proxies, sample):
    """A row of results for each recall."""
    calls, tests, items = [], range(sample, len(scores)), scores.shape[1]

    def score(query, ids):
        calls.append(len(ids))
        return scores[query, ids]

    options = {"queries": range(sample), "proxy": proxies.__getitem__}
    index, built = cpu_timed(alsh.SimilarityIndex.build, score, items, **options)
    tenth = np.sort(scores[sample:], axis=1)[:, -K, None]
    by_proxy = np.take_along_axis(scores, np.argsort(-proxies, axis=1, kind="stable"), axis=1)
    reranked = np.minimum((by_proxy[sample:] >= tenth).cumsum(axis=1), K).mean(axis=0) / K
    for asked in RECALLS:
        calls.clear()
        (found, _), seconds = cpu_timed(index.search, tests, K, recall=asked)
        recall, used = np.mean(found >= tenth), round(sum(calls) / len(tests))
        rival = 1 + int(np.argmax(reranked >= recall - 1e-9))
        repaid = f"{sample * items / (rival - used):,.0f}" if rival > used else "never"
        times = f"{built:.0f}", f"{1000 * seconds / len(tests):.1f}"
        yield [name, f"{sample} × {items:,}", asked, f"{recall:.3f}", used, rival, repaid, *times]


def arguments(parser):
    names = list(scorers.SCORERS)
    parser.add_argument("scorers", nargs="*", default=names[:3], help=", ".join(names))
    add_learning_options(parser)


def run(options):
    rows = (row for n in options.scorers for row in measure(n, *scorers.load(n, options.data)))
    header = ["Score", "Sample × items", "Asked", "Recall", "Calls", "Proxy's calls"]
    show("SimilarityIndex", [*header, "Repaid after", "Build, s", "Search, ms"], rows)
