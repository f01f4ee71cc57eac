"""The libraries that alsh is measured against, behind one interface. All run on one thread.

A peer has build *settings*, each with a ladder of values, and up to two search *knobs*: `breadth`
(cells probed, or a graph's queue) and `shortlist` (candidates rescored). More of either knob means
more recall and more time.
"""

import hashlib
import json
import math
import shutil
from dataclasses import replace
from importlib.util import find_spec

import numpy as np

from alsh.evaluation import ExactSearch
from alsh.support.checks import optional
from alsh.support.metrics import unit_rows
from bench.harness import cache_folder, cpu_timed

# Multiples of √n.
CELLS = [0.125, 0.25, 0.5, 1, 2, 4, 8, 16]


class Peer:
    """`ladders` maps each setting to its values, in order, and `start` gives those tried first.

    `rescue` holds the changes that a peer gets to try even when its start is far behind.
    """

    name: str
    module: str
    knobs: tuple[str, ...] = ("breadth", "shortlist")
    cached = True

    def __init__(self, workload):
        self.items, self.sample = workload.items, workload.sample
        self.count, self.width = self.items.shape
        self.l2 = workload.metric == "l2"
        self.lengths = np.linalg.norm(self.items[:10_000], axis=1)
        self.unit = bool(np.allclose(self.lengths, 1, atol=0.01))
        self.ladders, self.start, self.rescue = {}, {}, {}
        self.describe()

    def describe(self):
        """Declare the settings with `setting`, those likely to matter most first."""

    def setting(self, name, ladder, start):
        self.ladders[name], self.start[name] = list(ladder), start

    def applies(self):
        return find_spec(self.module) is not None

    def is_among(self, words):
        """Whether its name has one of the `words`, in any case. None stands for every peer."""
        return words is None or any(word.lower() in self.name.lower() for word in words)

    @property
    def library(self):
        return optional(self.module, "bench")

    def cells(self, settings):
        return max(1, round(settings["cells"] * math.sqrt(self.count)))

    def breadths(self, settings, k):
        """The least and the most breadth that mean anything."""
        return (1, self.cells(settings)) if "cells" in settings else (k, self.count)

    def build(self, settings):
        raise NotImplementedError

    def save(self, index, folder):
        index.save(str(folder / "index"))

    def load(self, folder):
        raise NotImplementedError

    def batch(self, index, k, **knobs):
        """A function from a matrix of queries to their k row numbers."""
        raise NotImplementedError

    def single(self, index, k, **knobs):
        """A function that answers one query."""
        search = self.batch(index, k, **knobs)
        return lambda query: search(query[None])


class Numpy(Peer):
    name, module, knobs, cached = "exact (NumPy)", "numpy", (), False

    def build(self, settings):
        return ExactSearch(self.items, "l2" if self.l2 else "ip")

    def batch(self, index, k):
        return lambda queries: index.search(queries, k, threads=1)


class Scann(Peer):
    name, module = "ScaNN", "scann"

    def describe(self):
        self.setting("cells", CELLS, 1)
        if not self.l2:
            self.setting("anisotropic", [False, True], self.unit)
        self.setting("dimensions", [1, 2, 3, 4, 6, 8], 2)
        self.setting("reorder", ["FLOAT32", "BFLOAT16", "INT8"], "FLOAT32")
        if not self.l2:
            self.setting("soar", [False, True], False)
            self.setting("spherical", [False, True], self.unit)

    def build(self, settings):
        scann = self.library
        distance = "squared_l2" if self.l2 else "dot_product"
        # The usual threshold, 0.2, is meant for unit vectors.
        threshold = (
            0.2 * float(np.median(self.lengths)) if settings.get("anisotropic") else math.nan
        )
        builder = scann.scann_ops_pybind.builder(self.items, 10, distance)
        builder.set_n_training_threads(1)
        builder.tree(
            self.cells(settings),
            1,
            min_partition_size=10,
            spherical=settings.get("spherical", False),
            quantize_centroids=True,
            soar_lambda=1.0 if settings.get("soar") else None,
        )
        builder.score_ah(settings["dimensions"], anisotropic_quantization_threshold=threshold)
        return builder.reorder(100, quantize=scann.ReorderType[settings["reorder"]]).build()

    def save(self, index, folder):
        index.serialize(str(folder), relative_path=True)

    def load(self, folder):
        return self.library.scann_ops_pybind.load_searcher(str(folder))

    def batch(self, index, k, breadth, shortlist):
        return lambda queries: index.search_batched(queries, k, shortlist, breadth)[0]

    def single(self, index, k, breadth, shortlist):
        return lambda query: index.search(query, k, shortlist, breadth)


