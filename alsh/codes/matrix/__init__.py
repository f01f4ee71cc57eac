"""Fitting codes to the rows and columns of a similarity matrix."""
