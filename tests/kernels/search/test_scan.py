"""The whole search against a naive twin, on random codes."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from alsh.index.data.blocks import Blocks, Encoded, arrange
from alsh.index.data.filter import NO_MASK
from alsh.index.data.neighbours import blank_sketches, sketch
from alsh.index.model.centres import Centres
from alsh.index.model.projection import pack_projection
from alsh.index.model.router import Router
from alsh.index.model.space import query_lengths
from alsh.index.search.requests import excluding, part, plain_request
from alsh.index.search.scan import Method, Scanner
from alsh.index.search.workspace import workspace
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.projection import NARROW, PANEL, WIDE, Space, lift_items, project_queries
from alsh.kernels.common.sketches import DEGREE
from alsh.kernels.search.search import UNLIKE
from alsh.kernels.search.stopping import GAUGES, Gauges, Stopping
from alsh.kernels.search.workspace import COUNTS, SearchParams
from alsh.support.checks import readonly
from tests.kernels.naive import as_items, naive_products, naive_scores

counts = st.sampled_from([1, 17, 255, 256, 257, 1500])
lengths = st.sampled_from([1, 7, 33, 64, 255, 256, 300, 1030])
ks = st.sampled_from([1, 3, 10, 70, 300])
seeds = st.integers(0, 2**32)
ALL = 1e9


def random_level(rng, count, size, groups=None):
    """Centres, and a rating that gives each block or group random terms."""
    columns = pack_projection(rng.standard_normal((count, size)), rng.choice([NARROW, WIDE]))
    terms = rng.uniform(0, 2, (3, 200)).astype(np.float32)
    rating = SimpleNamespace(terms=lambda traits: terms[:, : len(traits)])
    return Centres(None, columns, np.ones((count, 3)), groups), rating, terms


def random_case(rng, count, bits, *, metric=0, stored=True, copies=False, groups=0, lists=None):
    """`lists` asks for sketches, and says how many of each item's neighbours are not itself."""
    dimensions, cells = rng.choice([1, 5, 16, 37, 64, 600]), groups * PANEL or rng.integers(1, 20)
    size = dimensions + (metric == 2)
    vectors = rng.standard_normal((count, dimensions), np.float32)
    signs, scales = rng.random((count, bits)) < 0.5, rng.uniform(0.5, 2, count) / bits**0.5
    chosen = rng.integers(cells, size=count)
    if copies:
        vectors[:], signs[:], scales[:], chosen[:] = vectors[0], signs[0], 1, 0
    slots, block_cells = arrange(chosen, scales)
    encoded = Encoded(chosen, np.packbits(signs, axis=1), scales)
    blocks = Blocks.filled(bits, np.arange(count), slots, block_cells, encoded)
    space, decoder = Space(metric, np.zeros(size), np.ones(size)), rng.standard_normal((bits, size))
    if lists is not None:
        values, factors, _ = blocks.sketches = blank_sketches(blocks.count * BLOCK, dimensions)
        values[slots], factors[slots] = sketch(lift_items(space, readonly(vectors)), dimensions)
    if lists:
        links = np.arange(len(values), dtype=np.int32)[:, None].repeat(DEGREE, axis=1)
        neighbours = rng.integers(count, size=(count, lists))
        links[slots, :lists] = slots[neighbours]
        blocks.sketches = blocks.sketches._replace(lists=links)
    top, top_rating, top_terms = random_level(rng, groups, size) if groups else (None, None, None)
    centres, rating, terms = random_level(rng, cells, size, top)
    quantizer = SimpleNamespace(space=space, projection=pack_projection(decoder))
    items = as_items(metric, vectors[: count * stored], rng.permutation(count) * 3)
    likeness, errors = (
        pack_projection(rng.standard_normal((n, size))) for n in (PANEL, 2 * GAUGES)
    )
    gauges = Gauges(
        likeness, rng.random(PANEL, np.float32), np.float32([-1, 1, 0, 45, 45, 99]), errors
    )
    scanner = Scanner(quantizer, Router(centres, rating, top_rating), gauges, blocks, items)
    queries = readonly(rng.standard_normal((rng.integers(1, 7), dimensions), np.float32))
    scales = blocks.scales(slice(None)).ravel()[slots]
    return SimpleNamespace(**locals())


