"""The progress of a long compilation, by the pieces of the kernel that are done."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from alsh.support.progress import progress

_PIECES_SHARE = 0.65  # of the time. In the rest LLVM optimizes the whole, and reports nothing.

# For the kernel that is being compiled. numba's lock lets one thread compile at a time.
_listeners: list[Callable[[object], None]] = []


@contextmanager
def reported(function: Callable[..., Any]) -> Iterator[None]:
    """Compile a kernel in this block, or one of its pieces."""
    if _listeners:
        yield
        _listeners[0](function)
        return
    pieces, done = _pieces(function), set()
    with progress("compiling") as report:

        def count(piece: object) -> None:
            done.add(piece)
            report(function.__name__, _PIECES_SHARE * len(done & pieces) / max(len(pieces), 1))

        _listeners.append(count)
        try:
            yield
        finally:
            _listeners.clear()


def _pieces(kernel: Callable[..., Any]) -> set[object]:
    """Those that it calls, at any depth, and that no other kernel has had compiled."""
    found = [kernel]
    for caller in found:
        for name in caller.__code__.co_names:
            callee: Any = caller.__globals__.get(name)
            if getattr(callee, "overloads", None) == {} and callee.py_func not in found:
                found.append(callee.py_func)
    return set(found[1:])
