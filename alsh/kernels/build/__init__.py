"""The kernels that build an index or change it."""
