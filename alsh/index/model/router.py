"""The router: which blocks a query visits first. The kernels run it from its `Routes`."""

from dataclasses import dataclass

import numpy as np

from alsh.index.data.blocks import Blocks
from alsh.index.model.centres import Centres
from alsh.index.model.rating import Rating, block_traits
from alsh.kernels.search.routing import Routes
from alsh.support.checks import Array


@dataclass(frozen=True)
class Router:
    """Rates each block from a query's product with the block's centre."""

    centres: Centres
    rating: Rating

    def terms(self, blocks: Blocks, some: Array) -> Array:
        """The slope, pull and bias of `some` of the blocks."""
        traits = block_traits(blocks.summary[:, some], self.centres.lengths[blocks.cells[some]])
        return np.array(self.rating.terms(traits))

    def routes(self, blocks: Blocks, terms: Array) -> Routes:
        """The kernels' view, given the `terms` of all blocks."""
        _, least, greatest, _ = blocks.summary[:, : blocks.padded]
        cells = blocks.cells[: blocks.padded]
        return Routes(self.centres.projection, cells, least, greatest, *terms[:, : blocks.padded])
