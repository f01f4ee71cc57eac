"""The largest requests that the indexes take. Anything beyond them is refused at once."""

MAX_K = 1 << 24
MAX_RESULTS = 1 << 30  # in one call

# Of `Index` alone.
MAX_ITEMS = 1 << 30
MAX_DIMENSIONS = 8192
MAX_BITS = 4096
MAX_ID = MAX_SEED = 2**63 - 1
MAX_K_WITHOUT_VECTORS = 1 << 16


def require_items_fit(name: str, shape: tuple[int, ...], held: int = 0) -> None:
    """Refuse rows of this shape in an index that has `held` items already."""
    if len(shape) == 2 and (held + shape[0] > MAX_ITEMS or shape[1] > MAX_DIMENSIONS):
        raise ValueError(
            f"{name} has shape {shape}; expected at most {MAX_ITEMS:,} rows in an index, of width "
            f"at most {MAX_DIMENSIONS:,}"
        )


def require_results_fit(queries: int, k: int) -> None:
    if queries * k > MAX_RESULTS:
        raise ValueError(
            f"k is {k:,} for {queries:,} queries; expected at most {MAX_RESULTS:,} results in "
            "one call (search in smaller batches)"
        )
