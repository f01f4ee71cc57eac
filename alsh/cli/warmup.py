"""`alsh warmup`: compile every kernel, by using each part of the public API on small data."""

import argparse
import warnings
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import alsh
from alsh.cli.options import progress

if TYPE_CHECKING:
    from numpy.random import Generator


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "warmup",
        help="compile the kernels now, as when building an image",
        description="Compile and cache every kernel, so that no later process has to.",
    )
    parser.add_argument("-q", "--quiet", action="store_true", help="print no progress")
    parser.set_defaults(run=run)


def run(options: argparse.Namespace) -> None:
    import numpy as np

    parts = {"Index": _index, "Hasher, HammingIndex and embed": _codes}
    if find_spec("sklearn"):
        parts["the estimators"] = _estimators
    for name, use in parts.items():
        progress(options, f"warming up {name}")
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # the data are noise
            use(np.random.default_rng(0))


def _index(rng: "Generator") -> None:
    """A build readies all that its index can need. These items get codes and neighbour lists."""
    index = alsh.Index.build(rng.standard_normal((17_000, 12)), metric="cosine", bits=32)
    index.neighbors(recall=0.5)
    index.pairs_within(0.95, recall=0.5)


def _codes(rng: "Generator") -> None:
    items = rng.standard_normal((500, 8))
    codes = alsh.Hasher.fit(items, bits=16).encode_items(items)
    index = alsh.HammingIndex(codes)
    index.search(codes[:2])
    index.search_within(codes[:2], 1)
    index.add(codes[:2])
    alsh.round_factors(alsh.factorize_product(items, items), 16).encode_rows(items)
    sim = items[:6] @ items[:6].T
    alsh.embed(sim, 8)
    alsh.embed(sim, 8, symmetric=True)
    alsh.hash_family(sim, rounding="mixture")
    sim[0, 1] = float("nan")
    alsh.embed(sim, 8)


def _estimators(rng: "Generator") -> None:
    items = rng.standard_normal((30, 4))
    alsh.Clustering(3, solver="low-rank").fit(items @ items.T)
    alsh.CoClustering().fit(items @ items[:9].T)
    alsh.MetricEmbedding().fit(items, items[:, 0] > 0)
