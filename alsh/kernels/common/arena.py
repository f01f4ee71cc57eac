"""Arrays cut from one buffer that the caller owns, so that a kernel need not allocate."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

_CACHE_LINE = 64


@intrinsic
def carve(typing: Any, memory: Any, start: Any, shape: Any, dtype: Any) -> Any:
    """An array at byte `start` of `memory`, and the start of the cache line after it.

    Nothing is read or written, so a kernel can lay out all its arrays and then see if they fit.
    The array holds no reference to `memory`.
    """
    element = dtype.dtype
    kind = types.Array(element, len(shape), "C")
    result = types.Tuple([kind, types.intp])
    sizes = types.UniTuple(types.intp, len(shape))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = ir.IntType(8 * context.get_abi_sizeof(context.get_value_type(types.intp)))
        item = context.get_data_type(element)
        lengths = cgutils.unpack_tuple(builder, values[2])
        strides: list[Any] = []
        itemsize = size = number(context.get_abi_sizeof(item))
        for length in reversed(lengths):
            strides.insert(0, size)
            size = builder.mul(size, length)
        first = context.make_array(memory)(context, builder, values[0]).data
        data = builder.bitcast(builder.gep(first, [values[1]]), item.as_pointer())
        array = context.make_array(kind)(context, builder)
        populate_array(array, data, lengths, strides, itemsize, None)
        end = builder.add(builder.add(values[1], size), number(_CACHE_LINE - 1))
        end = builder.and_(end, number(-_CACHE_LINE))
        return context.make_tuple(builder, result, [array._getvalue(), end])

    return result(memory, types.intp, sizes, dtype), emit
