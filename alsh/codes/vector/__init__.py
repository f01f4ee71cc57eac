"""Fitting codes to vectors."""
