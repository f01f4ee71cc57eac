"""The kernels that fit codes, clusterings and embeddings."""
