"""Each user's top 10 unseen items from an `implicit` ALS model. Needs: pip install implicit"""

import argparse

import numpy as np
import scipy.sparse
from common import MARGIN, require_recall
from implicit.cpu.als import AlternatingLeastSquares

from alsh.integrations.implicit import Recommender

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("interactions", help="users × items, as saved by scipy.sparse.save_npz")
parser.add_argument("--recall", type=float, default=0.95)
options = parser.parse_args()

seen = scipy.sparse.csr_matrix(scipy.sparse.load_npz(options.interactions), dtype=np.float32)
model = AlternatingLeastSquares(factors=64, alpha=10, iterations=8, random_state=0)
model.fit(seen, show_progress=False)
recommender = Recommender(model, recall=options.recall)

users = np.random.default_rng(0).permutation(seen.shape[0])[: min(1000, seen.shape[0] // 2)]
items, scores = recommender.recommend(users, seen[users])
print(f"user {users[0]}: alsh recommends {items[0]}")
print(f"user {users[0]}: implicit recommends {model.recommend(users[0], seen[users[0]])[0]}")

exact = model.user_factors[users] @ model.item_factors.T
exact[seen[users].nonzero()] = -np.inf
require_recall(items, exact, options.recall - MARGIN)
