"""PyTorch's tensors and the narrow floats of ml_dtypes, known by their attributes alone."""

from typing import Any

import numpy as np

from alsh.support.buffers import Array, converted

_NARROW_FLOATS = ("bfloat16", "float8", "float6", "float4")  # float32 holds each exactly


def to_numpy(value: Any) -> Array:
    """`numpy.asarray`, also for tensors on a GPU or with gradients, alone or in nested lists.

    Floats that NumPy lacks become float32.
    """
    try:
        array = np.asarray(_detached(value))
    except (TypeError, RuntimeError):  # the second is how PyTorch refuses
        if not isinstance(value, list | tuple):
            raise
        array = np.asarray([to_numpy(row) for row in value])
    is_narrow = array.dtype.isbuiltin == 2 and array.dtype.name.startswith(_NARROW_FLOATS)
    return converted(array, np.float32) if is_narrow else array


def _detached(value: Any) -> Any:
    if not hasattr(value, "detach"):
        return value
    tensor = value.detach().cpu() if getattr(value, "is_cuda", False) else value.detach()
    is_narrow = str(tensor.dtype).removeprefix("torch.").startswith(_NARROW_FLOATS)
    return tensor.float() if is_narrow else tensor
