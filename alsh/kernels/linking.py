"""Optimize each kernel once, with all its pieces, and no piece by itself.

numba optimizes every function and makes machine code of it, and then does both again inside each
function above it. For a kernel of a hundred pieces that is most of the time that compiling takes.
"""

from typing import Any

from llvmlite import binding
from numba._dynfunc import make_function
from numba.core.codegen import JITCodeLibrary
from numba.core.cpu import CPUContext


class PieceLibrary(JITCodeLibrary):
    """The LLVM code of a function that only kernels call, with the libraries that it needs."""

    def finalize(self) -> None:
        self._finalized = True

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _get_module_for_linking(self) -> Any:
        return self._final_module


class KernelLibrary(JITCodeLibrary):
    """The code of a function that Python calls."""

    def finalize(self) -> None:
        needed, opened = self._linking_libraries, set()
        for library in needed:  # which grows on the way; numba links each once
            if isinstance(library, PieceLibrary) and library not in opened:
                opened.add(library)
                needed += library._linking_libraries
        self._own = {one.name for one in self._final_module.functions if not one.is_declaration}
        super().finalize()

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout
        # These passes drop reference counts, which would keep loops from being vectorized.
        if any(one.name == "NRT_incref" for one in module.functions):
            super()._optimize_functions(module)

    def _optimize_final_module(self) -> None:
        # A function that no one else can call is dropped once it is inlined.
        for function in self._final_module.functions:
            if not function.is_declaration and function.name not in self._own:
                function.linkage = binding.Linkage.internal
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class PieceContext(CPUContext):
    """numba's target for a piece, which has no machine code of its own."""

    def get_executable(self, library: Any, description: Any, environment: Any) -> Any:
        # numba keeps a compiled function under its entry point, even one that is never entered.
        return make_function(description.lookup_module(), "piece", "", 0, environment, (library,))
