"""GPT-2's likeliest next tokens without its output layer. Needs: pip install torch transformers

A logit is the inner product of the last hidden state with a token's embedding, so the candidates
are a search of the vocabulary. Hidden states look nothing like embeddings, so a sample of them
makes the search faster. The recall holds without one.
"""

import argparse

import numpy as np
import torch
from common import MARGIN, read_texts, require_recall
from transformers import AutoModel, AutoTokenizer

import alsh

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("prose", help='80 or more documents, as lines of {"text": ...}')
parser.add_argument("--model", default="openai-community/gpt2")
parser.add_argument("--prompt", default="The people of this country have")
parser.add_argument("--recall", type=float, default=0.95)
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)
model = AutoModel.from_pretrained(options.model).eval().requires_grad_(False)  # it has no head
vocabulary = model.get_input_embeddings().weight.numpy()


def hidden_states(text):
    tokens = tokenizer(text, truncation=True, max_length=40, return_tensors="pt")["input_ids"]
    with torch.no_grad():
        return model(tokens).last_hidden_state[0].numpy()


# A passage from the middle of each document, since their openings are much alike.
passages = [text[len(text) // 2 :][:1000] for text in read_texts(options.prose)]
states = [hidden_states(text) for text in np.random.default_rng(0).permutation(passages)[:140]]
tests, sample = (
    np.vstack(some) for some in (states[: len(states) // 4], states[len(states) // 4 :])
)
index = alsh.Index.build(vocabulary, queries=sample)
print(index)

logits, tokens = index.search(hidden_states(options.prompt)[-1], 10, recall=options.recall)
print(options.prompt, "...", [tokenizer.decode([token]) for token in tokens])

logits, tokens = index.search(tests, 10, recall=options.recall)
exact = tests @ vocabulary.T
print(f"the likeliest token is first for {np.mean(tokens[:, 0] == exact.argmax(axis=1)):.1%}")
require_recall(tokens, exact, options.recall - MARGIN)
