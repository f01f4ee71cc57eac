import numpy as np
import pytest

from alsh.support import checks


def test_a_matrix_is_a_read_only_view_of_the_callers():
    given = np.ones((2, 3), np.float32)
    matrix = checks.as_matrix(given, "x")
    assert np.shares_memory(matrix, given) and given.flags.writeable and not matrix.flags.writeable


def test_a_bad_value_is_located_beyond_the_first_piece():
    matrix = np.zeros((1500, 1000), np.float16)
    matrix[1400, 7] = np.inf
    with pytest.raises(ValueError, match="x has inf in row 1400, column 7"):
        checks.as_matrix(matrix, "x")


@pytest.mark.parametrize(
    ("value", "ids"),
    [(5, [5]), ([], []), ({3}, [3]), (range(2), [0, 1]), (np.uint64([2**63 - 1]), [2**63 - 1])],
)
def test_ids_come_in_many_forms(value, ids):
    np.testing.assert_array_equal(checks.as_ids(value, "ids"), np.int64(ids), strict=True)


@pytest.mark.parametrize(
    ("error", "message", "call"),
    [
        (ValueError, "x has 9223372036854775808 in row 0", lambda: checks.as_ids([2**63], "x")),
        (ValueError, "x has 1844", lambda: checks.as_ids([2**64 - 1], "x", least=-1)),
        (TypeError, r"x has 1.18059e.21 in row 0.*2\*\*63", lambda: checks.as_ids([2**70], "x")),
        (TypeError, "x is a set", lambda: checks.as_ids({1, 2}, "x", count=2)),
        (TypeError, "x has dtype <U1", lambda: checks.as_matrix([["1"]], "x")),
        (ValueError, "x is empty", lambda: checks.as_matrix(np.ones((0, 2)), "x")),
        (TypeError, "x is True; expected an integer", lambda: checks.as_integer(True, "x")),
        (TypeError, "x is True; expected a number", lambda: checks.as_fraction(True, "x")),
        (ValueError, r"x is \['a'\]", lambda: checks.as_choice(["a"], "x", ("a", None))),
        (ImportError, "needs absent.*'plot' extra", lambda: checks.optional("absent.x", "plot")),
    ],
)
def test_refusals(error, message, call):
    with pytest.raises(error, match=message):
        call()
