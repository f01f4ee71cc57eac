"""Race `index.to("cuda")` against flashlib's graph and IVF, and a float16 product with `topk`.

Each method gets, for each size of batch, its quickest setting that delivers the recall@10. Queries
and results stay on the card. The sets are made there, by MiniLM from `prose.jsonl.gz`, with queries
from documents of their own. This needs the `gpu` and `sets` extras, and `pip install flashlib`.

With no card, this checks only that it runs:
TRITON_INTERPRET=1 python -m bench gpu --device cpu --items 100 --batches 1 2
"""

import gzip
import json
from functools import partial
from statistics import geometric_mean

import torch
import transformers
from flashlib.applications import CAGRA, IVFFlat
from torch.nn.functional import normalize, pad

import alsh
from alsh.gpu.device import as_device
from alsh.support.metrics import TIE
from bench.harness import in_turns, show, timed, times, warm_up
from bench.recipes import MINILM

K = 10
SETS = ["passages-384", "layers-1536", "tokens-384", "attention-32"]
ASKS = [0.8, 0.85, 0.9, 0.92, 0.94, 0.95, 0.96, 0.97, 0.98, 0.99, 0.995, 0.999]
GRAPH_DEGREES, WINDOWS, SEARCH_WIDTHS = [32, 64], [16, 32, 64, 128, 256, 512], [1, 2, 4]
LISTS_A_ROOT = [1, 4]  # of the items
PROBES = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024]
RUN, LAYER, HEAD = 10, 3, 5  # tokens; and where tokens' states and attention are taken
MAX_SAMPLE, MAX_CALLS, MAX_PAIRS = 5000, 50, 1 << 29


def arguments(parser):
    parser.add_argument("sets", nargs="*", default=SETS, help=", ".join(SETS))
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--items", type=int, default=1_000_000)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 100, 10_000])
    parser.add_argument("--recall", type=float, default=0.95)


def finished(call, *arguments, **options):
    """A call's result, once the card has done its work."""
    result = call(*arguments, **options)
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return result


class Text:
    """Vectors of pieces of text. Each joins two random runs, so a short text gives millions."""

    def __init__(self, documents, model):
        tokens = transformers.AutoTokenizer.from_pretrained(MINILM)(documents, verbose=False)
        flat = torch.tensor([token for row in tokens["input_ids"] for token in row])
        self._model, self._runs = model, flat.to(model.device).unfold(0, RUN, 1)

    @torch.no_grad()
    def vectors(self, name, count, asking):
        draws = torch.Generator().manual_seed(0)
        starts = torch.randint(len(self._runs), (count, 2), generator=draws)
        outputs = (
            self._model(self._runs[some].flatten(1), output_hidden_states=True).hidden_states
            for some in starts.split(2048)
        )
        return torch.cat([self._vectors(name, states, asking) for states in outputs])

    def _vectors(self, name, states, asking):
        token = states[LAYER][:, RUN - 1]
        if name == "attention-32":
            attention = self._model.encoder.layer[LAYER].attention.self
            return (attention.query if asking else attention.key)(token).split(32, 1)[HEAD]
        if name == "tokens-384":
            return normalize(token)
        layers = states[-1:] if name == "passages-384" else states[-4:]
        return normalize(torch.cat([normalize(one.mean(1)) for one in layers], 1))


