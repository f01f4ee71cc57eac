import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.index.search.exact import Screen, plain_listing
from alsh.index.search.exclusions import Exclusions
from alsh.index.search.merging import no_results
from alsh.kernels.search.exact import offer_rows
from tests.kernels.naive import as_items, assert_best, metrics, naive_scores, seeds

sizes = st.integers(1, 70)


@given(metrics, sizes, sizes, st.integers(1, 20), st.booleans(), st.booleans(), seeds)
def test_offered_rows_are_ranked(metric, dimensions, count, k, screened, floored, seed):
    rng = np.random.default_rng(seed)
    vectors, queries = (rng.integers(-3, 4, (n, dimensions)).astype("f4") for n in (count, 3))
    labels, barred = rng.permutation(count), rng.random((3, count)) < 0.2
    items, own = as_items(metric, vectors, labels)[0], Exclusions.paired(*np.nonzero(barred), 3)
    values = naive_scores(metric, queries, vectors[np.argsort(labels)])
    floor, found = np.median(values) - 1e-4 if floored else -np.inf, no_results(metric, (3, k))
    # Two calls share their heaps, and a third merges into the rankings that those leave.
    parts = np.array_split(rng.permutation(count), 3)
    for rows, ends in zip(parts, [(True, False), (False, True), (True, True)], strict=True):
        listing = plain_listing(rows, floor)
        if screened:
            listing = Screen(metric, queries).listing(rows, vectors[rows], floor)
        assert offer_rows(items, listing, queries, 3, *own, k, *found, *ends)
    values[barred | (values < floor)] = -np.inf
    for scores, ids, expected in zip(*found, values, strict=True):
        assert_best(metric, (scores, ids), expected)
        if metric != 1:  # whole numbers, so ties are exact
            assert (ids[ids >= 0] == np.argsort(-expected, kind="stable")[: np.sum(ids >= 0)]).all()
    assert not offer_rows(items, listing, queries + 1e30, 3, *own, k, *found, True, True)
