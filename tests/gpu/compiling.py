"""Compile the kernels for cards that are not there: `python -m tests.gpu.compiling`.

The launchers are called as a search calls them, so Triton sees their real arguments.
"""

import re
import subprocess
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from alsh.gpu import kernels

MAX_STACK_BYTES = 64  # a call for a float64 root or quotient takes a few
MAX_SHARED_BYTES = 99 << 10  # of the smallest cards of these generations


def aim_at(capability):
    target = GPUTarget("cuda", capability, 32)
    card = SimpleNamespace(
        get_current_device=lambda: capability,  # each device has its own compiled kernels
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
    )
    triton.runtime.driver.set_active(card)


class Compiling:
    """Stands for a kernel, and compiles each launch in place of running it."""

    def __init__(self, kernel):
        self.kernel, self.compiled = kernel, None

    def __getitem__(self, grid):
        def launch(*arguments, **options):
            self.compiled = self.kernel.warmup(*arguments, grid=grid, **options)

        return launch

    def checked(self, case):
        """The last launch's assembly. It must fit the card's registers and shared memory."""
        compiled = self.compiled
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(compiled.asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name]
            usage = re.search(r"REG:\d+ STACK:(\d+)", subprocess.check_output(command, text=True))
        print(f"sm_{compiled.metadata.target.arch} {compiled.name} {case}: {usage[0]}")
        assert int(usage[1]) <= MAX_STACK_BYTES, "registers spill"
        assert compiled.metadata.shared <= MAX_SHARED_BYTES
        return compiled.asm["ptx"]


def scan(bits, width):
    planes, slots = torch.zeros((2, bits + 1, 8), dtype=torch.int32), torch.zeros((2, 256))
    weights, terms, bases = (
        torch.zeros((1, bits)).half(),
        torch.zeros((1, 3)),
        torch.zeros((1, width)),
    )
    kernels.scan(planes, slots, slots, slots.int(), weights, terms, bases.long(), bases)
    assert "mma" in kernels.scan_kernel.checked(f"{bits} bits"), "the tensor cores are idle"


def score(metric, dtype, dimensions, width):
    vectors, rows = torch.zeros((2, dimensions), dtype=dtype), torch.zeros((1, width)).long()
    kernels.score(vectors, torch.zeros((2, 2)), metric, vectors[:1].double(), rows)
    assembly = kernels.score_kernel.checked(f"metric {metric}, {dimensions} × {dtype}")
    assert "fma.rn.f32" not in assembly, "int8 would not decode as it does on the host"
    assert not re.search(r"\.approx|\.ftz|\.full", assembly), "a score would not be true"


if __name__ == "__main__":
    kernels.scan_kernel = Compiling(kernels.scan_kernel)
    kernels.score_kernel = Compiling(kernels.score_kernel)
    for capability in 80, 90:
        aim_at(capability)
        scan(384, 32)
        scan(77, 1)
        score(0, torch.float32, 384, 48)
        score(1, torch.float16, 1536, 1)
        score(2, torch.int8, 100, 7)
