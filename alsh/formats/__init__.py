"""Files that other tools write: vectors, matrices, ratings and benchmark sets."""

from alsh.formats.matrices import read_matrix
from alsh.formats.ratings import read_ratings
from alsh.formats.records import Matrix, Vectors
from alsh.formats.vectors import read_vectors

__all__ = ["Matrix", "Vectors", "read_matrix", "read_ratings", "read_vectors"]
