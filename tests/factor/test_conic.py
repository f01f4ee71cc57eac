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
