"""Asymmetric locality-sensitive hashing: factorize a similarity, round it to bits, search them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from alsh.codes.embedding import Embedding as Embedding
    from alsh.codes.embedding import embed as embed
    from alsh.codes.family import HashFamily as HashFamily
    from alsh.codes.family import hash_family as hash_family
    from alsh.codes.hasher import Hasher as Hasher
    from alsh.codes.rounded import FactorCodes as FactorCodes
    from alsh.codes.rounded import round_factors as round_factors
    from alsh.collection.collection import Collection as Collection
    from alsh.factor import factorize as factorize
    from alsh.factor import factorize_product as factorize_product
    from alsh.index.hamming import HammingIndex as HammingIndex
    from alsh.index.index import Index as Index
    from alsh.learn import Clustering as Clustering
    from alsh.learn import CoClustering as CoClustering
    from alsh.learn import MetricEmbedding as MetricEmbedding
    from alsh.similarity.index import SimilarityIndex as SimilarityIndex
    from alsh.theory import alpha_bounds as alpha_bounds
    from alsh.theory import bits_needed as bits_needed
    from alsh.theory import cluster_ratio as cluster_ratio
    from alsh.theory import symmetric_lsh as symmetric_lsh

__version__ = "0.2.0"

# Each name is imported on first use, so that `import alsh` stays quick.
_HOMES = {
    "alsh.factor": ["factorize", "factorize_product"],
    "alsh.codes.hasher": ["Hasher"],
    "alsh.codes.family": ["HashFamily", "hash_family"],
    "alsh.codes.rounded": ["FactorCodes", "round_factors"],
    "alsh.codes.embedding": ["Embedding", "embed"],
    "alsh.collection.collection": ["Collection"],
    "alsh.index.hamming": ["HammingIndex"],
    "alsh.index.index": ["Index"],
    "alsh.learn": ["Clustering", "CoClustering", "MetricEmbedding"],
    "alsh.similarity.index": ["SimilarityIndex"],
    "alsh.theory": ["alpha_bounds", "bits_needed", "cluster_ratio", "symmetric_lsh"],
}

__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(home), name)
            return value
    raise AttributeError(f"module 'alsh' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
