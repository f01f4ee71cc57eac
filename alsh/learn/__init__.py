"""scikit-learn estimators that learn clusters from a similarity, and a metric from labels."""

from importlib import import_module
from typing import Any

from alsh.support.checks import optional

# Imported on first use: the solvers beneath them, and so `alsh cluster`, need no scikit-learn.
_HOMES = {
    "Clustering": "alsh.learn.cluster.estimators",
    "CoClustering": "alsh.learn.cluster.estimators",
    "MetricEmbedding": "alsh.learn.metric.estimator",
}

__all__ = ["Clustering", "CoClustering", "MetricEmbedding"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'alsh.learn' has no attribute {name!r}")
    optional("sklearn", "learn")
    return getattr(import_module(_HOMES[name]), name)
