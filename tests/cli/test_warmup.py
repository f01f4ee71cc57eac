import re
from pathlib import Path

import alsh
from tests.support.processes import run_python

# A kernel that only other kernels call is not loaded when they come from the cache.
SCRIPT = """
import importlib
from numba.core.dispatcher import Dispatcher
from alsh.cli import main

assert main(["warmup", "--quiet"]) == 0
modules = [vars(importlib.import_module(name)) for name in {modules}]
named = [getattr(one, "dispatcher", one) for names in modules for one in names.values()]
kernels = {{one for one in named if isinstance(one, Dispatcher) and one.targetoptions.get("nogil")}}
reached = [one for one in kernels if one.signatures]
for caller in reached:
    for name in caller.py_func.__code__.co_names:
        callee = caller.py_func.__globals__.get(name)
        if isinstance(callee, Dispatcher) and callee not in reached:
            reached.append(callee)
print(len(kernels), *sorted(one.__name__ for one in kernels - set(reached)))
"""


def test_warmup_leaves_no_kernel_uncompiled():
    package = Path(alsh.__file__).parent
    counts = {
        ".".join(path.relative_to(package.parent).with_suffix("").parts): count
        for path in package.rglob("*.py")
        if (count := len(re.findall(rb"\n@(pointer_)?kernel", path.read_bytes())))
    }
    found, *missed = run_python(SCRIPT.format(modules=list(counts))).stdout.split()
    assert (int(found), missed) == (sum(counts.values()), []), "extend alsh/cli/warmup.py"