def search(case, params, k, request=None, mask=NO_MASK, **method):
    """Results and counts, from a workspace that is full of rubbish and no larger than it asks."""
    guarded, seen = [], np.zeros(len(case.blocks.sketches.lists) // 64, np.int64)

    def enlarged(size, _):
        guarded.append((np.full(size + 4096, 0xFF, np.uint8), size))
        return guarded[-1][0][:size], seen

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(workspace, "arrays", (np.empty(0, np.uint8), seen))
        patch.setattr(workspace, "enlarged", enlarged)
        request = request or plain_request(case.queries)
        scores, ids, tally = case.scanner.search(
            request, k, Method(params, **method), 1, mask, tallied=True
        )
    assert guarded and all((memory[size:] == 0xFF).all() for memory, size in guarded)
    assert not seen.any()
    return scores, ids, dict(zip(COUNTS, tally.sum(axis=0).tolist(), strict=False))


def mask_of(case, allowed):
    bits = np.zeros(len(case.blocks.codes.planes) * BLOCK, bool)
    bits[case.slots[allowed]] = True
    return np.packbits(bits, bitorder="little").view(np.int64)


def products(case, projection):
    return project_queries(case.space, projection, case.queries)[0].astype(np.float64)


def naive_priorities(case, terms, bases):
    weights = products(case, case.quantizer.projection)[:, : case.bits]
    bases = bases / np.linalg.norm(weights, axis=1, keepdims=True)
    slopes, pulls, biases = terms[:, : bases.shape[1]]
    return slopes * bases + pulls * bases.max(axis=1, keepdims=True) + biases


def naive_estimates(case):
    """Each query's estimate of each item."""
    units = project_queries(case.space, case.quantizer.projection, case.queries)[1]
    weights = products(case, case.quantizer.projection)[:, : case.bits]
    residuals = [case.scales * naive_products(row, case.signs) for row in weights]
    bases = products(case, case.centres.projection)[:, case.chosen]
    return units[:, :1] + units[:, 1:] * (bases + residuals)


def assert_best(case, found, values, k, sign=1):
    """`found` has the best k of `values`, in which -inf marks what may not be returned."""
    scores, ids = sign * found[0], found[1]
    expected = np.full(scores.shape, -np.inf)
    expected[:, : case.count] = -np.sort(-values)[:, :k]
    tolerance = {"rtol": 1e-4, "atol": 1e-4 * max(case.dimensions / 40, 1)}
    np.testing.assert_allclose(scores, expected, **tolerance)
    assert ((ids == -1) == np.isinf(expected)).all()
    own = np.take_along_axis(values, np.argsort(case.items.ids)[ids // 3], axis=1)
    np.testing.assert_allclose(own[ids >= 0], scores[ids >= 0], **tolerance)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in ids)


@given(counts, lengths, ks, st.booleans(), st.integers(0, 3), seeds)
@example(600, 4096, 10, False, 0, 0)
def test_without_vectors_the_best_estimates_are_returned(count, bits, k, by_bound, groups, seed):
    case = random_case(np.random.default_rng(seed), count, bits, stored=False, groups=groups)
    found = search(
        case, SearchParams(0, ALL, 0, ALL) if by_bound else SearchParams(ALL, 0, 0, ALL), k
    )
    assert_best(case, found, naive_estimates(case), k)
    assert (found[2]["blocks"], found[2]["rows"]) == (len(case.queries) * case.blocks.count, 0)


@given(lengths, seeds)
def test_the_least_search_visits_the_block_of_the_highest_priority(bits, seed):
    case = random_case(np.random.default_rng(seed), 1500, bits, stored=False)
    found = search(case, SearchParams(-ALL, -ALL, 0), 1)
    bases = products(case, case.centres.projection)[:, case.block_cells]
    inside = (
        case.slots // BLOCK == naive_priorities(case, case.terms, bases).argmax(axis=1)[:, None]
    )
    assert_best(case, found, np.where(inside, naive_estimates(case), -np.inf), 1)
    assert found[2]["blocks"] == len(case.queries)


@given(lengths, seeds)
def test_only_the_best_group_is_opened_unless_it_has_too_few_items(bits, seed):
    case = random_case(np.random.default_rng(seed), 1500, bits, stored=False, groups=3)
    found, estimates = search(case, SearchParams(ALL, 0, 0, 0), 5), naive_estimates(case)
    priorities = naive_priorities(case, case.top_terms, products(case, case.top.projection))
    inside = case.chosen // PANEL == priorities[:, :3].argmax(axis=1)[:, None]
    assert_best(case, found, np.where(inside, estimates, -np.inf), 5)
    assert found[2]["centres"] == len(case.queries) * 2 * PANEL
    assert_best(case, search(case, SearchParams(ALL, 0, 0, 0), 900), estimates, 900)


@given(counts, lengths, ks, st.integers(0, 2), st.booleans(), st.sampled_from([None, 0, 9]), seeds)
def test_with_a_wide_slack_the_search_is_exact(count, bits, k, metric, filtered, lists, seed):
    rng = np.random.default_rng(seed)
    case = random_case(rng, count, bits, metric=metric, lists=lists, groups=seed % 3)
    values = naive_scores(metric, case.queries, case.vectors)
    request, mask = plain_request(case.queries), NO_MASK
    if filtered:
        allowed, barred = rng.random(count) < 0.5, rng.random(values.shape) < 0.3
        mask = mask_of(case, allowed)
        request = excluding(request, *np.nonzero(barred))
        values[barred | ~allowed] = -np.inf
    found = search(case, SearchParams(ALL, 0, 1e6, ALL, 40), k, request, mask)
    assert_best(case, found, values, k, -1 if metric == 2 else 1)
    found = search(
        case, SearchParams(0, 0, 0, ALL), k, request, mask, stopping=Stopping(ALL, 0, 1e6)
    )
    assert_best(case, found, values, k, -1 if metric == 2 else 1)


@given(lengths, st.sampled_from([1, 3, 10]), st.integers(0, 12), st.booleans(), seeds)
def test_barred_items_that_beat_the_results_are_counted(bits, k, most, masked, seed):
    rng = np.random.default_rng(seed)
    case = random_case(rng, 1500, bits, stored=False, groups=seed % 3)
    values = naive_estimates(case)
    allowed, barred = rng.random(1500) < (0.7 if masked else 1), rng.random(values.shape) < 0.2
    request = excluding(plain_request(case.queries), *np.nonzero(barred))
    mask, barred = mask_of(case, allowed) if masked else NO_MASK, barred | ~allowed
    ids = search(case, SearchParams(ALL, 0, 0, ALL), k, request, mask, max_barred=most)[1]
    for row, own, marks in zip(ids, values, barred, strict=True):
        best = np.argsort(-np.where(marks, -np.inf, own))[:k]
        gaps = own[marks] - own[best[-1]]
        if row[0] == UNLIKE:
            assert np.sum(gaps > -1e-3) > most
        else:
            assert np.sum(gaps > 1e-3) <= most
            found = np.argsort(case.items.ids)[row // 3]
            assert not marks[found].any() and np.allclose(own[found], own[best], atol=1e-3)


@given(ks, st.integers(0, 2), st.sampled_from([None, 0, 9]), seeds)
def test_a_search_that_counts_barred_items_returns_none(k, metric, lists, seed):
    rng = np.random.default_rng(seed)
    case = random_case(rng, 1500, 64, metric=metric, lists=lists, groups=seed % 3)
    values = naive_scores(metric, case.queries, case.vectors)
    allowed, barred = rng.random(1500) < 0.6, rng.random(values.shape) < 0.3
    request = excluding(plain_request(case.queries), *np.nonzero(barred))
    values[barred | ~allowed] = -np.inf
    params, mask = SearchParams(ALL, 0, 1e6, ALL, 40), mask_of(case, allowed)
    found = search(case, params, k, request, mask, max_barred=10**6)
    assert_best(case, found, values, k, -1 if metric == 2 else 1)


@given(st.sampled_from([1.0, 1.5]), st.sampled_from([ALL, 30.0, 3.0]), seeds)
def test_the_rule_stops_once_it_is_patient_and_little_is_left(patience, leftover, seed):
    case = random_case(np.random.default_rng(seed), 3000, 64, groups=3)
    stopping, values = (
        Stopping(patience, leftover, 1e6),
        naive_scores(0, case.queries, case.vectors),
    )
    units = project_queries(case.space, case.centres.projection, case.queries)[1][:, 1]
    spreads = np.sqrt(np.mean(products(case, case.errors)[:, :GAUGES] ** 2, axis=1))
    fills, _, greatest, typical = case.blocks.summary[:, : case.blocks.count]
    all_bases = products(case, case.centres.projection)[:, case.block_cells]
    for row, (bases, spread, unit) in enumerate(zip(all_bases, spreads, units, strict=True)):
        request, deviations = (
            part(plain_request(case.queries), row, row + 1),
            spread * np.sqrt(greatest * typical),
        )
        scores, _, counts = search(case, SearchParams(0, 0, 0, ALL), 5, request, stopping=stopping)
        order, visited = np.argsort(-bases - 2 * deviations), counts["blocks"]
        places = np.argsort(order)[case.slots // BLOCK]
        best = np.argsort(np.where(places < visited, -values[row], np.inf))[:5]
        np.testing.assert_allclose(scores[0], values[row, best], rtol=1e-4, atol=1e-3)
        rest = order[visited:]
        gaps = np.maximum(scores[0, -1] / unit - bases[rest], 0) / deviations[rest]
        assert BLOCK * fills[rest] @ 2 ** (-2.5 * gaps) <= 5 * leftover
        assert not len(rest) or visited >= patience * (places[best].max() + 1 + 6)


@given(seeds)
def test_queries_beyond_the_limits_of_likeness_are_screened_out(seed):
    case = random_case(np.random.default_rng(seed), 300, 300)
    gauged, params = products(case, case.likeness) / 32000, SearchParams(ALL, 0, 1)
    squares = np.sum((gauged - case.gauges.offsets)[:, 1:] ** 2, axis=1)
    like, ids = (
        (np.abs(gauged[:, 0]) <= 1) & (squares <= 45),
        search(case, params, 3, leeway=0)[1],
    )
    case.gauges.limits[-1] = -99  # no router has so little doubt
    assert (search(case, params, 3, leeway=0)[1][:, 0] == UNLIKE).all()
    assert (ids[~like, 0] == UNLIKE).all() and (ids[like] == search(case, params, 3)[1][like]).all()


@given(seeds)
def test_a_query_beyond_those_limits_passes_if_it_is_in_a_mode(seed):
    rng = np.random.default_rng(seed)
    case = random_case(rng, 300, 64)
    columns = pack_projection(rng.standard_normal((2 * PANEL, case.size)))
    offsets, limits = rng.uniform(1.5, 3, 2 * PANEL).astype("f4"), np.float32([1, -1, 0, 0, 0, 99])
    gauges = Gauges(columns, offsets, limits, case.errors)
    case.scanner = Scanner(case.quantizer, case.scanner.router, gauges, case.blocks, case.items)
    in_mode = (products(case, columns) / 32000 >= offsets)[:, PANEL:].any(axis=1)
    assert (
        (search(case, SearchParams(ALL, 0, 1), 3, leeway=0)[1][:, 0] != UNLIKE) == in_mode
    ).all()


@given(st.sampled_from([None, 0, 3]), seeds)
def test_a_query_that_reads_more_than_it_can_pay_for_is_left_out(lists, seed):
    case, prices = random_case(np.random.default_rng(seed), 300, 64, lists=lists), (0.5, 3.0, 2.0)
    run = partial(search, case, SearchParams(ALL, 0, 1, 0, 8), 3, plain_request(case.queries[:1]))
    _, ids, counts = run()
    spent = np.dot(prices, [counts[name] for name in COUNTS[2:]])
    assert (run(prices=tuple(price / (spent + 0.1) for price in prices))[1] == ids).all()
    assert run(prices=tuple(price / (spent - 0.1) for price in prices))[1][0, 0] == UNLIKE


@given(st.integers(0, 2), st.sampled_from([1, 10]), st.sampled_from([1, 3, DEGREE]), seeds)
def test_a_wide_walk_finds_the_best_that_can_be_reached_from_the_first_block(
    metric, k, lists, seed
):
    rng = np.random.default_rng(seed)
    case = random_case(rng, 1500, 64, metric=metric, lists=lists)
    values = naive_scores(metric, case.queries, case.vectors)
    barred = rng.random(values.shape) < 0.1
    request = excluding(plain_request(case.queries), *np.nonzero(barred))
    bases = products(case, case.centres.projection)[:, case.block_cells]
    first = naive_priorities(case, case.terms, bases).argmax(axis=1)[:, None]
    for row, reached, closed in zip(values, case.slots // BLOCK == first, barred, strict=True):
        reached &= ~closed
        while (
            fresh := np.setdiff1d(case.neighbours[reached], np.flatnonzero(reached | closed))
        ).size:
            reached[fresh] = True
        row[~reached] = -np.inf
    found = search(case, SearchParams(-ALL, -ALL, 1e6, 0, 1500), k, request)
    assert_best(case, found, values, k, -1 if metric == 2 else 1)
    assert found[2]["sketches"] == found[2]["lists"] == np.isfinite(values).sum()


@given(st.integers(0, 2), st.sampled_from([1, 10]), st.floats(0, 0.3), seeds)
def test_a_walk_follows_the_lists_of_the_items_in_reach_and_no_others(metric, k, reach, seed):
    """Every item is shortlisted, and the `deviations` take the slack off its sketch again."""
    case = random_case(np.random.default_rng(seed), 200, 64, metric=metric, lists=9)
    values, bare = naive_scores(metric, case.queries, case.vectors), Stopping(deviations=-2005)
    lengths = query_lengths(case.space, case.queries)
    perfect = 0.0 if metric == 2 else 1.5 * float(np.max(values.max(axis=1) / lengths))
    params = SearchParams(ALL, 0, 1000, ALL, 200, reach, perfect)
    for row, (own, length) in enumerate(zip(values, lengths, strict=True)):
        request, kth = part(plain_request(case.queries), row, row + 1), np.sort(own)[-k]
        lists = search(case, params, k, request, stopping=bare)[2]["lists"]
        least, rounding = kth - reach * (perfect * length - kth), 0.02 * np.ptp(own)
        assert np.sum(own > least + rounding) <= lists <= np.sum(own >= least - rounding)


@pytest.mark.parametrize("lists", [None, 0, 20])
def test_more_ties_than_a_shortlist_holds_go_to_the_smaller_ids(lists):
    case = random_case(np.random.default_rng(0), 3000, 256, copies=True, lists=lists)
    assert (search(case, SearchParams(ALL, 0, 1e3, 0, 500), 5)[1] == [0, 3, 6, 9, 12]).all()


def test_a_query_among_copies_reranks_only_what_its_threshold_is_worth():
    case = random_case(np.random.default_rng(0), 30000, 64, copies=True, lists=20)
    request = plain_request(case.queries[:1])

    def blocks_read(threshold, beam):
        return search(case, SearchParams(threshold, ALL, 1e3, 0, beam), 5, request)[2]["blocks"]

    assert blocks_read(8, 0) == blocks_read(ALL, 8) == case.blocks.count
    for threshold in (8, 11):
        worth = 5 * 2 ** (threshold - 1)
        assert worth < BLOCK * blocks_read(threshold, 8) < worth + 3000


@given(lengths, ks, st.floats(0, 8), st.floats(0, 2), st.sampled_from([None, 9]), seeds)
def test_a_query_gets_the_same_results_in_any_batch(bits, k, threshold, slack, lists, seed):
    case = random_case(np.random.default_rng(seed), 1500, bits, lists=lists, groups=seed % 3)
    request, params = plain_request(case.queries), SearchParams(threshold, 1, slack, threshold, 7)
    scores, ids, _ = search(case, params, k)
    for row, query in enumerate(case.queries):
        for alone in (
            search(case, params, k, part(request, row, row + 1)),
            case.scanner.lone(k, Method(params))(query, SimpleNamespace(mask=NO_MASK)),
        ):
            assert (alone[0] == scores[row]).all() and (alone[1] == ids[row]).all()
