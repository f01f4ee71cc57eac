"""The largest requests that the indexes take. Anything beyond them is refused at once."""

MOST_K = 1 << 24
MOST_RESULTS = 1 << 30  # in one call

# Of `Index` alone.
MOST_ITEMS = 1 << 30
MOST_DIMENSIONS = 8192
MOST_BITS = 4096
MOST_K_WITHOUT_VECTORS = 1 << 16
LARGEST_VALUE = 1e16  # so that no score overflows float32


def require_results_fit(queries: int, k: int) -> None:
    if queries * k > MOST_RESULTS:
        raise ValueError(
            f"k is {k:,} for {queries:,} queries; expected at most {MOST_RESULTS:,} results in "
            "one call (search in smaller batches)"
        )
