import pickle

import numpy as np
import pytest

from alsh.kernels.common.structs import FloatPtr, Int16Ptr, Real, Struct, on_stack
from alsh.kernels.jit import pointer_kernel
from tests.kernels.naive import assigned


class Inner(Struct):
    values: Int16Ptr
    flag: bool


class Outer(Struct):
    single: Real
    inner: Inner
    whole: int
    double: float = 0.1


@pointer_kernel
def touch(outer: Outer, given: FloatPtr) -> float:
    room, later = on_stack(np.float32, 4), outer.inner.values[outer.whole :]
    room[3], later[1] = given[1:][0], -later[0]
    outer.single, outer.whole = outer.single + room[3], -1 << 40
    return outer.double if outer.inner.flag else -outer.double


@pytest.mark.parametrize("flag", [False, True])
def test_a_kernel_reads_and_writes_each_kind_of_field_of_a_struct_and_of_its_copy(flag):
    first = Outer(1.5, Inner(np.arange(6, dtype=np.int16)[1:], flag), 2)
    for outer in pickle.loads(pickle.dumps(first)), first:
        assert touch(outer, np.float32([0, 2])) == (0.1 if flag else -0.1)
        assert outer.inner.values.tolist() == [1, 2, 3, -3, 5]
        assert (assigned(outer).single, assigned(outer).whole) == (3.5, -1 << 40)


@pytest.mark.parametrize("wrong", [np.zeros(8, np.int32), np.zeros(8, np.int16)[::2]])
def test_an_array_of_another_type_or_layout_never_becomes_a_pointer(wrong):
    inner = Inner(np.zeros(8, np.int16), True)
    for call in (
        lambda: Inner(wrong, True),
        lambda: touch(Outer(0, inner, 0), wrong),
        lambda: touch(inner, np.zeros(2, np.float32)),
    ):
        with pytest.raises(AssertionError):
            call()
