import numpy as np

from alsh.support.products import product, products_by
from alsh.support.threads import map_spans


def test_large_products_are_delegated_on_every_thread_of_a_block():
    large, small = np.ones((256, 256), np.float32), np.ones((2, 2), np.float32)

    def corners(*_):
        return product(large, large)[0, 0], product(small, small)[0, 0]

    with products_by(lambda left, right: -(left @ right)):
        assert set(map_spans(corners, 64, 1, 4)) == {(-256, 2)}
    assert set(map_spans(corners, 64, 1, 4)) == {(256, 2)}
