"""Benchmarks. From the root of the checkout, `python -m bench` lists them."""
