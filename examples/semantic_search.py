"""The texts nearest in meaning to a question. Needs: pip install sentence-transformers"""

import argparse

import numpy as np
from common import MARGIN, read_texts, require_recall
from sentence_transformers import SentenceTransformer

import alsh

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("texts", help='lines of {"text": ...}; a tenth are held out as test queries')
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--question", default="which river is the longest on earth")
parser.add_argument("--recall", type=float, default=0.95)
options = parser.parse_args()

texts = read_texts(options.texts)
tests = texts[::10]
del texts[::10]
model = SentenceTransformer(options.model)
items, queries = (model.encode(some, normalize_embeddings=True) for some in (texts, tests))

# The recall holds for any queries. If they are unlike the items, as short questions are unlike long
# passages, a sample of them in queries= makes the search faster.
index = alsh.Index.build(items, metric="cosine")
print(index)

print(options.question)
cosines, rows = index.search(model.encode(options.question), 3, recall=options.recall)
for cosine, row in zip(cosines, rows, strict=True):
    print(f"  {cosine:.2f} {texts[row]:.90}")

cosines, rows = index.search(queries, 10, recall=options.recall)
require_recall(rows, np.inner(queries, items), options.recall - MARGIN)
