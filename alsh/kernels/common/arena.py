"""Arrays cut from one buffer that the caller owns, so that a kernel need not allocate."""

from typing import Any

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
    kind = types.Array(dtype.dtype, len(shape), "C")
    result = types.Tuple([kind, types.intp])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = builder.gep(
            context.make_array(memory)(context, builder, values[0]).data, [values[1]]
        )
        array, size = _view(context, builder, kind, data, cgutils.unpack_tuple(builder, values[2]))
        end = builder.add(builder.add(values[1], size), size.type(_CACHE_LINE - 1))
        return context.make_tuple(
            builder, result, [array, builder.and_(end, size.type(-_CACHE_LINE))]
        )

    return result(memory, types.intp, types.UniTuple(types.intp, len(shape)), dtype), emit


@intrinsic
def as_rows(typing: Any, flat: Any, length: Any) -> Any:
    """`flat.reshape(-1, length)`, without the checks that need numba's runtime."""
    kind = flat.copy(ndim=2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(flat)(context, builder, values[0])
        shape = [builder.udiv(array.nitems, values[1]), values[1]]
        return _view(context, builder, kind, array.data, shape)[0]

    return kind(flat, types.intp), emit


def _view(context: Any, builder: Any, kind: Any, data: Any, shape: Any) -> tuple[Any, Any]:
    """A contiguous array at `data`, and its size in bytes."""
    item = context.get_data_type(kind.dtype)
    itemsize = size = context.get_constant(types.intp, context.get_abi_sizeof(item))
    strides: list[Any] = []
    for length in reversed(shape):
        strides.insert(0, size)
        size = builder.mul(size, length)
    array = context.make_array(kind)(context, builder)
    populate_array(array, builder.bitcast(data, item.as_pointer()), shape, strides, itemsize, None)
    return array._getvalue(), size
