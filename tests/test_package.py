"""The package's surface, and the direction of its imports."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import alsh

SOURCE = Path(alsh.__file__).parent
LAYERS = [
    ["support"],
    ["kernels", "factor", "calibration"],
    ["codes"],
    ["index", "theory", "learn"],
    ["similarity", "collection", "gpu"],
    ["evaluation", "synthetic", "formats", "strategies", "sklearn", "dask", "cli", "__main__"]
    + ["integrations"],
]
LEVELS = {name: level for level, names in enumerate(LAYERS) for name in names}


def test_the_public_names():
    assert alsh.__all__ == [
        "Clustering",
        "CoClustering",
        "Collection",
        "Embedding",
        "FactorCodes",
        "HammingIndex",
        "HashFamily",
        "Hasher",
        "Index",
        "MetricEmbedding",
        "SimilarityIndex",
        "alpha_bounds",
        "bits_needed",
        "cluster_ratio",
        "embed",
        "factorize",
        "factorize_product",
        "hash_family",
        "round_factors",
        "symmetric_lsh",
    ]
    assert all(getattr(alsh, name).__doc__ for name in alsh.__all__)
    with pytest.raises(AttributeError, match="no attribute 'Indx'"):
        _ = alsh.Indx


@pytest.mark.parametrize(
    ("use", "absent"),
    [
        ("alsh", ["numpy", "numba"]),
        ("alsh.Index", ["cvxpy", "sklearn", "h5py", "dask", "torch", "triton"]),
        ("import alsh.cli.inputs", ["pyarrow", "pandas"]),
    ],
)
def test_heavy_libraries_load_only_when_used(use, absent):
    code = f"import alsh, sys; {use}; print([name for name in {absent} if name in sys.modules])"
    run = subprocess.run(
        [sys.executable, "-c", code], cwd=SOURCE.parent, capture_output=True, text=True
    )
    assert (run.stdout, run.stderr) == ("[]\n", "")


def imported_modules(path):
    """The parts of each name that a file imports from alsh."""
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                root, *parts = f"{prefix}{alias.name}.".split(".")
                if root == "alsh":
                    yield parts


def test_imports_go_one_way():
    top = len(LAYERS) - 1
    for path in set(SOURCE.rglob("*.py")) - {SOURCE / "__init__.py"}:
        own = Path(path.relative_to(SOURCE).parts[0]).stem
        handed_on = {"gpu"} if path == SOURCE / "index/index.py" else set()  # by `Index.to`
        for package in {parts[0] for parts in imported_modules(path)} - {own} - handed_on:
            assert LEVELS[own] == top or LEVELS.get(package, top) < LEVELS[own], (path, package)


@pytest.mark.parametrize(
    ("package", "order"),
    [
        (
            "index",
            "limits data inputs model search recall state readiness train write storage joins "
            "hamming index sharding",
        ),
        ("kernels", "boxing extremes linking reporting jit common search build fitting"),
    ],
)
def test_imports_go_one_way_within_a_package(package, order):
    order = order.split()
    for level, name in enumerate(order):
        paths = [*(SOURCE / package).glob(f"{name}.py"), *(SOURCE / package / name).glob("*.py")]
        used = {
            parts[1] for path in paths for parts in imported_modules(path) if parts[0] == package
        }
        assert paths and used <= set(order[: level + 1]), name


def test_the_gpu_uses_the_parts_of_an_index_and_not_the_whole():
    used = [parts[:2] for path in (SOURCE / "gpu").glob("*.py") for parts in imported_modules(path)]
    assert ["index", "state"] in used and ["index", "index"] not in used


def test_shards_use_the_index_through_one_module():
    paths = (SOURCE / "dask").glob("*.py")
    used = {parts[1] for path in paths for parts in imported_modules(path) if parts[0] == "index"}
    assert used == {"sharding"}
