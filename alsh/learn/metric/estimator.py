"""`MetricEmbedding`."""

import warnings
from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from alsh.kernels.fitting.descent import column_squares
from alsh.learn.inputs import generator, refuse_entries, stacked, stored, tidy_sparse
from alsh.learn.metric.batches import Labels, Pairs, as_pairs, class_numbers
from alsh.learn.metric.bounds import Generalization, cut_guarantee, distortion, generalization
from alsh.learn.metric.loss import (
    ACTIVATIONS,
    BLOCK,
    Hidden,
    Margins,
    PairLoss,
    all_pairs_loss,
    layer_inputs,
)
from alsh.learn.metric.penalties import PENALTIES, Penalty
from alsh.learn.metric.training import Schedule, row_lengths, train
from alsh.support.checks import Array, as_choice, as_fraction, as_integer, as_number
from alsh.support.threads import serial_blas

LARGEST_FEATURE = 1e18  # its square fits float32
# The default S, as a share of D. Pulling a class to one point would erase the detail within it that
# a vote of neighbours needs, so only pairs that are about as far apart as two classes are pulled.
SAME_SHARE = 0.95
MAX_DRAWS = 64  # each succeeds with probability at least ½


class Cut(NamedTuple):
    """An embedding cut down to some of its coordinates."""

    embedding: "MetricEmbedding"
    coordinates: Array
    distortion: float  # the most that ρ moved on the pairs checked
    guarantee: float  # what was promised before the draw; never below `distortion`


