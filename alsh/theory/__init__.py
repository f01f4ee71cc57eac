"""What hash families can achieve: bounds, exact optima, and whether a symmetric one exists."""

from alsh.theory.bounds import alpha_bounds, bits_needed
from alsh.theory.ratio import ClusterRatio, cluster_ratio
from alsh.theory.sets import dice, jaccard, overlap
from alsh.theory.symmetric import SymmetricLSH, symmetric_lsh
from alsh.theory.witnesses import Witness

__all__ = [
    "ClusterRatio",
    "SymmetricLSH",
    "Witness",
    "alpha_bounds",
    "bits_needed",
    "cluster_ratio",
    "dice",
    "jaccard",
    "overlap",
    "symmetric_lsh",
]
