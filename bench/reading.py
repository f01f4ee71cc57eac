"""Reading files: a large CSV, and shards.

`csv` times a million rows beside pandas, and beside another checkout of alsh. `shards` gives the
most memory of its own (Linux's RssAnon) that a build takes, from shards and from a mapped array.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from bench import harness, sets
from bench.storage import draw

HERE = Path(__file__).parent.parent
ALSH = "from alsh.formats import read_vectors as read"
TIMED = """{}
import pandas, pyarrow.compute, sys, time
start = time.perf_counter()
read(sys.argv[1])
print(time.perf_counter() - start)"""
MAPPED = "import alsh, numpy, sys; alsh.Index.build(numpy.load(sys.argv[1], 'r')).save(sys.argv[2])"


def seconds(reader, checkout, path):
    command = [sys.executable, "-c", TIMED.format(reader), path]
    settings = {"cwd": checkout, "env": os.environ | {"PYTHONPATH": str(checkout)}}
    return float(subprocess.run(command, capture_output=True, check=True, **settings).stdout)


def time_csv(folder, options):
    values = draw(options.rows, 16, 0)
    named = {"id": np.arange(len(values)), "name": [f"item {n}" for n in range(len(values))]}
    layouts = {
        "a column for each coordinate": {f"e{n}": column for n, column in enumerate(values.T)},
        "a column of vectors": {"embedding": [f"[{', '.join(row)}]" for row in values.astype(str)]},
    }
    readers = {
        "alsh": (ALSH, HERE),
        "pandas, which leaves vectors as text": ("from pandas import read_csv as read", HERE),
    }
    if options.against:
        readers["the other checkout"] = ALSH, options.against
    rows = []
    for layout, columns in layouts.items():
        csv.write_csv(pa.table(named | columns), path := folder / "items.csv")
        ours, *others = (seconds(*reader, path) for reader in readers.values())
        rows.append(
            [layout, f"{ours:.1f} s", *(f"{one:.1f} s, {one / ours:.2g}×" for one in others)]
        )
    harness.show(
        "Reading a CSV", [f"{len(values):,} rows of an id, a name and 16 numbers", *readers], rows
    )


def own_memory(*arguments):
    """The peak in bytes of a Python process, sampled a hundred times a second."""
    process, peak = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            peak = max(peak, 1024 * int(line.split()[1]) if line.startswith("RssAnon") else 0)
        time.sleep(0.01)
    if process.returncode:
        raise SystemExit("the build failed")
    return peak


def weigh_shards(folder, options):
    shape, step = options.shape, options.shape[0] // 10
    whole = np.lib.format.open_memmap(folder / "whole.npy", "w+", np.float32, shape)
    for part, start in enumerate(range(0, len(whole), step)):
        whole[start : start + step] = values = draw(
            len(whole[start : start + step]), shape[1], part
        )
        np.save(folder / f"part-{part}.npy", values)
        vectors = pa.FixedSizeListArray.from_arrays(values.ravel(), shape[1])
        parquet.write_table(pa.table({"embedding": vectors}), folder / f"part-{part}.parquet")
    whole.flush()
    harness.warm_up()
    mapped = own_memory("-c", MAPPED, folder / "whole.npy", folder / "index")
    rows = [["a mapped array", f"{mapped / 1e6:,.0f} MB"]]
    for suffix in "npy", "parquet":
        peak = own_memory(
            "-m", "alsh", "build", folder / f"part-*.{suffix}", "-qo", folder / "index"
        )
        rows.append([f"ten .{suffix} shards", f"{peak / 1e6:,.0f} MB, {peak / mapped:.2f}×"])
    harness.show(
        "Building from shards",
        [f"{shape[0]:,} × {shape[1]}, {whole.nbytes / 1e6:,.0f} MB", "peak"],
        rows,
    )


PARTS = {"csv": time_csv, "shards": weigh_shards}


def arguments(parser):
    harness.add_parts(parser, PARTS)
    parser.add_argument("--against", type=Path, help="another checkout of alsh")
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the CSV")
    parser.add_argument("--shape", type=sets.shape, default="500000x768", help="of the shards")


def run(options):
    for part in options.parts:
        with tempfile.TemporaryDirectory(dir=harness.cache_folder()) as folder:
            PARTS[part](Path(folder), options)
