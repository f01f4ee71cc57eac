"""Max-norm factorizations, with bounds that anyone can recompute."""

from alsh.factor.product import factorize_product
from alsh.factor.records import ConvergenceWarning, ProductFactorization

__all__ = ["ConvergenceWarning", "ProductFactorization", "factorize_product"]
