from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

from alsh.support.lazy import cached_property


def test_two_instances_compute_side_by_side_and_once_each():
    both = Barrier(2, timeout=30)

    class Slow:
        @cached_property
        def turn(self):
            return both.wait()

    pair = Slow(), Slow()
    with ThreadPoolExecutor(2) as pool:
        turns = list(pool.map(lambda one: one.turn, pair))
    assert sorted(turns) == [0, 1] and [one.turn for one in pair] == turns
