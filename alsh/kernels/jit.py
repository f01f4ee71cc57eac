"""The compile policy: how kernels are built, and how their machine code is cached.

numba's own cache misses an edit to a callee in another file, ignores changed flags and folders that
it cannot write to, and raises on a damaged file. The one here does none of that. It relies on
numba's private names, and gives way to numba's own if those change.
"""

import gc
import hashlib
import inspect
import logging
import os
import pickle
import re
import sys
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_origin

import numba
import numpy as np
from numba.core import compiler, config, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.untyped_passes import IRProcessing

from alsh.kernels.boxing import BoxingContext
from alsh.kernels.extremes import InlineExtremes
from alsh.kernels.linking import KernelLibrary, PieceContext, PieceLibrary
from alsh.kernels.reporting import reported
from alsh.support.lazy import cached_property
from alsh.support.locks import hold_across_forks

_IMPORT = re.compile(rb"^from alsh\.kernels\.([\w.]+) import", re.MULTILINE)
_dtype = cache(np.dtype)
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}
# numba's passes for what no kernel has: with, closures, exceptions, `literally`, array expressions.
_NEEDLESS_PASSES = (
    "WithLifting",
    "InlineClosureLikes",
    "RewriteDynamicRaises",
    "MakeFunctionToJitFunction",
    "InlineInlinables",
    "FindLiterallyCalls",
    "LiteralUnroll",
    "LiteralPropagationSubPipelinePass",
    "NopythonRewrites",
)

hold_across_forks(global_compiler_lock)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile, on first use, a function that Python calls. It is cached and releases the GIL.

    Kernel modules import each other as `from alsh.kernels.folder.module import name`, which is the
    form that the cache follows to find a kernel's sources.
    """
    dispatcher = _jit(function, nogil=True, _nrt=True, pipeline_class=_Compiler)
    if _Cache.fits(dispatcher):
        dispatcher._cache = _Cache(function)
    else:
        with suppress(RuntimeError):  # no folder is writable
            dispatcher = _jit(function, nogil=True, _nrt=True, pipeline_class=_Compiler, cache=True)
    return dispatcher


class PointerKernel:
    """A `kernel` whose annotations give the type of every argument, with arrays as pointers.

    It has one signature, whatever the arrays' shapes and flags, and is quick to compile.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.dispatcher: Any = kernel(function)
        self._types = tuple(map(declared_type, _annotations(function)))

    @cached_property
    def unchecked(self) -> Callable[..., Any]:
        """The machine code, for a caller whose call is so short that the checks would show."""
        return self.dispatcher.compile(self._types)

    def __call__(self, *arguments: Any) -> Any:
        for value, kind in zip(arguments, self._types, strict=True):
            assert is_of_type(value, kind), (value, kind)
        return self.unchecked(*arguments)


pointer_kernel = PointerKernel


def make_ready(*kernels: PointerKernel) -> None:
    """Load these kernels or compile them, so that no later call has to."""
    for one in kernels:
        one.unchecked  # noqa: B018


def is_of_type(value: Any, kind: Any) -> bool:
    """Whether a kernel may take an array or a struct as this type. Numbers it converts."""
    if isinstance(kind, types.CPointer):
        return value.dtype == _dtype(kind.dtype.name) and value.flags.c_contiguous
    return isinstance(kind, types.Number | types.Boolean) or value._numba_type_ is kind


def declared_type(annotation: Any) -> Any:
    """The numba type that an annotation stands for, or None."""
    if get_origin(annotation) is Annotated:
        return annotation.__metadata__[0]
    return _SCALARS.get(annotation) or getattr(annotation, "_numba_type_", None)


def _annotations(function: Callable[..., Any]) -> list[Any]:
    return [one.annotation for one in inspect.signature(function).parameters.values()]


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
    """Arguments take the types of their annotations, so that a piece is compiled only once."""
    options = {"no_cpython_wrapper": True, "_nrt": False, "pipeline_class": _PieceCompiler}
    dispatcher = _jit(function, forceinline=inlined, **options)
    typed, annotations = dispatcher.get_call_template, _annotations(function)

    def get_call_template(arguments: Any, keywords: Any) -> Any:
        return typed(tuple(map(_taken_as, arguments, annotations)), keywords)

    dispatcher.get_call_template = get_call_template
    return dispatcher


