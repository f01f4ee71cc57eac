"""Measuring which effort delivers which recall, on the reference queries and the made-up kinds."""

from typing import NamedTuple

import numpy as np

from alsh.calibration.calibrator import Outcomes, cheapest, vouched_recalls
from alsh.index.data.table import Table
from alsh.index.recall.kinds import Kind, topics_of
from alsh.index.recall.rule import fit_rule
from alsh.index.recall.traces import Rounds, Tracer, Trial
from alsh.index.search.efforts import DEPTHS, MISSES, ONE_ROUND, Setting, linear_rule
from alsh.index.search.scan import Scanner
from alsh.kernels.search.layout import Rule
from alsh.kernels.search.rule import LEAD, QUIET_ROUNDS, UNLIKENESS
from alsh.support.arrays import Matrix, Reals, Rows

# Before there is a rule, searches go on until five rounds in a row have found next to nothing.
_PATIENCE, _PATIENT_LIMIT, _PATIENT_SLACK = linear_rule({QUIET_ROUNDS: -1.0}), -2.49, 2.4
# The slacks that are measured, each down to a limit. A small slack alone misses more than that.
_SLACKS = ((0.35, -4.5), (0.8, -5.5), (1.4, -7.5), (2.3, -11.0))
# Where codes err most for exactly the answers, even those leave some kind under this recall at
# their strictest. These are then measured too.
_ENOUGH, _MORE_SLACKS = 0.988, ((3.5, -9.0), (5.0, -11.0))
_LOOSEST, _LIMIT_STEP = 0.5, 0.125
_UNLIKE = 0.6  # the mean unlikeness from which a made-up kind counts as unlike the reference
_LOW_LEAD = 0.08  # the quantile of the reference's leads, under which a query begins to be unlike
# Real queries that are unlike the reference can be harder than any made-up kind, so they are
# allowed this share of the misses.
_UNLIKE_MISSES = 0.5
# They also tend to share a direction, and so their answers, whose errors then do not average out.
_UNLIKE_SLACK = 0.4
# Most queries stop far inside their limit, but a hard one does not. So whatever the kinds allow,
# the rule may predict no more than so many times the misses: for a like query, and an unlike one.
_MOST_PREDICTED, _MOST_PREDICTED_UNLIKE = 1.25, 0.9
# If the strictest setting delivers less than this, the codes fail on these items.
_LEAST_TO_EXTRAPOLATE = 0.985
_QUERIES = {10: 1.0, 100: 1.0, 1000: 0.3}  # the share that is run, of those answered to each depth
_PILOT_QUERIES = 1280  # over the depth
# The first round is sized to find this share of the answers. In a smaller one the threshold is
# still so low that many items are scored in vain.
_FIRST_FOUND, _FIRST_SLACK = 0.83, 1.4
_MAX_FIRST = 1 / 4  # of the blocks
_WIDTHS = (3.0, 7.0)  # of a first walk for the best 10, that are tried
_NO_WIDTH = 1e-3
_MIN_ITEMS = 8  # times a depth, for it to be calibrated


class Start(NamedTuple):
    """The fields of a `Setting` that all recalls share."""

    blocks: float
    width: float


class Measured(NamedTuple):
    """`options` of one slack, with the recall that each vouches for to a `like` query and to an
    `unlike` one. `worst` is the least that any kind gets from the strictest."""

    options: list[Setting]
    like: Reals
    unlike: Reals
    worst: float

    def within(self, other: "Measured") -> "Measured":
        """These options, which vouch for no more than the same ones do in `other`."""
        like, unlike = np.minimum(self.like, other.like), np.minimum(self.unlike, other.unlike)
        return self._replace(like=like, unlike=unlike)


