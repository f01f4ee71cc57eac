import itertools

import numpy as np
import pandas
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from alsh.theory import dice, jaccard, overlap

FORMULAS = {
    jaccard: lambda a, b: len(a & b) / len(a | b),
    dice: lambda a, b: 2 * len(a & b) / (len(a) + len(b)),
    overlap: lambda a, b: len(a & b) / min(len(a), len(b)),
}


@pytest.mark.parametrize("similarity", FORMULAS)
@given(st.lists(st.lists(st.integers(0, 5)), min_size=1, max_size=5))
def test_every_form_of_input_gives_the_formula(similarity, lists):
    sets = [set(members) for members in lists]
    expected = [[FORMULAS[similarity](a, b) if a and b else a == b for b in sets] for a in sets]
    members = np.array([[thing in a for thing in range(6)] for a in sets])
    for form in (sets, lists, iter(lists), members, sparse.csr_matrix(3.5 * members)):
        np.testing.assert_allclose(similarity(form), np.array(expected, float))


@pytest.mark.parametrize(
    ("sets", "message"),
    [([], "empty"), (3, "sets is 3"), ([{1}, 2], "no set in row 1"), (np.eye(2), "boolean")],
)
def test_bad_input(sets, message):
    with pytest.raises((ValueError, TypeError), match=message):
        jaccard(sets)


def test_rows_of_memberships_are_not_taken_for_sets():
    class Frame:
        """Like a data frame, it yields the names of its columns."""

        ndim = 2

        def __iter__(self):
            return iter("abc")

        def __array__(self, dtype=None, copy=None):
            return np.array(rows)

    rows = [[True, False, True], [False, True, True]]
    for sets in (rows, Frame()):
        np.testing.assert_allclose(jaccard(sets), [[1, 1 / 3], [1 / 3, 1]])
    assert jaccard([[0], [1]]).tolist() == [[1, 0], [0, 1]]
    for sets, message in [
        ({"ann": {1, 2}, "bo": {2, 3}}, "is a mapping"),
        ("abc", "expected a sequence of sets"),
    ]:
        with pytest.raises(TypeError, match=message):
            jaccard(sets)


@pytest.mark.parametrize("similarity", [jaccard, dice, overlap])
def test_queries_against_items_are_a_corner_of_all_pairs(similarity):
    truths = np.random.default_rng(0).random((9, 6)) < 0.4
    truths[[0, 5]] = False
    expected, names = similarity(truths)[:4, 4:], list("abcdef")
    forms = [np.asarray, sparse.csr_matrix, lambda rows: [set(np.flatnonzero(row)) for row in rows]]
    for left, right in itertools.product(forms, forms):
        np.testing.assert_array_equal(similarity(left(truths[:4]), right(truths[4:])), expected)
    frame = pandas.DataFrame(truths, columns=names)
    words = [list(itertools.compress(names, row)) for row in truths[:4]]
    for queries in frame[:4], words:
        np.testing.assert_array_equal(similarity(queries, frame[4:][names[::-1]]), expected)
    assert similarity([[]], [[], ["a"]]).tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (np.ones((1, 3), bool), "items has 3 columns; expected 2"),
        ([{"a"}], "the member 'a', but the other is a matrix"),
        ([], "items is empty"),
        ([3], "items has no set in row 0"),
    ],
)
def test_items_that_do_not_match_the_queries_are_refused(items, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dice(np.ones((1, 2), bool), items)
