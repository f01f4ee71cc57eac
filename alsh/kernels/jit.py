"""The compile policy: how kernels are built, and how their machine code is cached.

numba's own cache misses an edit to a callee in another file, ignores changed flags, raises at
import when no directory is writable, and raises on a damaged file. The one here does none of that.
"""

import hashlib
import logging
import os
import pickle
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, config, serialize

_IMPORT = re.compile(rb"^from alsh\.kernels\.([\w.]+) import", re.MULTILINE)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile, on first use, a function that Python calls. It is cached and releases the GIL.

    Kernel modules import each other as `from alsh.kernels.folder.module import name`, which is the
    form that the cache follows to find a kernel's sources.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy", _nrt=True)(function)
    if not config.DISABLE_JIT:
        dispatcher._cache = _Cache(function)
    return dispatcher


def specialized(dispatcher: Any, *arguments: Any) -> Callable[..., Any]:
    """A kernel's code for arguments of exactly these types, which it then does not check.

    Finding the types of some dozen arrays can take longer than a short kernel runs.
    """
    return dispatcher.compile(tuple(map(numba.typeof, arguments)))


def step(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a piece of a kernel. It is inlined, counts no references and cannot allocate.

    A step must not return an array to a kernel, alone or in a tuple. The kernel would release a
    reference that the step never took, and so corrupt the heap.
    """
    return _piece(function, True)


def stage(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a long step, of which one copy serves every call."""
    return _piece(function, False)


def _piece(function: Callable[..., Any], inlined: bool) -> Callable[..., Any]:
    return numba.njit(
        error_model="numpy",
        forceinline=inlined,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
        _nrt=False,
    )(function)


@cache
def _source_digest(path: Path) -> str:
    """A digest of a module and of every kernel module that it imports, this one included."""
    source = path.read_bytes()
    names = (name.decode().replace(".", "/") for name in _IMPORT.findall(source))
    imported = [Path(__file__).parent / f"{name}.py" for name in names]
    return _digest(source + "".join(map(_source_digest, imported)).encode())


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


@cache
def _announce() -> None:
    logging.getLogger("alsh").warning("alsh: compiling kernels for this machine (first use only)")


class _Cache(caching.NullCache):
    """One checksummed file for each compiled signature. Any failure means compiling again."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._source = Path(function.__code__.co_filename)
        self._name = f"{self._source.stem}.{function.__name__}"

    @cached_property
    def _impl(self) -> Any:
        return caching.CompileResultCacheImpl(self._function)

    def _path(self, signature: Any, codegen: Any) -> Path:
        target = (signature, codegen.magic_tuple(), numba.__version__, config.BOUNDSCHECK)
        name = _digest(repr((target, self._impl.filename_base, config.OPT)).encode())
        folder = Path(self._impl.locator.get_cache_path())
        return folder / f"{self._name}.{_source_digest(self._source)}.{name}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        with suppress(Exception):
            data = self._path(signature, context.codegen()).read_bytes()
            if data[:16].decode() == _digest(data[16:]):
                return self._impl.rebuild(context, pickle.loads(data[16:]))
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, RuntimeError):  # RuntimeError: no directory is writable
            if not self._impl.check_cachable(compiled):
                return
            path = self._path(signature, compiled.codegen)
            for other in path.parent.glob(f"{self._name}.*.kernel"):
                if _source_digest(self._source) not in other.name:
                    other.unlink(missing_ok=True)
            data = serialize.dumps(self._impl.reduce(compiled))
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            try:
                draft.write_bytes(_digest(data).encode() + data)
                os.replace(draft, path)
            finally:
                draft.unlink(missing_ok=True)
