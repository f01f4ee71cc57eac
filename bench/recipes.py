"""How each benchmark set is made from its public source.

A recipe takes the folder of sources and returns the items and a pool of queries. The folder holds:

- `gowalla-checkins.npz`: SNAP's Gowalla check-ins as filtered for LightGCN, users × places, CSR.
- `prose.jsonl.gz`: public-domain addresses and books from NLTK's corpora, as {"text": ...} lines.
- `questions.jsonl.gz`: questions from Google's Natural Questions (CC BY-SA 3.0), likewise.

Models come from Hugging Face. Princeton's WordNet is read from $WNSEARCHDIR, or from where
Debian's `wordnet-base` puts it. spaCy's `en_core_web_lg` 3.4.0 is read from the folder named by
$ALSH_SPACY_MODEL, or from the installed package. Photographs are the JPEG files under
$ALSH_PHOTOS, or those of Debian's `mate-backgrounds`, `plasma-workspace-wallpapers`,
`lomiri-wallpapers-16.04`, `lomiri-wallpapers-20.04` and `ukui-wallpapers`.
"""

import gzip
import json
import os
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import scipy.sparse

from alsh.support.checks import optional
from alsh.support.metrics import unit_rows

GPT2 = "openai-community/gpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
ROBERTA = "FacebookAI/roberta-base"
RESNET18, RESNET50 = "microsoft/resnet-18", "microsoft/resnet-50"
POOL = 15_000


def gowalla(sources):
    """Places and users, as ALS factors of check-ins."""
    als = optional("implicit.cpu.als", "sets")
    checkins = scipy.sparse.load_npz(sources / "gowalla-checkins.npz").astype(np.float32)
    model = als.AlternatingLeastSquares(
        factors=128, alpha=10, regularization=0.05, iterations=12, random_state=0
    )
    model.fit(checkins.tocsr(), show_progress=False)
    return model.item_factors, _hold_out(model.user_factors, POOL)[1]


