"""Building shards on the workers: sample the items, fit once, index each shard, and calibrate."""

from dataclasses import dataclass, replace
from itertools import pairwise
from operator import getitem

import numpy as np
from distributed import Future

from alsh.dask.calibration import MergedRecall, distinct_rows
from alsh.dask.cluster import Cluster
from alsh.dask.search import Shards
from alsh.dask.shard import Shard
from alsh.dask.sources import Outline, Piece, Source
from alsh.index.sharding import (
    MAX_REFERENCE,
    STORES,
    Index,
    as_code_options,
    build_shard,
    shuffled_sample,
    split_sample,
)
from alsh.support.arrays import Ids, Rows, Vectors
from alsh.support.frames import Names, in_order

_SAMPLE = 100_000  # items to fit on
_HELD_SHARE = 0.25  # of the queries; each shard holds out half of the rest for itself
_SHARD_VALUES = 1 << 30  # by default at most: 4 GiB of float32
_IDS_AT_ONCE = 1 << 25  # when looking for repeats


@dataclass(frozen=True)
class Options:
    """The arguments of `Index.build`, checked."""

    queries: Vectors | None
    metric: str
    bits: int | None
    store: str
    certified: bool
    seed: int
    threads: int | None


@dataclass(frozen=True)
class Built:
    """`kept` holds the samples and the fit, so that rebuilding one shard need not read them all."""

    shards: Shards
    calibration: MergedRecall | None
    dimensions: int
    columns: Names
    kept: list[Future]


