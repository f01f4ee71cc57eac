"""Each thread's memory for the search kernel, which allocates none of its own."""

import threading

import numpy as np

from alsh.support.buffers import aligned_zeros
from alsh.support.checks import Array

_MAX_KEPT_BYTES = 1 << 25  # a larger workspace serves one call, and is then freed


class _Workspace(threading.local):
    memory = aligned_zeros((0,), np.uint8)

    def enlarged(self, size: int) -> Array:
        """Memory of `size` bytes, for a kernel that found `memory` too small."""
        memory = aligned_zeros((size,), np.uint8)
        if size <= _MAX_KEPT_BYTES:
            self.memory = memory
        return memory


workspace = _Workspace()
