"""Writes: buffered at once, and applied to the state in the background."""
