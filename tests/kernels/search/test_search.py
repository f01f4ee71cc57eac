"""The whole kernel, at efforts for which a naive twin knows the answer.

A stage that needs a search around it is tested here, and the others in the file of their name.
"""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from alsh.index.model.projection import projection_columns
from alsh.index.model.space import item_places
from alsh.index.search.workspace import Needs, workspaces
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.sketches import DEGREE
from alsh.kernels.search.layout import FEATURES, HIDDEN, ROUNDS, STAGES, TRACED, Rule, Trace
from alsh.kernels.search.proof import SCALE_EXCESS
from alsh.kernels.search.rule import ODDS_LEFT, UNLIKENESS
from alsh.kernels.search.workspace import MAX_WIDTH
from tests.index.helpers import assert_same
from tests.kernels.naive import assert_best, assigned, metrics, naive_scores, seeds
from tests.kernels.search.cases import COUNT, ITEMS, WIDE, built, random_queries, search, slots_of

ks = st.sampled_from([1, 10, 70, 900])
signed = st.integers(0, 1)  # the metrics that return an estimate as it is, whatever its sign


def naive_estimates(state, query, slack):
    """The ceilings that the kernel gives all ids, and their estimates from its rounded weights.

    Also returns how far a count's dropped digits may move each estimate, and the kernel's `Query`.
    """
    items = replace(state.table.items, itemsize=0)  # so that ceilings stand in for scores
    scores, ids = search(state, query[None], COUNT, slack, items=items)
    (quantizer, router, *_), layout = state.scanner.model, state.scanner.layout
    work, size = workspaces.meeting(Needs.of(layout, COUNT)), layout.space.size
    own, planes = assigned(work.query), assigned(work.planes)
    ceilings = scores[0, np.argsort(ids[0])]
    cells, codes, scales, _ = state.scanner.blocks.encoded(state.table.find(np.arange(COUNT)))
    signs = 2.0 * np.unpackbits(codes, axis=1, count=quantizer.bits) - 1
    weights = work.planes.whole[: quantizer.bits] * planes.unit / (2 << planes.lowest)
    bases = projection_columns(router.centres.projection, cells, size) @ work.rounded[:size]
    dropped = scales * planes.unit / 2 * (1 - 0.5**planes.lowest)
    return (ceilings - own.shift) / own.factor, bases + scales * (signs @ weights), dropped, own


@given(signed, seeds)
def test_a_scan_gives_each_item_the_estimate_of_its_code(metric, seed):
    found, expected, dropped, _ = naive_estimates(
        built(metric, store=None), random_queries(seed)[0], 0
    )
    assert (np.abs(found - expected) <= dropped + 1e-5 * np.abs(expected).max()).all()


@given(signed, ks, seeds)
def test_a_shortlist_keeps_the_best_estimates(metric, k, seed):
    state, queries = built(metric, store=None), random_queries(seed)
    scores, _ = search(state, queries, k, 0)
    np.testing.assert_allclose(scores, search(state, queries, COUNT, 0)[0][:, :k], 1e-6, 1e-6)


