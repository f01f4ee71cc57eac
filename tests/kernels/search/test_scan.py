"""The whole scan against a naive twin, on random codes."""

from types import SimpleNamespace

import numpy as np
from hypothesis import example, given
from hypothesis import strategies as st

from alsh.index.data.blocks import Blocks, Encoded, arrange
from alsh.index.model.projection import pack_projection
from alsh.index.search.requests import excluding, part, plain_request
from alsh.kernels.common.counters import BLOCK
from alsh.kernels.common.projection import Space, project_queries
from alsh.kernels.search.routing import Routes
from alsh.kernels.search.scan import search_blocks
from alsh.kernels.search.workspace import Admission, Layout, SearchParams
from alsh.support.checks import readonly
from tests.kernels.naive import as_items, naive_products, naive_scores

counts = st.sampled_from([1, 17, 255, 256, 257, 1500])
lengths = st.sampled_from([1, 7, 33, 64, 255, 256, 300, 1030])
ks = st.sampled_from([1, 3, 10, 70, 300])
seeds = st.integers(0, 2**32)
ALL = 1e9


def random_case(rng, count, bits, *, metric=0, stored=True, copies=False):
    dimensions, cells = rng.choice([1, 5, 16, 37]), rng.integers(1, 20)
    size = dimensions + (metric == 2)
    vectors = rng.standard_normal((count, dimensions), np.float32)
    signs, scales = rng.random((count, bits)) < 0.5, rng.uniform(0.5, 2, count) / bits**0.5
    chosen = rng.integers(cells, size=count)
    if copies:
        vectors[:], signs[:], scales[:], chosen[:] = vectors[0], signs[0], 1, 0
    slots, block_cells = arrange(chosen, scales)
    codes = np.packbits(signs, axis=1)
    blocks = Blocks.filled(
        bits, np.arange(count), slots, block_cells, Encoded(chosen, codes, scales)
    )
    terms = rng.uniform(0, 2, (3, len(blocks.cells))).astype(np.float32)
    fills, least, greatest, _ = blocks.summary
    layout = Layout(
        Space(metric, np.zeros(size), np.ones(size)),
        pack_projection(rng.standard_normal((bits, size))),
        Routes(
            pack_projection(rng.standard_normal((cells, size))),
            blocks.cells,
            least,
            greatest,
            *terms,
        ),
        blocks.codes,
        as_items(metric, vectors[: count * stored], rng.permutation(count) * 3),
    )
    queries = readonly(rng.standard_normal((rng.integers(1, 7), dimensions), np.float32))
    everything = Admission(fills, np.empty(0, np.int64))
    scales = blocks.scales(slice(None)).ravel()[slots]
    return SimpleNamespace(**locals())


def search(layout, admission, params, request, k):
    """The kernel's results, from a workspace that is full of rubbish and no larger than it asks."""
    scores, ids = (np.empty((len(request.queries), k), dtype) for dtype in ("f4", "i8"))
    arguments = layout, admission, params, request, scores, ids
    size = search_blocks(*arguments, np.empty(0, np.uint8))[0]
    memory = np.full(size + 4096, 0xFF, np.uint8)
    lacking, *read = search_blocks(*arguments, memory[:size])
    assert not lacking and (memory[size:] == 0xFF).all()
    return scores, ids, *read


def naive_estimates(case):
    """Each query's estimate of each item, and its priority for each block."""
    routes, bits = case.layout.routes, case.bits
    products, units = project_queries(case.layout.space, case.layout.projection, case.queries)
    each_centres = project_queries(case.layout.space, routes.centres, case.queries)[0].astype(float)
    estimates, priorities = [], []
    for row, centres, (shift, factor) in zip(
        products.astype(float), each_centres, units, strict=True
    ):
        length = np.linalg.norm(row[:bits])
        residuals = case.scales * naive_products(row[:bits], case.signs)
        estimates.append(shift + factor * (centres[case.chosen] + residuals))
        bases = centres[routes.cells] / length
        priorities.append(routes.slopes * bases + routes.pulls * bases.max() + routes.biases)
    return np.array(estimates), np.where(case.fills > 0, priorities, -np.inf)


