"""Rounding factors to binary codes."""