def _taken_as(given: Any, annotation: Any) -> Any:
    if get_origin(annotation) is Annotated:
        return declared_type(annotation)
    if annotation is int and isinstance(given, types.Integer) and given != types.uint64:
        return types.int64
    return types.unliteral(given) if annotation in _SCALARS else given


def _jit(function: Callable[..., Any], **options: Any) -> Any:
    with _jit_enabled():
        return numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)


@contextmanager
def _jit_enabled() -> Iterator[None]:
    """Kernels hold LLVM code and cannot run as Python, so NUMBA_DISABLE_JIT is not for them."""
    if not config.DISABLE_JIT:
        yield
        return
    with global_compiler_lock:
        disabled, config.DISABLE_JIT = config.DISABLE_JIT, 0
        try:
            yield
        finally:
            config.DISABLE_JIT = disabled


@contextmanager
def _no_collection() -> Iterator[None]:
    """The compiler makes millions of objects, which the collector would pass over many times."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class _Compiler(compiler.Compiler):
    context: type = BoxingContext
    library: type = KernelLibrary

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        state = self.state
        state.targetctx.__class__ = self.context  # each compilation has its own copy
        state.library = self.library(state.targetctx.codegen(), function.__qualname__)
        state.library.enable_object_caching()
        with _jit_enabled(), _no_collection(), reported(function):
            return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [
            one for one in pipeline.passes if one[0].__name__ not in _NEEDLESS_PASSES
        ]
        pipeline.add_pass_after(InlineExtremes, IRProcessing)
        pipeline.finalize()
        return [pipeline]


class _PieceCompiler(_Compiler):
    context, library = PieceContext, PieceLibrary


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


class _Cache:
    """One checksummed file for each compiled signature. Any failure means compiling again.

    Files are read from any of numba's usual folders, and written to the first that allows it.
    """

    cache_path = None  # numba asks for it, for its statistics

    def __init__(self, function: Callable[..., Any]) -> None:
        self._source = Path(function.__code__.co_filename)
        self._name = f"{self._source.stem}.{function.__name__}"

    @staticmethod
    def fits(dispatcher: Any) -> bool:
        """Whether numba's private names are still as this class uses them."""
        try:
            from numba.core.runtime import rtsys
            from numba.core.serialize import dumps  # noqa: F401
            from numba.misc.appdirs import user_cache_dir  # noqa: F401

            own, result = dispatcher._cache, compiler.CompileResult
            methods = own.load_overload, own.save_overload, result._reduce
            counts = [len(inspect.signature(method).parameters) for method in methods]
            return counts == [2, 2, 1] and callable(result._rebuild) and callable(rtsys.initialize)
        except (ImportError, AttributeError):
            return False

    def _paths(self, signature: Any, codegen: Any) -> list[Path]:
        from numba.misc.appdirs import user_cache_dir

        versions = numba.__version__, sys.implementation.cache_tag, getattr(sys, "abiflags", "")
        target = signature, codegen.magic_tuple(), versions, config.BOUNDSCHECK, config.OPT
        name = f"{self._name}.{_source_digest(self._source)}.{_digest(repr(target).encode())}"
        own = f"alsh-{_digest(bytes(self._source.parent))}"
        folders = [Path(config.CACHE_DIR, own)] if config.CACHE_DIR else []
        folders += [self._source.parent / "__pycache__", Path(user_cache_dir("numba", False), own)]
        return [folder / f"{name}.kernel" for folder in folders]

    def flush(self) -> None:
        """numba calls this to recompile. A file's name says what it is for, so none is stale."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        from numba.core.runtime import rtsys

        rtsys.initialize(context)  # machine code needs this, and none of the compiler's tables
        with suppress(Exception):
            for path in self._paths(signature, context.codegen()):
                with suppress(OSError):
                    data = path.read_bytes()
                    if data[:16] == _digest(data[16:]).encode():
                        return compiler.CompileResult._rebuild(context, *pickle.loads(data[16:]))
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        from numba.core.serialize import dumps

        with suppress(Exception):
            if compiled.library.has_dynamic_globals:  # addresses that only this process has
                return
            data = dumps(compiled._reduce())
            for path in self._paths(signature, compiled.codegen):
                with suppress(OSError):
                    return self._write(path, _digest(data).encode() + data)

    def _write(self, path: Path, data: bytes) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        for other in path.parent.glob(f"{self._name}.*.kernel"):
            if _source_digest(self._source) not in other.name:
                other.unlink(missing_ok=True)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        try:
            draft.write_bytes(data)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
