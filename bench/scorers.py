"""Expensive similarities, each with a cheap proxy, for the benchmark of `SimilarityIndex`.

Each is tabulated once for all its queries and items, and the table is cached. The data folder holds
movielens/, newsgroups-10.jsonl.gz and questions.jsonl.gz, with one {"text"} on each line.
"""

import csv
import gzip
import json
from typing import NamedTuple

import numba
import numpy as np

from bench import movielens
from bench.harness import cache_folder


class Scorer(NamedTuple):
    """Two tables of queries × items. The first `sample` queries build, and the rest test."""

    scores: np.ndarray
    proxies: np.ndarray
    sample: int


def texts(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines]


def cosines(queries, items, **options):
    """The cosines of tf-idf vectors."""
    from sklearn.feature_extraction.text import TfidfVectorizer

    tokens = TfidfVectorizer(dtype=np.float32, **options).fit(items)
    return (tokens.transform(queries) @ tokens.transform(items).T).toarray()


@numba.njit
def levenshtein(query, letters, starts):
    """The edit distance from `query` to each of the strings that lie end to end in `letters`."""
    distances, row = np.empty(len(starts) - 1), np.empty(len(query) + 1, np.int64)
    for item in range(len(distances)):
        row[:] = np.arange(len(row))
        for letter in letters[starts[item] : starts[item + 1]]:
            diagonal = row[0]
            row[0] += 1
            for place in range(len(query)):
                best = min(diagonal + (letter != query[place]), row[place] + 1, row[place + 1] + 1)
                diagonal, row[place + 1] = row[place + 1], best
        distances[item] = row[-1]
    return distances


def edit_distance(folder):
    """Film titles against other titles. The proxy is the cosine of their 1- to 3-grams."""
    with open(folder / "movielens" / "movies.csv", encoding="utf-8") as file:
        titles = sorted({row["title"].split(" (")[0].lower() for row in csv.DictReader(file)})
    titles = np.random.default_rng(0).permutation(titles).tolist()
    queries, items = titles[:1000], titles[1000:]

    def letters(text):
        return np.frombuffer(text.encode("utf-32-le"), np.uint32)

    joined, starts = letters("".join(items)), np.cumsum([0, *map(len, items)])
    scores = np.array([-levenshtein(letters(query), joined, starts) for query in queries])
    return Scorer(scores, cosines(queries, items, analyzer="char", ngram_range=(1, 3)), 500)


def containment(folder):
    """The share of a post's words that another post has. The proxy is the cosine of the sets."""
    from sklearn.feature_extraction.text import CountVectorizer

    posts = texts(folder / "newsgroups-10.jsonl.gz")
    sets = CountVectorizer(binary=True, stop_words="english", dtype=np.float32).fit_transform(posts)
    sizes = np.asarray(sets.sum(axis=1))[:, 0]
    queries, items = np.split(np.random.default_rng(0).permutation(np.flatnonzero(sizes)), [1000])
    shared = (sets[queries] @ sets[items].T).toarray()
    scores = shared / sizes[queries, None]
    return Scorer(scores, shared / np.sqrt(np.outer(sizes[queries], sizes[items])), 500)


def neural(folder):
    """A network's logit that a user rates a film, from their factors and the factors' products.

    The proxy is the inner product of those factors, which come from a truncated SVD.
    """
    from scipy.sparse.linalg import svds
    from sklearn.neural_network import MLPClassifier

    rng = np.random.default_rng(0)
    rated = rng.permutation(movielens.ratings(folder) > 0)
    left, values, right = svds(rated.astype(np.float32), 32, random_state=0)
    users, films = left * np.float32(len(left) ** 0.5), right.T * values / np.float32(2)

    def features(user, film):
        user, film = np.broadcast_arrays(users[user], films[film])
        return np.hstack([user, film, user * film])

    user, film = np.nonzero(rated)
    user, film = np.tile(user, 3), np.append(film, rng.integers(len(films), size=2 * len(film)))
    network, examples = MLPClassifier((128, 64), random_state=0), features(user, film)
    for _ in range(3):
        network.partial_fit(examples, rated[user, film], classes=[False, True])
    network.out_activation_ = "identity"  # logits, which do not saturate into ties
    everything = np.arange(len(films))
    scores = [network.predict_proba(features(one, everything))[:, 1] for one in range(len(users))]
    return Scorer(np.array(scores), users @ films.T, 400)


def cross_encoder(folder):
    """ms-marco-MiniLM-L6-v2, in bfloat16, on pairs of search questions. It needs transformers."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.bfloat16).eval()
    model.classifier.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    questions = np.random.default_rng(0).permutation(texts(folder / "questions.jsonl.gz")).tolist()
    queries = questions[:130]
    items = sorted(questions[130:530], key=lambda text: len(tokenizer.tokenize(text)))
    scores = np.empty((len(queries), len(items)))
    with torch.inference_mode():
        for row, query in enumerate(queries):
            for start in range(0, len(items), 50):
                batch = items[start : start + 50]
                pairs = tokenizer([query] * len(batch), batch, padding=True, return_tensors="pt")
                scores[row, start : start + 50] = model(**pairs).logits[:, 0].numpy()
    return Scorer(scores, cosines(queries, items), 90)


SCORERS = {make.__name__: make for make in (edit_distance, containment, neural, cross_encoder)}


def load(name, folder):
    path = cache_folder() / f"scorer-{name}.npz"
    if not path.exists():
        np.savez(path, **SCORERS[name](folder)._asdict())
    with np.load(path) as arrays:
        return Scorer(arrays["scores"], arrays["proxies"], int(arrays["sample"]))
