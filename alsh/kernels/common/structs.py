"""Records and arrays that cross into a kernel as one address.

numba unpacks each array of an argument on every call, which for the dozens of an index takes longer
than a quick search. It also copies every word of an array or a tuple to each function that is given
it, which makes compiling slow. A `Struct` is laid out once, and a kernel sees its arrays as bare
pointers: `values[i]` and `values[i:]` work, but they have no length and no negative index.
"""

import ctypes
import dataclasses
import operator
import struct
from typing import Annotated, Any, ClassVar, dataclass_transform

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_cast, lower_setattr_generic
from numba.core.typeconv import Conversion
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_global
from numba.extending import (
    NativeValue,
    infer_getattr,
    intrinsic,
    lower_builtin,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)
from numpy.typing import NDArray

from alsh.kernels.jit import declared_type, is_of_type

_WORD = 8  # bytes for each field
# An object's first field lies here: the address of a NumPy array's elements, or a class's one slot.
_FIRST = object.__basicsize__


class Pointer(types.CPointer):
    """The numba type of an array's address. A contiguous array may stand in for it."""

    def can_convert_from(self, context: Any, other: Any) -> Any:
        fits = isinstance(other, types.Array) and other.dtype == self.dtype and other.layout == "C"
        return Conversion.safe if fits else None


FloatPtr = Annotated[NDArray[Any], Pointer(types.float32)]
DoublePtr = Annotated[NDArray[Any], Pointer(types.float64)]
Int8Ptr = Annotated[NDArray[Any], Pointer(types.int8)]
Int16Ptr = Annotated[NDArray[Any], Pointer(types.int16)]
Int32Ptr = Annotated[NDArray[Any], Pointer(types.int32)]
Int64Ptr = Annotated[NDArray[Any], Pointer(types.int64)]
BytePtr = Annotated[NDArray[Any], Pointer(types.uint8)]
Uint16Ptr = Annotated[NDArray[Any], Pointer(types.uint16)]
Real = Annotated[float, types.float32]
real: Any = np.float32  # makes a `Real`

register_model(Pointer)(models.PointerModel)


@lower_cast(types.Array, Pointer)
def _from_array(context: Any, builder: Any, array: Any, pointer: Pointer, value: Any) -> Any:
    return context.make_array(array)(context, builder, value).data


@unbox(Pointer)
def _from_numpy(pointer: Pointer, array: Any, context: Any) -> Any:
    builder, kind = context.builder, context.context.get_value_type(pointer)
    return NativeValue(builder.load(cgutils.pointer_add(builder, array, _FIRST, kind.as_pointer())))


@infer_global(operator.getitem)
class _Slicing(AbstractTemplate):
    def generic(self, arguments: Any, keywords: Any) -> Any:
        fits = isinstance(arguments[0], Pointer) and isinstance(arguments[1], types.SliceType)
        return arguments[0](*arguments) if fits else None


@lower_builtin(operator.getitem, Pointer, types.SliceType)
def _from_start(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(values[0], [builder.extract_value(values[1], 0)])


@intrinsic(prefer_literal=True)
def on_stack(typing: Any, dtype: Any, count: Any) -> Any:
    """Room for `count` (a constant) elements, until the caller returns."""
    pointer, length = Pointer(dtype.instance_type), count.literal_value

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            room = builder.alloca(context.get_data_type(pointer.dtype), length)
        room.align = 64
        return room

    return pointer(dtype, count), emit


class StructType(types.Type):
    """The numba type of a struct's address. `fields` has the name and the type of each."""

    def __init__(self, name: str, fields: tuple[tuple[str, Any], ...]) -> None:
        self.fields = fields
        super().__init__(name)

    @property
    def key(self) -> Any:
        return self.name, self.fields


register_model(StructType)(models.OpaqueModel)


@dataclass_transform(eq_default=False)
class Struct:
    """A frozen dataclass of ints, bools, floats, `Real`s, pointers and other structs.

    A kernel may assign to a field, which Python then does not see.
    """

    __slots__ = ("_address",)
    _numba_type_: ClassVar[StructType]
    _format: ClassVar[struct.Struct]

    def __init_subclass__(cls) -> None:
        made: Any = dataclasses.dataclass(frozen=True, eq=False)(cls)
        fields = tuple((one.name, declared_type(one.type)) for one in dataclasses.fields(made))
        letters = {types.float32: "f4x", types.float64: "d", types.boolean: "?7x"}
        cls._numba_type_ = StructType(cls.__name__, fields)
        cls._format = struct.Struct("=" + "".join(letters.get(kind, "q") for _, kind in fields))

    def __post_init__(self) -> None:
        words = [_word(getattr(self, name), kind) for name, kind in self._numba_type_.fields]
        memory = ctypes.create_string_buffer(self._format.pack(*words))
        object.__setattr__(self, "_memory", memory)
        object.__setattr__(self, "_address", ctypes.addressof(memory))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, name) for name, _ in self._numba_type_.fields)


def _word(value: Any, kind: Any) -> Any:
    assert is_of_type(value, kind), (value, kind)
    if isinstance(kind, StructType):
        return value._address
    if isinstance(kind, Pointer):
        return ctypes.c_ssize_t.from_address(id(value) + _FIRST).value
    return value


@unbox(StructType)
def _from_struct(kind: StructType, value: Any, context: Any) -> Any:
    api, builder = context.pyapi, context.builder
    address = builder.load(cgutils.pointer_add(builder, value, _FIRST, api.pyobj.as_pointer()))
    return NativeValue(api.long_as_voidptr(address))


@infer_getattr
class _Fields(AttributeTemplate):
    key = StructType

    def generic_resolve(self, kind: StructType, name: str) -> Any:
        return dict(kind.fields).get(name)


def _field(context: Any, builder: Any, kind: StructType, address: Any, name: str) -> Any:
    """The type and the address of a field."""
    place = [one for one, _ in kind.fields].index(name)
    start = builder.gep(address, [ir.IntType(32)(_WORD * place)], inbounds=True)
    field = kind.fields[place][1]
    return field, builder.bitcast(start, context.get_data_type(field).as_pointer())


@lower_getattr_generic(StructType)
def _read(context: Any, builder: Any, kind: StructType, address: Any, name: str) -> Any:
    return context.unpack_value(builder, *_field(context, builder, kind, address, name))


@lower_setattr_generic(StructType)
def _write(context: Any, builder: Any, signature: Any, values: Any, name: str) -> None:
    field, place = _field(context, builder, signature.args[0], values[0], name)
    value = context.cast(builder, values[1], signature.args[1], field)
    context.pack_value(builder, field, value, place)
