"""The kernels' slow and obvious twins, in NumPy."""

import numpy as np
import torch

from alsh.index.data.blocks import MISFIT
from alsh.support.checks import METRICS


def on_arrays(twin):
    def call(*arguments):
        arrays = [one.cpu().numpy() if torch.is_tensor(one) else one for one in arguments]
        return torch.from_numpy(twin(*arrays)).to(arguments[0].device)

    return call


@on_arrays
def scan(planes, scales, errors, rows, weights, terms, visits, bases):
    ceilings = np.full((*visits.shape, 256), -np.inf, np.float32)
    signs = 2 * np.unpackbits(planes[:, :-1].view(np.uint8), 2, bitorder="little").view("i1") - 1
    for block in np.unique(visits[visits >= 0]):
        queries, turns = np.nonzero(visits == block)
        unit, padding, slack = terms[queries].T[:, :, None]
        products = weights[queries].astype(np.float32) @ signs[block].astype(np.float32)
        values = scales[block] * (unit * products + padding) + slack * errors[block]
        values = np.where(errors[block] >= MISFIT, np.inf, values + bases[queries, turns, None])
        ceilings[queries, turns] = np.where(rows[block] >= 0, values, -np.inf)
    return ceilings.reshape(len(visits), -1)


@on_arrays
def score(vectors, terms, metric, queries, rows):
    scores, listed = np.full(rows.shape, -np.inf, np.float32), rows >= 0
    items, asked = vectors[rows[listed]], queries[np.nonzero(listed)[0]]
    if vectors.dtype == np.int8:
        items = items * terms[rows[listed], :1] + terms[rows[listed], 1:]
    items = items.astype(np.float64)
    if METRICS[metric] == "l2":
        scores[listed] = -np.einsum("ij,ij->i", items - asked, items - asked)
    else:
        lengths = np.linalg.norm(items, axis=1) if METRICS[metric] == "cosine" else 1
        scores[listed] = np.einsum("ij,ij->i", items, asked) / np.where(lengths, lengths, 1)
    return scores