def attention(sources, layer, head, count=200_000):
    """One GPT-2 head's keys, and its queries on other documents."""
    model = _model(GPT2)
    projection = model.h[layer].attn.c_attn
    norm = model.h[layer].ln_1
    model.h = model.h[:layer]
    model.ln_f = norm  # so the model now ends on the input of that layer's attention
    width = model.config.n_embd // model.config.n_head

    def project(pieces, part):
        first = part * model.config.n_embd + head * width
        weight = projection.weight[:, first : first + width].numpy()
        bias = projection.bias[first : first + width].numpy()
        return np.concatenate([states @ weight + bias for states in _states(model, pieces)])

    documents = _texts(sources / "prose.jsonl.gz")
    others = documents[::5]
    del documents[::5]
    keys = project(_pieces(documents, 256, -(-count // 256)), 1).reshape(-1, width)
    queries = project(_pieces(others, 256, -(-min(count, POOL) // 256)), 0).reshape(-1, width)
    return keys[:count], queries[:POOL]


def head(sources):
    """GPT-2's token embeddings, and the final hidden states that it multiplies them by."""
    model = _model(GPT2)
    pieces = _pieces(_texts(sources / "prose.jsonl.gz"), 64, 157)
    states = np.concatenate(list(_states(model, pieces)))[:, 4:]
    return model.wte.weight.numpy(), states.reshape(-1, states.shape[-1])[:9400]


def minilm(sources):
    """Sentence embeddings of WordNet's entries, and of search questions."""
    return _sentences(_wordnet()), _sentences(_texts(sources / "questions.jsonl.gz"))


def words(sources):
    """spaCy's word vectors, not normalised, with those beyond 500,000 held out as queries."""
    folder = os.environ.get("ALSH_SPACY_MODEL")
    if not folder and (package := find_spec("en_core_web_lg")):
        folder = Path(package.origin).parent
    files = sorted(Path(folder).glob("**/vocab/vectors")) if folder else []
    if not files:
        raise FileNotFoundError("install en_core_web_lg 3.4.0, or set ALSH_SPACY_MODEL to it")
    vectors = np.load(files[0])
    return _hold_out(vectors, len(vectors) - 500_000)


def roberta(sources):
    """Unit-length rows of RoBERTa's embedding table, with some held out as queries."""
    table = _model(ROBERTA).embeddings.word_embeddings.weight.numpy()
    return _hold_out(unit_rows(table), 10_000)


def tokens(sources, count=1_000_000):
    """MiniLM's token states after three layers, on WordNet's entries and on prose."""
    model = _model(MINILM)
    model.encoder.layer = model.encoder.layer[:3]
    texts = [" ".join(_wordnet()), *_texts(sources / "prose.jsonl.gz")]
    pieces = _pieces(texts, 32, (count + 4 * POOL) // 32, MINILM)
    states = np.concatenate(list(_states(model, pieces)))
    return _like_items(states.reshape(-1, states.shape[-1]), count)


def layers(sources, count=100_000, pool=POOL):
    """Wide text vectors: WordNet's entries, as MiniLM's pooled states of three layers side by side.

    Some are held out as queries.
    """
    entries = np.random.default_rng(0).permutation(np.array(_wordnet(), object))
    vectors = _sentences(entries[: int(1.02 * (count + pool))].tolist(), layers=(2, 4, 6))
    return _like_items(vectors, count, pool)


def patches(sources, name, stage, count, sides):
    """The cells of a ResNet's feature map, on photographs scaled to each of the longer `sides`."""
    torch, model = optional("torch", "sets"), _model(name)
    model.encoder.stages = model.encoder.stages[:stage]
    model = model.to(memory_format=torch.channels_last)
    maps, quick = [], torch.cpu._is_avx512_bf16_supported()
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=quick):
        for pixels in _photographs(sides):
            cells = model(torch.from_numpy(pixels).permute(2, 0, 1)[None]).last_hidden_state
            maps.append(cells[0].flatten(1).T.float().numpy())
            if sum(map(len, maps)) > 1.1 * count + POOL:
                break
    return _like_items(np.concatenate(maps), count)


def _photographs(sides):
    """Normalised pixels of each photograph at the first size, then of each at the next."""
    image = optional("PIL.Image", "sets")
    named = os.environ.get("ALSH_PHOTOS")
    folders = [named] if named else ["/usr/share/backgrounds", "/usr/share/wallpapers"]
    files = sorted({path.resolve() for top in folders for path in Path(top).rglob("*.jpg")})
    files = [path for path in files if path.stem != "screenshot"]
    for side in sides:
        for path in files:
            with image.open(path) as picture:
                picture.thumbnail((side, side))
                yield (np.asarray(picture.convert("RGB"), np.float32) - 115) / 58


def _like_items(vectors, count, pool=POOL):
    """`count` distinct rows at unit length, in random order, and `pool` more as queries."""
    rng = np.random.default_rng(0)
    fingerprints = vectors @ rng.standard_normal((vectors.shape[1], 2), np.float32)
    distinct = np.unique(fingerprints.view(np.int64), return_index=True)[1]
    if len(distinct) < count + pool:
        raise ValueError(f"the source gave {len(distinct):,} vectors; expected {count + pool:,}")
    chosen = unit_rows(vectors[rng.permutation(distinct)[: count + pool]])
    return chosen[:count], chosen[count:]


def _hold_out(vectors, count):
    held = np.zeros(len(vectors), bool)
    held[np.random.default_rng(0).choice(len(vectors), count, replace=False)] = True
    return vectors[~held], vectors[held]


def _texts(path):
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line)["text"] for line in lines]


def _wordnet():
    folder = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"))
    entries = []
    for part in ("noun", "verb", "adj", "adv"):
        for line in (folder / f"data.{part}").read_text().splitlines():
            if not line.startswith(" "):  # the licence is indented
                fields, gloss = line.split(" | ", 1)
                entries.append(f"{fields.split()[4].replace('_', ' ')}: {gloss.strip()}")
    return entries


def _model(name):
    transformers = optional("transformers", "sets")
    return transformers.AutoModel.from_pretrained(name).eval().requires_grad_(False)


def _tokenizer(name):
    return optional("transformers", "sets").AutoTokenizer.from_pretrained(name)


def _pieces(documents, length, count, model=GPT2):
    """`count` pieces of `length` tokens, drawn at random from the documents."""
    pieces = [
        tokens[start : start + length]
        for tokens in _tokenizer(model)(documents, verbose=False)["input_ids"]
        for start in range(0, len(tokens) - length + 1, length)
    ]
    return np.random.default_rng(0).permutation(np.array(pieces))[:count]


def _states(model, pieces, layers=None):
    """The model's output for equally long pieces, or some `layers` joined, a batch at a time.

    Many tokens run in bfloat16 where the processor has it, which is several times as fast.
    """
    torch = optional("torch", "sets")
    quick = pieces.size > 20_000 and torch.cpu._is_avx512_bf16_supported()
    step = max(1, 1024 // pieces.shape[1])
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16, enabled=quick):
        for start in range(0, len(pieces), step):
            output = model(
                torch.from_numpy(pieces[start : start + step]), output_hidden_states=bool(layers)
            )
            states = [output.hidden_states[n] for n in layers] if layers else [output[0]]
            yield torch.cat(states, dim=-1).float().numpy()


def _sentences(texts, layers=None):
    """Unit-length mean states of each text's first 20 tokens, grouped so that none is padded.

    Several `layers` count alike, whatever the lengths of their states.
    """
    model = _model(MINILM)
    tokens = _tokenizer(MINILM)(texts, truncation=True, max_length=20)["input_ids"]
    lengths = np.array([len(row) for row in tokens])
    width = model.config.hidden_size
    vectors = np.empty((len(texts), width * len(layers or [-1])), np.float32)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        pieces = np.array([tokens[row] for row in rows])
        vectors[rows] = np.concatenate([s.mean(axis=1) for s in _states(model, pieces, layers)])
    if layers:
        vectors = unit_rows(vectors.reshape(-1, width)).reshape(vectors.shape)
    return unit_rows(vectors)
