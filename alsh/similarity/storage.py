"""What a `SimilarityIndex` holds besides its functions, and its file."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from alsh.index.index import Index
from alsh.similarity.model import Model
from alsh.similarity.stopping import LEVELS, MAX_K, Patience
from alsh.similarity.tuning import calibrated_model, distinct_queries, repeats_of
from alsh.support.archive import Archive, load_archive, save_archive
from alsh.support.arrays import Matrix
from alsh.support.atomic import FilePath
from alsh.support.progress import progress

KIND = "SimilarityIndex"
MAX_SEED = 2**63 - 1
MIN_SAMPLE, MAX_SAMPLE = 2, 4096  # one to leave out; and the sample is the width of an `Index`


class State(NamedTuple):
    scores: Matrix  # float32, sample queries × items
    model: Model
    patience: Patience
    has_proxy: bool
    seed: int


def write(path: FilePath, state: State) -> None:
    model, patience = state.model, state.patience
    fields = {name: getattr(model, name) for name in ("offset", "scale", "slope", "noise")}
    fields |= {"calibrated": patience.items, "calls": patience.default_calls}
    fields |= {"distinct": patience.distinct}
    fields |= {"has_proxy": state.has_proxy, "seed": state.seed}
    arrays = {"scores": state.scores, "vectors": model.vectors, "patience": patience.table}
    if model.shortlister is not None:
        with TemporaryDirectory() as folder:
            model.shortlister.save(inner := Path(folder) / "index")
            arrays["index"] = np.fromfile(inner, np.uint8)
    save_archive(path, KIND, fields, arrays)


def read(path: FilePath) -> State:
    archive = load_archive(path, KIND)
    scores = archive.array("scores", np.float32, (None, None), finite=True)
    sample, count = scores.shape
    archive.require(MIN_SAMPLE <= sample <= MAX_SAMPLE and count, "its sample has no valid size")
    calibrated = archive.integer("calibrated", 1, count)
    table = archive.array("patience", np.float64, (min(MAX_K, calibrated), LEVELS))
    archive.require(table.min() >= 0 and table.max() <= calibrated, "its patience is out of range")
    distinct = archive.integer("distinct", 1, sample) if archive.has("distinct") else sample
    patience = Patience(table, calibrated, distinct, archive.integer("calls", 1, calibrated))
    model = Model(
        archive.array("vectors", np.float32, (count, sample), finite=True),
        archive.real("offset", -1e150, 1e150),
        archive.real("scale", 1e-60, 1e60),
        archive.real("slope", -1e100, 1e100),
        archive.real("noise", 1e-6, 1e6),
        _inner_index(archive, count, sample) if archive.has("index") else None,
    )
    has_proxy, seed = (
        archive.choice("has_proxy", (False, True)),
        archive.integer("seed", 0, MAX_SEED),
    )
    if not (archive.has("distinct") or distinct_queries(repeats_of(scores)).all()):
        with progress("calibrating") as report:  # before version 3, each repeat counted as evidence
            model, patience = calibrated_model(scores, model.proxies_of(scores), seed, report)
    return State(scores, model, patience, has_proxy, seed)


def _inner_index(archive: Archive, count: int, sample: int) -> Index:
    with TemporaryDirectory() as folder:
        archive.array("index", np.uint8, (None,)).tofile(inner := Path(folder) / "index")
        try:
            index = Index.load(inner)
        except ValueError as error:
            archive.require(False, str(error).replace(str(inner), "its inner index"))
    fits = index.dimensions == sample and np.array_equal(index.ids, np.arange(count))
    archive.require(fits, "its inner index has other items")
    return index
