import sys

import numpy as np
import pytest
import scs

import alsh
from tests.support.processes import hearing_ctrl_c as hearing_ctrl_c

SIM = np.random.default_rng(0).uniform(-1, 1, (41, 41))


@pytest.mark.parametrize(
    "solve",
    [
        lambda: alsh.factorize(SIM, solver="cvxpy"),
        lambda: alsh.Clustering(solver="cvxpy").fit(SIM + SIM.T),
    ],
)
def test_ctrl_c_during_scs_starts_no_other_solve(monkeypatch, solve):
    calls = []

    def interrupted(*_, **__):
        calls.append(1)
        return {"info": {"status_val": scs.SIGINT}}

    monkeypatch.setattr(scs, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        solve()
    assert len(calls) == 1


def test_without_cvxpy_the_ascent_proves_the_same_norm(monkeypatch):
    expected = alsh.factorize(SIM[:6, :6], solver="cvxpy").upper
    monkeypatch.setitem(sys.modules, "cvxpy", None)
    with pytest.warns(UserWarning, match="'cvxpy' extra"):
        assert alsh.factorize(SIM[:6, :6], solver="cvxpy").upper == pytest.approx(expected, 1e-3)
