"""Thin wrappers for the frameworks that people search from. Each needs its extra."""
