"""Inner-product search with `Hasher` codes in a binary faiss index. Needs: pip install faiss-cpu"""

import argparse

import faiss
import numpy as np
from common import read_set, require_recall

import alsh

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("set", help="an HDF5 file with the arrays train, learn and test")
parser.add_argument("--shortlist", type=int, default=100)
parser.add_argument("--least", type=float, default=0.8, help="the recall below which this fails")
options = parser.parse_args()

items, sample, queries = read_set(options.set)
queries = queries[:500]
hasher = alsh.Hasher.fit(items, queries=sample, bits=256)
print(hasher)

store = faiss.IndexBinaryFlat(hasher.bits)
store.add(hasher.encode_items(items))
_, shortlists = store.search(hasher.encode_queries(queries), min(options.shortlist, len(items)))

# Hamming distance only picks the shortlist. The vectors put it in order.
scores = np.einsum("qsd,qd->qs", items[shortlists], queries)
best = np.take_along_axis(shortlists, np.argsort(-scores, axis=1)[:, :10], axis=1)
require_recall(best, queries @ items.T, options.least)
