"""The largest requests that the indexes take. Anything beyond them is refused at once."""

MOST_K = 1 << 24
MOST_RESULTS = 1 << 30  # in one call

# Of `Index` alone.
MOST_ITEMS = 1 << 30
MOST_DIMENSIONS = 8192
MOST_BITS = 4096
MOST_K_WITHOUT_VECTORS = 1 << 16
LARGEST_VALUE = 1e16  # so that no score overflows float32


def require_items_fit(name: str, shape: tuple[int, ...], held: int = 0) -> None:
    """Refuse rows of this shape in an index that has `held` items already."""
    if len(shape) == 2 and (held + shape[0] > MOST_ITEMS or shape[1] > MOST_DIMENSIONS):
        raise ValueError(
            f"{name} has shape {shape}; expected at most {MOST_ITEMS:,} rows in an index, of width "
            f"at most {MOST_DIMENSIONS:,}"
        )


def require_results_fit(queries: int, k: int) -> None:
    if queries * k > MOST_RESULTS:
        raise ValueError(
            f"k is {k:,} for {queries:,} queries; expected at most {MOST_RESULTS:,} results in "
            "one call (search in smaller batches)"
        )
