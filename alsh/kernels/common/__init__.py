"""SIMD values, heaps, counters, true scores and the projection: what all kernels share."""
