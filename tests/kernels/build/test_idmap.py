import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from alsh.kernels.build.idmap import enter_rows, erase_rows, find_rows
from alsh.support.checks import readonly


@given(
    st.lists(st.integers(0, 99) | st.integers(0, 2**63 - 1), min_size=1, max_size=60, unique=True),
    st.integers(0, 2**32),
)
def test_a_directory_acts_as_a_dict(labels, seed):
    rng, ids = np.random.default_rng(seed), np.array(labels)
    directory, model = np.full(len(ids) + 2, -1, np.int32), {}
    for _ in range(8):
        rows = np.flatnonzero(rng.random(len(ids)) < 0.5)
        known = np.isin(ids[rows], list(model))
        erase_rows(directory, ids, rows[known])
        enter_rows(directory, ids, rows[~known])
        model = {label: row for label, row in model.items() if row not in rows}
        model |= {labels[row]: row for row in rows[~known]}
        found = find_rows(directory, ids, readonly(ids))
        assert list(found) == [model.get(label, -1) for label in labels]