class MetricEmbedding(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """Learn `f(x) = φ(Aᵀx)`, so that `ρ = |f(x) - f(x')|² / k` is small within a class only.

    k is `n_components`, and φ is `activation`: "linear", "sigmoid", "tanh" or "relu". A pair of one
    class costs `same_weight * relu(ρ - same_margin)`, and any other `relu(different_margin - ρ)`.
    By default `same_weight` gives both kinds of pair the same total weight, and `same_margin` is
    0.95 of `different_margin`, which suits a search for neighbours. 0 gathers each class tightly.

    `penalty` adds `penalty_weight` times ‖A‖₂,₁ ("l21", which zeroes whole columns) or ‖A‖²₂,∞
    ("l2inf"). `cap` is a hard limit on ‖A‖₂,∞, with or without a penalty. For d features and rows
    no longer than b, the weight of "l2inf" is by default 0.1 / d with sigmoid and else 1 / d, and
    that of "l21" is 0.01 b L / k, where L is φ's Lipschitz constant: ¼ for sigmoid and else 1.

    `hidden` lists the widths of layers `h = relu(Wᵀx + b)` that come before A. The penalty and the
    cap act on each W as on A. `same_weight` is then phased in over the first half of training.

    An epoch uses each row once, and a step all pairs between two batches of `batch_size` rows. By
    default there are 30 epochs, or enough for 300 steps. `learning_rate` is about the most that a
    step moves an output, whatever the scale of X.

    Fitting sets `components_` (Aᵀ), `hidden_components_` (each Wᵀ), `hidden_intercepts_` (each b),
    `thresholds_` (the mean outputs, where `encode` cuts), `same_weight_`, `penalty_weight_` and
    `loss_curve_` (one value for each epoch).
    """

    def __init__(
        self,
        n_components: int = 128,
        *,
        hidden: tuple[int, ...] = (),
        activation: str = "sigmoid",
        penalty: str | None = None,
        penalty_weight: float | None = None,
        cap: float | None = None,
        same_weight: float | None = None,
        same_margin: float | None = None,
        different_margin: float = 0.2,
        epochs: int | None = None,
        batch_size: int = 500,
        learning_rate: float = 1.0,
        random_state: Any = None,
    ) -> None:
        self.n_components = n_components
        self.hidden = hidden
        self.activation = activation
        self.penalty = penalty
        self.penalty_weight = penalty_weight
        self.cap = cap
        self.same_weight = same_weight
        self.same_margin = same_margin
        self.different_margin = different_margin
        self.epochs = epochs
        self.batch_size = batch_size
        self.learning_rate = learning_rate
        self.random_state = random_state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Pickles from before there were hidden layers name none, and later ones no intercepts."""
        hidden = state.get("hidden_components_", [])
        intercepts = [np.zeros(len(W), np.float32) for W in hidden]
        fitted = {"hidden_components_": hidden, "hidden_intercepts_": intercepts}
        fitted = fitted if "components_" in state else {}
        super().__setstate__({"hidden": ()} | fitted | state)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "components_")

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from dense or sparse rows `X` and the class `y` of each."""
        X = self._features(X, reset=True)
        return self._fit(X, Labels(y, X.shape[0]))

    def fit_pairs(self, X: Any, pairs: Any, same: Any) -> Self:
        """Learn from `pairs`, (n, 2) row numbers of `X`, and whether each is of the `same` class.

        An epoch then uses each pair once, `batch_size` at a time.
        """
        X = self._features(X, reset=True)
        return self._fit(X, Pairs(pairs, same, X.shape[0]))

    def _fit(self, X: Any, supervision: Labels | Pairs) -> Self:
        k = as_integer(self.n_components, "n_components")
        widths = (*self._checked_hidden(), k)
        name = as_choice(self.activation, "activation", tuple(ACTIVATIONS))
        radius = float(row_lengths(X).max())
        margins = self._checked_margins(supervision.balance)
        penalty = self._checked_penalty(X.shape[1], k, radius)
        schedule = Schedule(
            None if self.epochs is None else as_integer(self.epochs, "epochs"),
            as_integer(self.batch_size, "batch_size"),
            as_number(self.learning_rate, "learning_rate"),
        )
        rng = generator(self.random_state)
        with serial_blas(), np.errstate(over="ignore", invalid="ignore"):
            hidden, A, curve = train(
                X, supervision, widths, ACTIVATIONS[name], margins, penalty, schedule, rng
            )
        if penalty.kind and not (A.any() and all(layer.W.any() for layer in hidden)):
            warnings.warn(
                f"the penalty zeroed every column; lower penalty_weight (now {penalty.weight:g})",
                stacklevel=3,
            )
        self.hidden_components_, self.components_ = [layer.W.T for layer in hidden], A.T
        self.hidden_intercepts_ = [layer.b for layer in hidden]
        self.loss_curve_ = curve
        self.same_weight_, self.penalty_weight_ = margins.w, penalty.weight
        self._activation, self._margins, self._cap = name, margins, penalty.cap
        self._radius, self._pairs = radius, supervision.independent
        total = sum(block.sum(axis=0, dtype=np.float64) for block in self._output_blocks(X))
        self.thresholds_ = np.asarray(total / X.shape[0], np.float32)
        return self

    def _checked_hidden(self) -> list[int]:
        if not isinstance(self.hidden, tuple | list | np.ndarray):
            raise TypeError(f"hidden is {self.hidden!r}; expected widths, such as (256,)")
        return [as_integer(width, f"hidden[{place}]") for place, width in enumerate(self.hidden)]

    def _checked_margins(self, balance: float) -> Margins:
        w = balance if self.same_weight is None else as_number(self.same_weight, "same_weight")
        D = as_number(self.different_margin, "different_margin")
        given = SAME_SHARE * D if self.same_margin is None else self.same_margin
        S = as_number(given, "same_margin", zero=True)
        if S > D:
            raise ValueError(f"same_margin is {S:g}; expected at most different_margin, {D:g}")
        return Margins(w, S, D)

    def _checked_penalty(self, d: int, k: int, radius: float) -> Penalty:
        kind = as_choice(self.penalty, "penalty", PENALTIES)
        cap = np.inf if self.cap is None else as_number(self.cap, "cap")
        if self.penalty_weight is not None:
            weight = as_number(self.penalty_weight, "penalty_weight", zero=True)
        elif kind == "l21":
            weight = 0.01 * radius * ACTIVATIONS[self.activation].lipschitz / k
        else:
            weight = (0.1 if self.activation == "sigmoid" else 1) / d
        return Penalty(kind, weight if kind else 0.0, cap)

    def _features(self, X: Any, *, reset: bool = False) -> Any:
        """X as a dense or CSR matrix of floats. `reset` is for training, which is in float32."""
        if reset:  # a failed fit must not leave an old A beside a new width
            self.__dict__.pop("components_", None)
        else:
            check_is_fitted(self)
        if sparse.issparse(X):
            X = tidy_sparse(X, "X")
        X = validate_data(
            self,
            stacked(X),
            reset=reset,
            accept_sparse="csr",
            dtype=[np.float32, np.float64],
            ensure_all_finite=False,
        )
        values = stored(X)
        if values.size and not -LARGEST_FEATURE <= values.min() <= values.max() <= LARGEST_FEATURE:
            expected = f"finite values up to {LARGEST_FEATURE:g}"
            refuse_entries(X, ~(np.abs(values) <= LARGEST_FEATURE), "X", expected)
        if not reset:
            return X
        return X.astype(np.float32) if sparse.issparse(X) else np.ascontiguousarray(X, np.float32)

    def _hidden_layers(self, dtype: DTypeLike) -> list[Hidden]:
        layers = zip(self.hidden_components_, self.hidden_intercepts_, strict=True)
        return [Hidden(np.ascontiguousarray(W.T, dtype), b) for W, b in layers]

    def _hidden_blocks(self, X: Any) -> Iterator[Any]:
        """What the last layer is given, a block of rows at a time."""
        hidden = self._hidden_layers(X.dtype)
        for start in range(0, X.shape[0], BLOCK):
            with serial_blas():
                block = layer_inputs(hidden, X[start : start + BLOCK])[-1]
            yield block

    def _output_blocks(self, X: Any) -> Iterator[Array]:
        A = np.ascontiguousarray(self.components_.T, X.dtype)
        for inputs in self._hidden_blocks(X):
            with serial_blas():
                block = inputs @ A
            yield ACTIVATIONS[self._activation].apply(block)

    def _outputs(self, X: Any) -> Array:
        return np.vstack(list(self._output_blocks(X)))

    @property
    def _n_features_out(self) -> int:
        return len(self.components_)

    def transform(self, X: Any) -> Array:
        """f(x) for each row, in float64 only if `X` is. Their squared L2 distances are `k * ρ`."""
        return self._outputs(self._features(X))

    def encode(self, X: Any) -> Array:
        """k bits for each row, packed for `HammingIndex`: whether each output is above its mean."""
        blocks = self._output_blocks(self._features(X))
        return np.vstack([np.packbits(block > self.thresholds_, axis=1) for block in blocks])

    def evaluate(self, X: Any, y: Any) -> PairLoss:
        """The mean `loss`, `same_distance` and `different_hinge` over all pairs of rows."""
        outputs = self._outputs(self._features(X))
        with serial_blas():
            return all_pairs_loss(outputs, class_numbers(y, len(outputs)), self._margins)

    def score(self, X: Any, y: Any) -> float:
        """The mean loss over all pairs of rows, negated so that more is better."""
        return -self.evaluate(X, y).loss

    def generalization(
        self, *, failure: float = 0.01, radius: float | None = None
    ) -> Generalization:
        """Each layer's norms, and a bound on how far the true loss exceeds the training loss.

        `radius` is a length that no row, seen or unseen, exceeds. By default it is that of the
        longest training row. Print the result for a summary.
        """
        check_is_fitted(self)
        radius = self._radius if radius is None else as_number(radius, "radius")
        if radius < self._radius * (1 - 1e-6):
            raise ValueError(
                f"radius is {radius:g}; expected at least {self._radius:g}, the length of the "
                "longest training row"
            )
        with serial_blas():
            return generalization(
                self._hidden_layers(np.float32),
                self.components_.T,
                ACTIVATIONS[self._activation],
                self._margins,
                linear=self._activation == "linear",
                cap=self._cap,
                radius=radius,
                pairs=self._pairs,
                failure=as_fraction(failure, "failure"),
            )

    def cut(self, n_components: int, X: Any, *, pairs: Any = None, random_state: Any = None) -> Cut:
        """A copy with `n_components` random coordinates, and how far that moves ρ on `X`.

        The draw is checked on `pairs` of row numbers, by default on all pairs, and is repeated
        until it keeps the guarantee.
        """
        X = self._features(X)
        count, k = X.shape[0], len(self.components_)
        kept = as_integer(n_components, "n_components", most=k)
        pairs = None if pairs is None else as_pairs(pairs, count)
        checked = max(1, count * (count - 1) // 2) if pairs is None else len(pairs)
        longest = max(row_lengths(inputs).max() for inputs in self._hidden_blocks(X))
        reach = float(np.sqrt(column_squares(self.components_.T).max()) * longest)
        guarantee = cut_guarantee(ACTIVATIONS[self._activation], reach, checked, kept)
        outputs, rng = self._outputs(X).astype(np.float64), generator(random_state)
        for _ in range(MAX_DRAWS):
            coordinates = np.sort(rng.choice(k, kept, replace=False))
            with serial_blas():
                moved = distortion(outputs, coordinates, pairs)
            if moved <= guarantee:
                smaller = copy(self).set_params(n_components=kept)
                smaller.components_ = np.asfortranarray(self.components_[coordinates])
                smaller.thresholds_ = self.thresholds_[coordinates]
                return Cut(smaller, coordinates, moved, guarantee)
        raise ValueError(f"X gives outputs too close for float32 to keep within {guarantee:.3g}")
