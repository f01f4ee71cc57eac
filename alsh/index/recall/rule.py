"""Fitting the stopping rule to the rounds of searches whose answers are known."""

import numpy as np

from alsh.index.recall.traces import Rounds
from alsh.kernels.search.layout import FEATURES, HIDDEN, Rule
from alsh.support.arrays import Matrix, Reals

_STEPS = 60  # of L-BFGS
_RIDGE, _HIDDEN_RIDGE = 0.3, 1.0  # on the weights, in units of one query's answers
# A feature is not magnified beyond this. One that hardly varies in the fit moves a little with each
# write, and the rule must not hang on that.
_MIN_DEVIATION = 0.7
_MAX_ROWS = 12_000
_RANGE = (0.002, 0.998)  # the quantiles to which features are clipped


def fit_rule(runs: list[Rounds], rng: np.random.Generator) -> Rule:
    """The network that best predicts the share that is missing, by Poisson's likelihood."""
    from scipy import optimize

    usable = [
        np.isfinite(run.predicted) & (np.arange(run.found.shape[1]) < run.counts[:, None])
        for run in runs
    ]
    features = np.vstack(
        [
            np.zeros((1, FEATURES)),
            *(run.features[one] for run, one in zip(runs, usable, strict=True)),
        ]
    )
    missing = np.hstack([1, *(1 - run.found[one] for run, one in zip(runs, usable, strict=True))])
    chosen = rng.permutation(len(missing))[:_MAX_ROWS]
    features, missing = np.nan_to_num(features[chosen]), missing[chosen].astype(np.float32)
    ranges = np.quantile(features, _RANGE, axis=0)
    features = np.clip(features, *ranges)
    mean, deviation = features.mean(axis=0), np.maximum(features.std(axis=0), _MIN_DEVIATION)
    inputs = np.column_stack([(features - mean) / deviation, np.ones(len(features))]).astype("f4")
    start = np.zeros((FEATURES + 1) * (HIDDEN + 1) + HIDDEN)
    hidden, direct, output = _parts(start)
    hidden[:], output[:] = (
        0.2 * rng.standard_normal(hidden.shape),
        0.1 * rng.standard_normal(HIDDEN),
    )
    direct[-1] = np.log(missing.mean() + 1e-6)
    options = {"maxiter": _STEPS, "maxfun": 2 * _STEPS}
    fit = optimize.minimize(_loss, start, (inputs, missing), "L-BFGS-B", jac=True, options=options)
    hidden, direct, output = _parts(fit.x)
    for weights in hidden, direct[:, None]:  # back to the features as the kernel has them
        weights[:-1] /= deviation[:, None]
        weights[-1] -= mean @ weights[:-1]
    last = np.hstack([direct[:-1], output, direct[-1]]) / np.log(2)
    return Rule(*(np.ascontiguousarray(one, np.float32) for one in (ranges.ravel(), hidden, last)))


def _parts(weights: Reals) -> tuple[Matrix, Reals, Reals]:
    """Views of the weights of the hidden units, of the features in the output, and of those
    units."""
    hidden, direct, output = np.split(
        weights, [(FEATURES + 1) * HIDDEN, (FEATURES + 1) * (HIDDEN + 1)]
    )
    return hidden.reshape(FEATURES + 1, HIDDEN), direct, output


def _loss(weights: Reals, inputs: Matrix, missing: Reals) -> tuple[float, Reals]:
    hidden, direct, output = _parts(weights.astype(np.float32))
    units = np.maximum(inputs @ hidden, 0)
    logarithms = np.clip(inputs @ direct + units @ output, -40, 10)
    predicted = np.exp(logarithms)
    errors = predicted - missing
    slopes = inputs.T @ ((units > 0) * errors[:, None]) * output, errors @ inputs, errors @ units
    ridges = np.full(len(weights), _HIDDEN_RIDGE)
    _parts(ridges)[1][:] = np.append(np.full(FEATURES, _RIDGE), 0)
    loss = np.sum(predicted - missing * logarithms, dtype=np.float64) + ridges @ weights**2 / 2
    return loss, np.concatenate([one.ravel() for one in slopes]) + ridges * weights