class Faiss(Peer):
    module = "faiss"

    @property
    def library(self):
        faiss = super().library
        faiss.omp_set_num_threads(1)
        faiss.cvar.distance_compute_blas_threshold = 20  # or small batches stay off BLAS
        return faiss

    def factory(self, description):
        faiss = self.library
        metric = faiss.METRIC_L2 if self.l2 else faiss.METRIC_INNER_PRODUCT
        return faiss.index_factory(self.width, description, metric)

    def save(self, index, folder):
        self.library.write_index(index, str(folder / "index"))

    def load(self, folder):
        return self.library.read_index(str(folder / "index"))

    def parameters(self, index, k, **knobs):
        """Set the knobs on the index itself, which costs nothing in each call."""

    def batch(self, index, k, **knobs):
        self.parameters(index, k, **knobs)
        return lambda queries: index.search(queries, k)[1]


class FaissFlat(Faiss):
    name, knobs, cached = "exact (faiss)", (), False

    def build(self, settings):
        index = self.factory("Flat")
        index.add(self.items)
        return index


class FaissCells(Faiss):
    def codes(self, settings):
        raise NotImplementedError

    def build(self, settings):
        layout = f"IVF{self.cells(settings)},{self.codes(settings)},Refine({settings['refine']})"
        index = self.factory(layout)
        self.library.extract_index_ivf(index).cp.min_points_per_centroid = 1
        index.train(self.items)
        index.add(self.items)
        return index

    def parameters(self, index, k, breadth, shortlist):
        self.library.extract_index_ivf(index).nprobe = breadth
        index.k_factor = (shortlist + 0.5) / k


class FaissPQ(FaissCells):
    name = "faiss IVF-PQ"

    def describe(self):
        dimensions = [size for size in (1, 2, 3, 4, 6, 8) if self.width % size == 0]
        self.setting("cells", CELLS, 1)
        self.setting("dimensions", dimensions, 2 if 2 in dimensions else 1)
        self.setting("residual", [False, True], False)
        self.rescue = {"residual": True}
        self.setting("refine", ["Flat", "SQfp16"], "SQfp16")

    def codes(self, settings):
        return f"PQ{self.width // settings['dimensions']}x4fs{'r' * settings['residual']}"


class FaissRaBitQ(FaissCells):
    name = "faiss IVF-RaBitQ"

    def describe(self):
        self.setting("cells", CELLS, 1)
        self.setting("rotate", [False, True], False)
        self.rescue = {"rotate": True}
        self.setting("refine", ["Flat", "SQfp16"], "SQfp16")

    def codes(self, settings):
        return "RaBitQfs"

    def factory(self, description):
        return super().factory("RR," * self.rotate + description)

    def build(self, settings):
        self.rotate = settings["rotate"]
        return super().build(settings)


class FaissHNSW(Faiss):
    name, knobs = "faiss HNSW", ("breadth",)

    def describe(self):
        self.setting("links", [8, 16, 32, 64], 16)
        self.setting("construction", [40, 100, 200, 400], 100)
        self.setting("store", ["Flat", "SQfp16"], "SQfp16")
        self.rescue = {"links": 32, "construction": 40, "store": "Flat"}

    def build(self, settings):
        index = self.factory(f"HNSW{settings['links']},{settings['store']}")
        index.hnsw.efConstruction = settings["construction"]
        index.train(self.items)
        index.add(self.items)
        return index

    def parameters(self, index, k, breadth):
        index.hnsw.efSearch = breadth


