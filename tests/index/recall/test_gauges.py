import tracemalloc

import numpy as np
import pytest

import alsh
from alsh.index.model.gauges import _most_doubt


def test_the_doubt_is_measured_without_rating_all_queries_at_once():
    rng = np.random.default_rng(0)
    scanner = alsh.Index.build(rng.standard_normal((50_000, 8)))._state.scanner
    model = scanner.quantizer, scanner.router, scanner.blocks
    some = rng.standard_normal((1000, 8), np.float32)
    queries = np.tile(some, (20, 1))
    tracemalloc.start()
    try:
        doubt = _most_doubt(*model, queries)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < len(queries) * scanner.blocks.count
    assert doubt == pytest.approx(_most_doubt(*model, some), abs=0.01)
