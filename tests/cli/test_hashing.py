from pathlib import Path

import numpy as np
import pytest

from tests.cli.running import refusal, rows

SIM = np.array([[1, 1], [1, -1]])


@pytest.fixture(autouse=True)
def matrix(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sim.csv").write_text(",x,y\na,1,1\nb,1,-1\n")
    Path("ratings.csv").write_text("user,item,rating\n1,2,3\n1,4,5\n")
    Path("gap.csv").write_text(",x,y\na,1,1\nb,,-1\n")


def estimate(found):
    """The matrix again, from nothing but what was printed."""
    codes = {
        side: [int(r["code"], 16) for r in found if r["side"] == side] for side in ("row", "column")
    }
    hamming = np.array([[(a ^ b).bit_count() for b in codes["column"]] for a in codes["row"]])
    alpha, theta, bits = (float(found[0][name]) for name in ("alpha", "theta", "bits"))
    return alpha * (1 - 2 * hamming / bits) - theta


def test_the_printed_codes_give_the_matrix_within_the_error_asked(capsys):
    found = rows(capsys, "hash", "sim.csv", "--error", 0.1)
    assert [row["label"] for row in found] == ["a", "b", "x", "y"]
    np.testing.assert_allclose(estimate(found), SIM, atol=0.1)
    assert found != rows(capsys, "hash", "sim.csv", "--error", 0.1, "--seed", 1)


@pytest.mark.parametrize(("options", "best"), [([], 1.5), (["--no-center"], 2)])
def test_the_bounds_hold_the_best_alpha(capsys, options, best):
    (found,) = rows(capsys, "hash", "sim.csv", "--no-codes", "--format", "jsonl", *options)
    assert found["alpha_lower"] <= best <= found["alpha_upper"] + 1e-9
    assert found["alpha_upper"] <= found["alpha"] and (found["theta"] == 0) == bool(options)


def test_a_mixture_meets_its_bounds(capsys):
    found = rows(capsys, "hash", "sim.csv", "--rounding", "mixture", "--error", 0.1)
    np.testing.assert_allclose(estimate(found), SIM, atol=0.1)
    figures = [float(found[0][name]) for name in ("alpha_lower", "alpha", "alpha_upper")]
    assert figures == pytest.approx([1.5] * 3, abs=1e-3)


def test_refined_codes_take_unknown_entries(capsys):
    found = rows(capsys, "hash", "gap.csv", "--refine", "--bits", 12)
    np.testing.assert_allclose(estimate(found).flat[[0, 1, 3]], [1, 1, -1], atol=0.1)
    assert found[0]["alpha_lower"] == ""


@pytest.fixture
def hashed(capsys):
    Path("films.csv").write_text(",x,y,z\na,5,3,1\nb,1,3,5\nc,4,3,2\nd,2,3,4\n")
    Path("new.csv").write_text(",z,y\neve,5,\nfay,1,3\n")
    return estimate(rows(capsys, "hash", "films.csv", "--refine", "--bits", 60, "-o", "codes"))


def test_a_hashed_matrix_is_searched_for_its_own_rows(capsys, hashed):
    found = rows(capsys, "search", "codes")
    assert [row["label"] for row in found] == list("xyzzyxxyzzyx")
    for row in found:
        assert float(row["score"]) == pytest.approx(hashed[int(row["query"]), int(row["id"])])


@pytest.mark.parametrize(
    ("options", "labels"),
    [
        ("-k 1", "zx"),
        ("--within 2.5", "zyxy"),
        ("-k 1 --exclude ids.txt", "yx"),
        ("-k 2 --allow ids.txt", "zz"),
        ("-k 1 --exclude pairs.csv", "zy"),
    ],
)
def test_a_hashed_matrix_is_searched_for_unseen_rows(capsys, hashed, options, labels):
    Path("ids.txt").write_text("2\n")
    Path("pairs.csv").write_text("query,id\n1,0\n")
    found = rows(capsys, "search", "codes", "new.csv", *options.split())
    assert "".join(row["label"] for row in found) == labels
    assert (found[0]["query_label"], found[-1]["query_label"]) == ("eve", "fay")


def test_queries_that_do_not_fit_are_refused(capsys, hashed):
    Path("other.csv").write_text(",x,w\neve,1,2\n")
    np.save("narrow.npy", np.ones((1, 2)))
    assert "has the column 'w'" in refusal(capsys, "search", "codes", "other.csv")
    assert "width 2; expected 3" in refusal(capsys, "search", "codes", "narrow.npy")
    assert "lists ratings" in refusal(capsys, "search", "codes", "ratings.csv")
    rows(capsys, "build", "narrow.npy", "-o", "index")
    assert "QUERIES is missing" in refusal(capsys, "search", "index")


def test_options_may_come_before_the_queries(capsys, hashed):
    assert len(rows(capsys, "search", "codes", "-k", 1, "new.csv")) == 2


def test_refined_codes_are_saved(capsys):
    found = rows(capsys, "hash", "sim.csv", "--refine", "--bits", 12, "-o", "codes")
    np.testing.assert_allclose(estimate(found), SIM, atol=0.1)
    (saved,) = rows(capsys, "info", "codes")
    assert (saved["kind"], saved["bits"], saved["alpha"]) == ("Embedding", "12", found[0]["alpha"])
    for command in ("hash", "cluster"):
        assert "a file that alsh saved; expected a matrix" in refusal(capsys, command, "codes")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("gap.csv", "no entry in row 'b', column 'x'"),
        ("ratings.csv", "lists ratings; expected a matrix"),
        ("sim.csv --bits 0", "--bits is 0"),
        ("sim.csv --error 0", "--error is 0.0"),
        ("sim.csv --error 1e-9", "bits; expected at most"),
        ("sim.csv --error inf", "--error is inf"),
        ("sim.csv --bits 99999999", "--bits is 99999999"),
        ("sim.csv --seed -1", "--seed is -1"),
        ("sim.csv --key a", "has no column 'a'"),
        ("sim.csv --refine --error 0.1", "takes no --error"),
        ("sim.csv --refine --rounding tight", "or --rounding"),
        ("sim.csv -o sim.csv", "is an input too"),
    ],
)
def test_bad_input_gets_one_line(capsys, arguments, message):
    assert message in refusal(capsys, "hash", *arguments.split())
