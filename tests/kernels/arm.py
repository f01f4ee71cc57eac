"""Cross-compile a pointer kernel for 64-bit ARM, and run it alone under qemu.

`python -m tests.kernels.arm FEATURES MODULE:KERNEL ...` prints the assembly of kernels, as JSON.
Python and LLVM run natively, since emulating the compiler would take many minutes.
"""

import importlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from llvmlite import binding
from numba.core.codegen import JITCPUCodegen

from alsh.kernels.common.structs import Struct
from alsh.kernels.linking import KernelLibrary

TRIPLE = "aarch64-unknown-linux-gnu"
COMPILER, EMULATOR = shutil.which("aarch64-linux-gnu-gcc"), shutil.which("qemu-aarch64-static")
_BASE = 1 << 32  # the address at which the arguments' memory is mapped
_MAIN = """
#include <fcntl.h>
#include <sys/mman.h>
int kernel();
int main(int count, char **words) {{
    long result, exception;
    int file = open(words[1], O_RDWR);
    mmap((void *){base}L, {size}L, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0);
    return kernel(&result, &exception, {arguments});
}}
"""


def assemblies(features, *kernels):
    """That of each "module:name". It takes a new process, as lanes get their width at import."""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    command = [sys.executable, "-m", __name__, features, *kernels]
    root = Path(__file__).parents[2]
    return json.loads(subprocess.check_output(command, cwd=root, env=environment))


class _Linked(BaseException):
    """Carries a kernel's LLVM code away before the host's machine code is made of it."""


def _assembly(kernel, features):
    try:
        kernel.unchecked  # noqa: B018
    except _Linked as linked:
        (code,) = linked.args
    target = binding.Target.from_triple(TRIPLE)
    machine = target.create_target_machine(features=features, opt=3, reloc="pic", codemodel="small")
    own = re.search(
        rf'^define .*?(@"?_ZN(?!7cpython)\S*\d{kernel.dispatcher.__name__}B\S*?)\(', code, re.M
    )
    module = binding.parse_assembly(code.replace(own[1], "@kernel"))
    module.triple, module.data_layout = TRIPLE, str(machine.target_data)
    for value in *module.functions, *module.global_variables:
        if not value.is_declaration and value.name != "kernel":
            value.linkage = binding.Linkage.internal
    builder = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(3))
    builder.getModulePassManager().run(module, builder)
    return machine.emit_assembly(module)


def _main(features, *names):
    def stop(library):
        if any("cpython" in one.name for one in library._final_module.functions):
            raise _Linked(str(library._final_module))
        optimize(library)

    optimize, KernelLibrary._optimize_final_module = KernelLibrary._optimize_final_module, stop
    JITCPUCodegen.magic_tuple = lambda _: (TRIPLE, "generic", features)
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    places = (name.split(":") for name in names)
    kernels = (getattr(importlib.import_module(module), name) for module, name in places)
    json.dump([_assembly(kernel, features) for kernel in kernels], sys.stdout)


def emulate(assembly, folder, *arguments):
    """Call a kernel whose own arguments are no reals. Arrays among them get what it wrote."""
    image, places = bytearray(), {}

    def placed(value):
        if not isinstance(value, Struct | np.ndarray):
            return value
        if id(value) not in places:
            if isinstance(value, Struct):
                fields = [getattr(value, name) for name, _ in value._numba_type_.fields]
                data = value._format.pack(*map(placed, fields))
            else:
                data = value.tobytes()
            places[id(value)] = len(image)
            image.extend(data + bytes(-len(data) % 64))
        return _BASE + places[id(value)]

    words = ", ".join(f"{int(placed(one))}L" for one in arguments)
    main, kernel, program, memory = (folder / name for name in ("a.c", "b.s", "program", "memory"))
    main.write_text(_MAIN.format(base=_BASE, size=len(image), arguments=words))
    kernel.write_text(assembly)
    memory.write_bytes(image)
    options = "-static", "-std=c17", "-march=armv8.4-a"
    subprocess.run([COMPILER, *options, main, kernel, "-lm", "-o", program], check=True)
    subprocess.run([EMULATOR, program, memory], check=True)
    after = memory.read_bytes()
    for one in arguments:
        if isinstance(one, np.ndarray) and one.flags.writeable:
            one.flat = np.frombuffer(after, one.dtype, one.size, places[id(one)])


if __name__ == "__main__":
    _main(*sys.argv[1:])
