"""No awkward table is misread: each is read rightly, or refused with an option that settles it."""

import os
import re

import pytest

from alsh.formats import read_vectors
from tests.formats.awkward import draw

TABLES = int(os.environ.get("ALSH_AWKWARD_TABLES", 1000))


def outcome(path, table):
    def is_right(**options):
        found = read_vectors(path, **options)
        ids = None if found.ids is None else found.ids.tolist()
        expected = table.values.tolist(), table.ids, table.labels
        return not table.faulty and (found.values.tolist(), ids, found.labels) == expected

    path.write_bytes(table.data)
    try:
        return "read" if is_right() else "misread"
    except ValueError as error:
        if table.faulty:
            return "faulty"
        if table.clear:
            return "refused, though clear"
        if not re.search("|".join(f"{name}=" for name in table.options), str(error)):
            return "no option named"
    return "settled" if is_right(**table.options) else "misread with options"


@pytest.mark.filterwarnings("ignore:.*(skipped|left out)")
def test_a_thousand_awkward_tables(tmp_path):
    outcomes = {seed: outcome(tmp_path / "table.csv", draw(seed)) for seed in range(TABLES)}
    assert not {s: one for s, one in outcomes.items() if one not in ("read", "settled", "faulty")}
    assert len(set(outcomes.values())) == 3
