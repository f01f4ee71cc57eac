"""Attributes that are computed when they are first read."""

import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

T = TypeVar("T")


class cached_property(functools.cached_property[T]):  # noqa: TID251
    """As in Python 3.12. That of 3.11 holds one lock for all instances while it computes, so a
    refit would stall other indexes, and a child that is forked meanwhile would wait for ever."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        super().__init__(compute)
        self.lock = nullcontext()