class Lorann(Peer):
    name, module = "LoRANN", "lorann"
    uses_sample = False

    def describe(self):
        full = self.width // 32 * 32
        reduced = [size for size in (64, 128, 256, 384) if size < full]
        self.setting("cells", CELLS, 1)
        self.setting("dimensions", [*reduced, full], min(full, 256))
        self.setting("rank", [rank for rank in (16, 32, 64) if rank < self.width], 32)
        self.setting("bits", [4, 8], 8)
        self.rescue = {"dimensions": full}

    def applies(self):
        has_input = self.sample is not None or not self.uses_sample
        return super().applies() and self.width >= 64 and has_input

    def build(self, settings):
        lorann = self.library
        index = lorann.LorannIndex(
            self.items,
            self.cells(settings),
            settings["dimensions"],
            quantization_bits=settings["bits"],
            rank=settings["rank"],
            distance=lorann.L2 if self.l2 else lorann.IP,
        )
        index.build(n_threads=1, training_queries=self.sample if self.uses_sample else None)
        return index

    def load(self, folder):
        return self.library.LorannIndex.load(str(folder / "index"))

    def batch(self, index, k, breadth, shortlist):
        return lambda queries: index.search(queries, k, breadth, shortlist, n_threads=1)

    single = batch


class LorannWithSample(Lorann):
    name, uses_sample = "LoRANN + sample", True


class Rabitqlib(Peer):
    module, knobs = "rabitqlib", ("breadth",)

    def applies(self):
        return super().applies() and self.width >= 64

    def filled(self, kind, settings, *shape, **options):
        metric = settings.get("metric", "l2" if self.l2 else "ip")
        index = kind(self.width, *shape, metric=metric, seed=0, **options)
        index.add(self.items, num_threads=1)
        return index

    def batch(self, index, k, breadth):
        return lambda queries: index.search(queries, k, breadth, num_threads=1)[0]


class RabitqlibCells(Rabitqlib):
    name = "rabitqlib IVF"

    def describe(self):
        self.setting("cells", CELLS, 1)
        self.setting("bits", [5, 9, 32], 32)

    def build(self, settings):
        return self.filled(
            self.library.IvfIndex, settings, self.cells(settings), nbits=settings["bits"]
        )

    def load(self, folder):
        return self.library.IvfIndex.load(folder / "index")


class RabitqlibGraph(Rabitqlib):
    name = "rabitqlib SymphonyQG"

    def describe(self):
        self.setting("degree", [32, 64, 96], 32)
        self.setting("construction", [100, 200, 400], 100)
        self.setting("bits", [8, 32], 32)
        if self.unit and not self.l2:  # both rank alike, but its graph is often far better by L2
            self.setting("metric", ["ip", "l2"], "l2")

    def build(self, settings):
        return self.filled(
            self.library.SymqgIndex,
            settings,
            nbits=settings["bits"],
            max_degree=settings["degree"],
            ef_construction=settings["construction"],
        )

    def load(self, folder):
        return self.library.SymqgIndex.load(folder / "index")


class Vsag(Peer):
    name, module, knobs = "VSAG HGraph", "pyvsag", ("breadth",)

    def describe(self):
        self.setting("codes", ["sq4_uniform", "sq8_uniform", "fp16"], "sq8_uniform")
        self.setting("degree", [16, 32, 64, 96], 32)
        self.setting("construction", [100, 200, 400], 100)

    def breadths(self, settings, k):
        return k, 1000  # it refuses a longer queue

    def _empty(self, description):
        self.library.set_logger_off()
        return self.library.Index("hgraph", description)

    def build(self, settings):
        graph = {
            "base_quantization_type": settings["codes"],
            "use_reorder": True,
            "precise_quantization_type": "fp32",
            "max_degree": settings["degree"],
            "ef_construction": settings["construction"],
            "build_thread_count": 1,
        }
        space = {"dtype": "float32", "metric_type": "l2" if self.l2 else "ip", "dim": self.width}
        description = json.dumps(space | {"index_param": graph})
        index = self._empty(description)
        # A read-only array aborts the process.
        index.build(self.items.copy(), np.arange(self.count), self.count, self.width)
        return index, description

    def save(self, index, folder):
        index[0].save(str(folder / "index"))
        (folder / "description.json").write_text(index[1])

    def load(self, folder):
        description = (folder / "description.json").read_text()
        index = self._empty(description)
        index.load(str(folder / "index"))
        return index, description

    def single(self, index, k, breadth):
        search, options = index[0].knn_search, json.dumps({"hgraph": {"ef_search": breadth}})
        return lambda query: search(query.copy(), k, options)[0]

    def batch(self, index, k, breadth):
        search = self.single(index, k, breadth)  # it takes one query a call
        return lambda queries: np.array([search(query) for query in queries])


