"""The kernels of a search: route, scan, shortlist, rerank; and exact Hamming search."""