class Calibrator:
    """Runs a scanner's search, or a `tracer`, on kinds of query. The first is the reference."""

    def __init__(
        self,
        scanner: Scanner,
        table: Table,
        kinds: list[Kind],
        threads: int,
        tracer: Tracer | None = None,
    ) -> None:
        self._scanner, self._table, self._kinds, self._threads = scanner, table, kinds, threads
        self._stored, self._tracer = table.store.has_vectors, tracer

    def calibrate(self, rng: np.random.Generator) -> tuple[Rule, Matrix]:
        """The rule, and under it a `Setting` for each of `KS` and `MISSES`."""
        depths = [
            one for one in DEPTHS if _MIN_ITEMS * one <= len(self._table) and self.trials(one)
        ]
        starts = {depth: self._start(depth) for depth in depths}
        runs = [self._run(trial, starts[depth]) for depth in depths for trial in self.trials(depth)]
        rule, rows = fit_rule(runs, rng), list[list[Setting]]()
        everything = Setting.uniform(self._stored * _SLACKS[-1][0], 0.0, np.inf, 1)
        whole = [everything._replace(recall=1, cost=np.inf)] * len(MISSES)
        for depth in DEPTHS:
            if depth in starts:
                rows += self.settings(depth, starts[depth], rule)
            else:
                rows += [list(map(_deeper, rows[-1]))] if rows else [whole, whole]
        return rule, np.minimum(rows, 1e30)

    def trials(self, depth: int) -> list[Trial]:
        """One for each kind that has answers to this depth, or none if the reference has none."""
        trials = []
        for kind in self._kinds:
            known = np.count_nonzero(kind.answered.rows[:, depth - 1 : depth] >= 0)
            most = int(np.ceil(_QUERIES.get(depth, 1) * known))
            trials.append(Trial.of(kind, depth, most, self._scanner, self._table))
        return [trial for trial in trials if len(trial.queries) and len(trials[0].queries)]

    def _run(
        self,
        trial: Trial,
        start: Start,
        rule: Rule = _PATIENCE,
        slack: float = _PATIENT_SLACK,
        limit: float = _PATIENT_LIMIT,
    ) -> Rounds:
        setting = Setting.uniform(slack * self._stored, limit, *start)
        effort = setting.effort(trial.depth, trial.depth, rule)
        if self._tracer:
            return self._tracer(trial, effort)
        return trial.run(self._scanner, effort, self._threads)

    def _start(self, depth: int) -> Start:
        """The cheapest first round, for a few reference queries."""
        most = _PILOT_QUERIES // depth + 4
        trial = Trial.of(self._kinds[0], depth, most, self._scanner, self._table)
        widths = [_NO_WIDTH]
        if self._scanner.layout.sketches.linked and not self._tracer:
            widths = [width * (depth / DEPTHS[0]) ** 0.7 for width in _WIDTHS]
        return min(self._first_round(trial, width) for width in widths)[1]

    def _first_round(self, trial: Trial, width: float) -> tuple[float, Start]:
        """The first round that finds enough with a walk of this width, after its cost."""
        blocks, points = (trial.depth / DEPTHS[0]) ** 0.5, []
        while True:
            run = self._run(trial, Start(blocks, width), ONE_ROUND, _FIRST_SLACK, 0.0)
            points.append((run.found[:, -1].mean(), np.log(blocks), run.cost[:, -1].mean()))
            if (
                points[-1][0] >= _FIRST_FOUND
                or 2 * blocks > _MAX_FIRST * self._scanner.blocks.count
            ):
                break
            blocks *= 2
        found, logarithms, costs = np.transpose(points[-2:])
        start = Start(float(np.exp(np.interp(_FIRST_FOUND, found, logarithms))), width)
        return float(np.interp(_FIRST_FOUND, found, costs)), start

    def settings(self, depth: int, start: Start, rule: Rule) -> list[list[Setting]]:
        """The cheapest setting for each of `MISSES`, for each of `KS` that searches to this depth.

        The best answer can be harder to find than the next nine. So it is measured by itself, on
        the same searches, whose settings must then serve both.
        """
        trials = {depth: self.trials(depth)}
        if depth == DEPTHS[0]:
            trials[1] = [trial._replace(depth=depth) for trial in self.trials(1)]
        topics = {k: topics_of(own[0].queries) for k, own in trials.items()}
        measured: dict[int, list[Measured]] = {k: [] for k in trials}
        # A GPU scores its first rows all at once, so there a small slack saves next to nothing.
        slacks = _SLACKS if self._stored and not self._tracer else _SLACKS[-1:]
        for slack, strictest in slacks + _MORE_SLACKS * self._stored:
            limits = np.arange(_LOOSEST, strictest - _LIMIT_STEP / 2, -_LIMIT_STEP)
            setting = Setting.uniform(slack * self._stored, 0, *start)
            for k, own in trials.items():
                runs = [self._run(one, start, rule, slack, strictest) for one in own]
                one = self._measured(runs, topics[k], k, setting, limits)
                measured[k].append(one if k == depth else one.within(measured[depth][-1]))
            if slack >= slacks[-1][0] and measured[depth][-1].worst >= _ENOUGH:
                break
        return [self._choose(measured[k]) for k in sorted(measured)]

    def _measured(
        self, runs: list[Rounds], topics: list[Rows], k: int, setting: Setting, limits: Reals
    ) -> Measured:
        """What the runs of one setting deliver at some limits. The first is the reference's,
        and has queries of these `topics`."""
        if not self._tracer:
            leads = np.nan_to_num(runs[0].features[:, -1, LEAD])
            setting = setting._replace(low_lead=float(np.quantile(leads, _LOW_LEAD)))
        found = [run.at(limits)[0] for run in runs]
        shares, *others = [(one > 0).astype(float) for one in found] if k == 1 else found
        like = [Outcomes(shares[:, topic], k, made_up=True) for topic in topics]
        unlike: list[Outcomes] = []
        for run, own in zip(runs[1:], others, strict=True):
            # A tracer has plenty of each kind, so each must pass as the reference does.
            outcomes = Outcomes(own, k, made_up=not self._tracer)
            (unlike if _unlikeness(run, setting) >= _UNLIKE else like).append(outcomes)
        means = shares.mean(axis=1), runs[0].at(limits)[1].mean(axis=1)
        return Measured(
            [
                setting._replace(limit=limit, unlike_limit=limit, recall=recall, cost=cost)
                for limit, recall, cost in zip(limits, *means, strict=True)
            ],
            vouched_recalls([Outcomes(shares, k), *like]),
            vouched_recalls(like + unlike or [Outcomes(shares, k)]),
            min(one[-1].mean() for one in found),
        )

    def _choose(self, measured: list[Measured]) -> list[Setting]:
        options = [option for one in measured for option in one.options]
        like, unlike = [one.like for one in measured], [one.unlike for one in measured]
        pairs = zip(
            _chosen(options, like, MISSES, _MOST_PREDICTED),
            _chosen(options, unlike, _UNLIKE_MISSES * MISSES, _MOST_PREDICTED_UNLIKE),
            strict=True,
        )
        margin = _UNLIKE_SLACK * self._stored
        return [
            one._replace(
                unlike_slack=max(other.slack + margin, one.slack),
                unlike_limit=min(other.limit, one.limit),
            )
            for one, other in pairs
        ]