@given(signed, st.sampled_from([0.01, 1, 3]), seeds)
def test_a_proven_ceiling_has_every_term_of_the_proof_and_no_more(metric, slack, seed):
    state, query = built(metric, certified=True), random_queries(seed)[0]
    found, expected, dropped, own = naive_estimates(state, query, slack)
    (quantizer, router, *_), proof = state.scanner.model, state.scanner.layout.proof
    cells, _, scales, errors = state.scanner.blocks.encoded(state.table.find(np.arange(COUNT)))
    centres = router.centres.rows(cells, quantizer.space.size)
    expected += slack * (own.length + proof.length) * errors + proof.padding * scales
    expected += proof.base * np.linalg.norm(centres, axis=1)
    radii = state.scanner.layout.routes.blocks.radii[slots_of(state) // BLOCK]
    rotated = (item_places(quantizer.space, ITEMS) - centres) @ quantizer.encoder
    assert (np.linalg.norm(rotated, axis=1) <= radii).all()
    expected += SCALE_EXCESS * own.radius * radii  # as there is no cutoff yet
    assert (found >= expected - 0.05).all() and (found <= expected + 2 * dropped + 0.05).all()


@given(metrics, st.booleans(), ks, st.sampled_from([1, 0.3, 0.01]), st.sampled_from([0, 50]), seeds)
def test_with_a_wide_slack_every_block_gives_the_exact_answers(metric, walks, k, share, most, seed):
    state, queries = built(metric, walks=walks), random_queries(seed)
    allowed = np.random.default_rng(seed).random(COUNT) < share
    values = np.where(allowed, naive_scores(metric, queries, ITEMS), -np.inf)
    barred = np.argsort(-values)[:, :most:2]
    np.put_along_axis(values, barred, -np.inf, axis=1)
    found = search(state, queries, k, WIDE, width=5, allowed=allowed, barred=barred)
    for *own, expected in zip(*found, values, strict=True):
        assert_best(metric, own, expected)


@pytest.mark.parametrize("walks", [False, True])
def test_more_ties_than_a_shortlist_holds_go_to_the_smaller_ids(walks):
    scores, ids = search(built(walks=walks), 0 * ITEMS[:1], 10, 1)
    assert not scores.any() and ids.tolist() == [list(range(10))]


@given(metrics, st.booleans(), seeds)
def test_a_wide_walk_finds_the_best_that_admitted_lists_lead_to(metric, filtered, seed):
    state, query = built(metric, walks=True), random_queries(seed, 1)
    rng, slots, sketches = (
        np.random.default_rng(seed),
        slots_of(state),
        state.scanner.layout.sketches,
    )
    values, allowed = naive_scores(metric, query, ITEMS)[0], rng.random(COUNT) > 0.2 * filtered
    lists = np.arange(len(sketches.lists), dtype=np.int32)[:, None].repeat(DEGREE, axis=1)
    options = {"blocks": 0, "width": MAX_WIDTH, "sketches": replace(sketches, lists=lists)}
    first = slots[search(state, query, 1, WIDE, allowed=allowed, **options)[1][0, 0]] // BLOCK
    reached = (slots // BLOCK == first) & allowed
    outside = np.flatnonzero(slots // BLOCK != first)
    linked = np.append(
        rng.choice(np.flatnonzero(reached), 5), outside[np.argsort(-values[outside])[:80]]
    )
    links = rng.choice(linked, (len(linked), 2))
    lists[slots[linked], :2], lists[slots[linked], 2:] = slots[links], slots[linked, None]
    for _ in linked:
        named = np.isin(slots, lists[slots[reached]])
        reached |= named & allowed
    found = search(state, query, 20, WIDE, allowed=allowed, **options)
    assert_best(metric, [one[0] for one in found], np.where(reached, values, -np.inf))


@pytest.mark.parametrize("metric", [1, 2])
def test_the_least_search_finds_the_admitted_copies_of_its_query(metric):
    state, some = built(metric), np.arange(1, 300)
    allowed, least = np.arange(COUNT) != COUNT - 1, {"slack": 0, "blocks": 0}
    assert (search(state, ITEMS[some], 1, **least)[1][:, 0] == some).all()
    ids = search(state, ITEMS[:1], 4, allowed=allowed, barred=np.array([[0]]), **least)[1][0]
    assert ids[:2].tolist() == [COUNT - 3, COUNT - 2] and not {0, COUNT - 1, *ids[:2]} & {*ids[2:]}


def naive_prediction(rule, features):
    values = np.clip(features, *rule.ranges.reshape(2, -1))
    hidden = np.maximum(values @ rule.hidden[:-1] + rule.hidden[-1], 0)
    return np.hstack([values, hidden]) @ rule.output[:-1] + rule.output[-1]


@given(st.booleans(), seeds)
def test_a_search_stops_at_the_first_round_that_its_rule_allows(walks, seed):
    state, query, rng = built(1, walks=walks), random_queries(seed, 1), np.random.default_rng(seed)
    shapes = (FEATURES + 1, HIDDEN), FEATURES + HIDDEN + 1
    ranges = np.repeat(np.float32([-3, 3]), FEATURES)
    rule = Rule(ranges, *(rng.standard_normal(shape, np.float32) for shape in shapes))
    goals = np.float32(np.sort(naive_scores(1, query, ITEMS))[:, -10] - 1e-6)

    def traced(limit):
        rounds = np.zeros((ROUNDS, FEATURES + len(TRACED)), np.float32)
        trace = Trace(True, goals, rounds, np.zeros(len(STAGES) + 1, np.int64))
        scores, _ = search(
            state, query, 10, WIDE, blocks=1, width=1, limit=limit, rule=rule, trace=trace
        )
        rounds = rounds[rounds[:, FEATURES + TRACED.index("blocks")] > 0]
        columns = dict(zip(TRACED, rounds[:, FEATURES:].T, strict=True))
        assert min(columns["found"].sum(), 10) == np.sum(scores >= goals)
        return rounds[:, :FEATURES], columns

    features, whole = traced(-np.inf)
    assert (
        whole["blocks"][-1] == state.scanner.blocks.count and (np.diff(whole["blocks"]) > 0).all()
    )
    free = np.isfinite(whole["predicted"])  # a block with a misfit may forbid a stop
    assert free[-1] and np.isfinite(features).all()
    with np.errstate(divide="ignore"):
        floor = np.log2(0.2 * (np.exp2(features[:, UNLIKENESS]) - 1)) + features[:, ODDS_LEFT]
    expected = naive_prediction(rule, features[free])
    floored = floor[free] > expected - 1  # where the kernel's rough logarithms count
    np.testing.assert_allclose(
        whole["predicted"][free][floored], np.maximum(floor[free], expected)[floored], atol=0.7
    )
    free[np.flatnonzero(free)[floored]], expected = False, expected[~floored]
    np.testing.assert_allclose(whole["predicted"][free], expected, atol=1e-3)
    limit = rng.choice(whole["predicted"][np.isfinite(whole["predicted"])])
    last = np.argmax(whole["predicted"] <= limit)
    assert (traced(limit)[0] == features[: last + 1]).all()


@given(metrics, st.booleans(), st.sampled_from([0.0, 2.0]), seeds)
def test_a_query_gets_the_same_results_in_any_batch(metric, walks, slack, seed):
    state, queries = built(metric, walks=walks), random_queries(seed, 23)
    barred = np.random.default_rng(seed).integers(-1, COUNT, (23, 40))
    apart = [
        search(state, query[None], 10, slack, blocks=2, width=4, barred=own[None])
        for query, own in zip(queries, barred, strict=True)
    ]
    together = search(state, queries, 10, slack, blocks=2, width=4, barred=barred)
    assert_same(map(np.vstack, zip(*apart, strict=True)), together)
