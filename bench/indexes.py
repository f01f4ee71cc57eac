"""alsh's index of a set. Builds are most of a benchmark's time, so the benchmarks share them."""

import hashlib
import json
from functools import cache
from pathlib import Path

import numpy as np

import alsh
from bench import harness

SAMPLES = ["whole", "200", "none", "wrong"]


def add_samples(parser, default):
    parser.add_argument(
        "--samples",
        nargs="+",
        choices=SAMPLES,
        default=default,
        help="the samples of queries to build with (default: %(default)s); wrong is the items",
    )


def sample_of(workload, kind):
    """One of `SAMPLES`. A set that has no sample gives None for the first two."""
    if kind == "wrong":
        return workload.items[np.random.default_rng(0).permutation(len(workload.items))[:4000]]
    if kind == "none" or workload.sample is None:
        return None
    return workload.sample[:200] if kind == "200" else workload.sample


def build(workload, sample="whole", **options):
    """A new index, and the processor seconds of its build on one thread."""
    options |= {"queries": sample_of(workload, sample), "metric": workload.metric, "threads": 1}
    return harness.cpu_timed(alsh.Index.build, workload.items, **options)


def cached(workload, sample="whole", *, rebuild=False, **options):
    """The same pair, from the cache unless any source file of alsh has changed since."""
    about = workload.metric, workload.items.shape, sample, sorted(options.items()), alsh.__file__
    digest = hashlib.sha256(repr(about).encode())
    for vectors in (workload.items, sample_of(workload, sample)):
        if vectors is not None:
            digest.update(vectors[:: len(vectors) // 997 + 1].tobytes())
    path = harness.cache_folder() / "indexes" / f"{workload.name}.{digest.hexdigest()[:12]}.alsh"
    receipt = path.with_suffix(".json")
    if rebuild or not receipt.exists() or json.loads(receipt.read_text())["source"] != _source():
        _warm_up()
        index, seconds = build(workload, sample, **options)
        path.parent.mkdir(exist_ok=True)
        index.save(path)
        receipt.write_text(json.dumps({"source": _source(), "seconds": seconds}))
    return alsh.Index.load(path), json.loads(receipt.read_text())["seconds"]


_warm_up = cache(harness.warm_up)


@cache
def _source():
    files = sorted(Path(alsh.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
