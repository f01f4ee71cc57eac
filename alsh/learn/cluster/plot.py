"""A picture of a similarity with its rows and columns in order of cluster."""

from typing import Any

import numpy as np

from alsh.learn.cluster.graph import Known
from alsh.support.checks import Array, optional

MAX_CELLS = 300  # along each side; beyond that, a cell shows the mean of its known entries
MAX_BORDERS = 30


def plot_clusters(known: Known, row_labels: Array, column_labels: Array, ax: Any = None) -> Any:
    """Draw on `ax`, or on a new figure, and return the axes. Unknown entries are grey."""
    shape = len(row_labels), len(column_labels)
    if known.shape != shape:
        raise ValueError(f"sim has shape {known.shape}; expected {shape}, as when it was fitted")
    if ax is None:
        ax = optional("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    height, width = (min(side, MAX_CELLS) for side in shape)
    cells = (
        _cells(row_labels, height)[known.rows] * width + _cells(column_labels, width)[known.columns]
    )
    counts = np.bincount(cells, minlength=height * width)
    means = np.ma.masked_array(
        np.bincount(cells, known.values, len(counts)) / counts.clip(1), counts == 0
    )
    sizes = np.abs(means.compressed())
    reach = np.quantile(sizes, 0.98) or sizes.max() or 1
    image = ax.imshow(
        means.reshape(height, width),
        cmap=optional("matplotlib", "plot").colormaps["RdBu_r"].with_extremes(bad="0.85"),
        vmin=-reach,
        vmax=reach,
        extent=(0, shape[1], shape[0], 0),
        aspect="auto",
        interpolation="nearest",
    )
    for labels, draw in ((row_labels, ax.axhline), (column_labels, ax.axvline)):
        for border in np.unique(np.cumsum(np.bincount(labels))[:-1])[:MAX_BORDERS]:
            draw(border, color="black", linewidth=0.7)
    ax.set(xlabel="columns, by cluster", ylabel="rows, by cluster")
    ax.figure.colorbar(image, ax=ax, label="similarity")
    return ax


def _cells(labels: Array, count: int) -> Array:
    """The cell of each row, or column, once they are sorted by label."""
    return np.argsort(np.argsort(labels, kind="stable")) * count // len(labels)
