"""A first run, from an empty cache on one core: python -m bench starting [--against CHECKOUT]

Each program runs in a new process, on a copy of the package that has no compiled kernel, and then
again with the kernels that it left. Bytecode is cached throughout, as after an install.
A stall is the longest of the searches and small writes that follow the program, in a third process.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import alsh
from bench import harness

# Each program, and the requests that follow it.
PROGRAMS = {
    "A collection of two items": (
        """
docs = alsh.Collection.open("docs")
docs.upsert(["a", "b"], [[1, 0], [0, 1]], metadata=[{"n": 1}, {"n": 2}])
docs.search([1, 0], k=1)
""",
        [
            "docs.search([1, 0], where={'n': 2})",
            "docs.search(np.ones((20, 2)))",
            "docs.delete('a')",
            "docs.search([1, 0])",
        ],
    ),
    "The README's example": (
        """
rng = np.random.default_rng(0)
items, query = rng.standard_normal((20_000, 32)), rng.standard_normal(32)
index = alsh.Index.build(items, metric="cosine")
scores, ids = index.search(query, k=10, recall=0.95)
index.add(query, ids=[10**6])
index.save("items.alsh")
""",
        [
            "index.search(items[:20])",
            "index.search(query, allow=np.arange(2, 15_000))",
            "index.search(query, exclude=ids)",
            "index.search_within(query, 0.6)",
            "index.remove(ids)",
            "index.search(query, recall=1.0)",
        ],
    ),
}
STALL = """
import time
clock, longest = time.{clock}, 0
for request in {requests}:
    start = clock()
    eval(request)
    longest = max(longest, clock() - start)
print(longest)
"""


def python(script, package):
    """The seconds that a script takes on a copy of alsh, and what it prints."""
    variables = {
        name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"
    }
    variables |= {"PYTHONPATH": str(package), "PYTHONPYCACHEPREFIX": str(package.parent / "pyc")}
    variables |= {name: str(package / "cache") for name in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME")}
    one_core = "import os\nif hasattr(os, 'sched_setaffinity'):\n"
    one_core += "    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\n"
    command = [sys.executable, "-c", f"{one_core}import alsh, numpy as np\n{script}"]
    with tempfile.TemporaryDirectory() as folder:
        before = sum(os.times()[2:4])
        output, seconds = harness.timed(
            subprocess.check_output, command, cwd=folder, env=variables, stderr=subprocess.DEVNULL
        )
    return sum(os.times()[2:4]) - before if os.environ.get(harness.CPU_TIME) else seconds, output


def measure(package, program, requests):
    """The seconds of the first run, of the second, and of the longest request after a third."""
    shutil.rmtree(package / "cache", ignore_errors=True)
    first, second = (python(program, package)[0] for _ in range(2))
    clock = "process_time" if os.environ.get(harness.CPU_TIME) else "perf_counter"
    stall = python(program + STALL.format(clock=clock, requests=requests), package)[1]
    return first, second, float(stall)


def rows(checkouts, folder):
    packages = [folder / str(number) for number in range(len(checkouts))]
    for checkout, package in zip(checkouts, packages, strict=True):
        shutil.copytree(checkout / "alsh", package / "alsh", ignore=shutil.ignore_patterns("__py*"))
        # This writes the bytecode, and compiles no kernel that is kept.
        python(
            "alsh.Collection, alsh.Index.build([[1]]); import scipy.fft, scipy.optimize", package
        )
    for name, program in PROGRAMS.items():
        results = [measure(package, *program) for package in packages]
        for what, seconds in zip(
            ("first run", "second run", "stall"), zip(*results, strict=True), strict=True
        ):
            ratio = [harness.times(seconds[0] / other) for other in seconds[1:]]
            yield [f"{name}: {what}", *(f"{one:.3f}" for one in seconds), *ratio]


def arguments(parser):
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="another to run beside it")


def run(options):
    checkouts = [Path(alsh.__file__).parent.parent, *filter(None, [options.against])]
    header = ["Seconds", "This checkout", *(["The other", "Ratio"] if options.against else [])]
    with tempfile.TemporaryDirectory() as folder:
        harness.show("Starting", header, rows(checkouts, Path(folder)))
