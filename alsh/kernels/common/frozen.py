"""Values that cross into a kernel as one address.

numba unpacks each array of an argument on every call, which for the two dozen of an index takes
longer than a quick search. A frozen value is unpacked once. numba also copies every word of a
tuple to each stage that it is passed to, so stages share frozen named tuples, and read only the
fields that they use.
"""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.cgutils import alloca_once_value, gep_inbounds
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)

from alsh.kernels.jit import kernel, specialized
from alsh.support.checks import Array


class FrozenType(types.Type):
    """The numba type of the address of a value of type `inner`."""

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        super().__init__(f"Frozen({inner})")


register_model(FrozenType)(models.OpaqueModel)


@unbox(FrozenType)
def _from_integer(kind: FrozenType, address: Any, context: Any) -> Any:
    return NativeValue(context.pyapi.long_as_voidptr(address))


@intrinsic
def thaw(typing: Any, frozen: Any) -> Any:
    """The value. Its arrays hold no references, so only a `step` or a `stage` may call this."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = context.get_value_type(frozen.inner)
        return builder.load(builder.bitcast(values[0], kind.as_pointer()))

    return frozen.inner(frozen), emit


@infer_getattr
class _Fields(AttributeTemplate):
    key = FrozenType

    def generic_resolve(self, frozen: FrozenType, name: str) -> Any:
        return dict(zip(frozen.inner.fields, frozen.inner.types, strict=True)).get(name)


@lower_getattr_generic(FrozenType)
def _field(context: Any, builder: Any, frozen: FrozenType, address: Any, name: str) -> Any:
    """One field of a frozen named tuple, on the same terms as `thaw`."""
    whole = builder.bitcast(address, context.get_value_type(frozen.inner).as_pointer())
    return builder.load(gep_inbounds(builder, whole, 0, frozen.inner.fields.index(name)))


@intrinsic
def freeze_here(typing: Any, value: Any) -> Any:
    """A frozen copy on the caller's stack, which lasts until the caller returns."""
    frozen = FrozenType(value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(
            alloca_once_value(builder, values[0]), context.get_value_type(frozen)
        )

    return frozen(value), emit


@intrinsic
def _store(typing: Any, buffer: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        assert context.get_abi_sizeof(values[1].type) <= 8 * _WORDS
        data = context.make_array(buffer)(context, builder, values[0]).data
        builder.store(values[1], builder.bitcast(data, values[1].type.as_pointer()))
        return builder.ptrtoint(data, context.get_value_type(types.intp))

    return types.intp(buffer, value), emit


_WORDS = 512  # of a buffer; an array takes seven or more


@kernel
def _freeze(buffer: Array, value: Any) -> int:
    return _store(buffer, value)


class Frozen:
    """Keeps a value alive while `address` is handed to kernels compiled for its type."""

    __slots__ = ("_buffer", "_value", "address")

    def __init__(self, buffer: Array, value: Any, address: int) -> None:
        self._buffer, self._value, self.address = buffer, value, address


class Freezer:
    """Freezes values whose types are exactly those of `example`. It does not check them."""

    def __init__(self, example: Any) -> None:
        self.type = FrozenType(numba.typeof(example))
        self._freeze = specialized(_freeze, np.empty(_WORDS, np.int64), example)

    def __call__(self, value: Any) -> Frozen:
        buffer = np.empty(_WORDS, np.int64)
        return Frozen(buffer, value, self._freeze(buffer, value))

    @property
    def _numba_type_(self) -> FrozenType:
        """Lets a freezer stand for its values among the arguments of `specialized`."""
        return self.type
