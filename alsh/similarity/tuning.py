"""Tune a model and its stopping rule on searches for the sample queries, each left out in turn.

Their scores are all known, so this calls nothing. A query's repeats are left out with it, since
they would give its answers away, and they count once.
"""

import numpy as np

from alsh.index.index import Index
from alsh.similarity.model import MAX_FITTED, Model, Search, best_first, fit_model
from alsh.similarity.stopping import DEFAULT_K, MAX_K, Patience, Trace, fit_patience
from alsh.support.arrays import Flags, Matrix, Reals
from alsh.support.progress import Report
from alsh.support.threads import serial_blas

VALIDATION_QUERIES = 300  # they measure a recall near 0.95 to about 0.005
TUNING_QUERIES = 40
NOISES = 0.003, 0.03, 0.3, 3.0  # from a smooth function and a large sample to neither
MANY_ITEMS = 50_000  # about here, asking an `Index` makes a search three times as quick
# Two queries repeat each other if the squared distance of their scores is within this share of
# their own squares. So they still do under a function that adds a little noise.
_REPEAT_SHARE = 0.01
_SPAN = 1024  # items whose scores are taken in float64 at a time


def repeats_of(scores: Matrix) -> Flags:
    """For each sample query, which of them repeat it, itself included."""
    products, means = np.zeros((len(scores), len(scores))), scores.mean(axis=1, dtype=np.float64)
    for start in range(0, scores.shape[1], _SPAN):
        part = scores[:, start : start + _SPAN] - means[:, None]
        part -= part.mean(axis=0)  # what all queries share tells none apart
        with serial_blas():
            products += part @ part.T
    squares = products.diagonal() + products.diagonal()[:, None]
    return squares - 2 * products <= _REPEAT_SHARE * squares


def distinct_queries(repeats: Flags) -> Flags:
    """Which sample queries repeat no earlier one."""
    return repeats.argmax(axis=1) == np.arange(len(repeats))


def calibrated_model(
    scores: Matrix, proxies: Matrix | None, seed: int, report: Report
) -> tuple[Model, Patience]:
    """The model of a sample, tuned to it, and with an `Index` if the items are many."""
    with serial_blas():
        model = fit_model(scores, proxies)
    repeats = repeats_of(scores)
    order = np.random.default_rng(seed).permutation(len(scores))
    order = order[distinct_queries(repeats)[order]]
    tuning, validation = order[-TUNING_QUERIES:], order[:VALIDATION_QUERIES]
    count, done = scores.shape[1], 0
    mixtures: list[Reals] = []  # what the model's searches would ask of an `Index`

    def met(model: Model, query: int, depth: int) -> Reals:
        """The scores in the order that a search meets them, until it has the best `depth`."""
        nonlocal done
        done += 1
        report("calibrating", done / (len(NOISES) * len(tuning) + len(validation)))
        best = np.sort(scores[query])[-depth:]
        search = Search(model, None if proxies is None else proxies[query], repeats[query])

        def allowed(found: Reals) -> int:
            if len(found) < MAX_FITTED and count >= MANY_ITEMS and model.shortlister is None:
                mixtures.append(search.mixture())
            complete = np.array_equal(np.sort(found)[-depth:], best)
            return 0 if complete else max(MAX_FITTED, 2 * len(found))

        return search.run(scores[query].__getitem__, allowed)[1]

    def slowness(model: Model) -> float:
        """The mean logarithm of the calls that find the whole of a query's best k."""
        k = min(DEFAULT_K, count)
        return float(np.log([best_first(met(model, one, k), k).max() + 1 for one in tuning]).mean())

    model = min((model._replace(noise=noise) for noise in NOISES), key=slowness)
    if count >= MANY_ITEMS:
        index = Index.build(model.vectors, queries=np.array(mixtures), seed=seed)
        model = model._replace(shortlister=index)
    depth = min(MAX_K, count)
    traces = [Trace(met(model, query, depth), depth) for query in validation]
    return model, fit_patience(traces, depth, count, len(order))
