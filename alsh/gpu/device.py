"""The card: choosing it, copying to it, and staying within its memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import TypeAlias

import numpy as np
import torch

from alsh.gpu.kernels import INTERPRETED
from alsh.support.arrays import Matrix
from alsh.support.products import Multiply

Device: TypeAlias = torch.device
Tensor: TypeAlias = torch.Tensor

WORKING_BYTES = 1 << 32  # that a batch is sized for, until the card says that it has fewer
_MIN_CAPABILITY = (8, 0)


def as_device(value: object) -> Device:
    """`value` as a card that is there. Under Triton's interpreter, the processor may stand in."""
    expected = 'expected "cuda", or one card as in "cuda:1"'
    if not isinstance(value, str | torch.device):
        raise TypeError(f"device is {value!r}; {expected}")
    try:
        device = torch.device(value)
    except RuntimeError:
        raise ValueError(f"device is {value!r}; {expected}") from None
    if device.type == "cpu" and INTERPRETED:
        return torch.device("cpu")
    if device.type != "cuda":
        raise ValueError(f"device is {str(value)!r}; {expected}")
    if not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "was built without CUDA, so has no GPU"
        raise RuntimeError(f"device is {str(value)!r}, but PyTorch {torch.__version__} {cause}")
    number = torch.cuda.current_device() if device.index is None else device.index
    if number >= (count := torch.cuda.device_count()):
        raise ValueError(f"device is {str(value)!r}; expected a number below {count}")
    if (capability := torch.cuda.get_device_capability(number)) < _MIN_CAPABILITY:
        raise RuntimeError(
            f"cuda:{number} has compute capability {capability[0]}.{capability[1]}; expected at "
            "least 8.0 (Ampere)"
        )
    return torch.device("cuda", number)


@contextmanager
def working_on(device: Device, task: str) -> Iterator[None]:
    """Make a card the current one, which is where Triton launches, and name what did not fit."""
    try:
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    except torch.OutOfMemoryError as error:
        raise MemoryError(f"{device} has too little free memory {task}") from error


def put(array: Matrix, device: Device, dtype: torch.dtype | None = None) -> Tensor:
    """A contiguous copy of an array, which may be read-only or mapped."""
    return torch.from_numpy(np.array(array, order="C")).to(device).to(dtype=dtype)


def in_batches(work: Callable[[slice], None], count: int, bytes_each: int) -> None:
    """Do `work` for each span of `count` queries. One that does not fit is halved and redone."""
    start, size = 0, max(min(WORKING_BYTES // bytes_each, count), 1)
    while start < count:
        try:
            work(slice(start, min(start + size, count)))
            start += size
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2


def multiplier(device: Device) -> Multiply:
    """What multiplies a build's arrays on a card."""

    def multiply(left: Matrix, right: Matrix) -> Matrix:
        dtype = torch.float32 if left.dtype == right.dtype == np.float32 else torch.float64
        with working_on(device, "for a matrix product"):
            return (_wide(left, device) @ _wide(right, device)).to(dtype).cpu().numpy()

    return multiply


def _wide(matrix: Matrix, device: Device) -> Tensor:
    if matrix.flags.f_contiguous:  # a transposed matrix, which the host need not rearrange
        return put(matrix.T, device, torch.float64).T
    return put(matrix, device, torch.float64)
