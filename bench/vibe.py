"""alsh as an algorithm of ann-benchmarks and of VIBE, for their metrics of real vectors.

The file imports nothing from either harness or from bench/. Copy it to `algorithms/alsh/module.py`
in the harness's package, and give it an image that installs alsh and psutil and runs `alsh warmup`.
ann-benchmarks' base image has Python 3.10, so start from `python:3.11` instead and repeat its
steps: copy `requirements.txt` and `run_algorithm.py` to `/home/app`, install the first, and make
the second the entry point. Put this `config.yml` beside the module. A query argument is a recall.

    float:
      any:
      - name: alsh
        module: vibe.algorithms.alsh    # or ann_benchmarks.algorithms.alsh
        singularity_image: alsh         # or docker_tag: ann-benchmarks-alsh
        ood: true                       # VIBE only
        constructor: Alsh
        base_args: ['@metric']
        disabled: false
        run_groups:
          alsh:
            args: [[float32, float16]]
            query_args: [[0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99]]

Memory is counted as each harness does: RSS in ann-benchmarks and USS in VIBE.
"""

import numpy as np
import psutil

import alsh

METRICS = {
    "euclidean": "l2",
    "angular": "cosine",
    "cosine": "cosine",
    "normalized": "ip",
    "ip": "ip",
    "dot": "ip",
}


class Alsh:
    """Builds and answers single queries on one thread, and batches on all, as the harnesses ask."""

    def __init__(self, metric, store="float32"):
        if metric not in METRICS:
            raise ValueError(f"metric is {metric!r}; expected one of {', '.join(METRICS)}")
        self.metric, self.store, self.recall = METRICS[metric], store, 0.95
        self.index = self.results = None
        # The harness times `fit` and weighs the process around it, so the kernels are loaded now.
        items = np.random.default_rng(0).standard_normal((5000, 8), np.float32)
        self.fit(items)
        self.query(items[0], 10)
        self.done()

    def fit(self, items):
        self.fit_ood(items, None, None)

    def fit_ood(self, items, sample, sample_neighbors):
        """The index finds the sample's neighbours for itself."""
        self.index = alsh.Index.build(
            items, queries=sample, metric=self.metric, store=self.store, threads=1
        )
        self.count = len(items)  # a missing place's -1 would be read as the last item

    def set_query_arguments(self, recall):
        self.recall = recall

    def query(self, query, k):
        return self.index.search(query, min(k, self.count), recall=self.recall)[1]

    def batch_query(self, queries, k):
        self.results = self.query(queries, k)

    def get_batch_results(self):
        return self.results

    def get_memory_usage(self):
        """Kilobytes, counted as the harness counts them for its other algorithms."""
        if __name__.startswith("ann_benchmarks."):
            return psutil.Process().memory_info().rss / 1024
        return psutil.Process().memory_full_info().uss / 1024

    def get_additional(self):
        return {"bits": self.index.bits}

    def done(self):
        self.index = self.results = None

    def __str__(self):
        return f"alsh(store={self.store}, recall={self.recall})"
