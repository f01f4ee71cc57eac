"""Keep texts in a collection, and search them by meaning. Needs: pip install torch transformers

    python document_search.py FOLDER add posts.jsonl
    python document_search.py FOLDER ask "how do I keep a motorcycle from rusting"
    python document_search.py FOLDER ask "who won" --where '{"label": "rec.sport.hockey"}'

Each line of the file is an object with a "text", perhaps an "id", and any other metadata. An `add`
that was stopped goes on where it left off.
"""

import argparse
import gzip
import hashlib
import json
from itertools import islice

import alsh

BATCH = 64


def load_encoder(name, tokens):
    """A function from texts to their vectors: the mean of the states of each one's tokens."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)

    @torch.inference_mode()
    def encode(texts):
        batch = tokenizer(
            texts, padding=True, truncation=True, max_length=tokens, return_tensors="pt"
        )
        mask = batch["attention_mask"][..., None]
        return (model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1)

    return encode


def read_records(path):
    """Each line's id and object. A text without an id is known by its digest."""
    with (gzip.open if str(path).endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
        for record in map(json.loads, filter(str.strip, lines)):
            digest = hashlib.sha256(record["text"].encode()).hexdigest()[:16]
            yield str(record.pop("id", digest)), record


def add(folder, path, encode):
    with alsh.Collection.open(folder) as docs:
        before = len(docs)
        new = (
            (id, record)
            for id, record in read_records(path)
            if id not in docs or docs.get(id).metadata != record
        )
        while batch := dict(islice(new, BATCH)):
            vectors = encode([record["text"] for record in batch.values()])
            docs.upsert(list(batch), vectors, metadata=batch.values())  # on the disk from here on
        print(f"{len(docs):,} texts, {len(docs) - before:,} of them new")


def ask(folder, question, where, k, encode):
    with alsh.Collection.open(folder, read_only=True) as docs:  # even while an `add` is running
        hits = docs.search(encode([question])[0], k, where=where)
    for cosine, id, record in zip(hits.scores, hits.ids, hits.metadata, strict=True):
        text = " ".join(record.pop("text").split())
        print(f"{cosine:.2f} {id} {json.dumps(record)} {text:.90}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", help="of the collection")
    parser.add_argument("action", choices=("add", "ask"))
    parser.add_argument("subject", help="the file of texts, or the question")
    parser.add_argument("--where", type=json.loads, help="a filter on the metadata, in JSON")
    parser.add_argument("-k", type=int, default=3, help="answers to print")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--tokens", type=int, default=256, help="that are read of each text")
    options = parser.parse_args()
    encode = load_encoder(options.model, options.tokens)
    if options.action == "add":
        add(options.folder, options.subject, encode)
    else:
        ask(options.folder, options.subject, options.where, options.k, encode)


if __name__ == "__main__":
    main()
