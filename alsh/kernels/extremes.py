"""`min` and `max` of numbers, as instructions in place.

numba compiles a function of its own for each combination of types that they are called with.
"""

import operator
from collections.abc import Callable
from typing import Any

from numba.core import ir, types
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin


def _least(*numbers: float) -> None: ...
def _greatest(*numbers: float) -> None: ...


def _define(extreme: Callable[..., None], beats: Callable[[Any, Any], bool]) -> None:
    """As in Python, the first of equal or unordered numbers wins."""

    @infer_global(extreme)
    class Typing(AbstractTemplate):
        def generic(self, arguments: Any, keywords: Any) -> Any:
            kinds = [types.unliteral(one) for one in arguments]
            if len(kinds) < 2 or not all(isinstance(one, types.Number) for one in kinds):
                return None
            common = self.context.unify_types(*kinds)
            return common(*[common] * len(kinds))

    @lower_builtin(extreme, types.VarArg(types.Number))
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, best = signature.return_type, values[0]
        compare = context.get_function(beats, types.boolean(kind, kind))
        for value in values[1:]:
            best = builder.select(compare(builder, (value, best)), value, best)
        return best


_define(_least, operator.lt)
_define(_greatest, operator.gt)
_REPLACED = {"min": (min, _least), "max": (max, _greatest)}


@register_pass(mutates_CFG=False, analysis_only=False)
class InlineExtremes(FunctionPass):
    """Makes a function call these, where it names Python's."""

    _name = "alsh_inline_extremes"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        for block in state.func_ir.blocks.values():
            for value in (one.value for one in block.find_insts(ir.Assign)):
                if isinstance(value, ir.Global) and value.name in _REPLACED:
                    builtin, own = _REPLACED[value.name]
                    value.value = own if value.value is builtin else value.value
        return True
