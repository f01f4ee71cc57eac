"""This checkout beside another.

Each runs in a process of its own, and they take turns. Three indexes are timed on each set: the
other's, this one's, and the other's file opened here. The other's files are kept in the cache.
"""

import hashlib
import json
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

RECALLS, QUERIES, TURNS = (0.9, 0.99), 1000, 7
_held = {}


# These run in the two processes. Each imports alsh only once its checkout leads the path, and only
# those modules of bench that use no more of alsh than every release has.
def _enter(checkout):
    sys.path.insert(0, checkout)


def _open(label, name, data, path):
    """Load the index at `path`, or build it and save it there. Returns the build's seconds."""
    import alsh
    from alsh.evaluation import Truth, timed
    from bench import harness, sets

    workload, receipt = sets.load(name, data), Path(f"{path}.json")
    if path and receipt.exists():
        index, seconds = alsh.Index.load(path), json.loads(receipt.read_text())
    else:
        harness.warm_up()
        options = {"queries": workload.sample, "metric": workload.metric, "threads": 1}
        index, seconds = timed(
            lambda: alsh.Index.build(workload.items, **options), time.process_time
        )
        if path:
            index.save(path)
            receipt.write_text(json.dumps(seconds))
    _held[label] = index, Truth(workload, 10, QUERIES)
    return seconds


def _least_ask(label, recall):
    from bench.frontier import least_ask

    index, truth = _held[label]
    return least_ask(index, 10, truth, recall)


def _time(label, ask):
    """A digest of the results, and the seconds of a batch and of one query a call."""
    (index, truth), clock = _held[label], time.process_time
    scores, ids = index.search(truth.queries, recall=ask, threads=1)
    start = clock()
    index.search(truth.queries, recall=ask, threads=1)
    middle = clock()
    for query in truth.queries:
        index.search(query, recall=ask)
    seconds = middle - start, clock() - middle
    return hashlib.sha256(scores.tobytes() + ids.tobytes()).hexdigest(), seconds


def _rows(name, data, theirs, ours, path):
    sides = {"theirs": (theirs, path), "ours": (ours, ""), "opened": (ours, path)}

    def each(task, arguments):
        return [
            pool.submit(task, label, *given).result()
            for (label, (pool, _)), given in zip(sides.items(), arguments, strict=True)
        ]

    builds = each(_open, [(name, data, file) for _, file in sides.values()])
    for recall in RECALLS:
        asks = each(_least_ask, [[recall]] * len(sides))
        turns = [each(_time, [[ask] for ask in asks]) for _ in range(TURNS)]
        seconds = np.min([[times for _, times in turn] for turn in turns], axis=0)
        ratios = (f"{ratio:.2f}×" for ratio in (seconds[0] / seconds[1:]).ravel())
        same = "yes" if len({digest for digest, _ in turns[0]}) == 1 else "no"
        yield [name, recall, f"{builds[1] / builds[0]:.2f}×", *ratios, same]


def main():
    from bench import harness, sets

    parser = sets.parser_for(__doc__)
    other, *arguments = sys.argv[1:] or ["--help"]
    options = parser.parse_args([other] if other.startswith("-") else arguments)
    checkouts = [str(Path(path).resolve()) for path in (other, Path(__file__).parent.parent)]
    tag, context = Path(checkouts[0]).name, multiprocessing.get_context("spawn")
    rows = []
    for name in options.sets:
        path = str(harness.cache_folder() / f"{Path(name).stem}.{tag}.alsh")
        with (
            ProcessPoolExecutor(1, context, _enter, checkouts[:1]) as theirs,
            ProcessPoolExecutor(1, context, _enter, checkouts[1:]) as ours,
        ):
            rows += _rows(name, options.data, theirs, ours, path)
    header = ["Set", "Recall", "Build time", "Batches", "One a call"]
    print(harness.table([*header, "Its file: batches", "One a call", "Same results"], rows))
