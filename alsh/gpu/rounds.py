"""The search by codes: rounds of scanning and scoring, each for the queries that the rule has not
yet stopped."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from alsh.gpu import kernels
from alsh.gpu.codes import Admitted, Codes, Projected
from alsh.gpu.device import Tensor, put
from alsh.gpu.items import Items
from alsh.gpu.results import no_results, offer, scores_of
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.search.layout import FEATURES, HIDDEN, ROUNDS, Effort, Rule
from alsh.kernels.search.rule import LEAD, QUIET_ROUNDS, QUIET_SHARE, UNLIKENESS
from alsh.kernels.search.search import FILTER_POWER, GROWTH

_MAX_VISITS = 256  # blocks whose ceilings a query holds at a time
_MAX_ESTIMATE = 1e30  # so that no threshold rules out a block whose bound is infinite
_TIE = 1e-6  # an item that beats the last by this share, or less, is no progress


class Round(NamedTuple):
    """The state after a round, of the queries with these `numbers`, which took part in it.

    `predicted` is infinite where a query could not stop. `visits` and `scored` are totals.
    """

    numbers: Tensor
    best: Tensor
    features: Tensor
    predicted: Tensor
    visits: Tensor
    scored: Tensor


def bytes_a_query(codes: Codes, dimensions: int, depth: int) -> int:
    """About the most memory that a query of a batch holds at once."""
    return 40 * (codes.count + dimensions + 4 * depth) + 4 * BLOCK * min(codes.count, _MAX_VISITS)


def search_codes(
    items: Items, codes: Codes, admitted: Admitted, effort: Effort, queries: Tensor, barred: Tensor
) -> Tensor:
    """The keys of the best `effort.k` for `prepared` queries."""
    best = no_results(queries, effort.k)
    for one in rounds(items, codes, admitted, effort, queries, barred):
        best[one.numbers] = one.best[:, : effort.k]
    return best


def rounds(
    items: Items, codes: Codes, admitted: Admitted, effort: Effort, queries: Tensor, barred: Tensor
) -> Iterator[Round]:
    """A query takes the same rounds whatever its limit, which only says where it stops."""
    batch = _Batch(items, codes, admitted, queries, barred, effort)
    rule, like, unlike = _Rule(effort.rule, items), effort.like, effort.unlike
    planned, done = min(effort.blocks / admitted.share**FILTER_POWER, codes.count), 0
    for _ in range(ROUNDS):
        wanted = max(round(planned) - done, 1)
        batch.advance(wanted)
        features, asked = batch.features(), batch.asked
        predicted = rule.predict(features).where(batch.may_stop(), torch.inf)
        yield Round(batch.numbers, batch.best, features, predicted, batch.visits, batch.scored)
        closeness = (effort.low_lead - features[:, LEAD]).clamp(max=1)
        limits = like.limit + asked.unlikeness[:, 0].maximum(closeness) * (
            unlike.limit - like.limit
        )
        going = ~(predicted <= limits) & (asked.priorities.amax(1) > -torch.inf)
        if not len(left := going.nonzero()[:, 0]):
            return
        batch.keep(left)
        done += wanted
        planned = min(GROWTH * max(planned, done), codes.count)


class _Rule:
    """A `Rule` on the card."""

    def __init__(self, rule: Rule, items: Items) -> None:
        ranges, hidden = rule.ranges.reshape(2, FEATURES), rule.hidden.reshape(-1, HIDDEN)
        self._ranges, self._hidden, self._output = (
            put(one, items.device, torch.float64) for one in (ranges, hidden, rule.output)
        )

    def predict(self, features: Tensor) -> Tensor:
        """log2 of the share of each query's answers that is missing."""
        inputs = features.double().clamp(self._ranges[0], self._ranges[1])
        units = (inputs @ self._hidden[:-1] + self._hidden[-1]).relu()
        return (torch.cat([inputs, units], 1) @ self._output[:-1] + self._output[-1]).float()


