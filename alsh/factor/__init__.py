"""Max-norm factorizations, with bounds that anyone can recompute."""

from alsh.factor.matrix import factorize
from alsh.factor.product import factorize_product
from alsh.factor.records import ConvergenceWarning, Factorization, ProductFactorization

__all__ = [
    "ConvergenceWarning",
    "Factorization",
    "ProductFactorization",
    "factorize",
    "factorize_product",
]
