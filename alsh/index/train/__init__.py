"""The steps of a build: k-means, autotuning, and their order."""
