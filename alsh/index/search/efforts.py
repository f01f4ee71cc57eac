"""From a named recall to the effort that was measured to deliver it."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from alsh.index.search import costs
from alsh.index.search.scan import NO_TRACE, Scanner
from alsh.kernels.search.layout import FEATURES, HIDDEN, Effort, Rule, Strictness
from alsh.support.arrays import Matrix, Reals

# The numbers of results that are calibrated, and those that their searches look for. One for fewer
# than ten looks for ten, since fewer change too seldom to show its progress.
KS = (1, 10, 100, 1000)
DEPTHS = KS[1:]
MISSES = np.geomspace(0.5, 0.001, 46)  # the shares of the answers that may be missed, for each
# For each halving of the misses beyond those, or beyond what the held-out queries can vouch for:
# the slack that is added, the fall of the limit, and the factor on the cost.
_STRICTER = 0.4, 1.5, 1.8
NO_LOW_LEAD = -100.0
_FIRST_SHARE = 1 / 64  # of its blocks, that a certified index scans before it rules any out


def linear_rule(weights: dict[int, float]) -> Rule:
    """The rule that predicts a weighted sum of some features."""
    output = np.zeros(FEATURES + HIDDEN + 1, np.float32)
    output[list(weights)] = list(weights.values())
    ranges = np.repeat([-1e3, 1e3], FEATURES).astype(np.float32)
    return Rule(ranges, np.zeros((FEATURES + 1, HIDDEN), np.float32), output)


ONE_ROUND = linear_rule({})  # with a limit of 0, it stops a search as soon as that may stop


class Setting(NamedTuple):
    """The fields of an `Effort`; and for the reference queries their recall and cost with them."""

    slack: float
    limit: float
    unlike_slack: float
    unlike_limit: float
    blocks: float
    width: float
    low_lead: float = NO_LOW_LEAD
    recall: float = 0.0
    cost: float = 0.0

    @classmethod
    def uniform(
        cls,
        slack: float,
        limit: float,
        blocks: float,
        width: float = 0.0,
        low_lead: float = NO_LOW_LEAD,
    ) -> "Setting":
        """One that holds every query to the same strictness."""
        return cls(slack, limit, slack, limit, blocks, width, low_lead)

    def stricter(self, halvings: float) -> "Setting":
        """One for so many halvings of the misses. Its recall is not known to be any higher."""
        rise, fall = _STRICTER[0] * halvings * (self.slack > 0), _STRICTER[1] * halvings
        return self._replace(
            slack=self.slack + rise,
            limit=self.limit - fall,
            unlike_slack=self.unlike_slack + rise,
            unlike_limit=self.unlike_limit - fall,
            cost=self.cost * _STRICTER[2] ** halvings,
        )

    def effort(self, k: int, depth: int, rule: Rule = ONE_ROUND) -> Effort:
        like = Strictness(self.slack, self.limit)
        unlike = Strictness(self.unlike_slack, self.unlike_limit)
        start = self.blocks, self.width
        return Effort(k, depth, like, unlike, self.low_lead, *start, rule, NO_TRACE)


@dataclass(frozen=True)
class Calibration:
    """`settings` has a `Setting` for each of `KS` and `MISSES`, under the `rule`.

    Without vectors they are shares of what a scan of every block finds, whose own recall for each
    of `KS` is in `ceilings`.
    """

    rule: Rule
    settings: Matrix
    ceilings: Reals

    @property
    def nbytes(self) -> int:
        return self.settings.nbytes

    def effort(self, k: int, setting: Setting) -> Effort:
        return setting.effort(k, max(k, DEPTHS[0]), self.rule)

    def ceiling(self, k: int) -> float:
        """The highest recall that can be had."""
        return float(np.interp(np.log(k), np.log(KS), self.ceilings))

    def setting(self, k: int, recall: float) -> Setting:
        """The cheapest that delivers a recall, or else a scan of every block.

        Between two of `KS` it is interpolated, so that the cost has no step.
        """
        ceiling = self.ceiling(k)
        misses = max(1 - recall / ceiling, 0.0) if recall < ceiling else 0.0
        at = int(np.searchsorted(-MISSES, -misses * (1 + 1e-9)))
        rows = self.settings[:, min(at, len(MISSES) - 1)].copy()
        rows[:, _SCALED] = np.log(rows[:, _SCALED])
        row = np.array([np.interp(np.log(k), np.log(KS), column) for column in rows.T])
        row[_SCALED] = np.exp(row[_SCALED]) * max(k / KS[-1], 1)
        setting = Setting(*row.tolist())
        if not misses:
            return setting._replace(blocks=np.inf, recall=ceiling)
        setting = setting.stricter(max(np.log2(MISSES[-1] / misses), 0.0))
        return setting._replace(recall=ceiling * setting.recall)


_SCALED = [Setting._fields.index(name) for name in ("blocks", "width", "cost")]


@dataclass(frozen=True)
class Proven:
    """What a certified index has in place of a `Calibration`. A scan of its `blocks` has this
    `cost`."""

    blocks: int
    cost: float
    nbytes = 0

    @classmethod
    def of(cls, scanner: Scanner) -> "Proven":
        blocks = scanner.blocks
        return cls(blocks.count, blocks.count * costs.block(blocks.bits, 0))

    def effort(self, k: int, setting: Setting) -> Effort:
        return setting.effort(k, k)

    def ceiling(self, k: int) -> float:
        return 1.0

    def setting(self, k: int, recall: float) -> Setting:
        """A sub-Gaussian error is under minus this slack with a chance of 1 - `recall` at most.

        The first round sets a threshold, and the second takes every block that it cannot rule out.
        """
        first = 1 + k / 32 + self.blocks * _FIRST_SHARE
        return Setting.uniform(np.sqrt(-2 * np.log1p(-recall)), 0.0, first)._replace(
            recall=recall, cost=self.cost
        )


def warn_unmeasured() -> None:
    """For the caller of `expected_recall`."""
    warnings.warn(
        "expected_recall was not measured on your queries, since the index had no sample; it is "
        "that of queries like the items. Use measure_recall(queries) to check it.",
        stacklevel=3,
    )