class _Batch:
    """The queries that are still searching. Each of its tensors has a row for each."""

    def __init__(
        self,
        items: Items,
        codes: Codes,
        admitted: Admitted,
        queries: Tensor,
        barred: Tensor,
        effort: Effort,
    ) -> None:
        self._items, self._codes, self._admitted = items, codes, admitted
        self._queries, self._barred, self._depth = queries, barred, effort.depth
        self.asked = codes.project(queries, admitted, effort)
        self.best = no_results(queries, effort.depth)
        self.numbers = torch.arange(len(queries), device=queries.device)
        self.visits, self.scored, self._quiet, self._taken, self._taken_before = (
            torch.zeros_like(self.numbers) for _ in range(5)
        )
        self._all_odds = self._odds_left()
        self._best_base = self.asked.bases.amax(1)
        self._first = True

    def keep(self, some: Tensor) -> None:
        """Go on with only some of the queries."""
        self.asked = Projected(*(one[some] for one in vars(self.asked).values()))
        for name, value in list(vars(self).items()):
            if isinstance(value, torch.Tensor):
                setattr(self, name, value[some])

    def threshold(self) -> Tensor:
        """A column of the last results' scores, as estimates."""
        return self._as_estimates(slice(None), scores_of(self.best[:, -1:]))

    def _as_estimates(self, some: Tensor | slice, scores: Tensor) -> Tensor:
        estimates = (scores - self.asked.shift[some]) / self.asked.factor[some]
        return estimates.clamp(max=_MAX_ESTIMATE).float()

    def advance(self, wanted: int) -> None:
        """Visit the `wanted` next blocks, and then every one whose bound beats the threshold."""
        asked, codes, before = self.asked, self._codes, self.best.clone()
        for start in range(0, wanted, _MAX_VISITS):
            self._visit(asked.priorities, wanted - start)
        while codes.bounded:
            overdue = asked.bases + asked.radius * codes.radii > self.threshold()
            priorities = asked.priorities.where(overdue, -torch.inf)
            if not (most := int((priorities > -torch.inf).sum(1).max())):
                break
            self._visit(priorities, most)
        last = scores_of(before[:, -1:])
        bar = (last + _TIE * last.abs()).where(last > -torch.inf, -torch.inf)
        taken = (scores_of(self.best) > bar).sum(1) - (scores_of(before) > bar).sum(1)
        self._taken_before, self._taken = taken if self._first else self._taken, taken
        self._quiet, self._first = (self._quiet + 1) * (taken <= QUIET_SHARE * self._depth), False

    def _visit(self, priorities: Tensor, count: int) -> None:
        """Scan each query's best few blocks by these priorities, and close them."""
        asked, codes, rows = self.asked, self._codes, self._admitted.rows
        values, blocks = priorities.topk(min(count, _MAX_VISITS, codes.count))
        is_open = values > -torch.inf
        closed = asked.priorities.gather(1, blocks).where(~is_open, -torch.inf)
        asked.priorities.scatter_(1, blocks, closed)
        visits = blocks.where(is_open, -1), codes.scan_bases(asked, blocks, self.threshold())
        arrays = codes.planes, codes.scales, codes.errors, rows, asked.weights, asked.terms
        ceilings = kernels.scan(*arrays, *visits)

        def rows_at(some: Tensor, places: Tensor) -> Tensor:
            return rows[blocks[some].gather(1, places // BLOCK), places % BLOCK].long()

        whose = self._items, self._queries, self._barred, self.best
        self.scored = self.scored + offer(*whose, ceilings, rows_at, self._as_estimates)
        self.visits = self.visits + is_open.sum(1)

    def may_stop(self) -> Tensor:
        """Whether each query's threshold has passed what the blocks that are left would give."""
        return self.threshold()[:, 0] > self._codes.likely_scores(self.asked)

    def _odds_left(self) -> Tensor:
        """log2 of the odds of the blocks that are open."""
        return (self.asked.priorities * math.log(2)).logsumexp(1) / math.log(2)

    def features(self) -> Tensor:
        """Those of `measure_progress` that a search without a walk has.

        The rule is fitted to these very features, so only those that the calibrator reads need a
        fixed place.
        """
        asked, depth, threshold = self.asked, self._depth, self.threshold()[:, 0]
        lead = self._as_estimates(slice(None), scores_of(self.best[:, :1]))[:, 0] - threshold
        size = ((asked.shift / asked.factor)[:, 0] + threshold).abs() + 1e-12
        deviation = asked.spread[:, 0] * self._codes.typical
        ratios = [
            (self._odds_left() - self._all_odds).exp2() + 1e-5,
            (asked.priorities.amax(1) - self._all_odds).exp2() + 1e-6,
            self._taken.float() / depth + 0.03,
            self._taken_before.float() / depth + 0.03,
            self.visits,
            torch.full_like(lead, self._admitted.share),
            torch.full_like(lead, depth),
            ((threshold - self._best_base) / deviation + 4).clamp(min=0.25),
            lead / size + 1e-7,
            deviation / size + 1e-7,
            (asked.noise / asked.spread)[:, 0],
        ]
        fixed = {
            QUIET_ROUNDS: 1 + self._quiet,
            UNLIKENESS: 1 + asked.unlikeness[:, 0],
            LEAD: lead / deviation + 0.01,
        }
        ratios += [torch.ones_like(lead)] * (FEATURES - len(fixed) - len(ratios))
        for place in sorted(fixed):
            ratios.insert(place, fixed[place])
        return torch.stack([one.float() for one in ratios], 1).log2().nan_to_num(0, 100, -100)