def _unlikeness(run: Rounds, setting: Setting) -> float:
    """The mean of that by which some queries' strictness was blended in the end."""
    last = run.features[:, -1]
    gauged, close = np.exp2(last[:, UNLIKENESS]) - 1, setting.low_lead - last[:, LEAD]
    return float(np.clip(np.fmax(gauged, close), 0, 1).mean())


def _chosen(
    options: list[Setting], vouched: list[Reals], misses: Reals, most_predicted: float
) -> list[Setting]:
    """For each share of misses, the cheapest option that is vouched for, or one stricter than
    any."""
    limits, prices = np.array([(option.limit, option.cost) for option in options]).T
    recalls = np.minimum(np.concatenate(vouched), 1 - np.exp2(limits) / most_predicted)
    beyond = np.maximum(np.log2(max(1 - recalls[-1], 1e-9) / misses), 0)
    chosen = zip(cheapest(recalls, 1 - misses, prices), beyond, strict=True)
    last = options[-1]
    if last.recall < _LEAST_TO_EXTRAPOLATE:
        last = last._replace(cost=np.inf)  # so that exact search is chosen
    return [options[at] if at >= 0 else last.stricter(halvings) for at, halvings in chosen]


def _deeper(setting: Setting) -> Setting:
    """A guess for a depth that is too near the number of items to be measured."""
    return setting.stricter(1)._replace(blocks=4 * setting.blocks, cost=4 * setting.cost)
