"""UMAP of MNIST's digits, from alsh's graph. Needs: pip install umap-learn matplotlib

MNIST is by LeCun, Cortes and Burges.
"""

import argparse

import matplotlib.pyplot as plt
import numpy as np
from common import MARGIN, require_recall
from umap import UMAP

import alsh

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("digits", help="an .npz file with the rows X and their labels y")
parser.add_argument("--last", type=int, default=10_000, help="rows to take; MNIST's test set")
parser.add_argument("--recall", type=float, default=0.95)
parser.add_argument("--plot", default="umap.png")
options = parser.parse_args()

with np.load(options.digits) as file:
    X, y = file["X"][-options.last :].astype(np.float32), file["y"][-options.last :]

squares, ids = alsh.Index.build(X, metric="l2").neighbors(15, recall=options.recall)

some = np.arange(0, len(X), len(X) // 1000 + 1)
exact = 2 * X[some].astype(np.float64) @ X.T - np.sum(X * X, axis=1, dtype=np.float64)
exact[np.arange(len(some)), some] = -np.inf
require_recall(ids[some], exact, options.recall - MARGIN)

# UMAP wants plain distances, and each row first among its own neighbours.
ids = np.column_stack([np.arange(len(X)), ids])
distances = np.column_stack([np.zeros(len(X), np.float32), np.sqrt(squares)])
umap = UMAP(n_neighbors=16, precomputed_knn=(ids, distances), random_state=0, n_jobs=1)
layout = umap.fit_transform(X)

figure, axes = plt.subplots(figsize=(5, 4))
axes.scatter(*layout.T, c=y, s=2, cmap="tab10", linewidths=0)
for label in np.unique(y):
    axes.text(*np.median(layout[y == label], axis=0), label, fontsize=14, ha="center", va="center")
axes.set_axis_off()
figure.savefig(options.plot, dpi=110)
print(f"wrote {options.plot}")
