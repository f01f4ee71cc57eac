"""Each thread's memory for the search kernel, which allocates none of its own."""

import threading

import numpy as np

from alsh.support.buffers import aligned_zeros
from alsh.support.checks import Array

_MAX_KEPT_BYTES = 1 << 25  # larger `memory` serves one call, and is then freed


class _Workspace(threading.local):
    """`arrays` has the kernel's `memory`, and its `seen`: a bit for each slot, all of them 0."""

    arrays = aligned_zeros((0,), np.uint8), aligned_zeros((0,), np.int64)

    def enlarged(self, size: int, slots: int) -> tuple[Array, Array]:
        """Arrays for a kernel that needs `size` bytes, and found `arrays` too small."""
        memory, seen = kept = self.arrays
        if len(memory) < size:
            memory = aligned_zeros((size,), np.uint8)
        if 64 * len(seen) < slots:
            seen = aligned_zeros((slots // 64,), np.int64)
        self.arrays = memory if size <= _MAX_KEPT_BYTES else kept[0], seen
        return memory, seen


workspace = _Workspace()
