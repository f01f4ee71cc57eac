import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.similarity.stopping import Trace, allowed_calls


@given(st.integers(0, 999), st.integers(1, 8), st.floats(0, 12), st.sampled_from([5, 1000]))
def test_a_trace_tells_what_a_search_of_any_patience_does(seed, k, patience, values):
    met, spent = np.random.default_rng(seed).integers(values, size=60).astype(float), 0
    while spent < (limit := allowed_calls(patience, k, met[:spent])) and spent < len(met):
        spent = limit
    trace = Trace(met, 8)
    hits = min(k, (met[:spent] >= np.sort(met)[-k]).sum())
    assert (trace.patience_for_hits(k) <= patience).sum() == hits
    assert min(trace.calls(k, patience), 60) == min(spent, 60)
