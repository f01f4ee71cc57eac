import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.common.idmap import IdTable, change_rows, find_rows


@given(
    st.lists(st.integers(0, 99) | st.integers(0, 2**63 - 1), min_size=1, max_size=60, unique=True),
    st.integers(0, 2**32),
)
def test_a_table_acts_as_a_dict(labels, seed):
    rng, ids, model = np.random.default_rng(seed), np.array(labels), {}
    table = IdTable(len(ids) + 2, np.full(len(ids) + 2, -1, np.int32), ids)
    for _ in range(8):
        rows = np.flatnonzero(rng.random(len(ids)) < 0.5)
        known = np.isin(ids[rows], list(model))
        change_rows(table, rows[known], known.sum(), False)
        change_rows(table, rows[~known], np.sum(~known), True)
        model = {label: row for label, row in model.items() if row not in rows}
        model |= {labels[row]: row for row in rows[~known]}
        keys, found = rng.choice(ids, 2100), np.empty(2100, np.int64)  # more than probe together
        find_rows(table, keys, len(keys), found)
        assert found.tolist() == [model.get(key, -1) for key in keys.tolist()]
