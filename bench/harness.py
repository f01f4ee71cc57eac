"""What every benchmark shares: its folders, the timer, and the way that results are printed."""

import json
import multiprocessing
import os
import platform
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np

import alsh
from alsh import evaluation
from alsh.synthetic import synthetic_workload

CPU_TIME = "ALSH_BENCH_CPU_TIME"
LIBRARIES = ["numpy", "numba", "faiss-cpu", "scann", "lorann", "rabitqlib", "pyvsag"]
LIBRARIES += ["scalable-vs", "hnswlib", "pynndescent"]


def cache_folder():
    folder = Path(os.environ.get("ALSH_CACHE") or "~/.cache/alsh").expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def data_folder():
    return Path(os.environ.get("ALSH_DATA") or ".")


def timed(call, *arguments, **options):
    """What a call returns, and its seconds: by the wall, or with `--cpu-time` by the processor."""
    clock = time.process_time if os.environ.get(CPU_TIME) else time.perf_counter
    return evaluation.timed(lambda: call(*arguments, **options), clock)


def cpu_timed(call, *arguments, **options):
    """The same, always by the processor: for times that are kept and compared between runs."""
    return evaluation.timed(lambda: call(*arguments, **options), time.process_time)


def in_turns(calls, turns=5):
    """The least seconds of each call in a mapping, under the same keys.

    The calls take turns, since a shared machine's speed drifts by more than many of them differ.
    """
    seconds = [[timed(call)[1] for call in calls.values()] for _ in range(turns)]
    return dict(zip(calls, np.min(seconds, axis=0).tolist(), strict=True))


def best_time(call, turns=3):
    """The least seconds of one call."""
    return in_turns({"only": call}, turns)["only"]


def one_by_one(search, queries):
    """A call to time, which gives `search` one query after another."""
    rows = list(queries)

    def call():
        for query in rows:
            search(query)

    return call


def warm_up(**options):
    """Build and search a small index, so that no later timing includes loading the kernels."""
    workload = synthetic_workload(50_000, 32, queries=64, sample=1000)
    index = alsh.Index.build(workload.items, queries=workload.sample, **options)
    index.search(workload.queries, recall=0.5)
    index.search(workload.queries[0], recall=0.5)
    alike = np.random.default_rng(0).standard_normal((17_000, 12))  # which get neighbour lists
    alsh.Index.build(alike, metric="cosine", **options)


def apart(function, *arguments):
    """The result of a call in a new process, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def add_parts(parser, parts):
    """The option that chooses among a benchmark's named functions."""
    parser.add_argument(
        "--parts", nargs="+", choices=parts, default=list(parts), help="default: all"
    )


def machine():
    """The processor, and the versions of the libraries that are installed."""
    about = {"processor": platform.processor() or platform.machine(), "alsh": alsh.__version__}
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                about["processor"] = line.partition(":")[2].strip()
    for library in LIBRARIES:
        with suppress(PackageNotFoundError):
            about[library] = version(library)
    return about


def show(title, header, rows):
    """Print a Markdown table. `rows` may be a generator: each is printed as soon as it is made."""
    print(f"### {title}\n\n{_line(header)}\n{_line(['---'] * len(header))}", flush=True)
    for row in rows:
        print(_line(row), flush=True)
    print(flush=True)


def _line(cells):
    return f"| {' | '.join(map(str, cells))} |"


def times(ratio):
    """A ratio as a table's cell."""
    return "–" if ratio is None or np.isnan(ratio) else f"{ratio:.2f}×"


def save(path, result):
    """Keep a result as JSON, with the machine that it came from."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result | {"machine": machine()}, indent=1) + "\n")
