"""What the search benchmarks share: warming up, results files and Markdown tables."""

import json
import multiprocessing
import platform
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np

import alsh
from alsh.synthetic import synthetic_workload
from bench.sets import cache_folder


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


def machine():
    """The processor, and the versions of the libraries that are installed."""
    about = {"processor": platform.processor() or platform.machine(), "alsh": alsh.__version__}
    if Path("/proc/cpuinfo").exists():
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                about["processor"] = line.partition(":")[2].strip()
    for package in (
        "numpy",
        "numba",
        "faiss-cpu",
        "scann",
        "lorann",
        "pynndescent",
        "rabitqlib",
        "pyvsag",
        "scalable-vs",
    ):
        try:
            about[package] = version(package)
        except PackageNotFoundError:
            continue
    return about


def add_results_option(parser):
    parser.add_argument(
        "--results",
        type=Path,
        default=cache_folder() / "results",
        help="the folder of JSON results (default: %(default)s)",
    )


def save(path, result):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(result | {"machine": machine()}, indent=1) + "\n")


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)