class Truth:
    """The scores that each query's best `K` reach, in float64."""

    def __init__(self, items, queries):
        self._items, self.queries, wide = items, queries, items.double()
        spans = queries.split(max(MAX_PAIRS // len(items), 1))
        last = torch.cat([(some.double() @ wide.T).topk(K).values[:, -1:] for some in spans])
        self._last = last - TIE * last.abs()

    def recall(self, ids):
        ids = ids.long().sort().values
        scores = (self._items[ids].double() * self.queries[:, None]).sum(2)
        right = (scores >= self._last) & (ids >= 0) & (pad(ids.diff(), (1, 0), value=1) > 0)
        return float(right.double().mean())


def ours(copy):
    """Like every method, this gives series of searches, each from the quickest to the surest."""
    return [[lambda queries, ask=ask: copy.search(queries, K, recall=ask)[1] for ask in ASKS]]


def half_product(items):
    halves, span = items.half(), max(MAX_PAIRS // len(items), 1)

    def search(queries):
        return torch.cat([(some @ halves.T).topk(K).indices for some in queries.half().split(span)])

    return [[search]]


def for_distances(items):
    """flashlib knows only L2, so unless the items are equally long a coordinate makes them so."""
    squares = items.square().sum(1, keepdim=True)
    if squares.std() < 1e-4 * squares.mean():
        return items
    return pad(
        torch.cat([items, (squares.max() - squares).sqrt()], 1), (0, 15 - items.shape[1] % 16)
    )


def peer_search(peer, width, queries, **options):
    if queries.shape[1] < width:
        queries = pad(queries, (0, width - queries.shape[1]))
    return peer.kneighbors(queries, K, return_distance=False, **options)


def graph(items):
    lifted = for_distances(items)
    peers = [CAGRA(degree).fit(lifted) for degree in GRAPH_DEGREES]
    searches = [partial(peer_search, peer, lifted.shape[1]) for peer in peers]
    return [
        [partial(search, itopk_size=window, search_width=width) for window in WINDOWS]
        for search in searches
        for width in SEARCH_WIDTHS
    ]


def inverted_lists(items):
    lifted = for_distances(items)
    peers = [IVFFlat(round(each * len(items) ** 0.5)).fit(lifted) for each in LISTS_A_ROOT]
    return [
        [partial(peer_search, peer, lifted.shape[1], nprobe=n) for n in PROBES if n <= peer.nlist]
        for peer in peers
    ]


def delivering(method, truth, recall):
    """The first search of each series that delivers the recall."""
    passed = (
        (one for one in series if truth.recall(one(truth.queries)) >= recall) for series in method
    )
    return [search for search in (next(some, None) for some in passed) if search]


def speeds(methods, queries, batch):
    """Each method's most queries a second, in batches of one size."""
    batches = queries.split(batch)[: min(MAX_CALLS, len(queries) // batch)]

    def answer(search):
        for some in batches:
            finished(search, some)

    calls = {(name, one): partial(answer, one) for name in methods for one in methods[name]}
    best = {}
    for (name, _), seconds in in_turns(calls).items():  # the first turn warms up
        best[name] = max(best.get(name, 0), batch * len(batches) / seconds)
    return best


def race(name, items, queries, sample, options):
    """Print one set's tables. Returns our speed over the fastest peer's, for each batch."""
    device, truth = items.device, Truth(items, queries)
    build = partial(alsh.Index.build, items.cpu().numpy())
    index, on_card = timed(build, queries=sample, device=device)
    on_host = timed(build, queries=sample)[1]
    copy, moving = timed(index.to, device)
    show(
        f"{name}: seconds to build",
        ["on the processors", "with the card", "ratio", "`to`"],
        [[f"{on_host:.1f}", f"{on_card:.1f}", times(on_card / on_host), f"{moving:.1f}"]],
    )
    asks, copies = (0.8, 0.9, 0.95, 0.99), {"yes": copy, "no": build(device=device).to(device)}
    rows = (
        [label, *(f"{truth.recall(one.search(queries, K, recall=ask)[1]):.3f}" for ask in asks)]
        for label, one in copies.items()
    )
    show(f"{name}: the recall for each that is named", ["sample", *asks], rows)
    del copies
    methods = {
        "alsh": ours(copy),
        "graph": graph(items),
        "IVF": inverted_lists(items),
        "float16 product": half_product(items),
    }
    methods = {label: delivering(one, truth, options.recall) for label, one in methods.items()}
    rows, ratios = [], {}
    for batch in options.batches:
        best = speeds(methods, queries, batch)
        cells = [f"{best[label]:,.0f}" if label in best else "–" for label in methods]
        own = best.pop("alsh", None)
        ratios[batch] = own / max(best.values()) if own and best else None
        rows.append([f"{batch:,}", *cells, times(ratios[batch])])
    title = f"{name}: queries a second at a recall@{K} of {options.recall}"
    show(title, ["batch", *methods, "over the fastest peer"], rows)
    return ratios


def show_limits(device):
    """What no search can beat: the card's memory, and its products."""
    side, name = (
        (8192, torch.cuda.get_device_name(device)) if device.type == "cuda" else (64, "none")
    )
    wide = torch.randn((side, side), dtype=torch.float64, device=device)
    half = wide.half()
    calls = {"copy": wide.clone, "half": lambda: half @ half, "wide": lambda: wide @ wide}
    seconds = in_turns({key: partial(finished, call) for key, call in calls.items()})
    rates = [f"{2 * side**3 / seconds[key] / 1e12:.0f}" for key in ("half", "wide")]
    row = [name, f"{2 * wide.nbytes / seconds['copy'] / 1e9:.0f}", *rates]
    show("The card", ["name", "GB/s", "float16 TFLOP/s", "float64 TFLOP/s"], [row])


def run(options):
    if unknown := set(options.sets) - set(SETS):
        raise SystemExit(f"{', '.join(unknown)}: expected some of {', '.join(SETS)}")
    device, count = as_device(options.device), max(options.batches)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        warm_up(device=device)
    show_limits(device)
    with gzip.open(options.data / "prose.jsonl.gz", "rt", encoding="utf-8") as lines:
        documents = [json.loads(line)["text"] for line in lines]
    model, others = transformers.AutoModel.from_pretrained(MINILM).eval().to(device), documents[::5]
    del documents[::5]
    held, asked, ratios = Text(documents, model), Text(others, model), []
    for name in options.sets:
        pool = asked.vectors(name, count + min(MAX_SAMPLE, options.items), asking=True)
        items = held.vectors(name, options.items, asking=False)
        ratios.append(race(name, items, pool[:count], pool[count:].cpu().numpy(), options))
    columns = [[one[batch] for one in ratios] for batch in options.batches]
    means = [times(geometric_mean(column) if all(column) else None) for column in columns]
    show("Over the fastest peer, as the geometric mean", options.batches, [means])