def assert_best(case, found, values, k, sign=1):
    """`found` has the best k of `values`, in which -inf marks what may not be returned."""
    scores, ids = sign * found[0], found[1]
    expected = np.full(scores.shape, -np.inf)
    expected[:, : case.count] = -np.sort(-values)[:, :k]
    np.testing.assert_allclose(scores, expected, rtol=1e-4, atol=1e-4)
    assert ((ids == -1) == np.isinf(expected)).all()
    rows = np.argsort(case.layout.items.ids)[ids // 3]
    own = np.take_along_axis(values, rows, axis=1)
    np.testing.assert_allclose(own[ids >= 0], scores[ids >= 0], rtol=1e-4, atol=1e-4)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in ids)


@given(counts, lengths, ks, st.booleans(), seeds)
@example(600, 4096, 10, False, 0)
def test_without_vectors_the_best_estimates_are_returned(count, bits, k, by_bound, seed):
    case = random_case(np.random.default_rng(seed), count, bits, stored=False)
    params = SearchParams(0.0, ALL, 0.0) if by_bound else SearchParams(ALL, 0.0, 0.0)
    found = search(case.layout, case.everything, params, plain_request(case.queries), k)
    assert_best(case, found, naive_estimates(case)[0], k)
    assert found[2:] == (len(case.queries) * case.blocks.count, 0)


@given(lengths, seeds)
def test_the_least_effort_visits_the_block_of_the_highest_priority(bits, seed):
    case = random_case(np.random.default_rng(seed), 1500, bits, stored=False)
    request, params = plain_request(case.queries), SearchParams(0.0, -ALL, 0.0)
    found = search(case.layout, case.everything, params, request, 1)
    estimates, priorities = naive_estimates(case)
    inside = case.slots // BLOCK == priorities.argmax(axis=1)[:, None]
    assert_best(case, found, np.where(inside, estimates, -np.inf), 1)
    assert found[2] == len(case.queries)


@given(counts, lengths, ks, st.integers(0, 2), st.booleans(), seeds)
def test_with_a_wide_margin_the_search_is_exact(count, bits, k, metric, filtered, seed):
    rng = np.random.default_rng(seed)
    case = random_case(rng, count, bits, metric=metric)
    values = naive_scores(metric, case.queries, case.vectors)
    request, admission = plain_request(case.queries), case.everything
    if filtered:
        allowed, barred = rng.random(count) < 0.5, rng.random(values.shape) < 0.3
        marks = np.zeros((len(case.fills), BLOCK), bool)
        marks.ravel()[case.slots[allowed]] = True
        plane = np.packbits(marks, bitorder="little").view(np.int64)
        admission = Admission(marks.mean(axis=1, dtype=np.float32), plane)
        numbers, rows = np.nonzero(barred)
        request = excluding(request._replace(floor=-0.7), numbers, case.slots[rows])
        values[barred | ~allowed | (values < -0.7)] = -np.inf
    found = search(case.layout, admission, SearchParams(ALL, 0.0, 1e6), request, k)
    assert_best(case, found, values, k, -1 if metric == 2 else 1)


def test_more_ties_than_a_shortlist_holds_go_to_the_smaller_ids():
    case = random_case(np.random.default_rng(0), 3000, 256, copies=True)
    request = plain_request(case.queries)
    ids = search(case.layout, case.everything, SearchParams(ALL, 0.0, 1e3), request, 5)[1]
    assert (ids == [0, 3, 6, 9, 12]).all()


@given(lengths, ks, st.floats(0, 8), st.floats(0, 2), seeds)
def test_a_query_gets_the_same_results_in_any_batch(bits, k, probe_threshold, rerank_slack, seed):
    case = random_case(np.random.default_rng(seed), 1500, bits)
    request, params = plain_request(case.queries), SearchParams(probe_threshold, 1.0, rerank_slack)
    scores, ids, _, _ = search(case.layout, case.everything, params, request, k)
    for row in range(len(ids)):
        alone = search(case.layout, case.everything, params, part(request, row, row + 1), k)
        assert (alone[0] == scores[row]).all() and (alone[1] == ids[row]).all()
