"""Names for arrays, by what they hold."""

from typing import Any

from numpy.typing import NDArray

Vectors = NDArray[Any]  # float32, a row for each item or query
Matrix = NDArray[Any]  # any other table of reals
Reals = NDArray[Any]  # one real for each of some things
Scores = NDArray[Any]  # float32 values of the metric
Ids = NDArray[Any]  # int64, as callers name items
Rows = NDArray[Any]  # integers: places in a table, or in a batch of queries
Slots = NDArray[Any]  # integers: places among the blocks of codes
Cells = NDArray[Any]  # integers: the numbers of cells, or of blocks
Mask = NDArray[Any]  # int64 words, with a bit for each slot
Flags = NDArray[Any]  # a bool for each of some things
Packed = NDArray[Any]  # uint8 rows of bits, in the order of `numpy.packbits`
Distances = NDArray[Any]  # int32 Hamming distances
Texts = NDArray[Any]  # objects: a string for each of some things

# What a caller passes, before it is checked. No narrower type admits every library's arrays.
VectorsLike = Any  # an array, nested sequences, a tensor or a data frame
PackedLike = Any  # likewise, of bytes
IdsLike = Any  # one id, or a sequence, a set or an array of them
FilterLike = Any  # ids or a filter, or those for each query, perhaps as a sparse matrix