def usual_shards(cluster: Cluster, values: int) -> int:
    """As few as keep every worker busy, since a query's cost grows far faster with the number of
    shards than with their size."""
    workers = max(cluster.workers(), 1)
    return workers * -(-values // (workers * _SHARD_VALUES))


def build_shards(
    cluster: Cluster,
    sources: list[Source],
    count: int | None,
    options: Options,
    query_columns: Names,
) -> Built:
    """Read every source twice, once to sample it and once to index it, and keep none.

    `query_columns` names the coordinates of the sample of queries.
    """
    surveys = [
        cluster.submit(_survey, source(cluster, place), len(sources), [options.seed, n], **place)
        for n, (source, place) in enumerate(zip(sources, cluster.spread(len(sources)), strict=True))
    ]
    outlines = cluster.gather([cluster.submit(getitem, survey, 0) for survey in surveys])
    dimensions = _common_dimensions(outlines, options.queries)
    as_code_options(options.bits, options.certified, STORES[options.store], dimensions)
    columns = outlines[0].columns
    if (queries := options.queries) is not None:
        queries = in_order(queries, query_columns, columns, "queries")
    firsts = np.cumsum([0, *(outline.count for outline in outlines)])
    edges = _shard_edges(firsts, count or usual_shards(cluster, int(firsts[-1]) * dimensions))
    counts = np.diff(firsts[edges])
    threads = options.threads or cluster.threads_each(len(counts))

    fitted, held = (queries, None) if options.certified else _split(queries, options.seed)
    size = min(int(counts.max()), _SAMPLE)
    sample = cluster.submit(_pool, surveys, firsts, size, options.seed)
    model = cluster.submit(_fit, sample, replace(options, queries=fitted, threads=threads))
    reference = cluster.submit(_reference, sample, held, options.certified)
    del sample
    cluster.gather(cluster.submit(_describe, model))  # so that no input waits in memory for it

    futures = []
    for (start, stop), place in zip(pairwise(edges), cluster.spread(len(counts)), strict=True):
        pieces = [source(cluster, place) for source in sources[start:stop]]
        joined = cluster.submit(_join, pieces, outlines[start:stop], firsts[start], **place)
        futures.append(cluster.submit(_index, model, joined, reference, threads, **place))
        del pieces, joined
    shards = Shards(cluster, futures, counts, options.metric, options.certified)
    least, greatest = np.array(cluster.gather(shards.each(_describe))).T
    if (np.sort(least)[1:] <= np.sort(greatest)[:-1]).any():
        _require_distinct(shards)
    calibration = None
    if not options.certified:  # whose shards each prove their own recall, and so the whole's
        distinct = cluster.submit(_distinct_queries, reference)
        calibration = MergedRecall.measure(shards, distinct, held is None, threads)
    return Built(shards, calibration, dimensions, columns, [*surveys, model])


def _survey(piece: Piece, pieces: int, seed: list[int]) -> tuple[Outline, Vectors, Ids]:
    """The outline, and random vectors with their ids or else their row numbers."""
    count = len(piece.vectors)
    rows = np.random.default_rng(seed).choice(count, min(-(-_SAMPLE // pieces), count), False)
    return piece.outline(), piece.vectors[rows], rows if piece.ids is None else piece.ids[rows]


def _common_dimensions(outlines: list[Outline], queries: Vectors | None) -> int:
    first = outlines[0]
    for other in outlines:
        if other.dimensions != first.dimensions:
            raise ValueError(
                f"{other.name} has rows of width {other.dimensions}; expected "
                f"{first.dimensions}, as in {first.name}"
            )
        places = np.arange(first.dimensions)
        if (in_order(places, other.columns, first.columns, other.name) != places).any():
            raise ValueError(
                f"{other.name} has the columns of {first.name} in another order; expected one "
                "order (pass a function that sorts them as read=)"
            )
        if other.has_ids != first.has_ids:
            having, lacking = (first, other) if first.has_ids else (other, first)
            raise ValueError(f"{lacking.name} has no ids; expected some, as {having.name} has them")
    if not any(outline.count for outline in outlines):
        raise ValueError("items has no rows; expected at least one")
    if queries is not None and queries.shape[1] != first.dimensions:
        raise ValueError(
            f"queries has rows of width {queries.shape[1]}; expected {first.dimensions}"
        )
    return first.dimensions


def _shard_edges(firsts: Rows, count: int) -> Rows:
    """The pieces at which at most `count` shards of like size start and end. None is empty."""
    if count >= len(firsts) - 1:
        edges = np.arange(len(firsts))
    else:
        wanted = np.linspace(0, firsts[-1], count + 1)
        edges = np.rint(np.interp(wanted, firsts, np.arange(len(firsts)))).astype(int)
    return edges[np.unique(firsts[edges], return_index=True)[1]]


def _split(queries: Vectors | None, seed: int) -> tuple[Vectors | None, Vectors | None]:
    """Distinct queries for the shards, and a quarter that is held out to calibrate the whole."""
    if queries is None:
        return None, None
    return split_sample(shuffled_sample(queries, seed), _HELD_SHARE, MAX_REFERENCE)


def _pool(surveys: list[tuple[Outline, Vectors, Ids]], firsts: Rows, size: int, seed: int) -> Piece:
    """Sampled items in random order. Those that stand for more of the items tend to come first."""
    vectors = np.concatenate([some for _, some, _ in surveys])
    ids, weights = [], []
    for (outline, _, own), first in zip(surveys, firsts, strict=False):
        ids.append(own if outline.has_ids else first + own)
        weights.append(np.full(len(own), outline.count / max(len(own), 1)))
    waits = np.random.default_rng(seed).exponential(1 / np.concatenate(weights))
    order = np.argsort(waits)[:size]
    return Piece("items", vectors[order], np.concatenate(ids)[order])


def _fit(sample: Piece, options: Options) -> Shard:
    return Shard(Index.build(sample.vectors, **vars(options)))


def _reference(sample: Piece, held: Vectors | None, certified: bool) -> Piece:
    """The `held` queries, or else items that stand in for them, with their ids."""
    count = MAX_REFERENCE if held is None and not certified else 0
    vectors = sample.vectors[:count].copy() if held is None else held
    return Piece("queries", vectors, np.array(sample.ids)[:count])


def _distinct_queries(reference: Piece) -> Vectors:
    return distinct_rows([reference.vectors])


def _join(pieces: list[Piece], outlines: list[Outline], first: int) -> Piece:
    """Dask runs this again to recover a shard, which must then get the items that it had."""
    for piece, outline in zip(pieces, outlines, strict=True):
        if piece.outline() != outline:
            raise ValueError(
                f"{piece.name} has changed since it was first read; expected the same vectors each "
                "time (persist or store an array whose computation is not repeatable)"
            )
    vectors = pieces[0].vectors if len(pieces) == 1 else np.vstack([p.vectors for p in pieces])
    given = [piece.ids for piece in pieces if piece.ids is not None]
    ids = np.concatenate(given) if given else first + np.arange(len(vectors))
    return Piece(pieces[0].name, vectors, ids)


def _index(model: Shard, piece: Piece, reference: Piece, threads: int) -> Shard:
    ids, held_out = np.asarray(piece.ids), np.asarray(reference.ids)
    try:
        return Shard(build_shard(model.index, piece.vectors, ids, held_out, threads))
    except ValueError as error:
        raise ValueError(f"in the shard that starts with {piece.name}, {error}") from None


def _describe(shard: Shard) -> tuple[int, int]:
    return shard.least, shard.greatest


def _require_distinct(shards: Shards) -> None:
    """Compare the shards' ids on the workers, one class of remainders at a time."""
    classes = -(-int(shards.counts.sum()) // _IDS_AT_ONCE)
    for remainder in range(classes):
        some = shards.each(_ids_in_class, remainder, classes)
        shards.cluster.gather(shards.cluster.submit(_refuse_repeats, some))


def _ids_in_class(shard: Shard, remainder: int, classes: int) -> Ids:
    ids = shard.index.ids
    return ids[ids % (2**31 - 1) % classes == remainder]  # the prime breaks up strides


def _refuse_repeats(parts: list[Ids]) -> None:
    ids = np.sort(np.concatenate(parts))
    for repeated in ids[1:][ids[1:] == ids[:-1]]:
        raise ValueError(f"the id {repeated} is in more than one shard; expected distinct ids")
