"""Build the benchmark sets into a cache.

The cache is $ALSH_CACHE, or ~/.cache/alsh. The data folder, $ALSH_DATA by default, holds the
sources that bench/recipes.py lists; a ready-made NAME.hdf5 there is used as it is.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from alsh.evaluation import Workload
from alsh.formats.hdf5 import read_set, write_set
from bench import recipes
from bench.harness import cache_folder, data_folder

RECIPES = {
    "gowalla-128": recipes.gowalla,
    "gpt2-attn-64": partial(recipes.attention, layer=2, head=7),
    "gpt2-head-768": recipes.head,
    "minilm-384": recipes.minilm,
    "words-300": recipes.words,
    "gpt2-attn2-64": partial(recipes.attention, layer=7, head=3),
    "roberta-768": recipes.roberta,
    "tokens-384": recipes.tokens,
    "resnet18-128": partial(
        recipes.patches, name=recipes.RESNET18, stage=2, count=1_000_000, sides=(1280, 800)
    ),
    "resnet50-2048": partial(
        recipes.patches, name=recipes.RESNET50, stage=4, count=100_000, sides=(1600, 1000, 640)
    ),
    "layers-1152": recipes.layers,
}
NAMES = list(RECIPES)
TEST_QUERIES = 5000


def locate(name, data=None):
    """The file of a set, given its name or path. A set that is missing is built first."""
    if name not in RECIPES:
        if not Path(name).is_file():
            raise SystemExit(f"{name} is neither a file nor one of {', '.join(NAMES)}")
        return Path(name)
    path = cache_folder() / f"{name}.hdf5"
    if path.exists():
        return path
    sources = Path(data or data_folder())
    if (sources / path.name).exists():
        return sources / path.name
    print(f"building {path}", flush=True)
    items, pool = RECIPES[name](sources)
    pool = np.random.default_rng(0).permutation(pool)
    tests = pool[:TEST_QUERIES]
    # Pieces of text that start alike give equal queries, which must not be on both sides.
    taken = {row.tobytes() for row in tests}
    sample = np.array([row for row in pool[TEST_QUERIES:] if row.tobytes() not in taken])
    write_set(path, Workload(name, items, tests, sample))
    return path


def load(name, data=None):
    """A set as a `Workload`, given its name or the path of any file in VIBE's layout."""
    return read_set(locate(name, data))


def shape(text):
    """The type of an option such as 5000x1536."""
    count, dimensions = map(int, text.split("x"))
    return count, dimensions


def add_sets(parser, default=NAMES):
    parser.add_argument("sets", nargs="*", default=default, help="names of sets, or HDF5 files")


def add_cap(parser, default=None):
    parser.add_argument("--items", type=int, default=default, help="keep so many, drawn at random")


def each(options):
    """The sets of a command line that has `add_sets` and `add_cap`."""
    return (capped(load(name), options.items) for name in options.sets)


def capped(workload, count):
    if count is None or count >= len(workload.items):
        return workload
    rows = np.sort(np.random.default_rng(0).permutation(len(workload.items))[:count])
    return replace(workload, items=workload.items[rows], neighbors=None)


def arguments(parser):
    add_sets(parser)


def run(options):
    for name in options.sets:
        print(locate(name))