class Svs(Peer):
    """Its LVQ and LeanVec compression need an Intel processor, and are not tried."""

    name, module, knobs = "SVS Vamana", "svs", ("breadth",)

    def describe(self):
        self.setting("degree", [16, 32, 64, 128], 32)
        self.setting("construction", [50, 100, 200, 400], 100)

    @property
    def distance(self):
        return self.library.DistanceType.L2 if self.l2 else self.library.DistanceType.MIP

    def build(self, settings):
        options = self.library.VamanaBuildParameters(
            graph_max_degree=settings["degree"], window_size=settings["construction"]
        )
        return self.library.Vamana.build(options, self.items.astype(np.float16), self.distance, 1)

    def save(self, index, folder):
        index.save(*(str(folder / part) for part in ("config", "graph", "data")))

    def load(self, folder):
        svs = self.library
        data = svs.VectorDataLoader(str(folder / "data"), svs.DataType.float16)
        graph = svs.GraphLoader(str(folder / "graph"))
        return svs.Vamana(str(folder / "config"), graph, data, self.distance, num_threads=1)

    def batch(self, index, k, breadth):
        index.search_window_size = breadth
        return lambda queries: index.search(queries, k)[0]


PEERS = [
    Numpy,
    FaissFlat,
    Scann,
    FaissPQ,
    RabitqlibCells,
    LorannWithSample,
    Lorann,
    FaissRaBitQ,
    RabitqlibGraph,
    FaissHNSW,
    Vsag,
    Svs,
]


def comparable(workload):
    """`workload` as every library can take it: for cosine, all vectors get unit length."""
    if workload.metric != "cosine":
        return workload
    sample = None if workload.sample is None else unit_rows(workload.sample)
    return replace(
        workload,
        items=unit_rows(workload.items),
        queries=unit_rows(workload.queries),
        sample=sample,
    )


def peers_for(workload):
    """The installed peers that can index `workload`, by name."""
    peers = {peer.name: peer for kind in PEERS if (peer := kind(workload)).applies()}
    for peer in peers.values():
        optional(peer.module, "bench")  # now, so that a thread limit finds the BLAS it brings
    return peers


def index_folder(peer, settings):
    digest = hashlib.sha256(json.dumps([peer.name, peer.l2, settings], sort_keys=True).encode())
    digest.update(f"{peer.items.shape}".encode() + peer.items[:: peer.count // 997 + 1].tobytes())
    if peer.sample is not None:
        digest.update(peer.sample[:100].tobytes())
    return cache_folder() / "indexes" / digest.hexdigest()[:20]


def open_index(peer, settings):
    """The peer's index and the processor seconds of its build, from the cache if it is there."""
    folder = index_folder(peer, settings)
    receipt = folder / "seconds.json"
    if receipt.exists():
        return peer.load(folder), json.loads(receipt.read_text())
    index, seconds = cpu_timed(peer.build, settings)
    if peer.cached:
        folder.mkdir(parents=True, exist_ok=True)
        peer.save(index, folder)
        receipt.write_text(json.dumps(seconds))
    return index, seconds


def discard_index(peer, settings):
    shutil.rmtree(index_folder(peer, settings), ignore_errors=True)
