import numpy as np
import pytest

from bench.vibe import Alsh
from tests.index.helpers import ITEMS, QUERIES, SAMPLE, goodness, recall_of, scanned


@pytest.mark.parametrize(("name", "metric"), [("euclidean", "l2"), ("angular", "cosine")])
def test_a_harness_gets_row_numbers_by_its_own_metric(name, metric):
    algorithm = Alsh(name)
    algorithm.fit(ITEMS[:30])
    expected = np.argsort(-goodness(ITEMS[:30], QUERIES[:1], metric))[0]
    np.testing.assert_array_equal(algorithm.query(QUERIES[0], 100), expected)


def test_the_query_argument_is_the_recall():
    algorithm, recalls = Alsh("ip"), []
    algorithm.fit_ood(ITEMS, SAMPLE, None)
    for recall in (0.7, 0.98):
        algorithm.set_query_arguments(recall)
        scanned(algorithm.batch_query, QUERIES, 10)
        found = algorithm.get_batch_results()
        np.testing.assert_array_equal(scanned(algorithm.query, QUERIES[5], 10), found[5])
        recalls.append(recall_of(found, goodness(ITEMS, QUERIES)))
        assert str(recall) in str(algorithm)
    assert 0.7 <= recalls[0] < 0.98 <= recalls[1]


def test_another_metric_is_refused():
    with pytest.raises(ValueError, match="metric is 'hamming'"):
        Alsh("hamming")
