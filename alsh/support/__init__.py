"""Argument checks, threads and other plumbing. It imports nothing else of alsh."""
