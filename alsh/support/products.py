"""The large matrix products of a build, which a GPU may take over."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from alsh.support.arrays import Matrix

Multiply = Callable[[Matrix, Matrix], Matrix]

MIN_DELEGATED = 1 << 24  # multiplications; a core does fewer in about the time of the transfers
_delegate: ContextVar[Multiply | None] = ContextVar("delegate", default=None)


def product(left: Matrix, right: Matrix) -> Matrix:
    """`left @ right`, with no more rounding than their type has."""
    multiply = _delegate.get()
    if multiply is None or left.size * right.shape[1] < MIN_DELEGATED:
        return left @ right
    return multiply(left, right)


@contextmanager
def products_by(multiply: Multiply | None) -> Iterator[None]:
    """Delegate the large products of this block, and of the threads that work for it."""
    token = _delegate.set(multiply)
    try:
        yield
    finally:
        _delegate.reset(token)
