"""Tables and a plot of what `search` has measured, over any number of runs."""

import json
import math
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from alsh.support.checks import optional
from bench import harness
from bench.frontier import TARGETS, pareto
from bench.peers import PEERS
from bench.sets import NAMES


def _fastest(points):
    return max(points, key=lambda point: point["qps"], default=None)


def _means(ratios, before, after=0):
    """The row, if there are several sets, with the geometric mean after so many cells."""
    if len(ratios) < 2:
        return []
    return [
        [
            "Geometric mean",
            *[""] * (before - 1),
            harness.times(geometric_mean(ratios)),
            *[""] * after,
        ]
    ]


def throughput(results, target):
    rows, ratios = [], []
    for result in results:
        ours, peer = result["alsh"][str(target)], _fastest(result["peers"][str(target)])
        if peer is None:
            continue
        ratios.append(ours["qps"] / peer["qps"])
        speeds = (
            f"{one['qps']:,.0f} ({one['recall']:.3f})" for one in (peer, ours, ours["as_asked"])
        )
        rows.append(
            [
                result["set"],
                peer["peer"],
                *speeds,
                f"{ours['asked']:.3f}",
                harness.times(ratios[-1]),
            ]
        )
    header = ["Set", "Fastest peer", "Queries/s", "alsh", f"Asked for {target.recall}", "`recall=`"]
    return [*header, "Ratio"], rows + _means(ratios, 6)


def _singles(result, target):
    """alsh's and the fastest peer's figures for one query a call. The peer's may be None."""
    peer = _fastest(one["single"] | {"peer": one["peer"]} for one in result["peers"][str(target)])
    return result["alsh"][str(target)]["single"], peer


def overview(results):
    """alsh's speed over the fastest peer's: alone for each target, then in batches."""

    def ratios(result):
        pairs = [_singles(result, target) for target in TARGETS]
        pairs += [(result["alsh"][str(t)], _fastest(result["peers"][str(t)])) for t in TARGETS]
        return [ours["qps"] / peer["qps"] if peer else math.nan for ours, peer in pairs]

    rows = {result["set"]: ratios(result) for result in results}
    rows["Geometric mean"] = np.exp(np.log(list(rows.values())).mean(axis=0))
    header = [f"{way}, {target}" for way in ("Alone", "Batch") for target in TARGETS]
    return ["Set", *header], [[name, *map(harness.times, row)] for name, row in rows.items()]


def every_peer(results, target):
    rows = []
    for name in (peer.name for peer in PEERS):
        points = ((p for p in one["peers"][str(target)] if p["peer"] == name) for one in results)
        if any(best := list(map(_fastest, points))):
            rows.append([name, *(f"{point['qps']:,.0f}" if point else "–" for point in best)])
    return ["Peer", *(result["set"] for result in results)], rows


def single(results, target):
    def cells(point):
        return [f"{point['qps']:,.0f}", f"{point['p50_us']:,.0f} / {point['p99_us']:,.0f}"]

    rows, ratios = [], []
    for result in results:
        ours, peer = _singles(result, target)
        if peer:
            ratios.append(ours["qps"] / peer["qps"])
            asked = result["alsh"][str(target)]["as_asked"]
            plain = f"{harness.times(asked['single']['qps'] / peer['qps'])} ({asked['recall']:.3f})"
            rows.append(
                [
                    result["set"],
                    peer["peer"],
                    *cells(peer),
                    *cells(ours),
                    harness.times(ratios[-1]),
                    plain,
                ]
            )
    header = ["Set", "Fastest peer", "Queries/s", "p50 / p99 µs", "alsh", "p50 / p99 µs", "Ratio"]
    return [*header, f"Asked for {target.recall}"], rows + _means(ratios, 6, 1)


def threads(results):
    rows = [
        [
            result["set"],
            f"{run['one']:,.0f}",
            f"{run['two']:,.0f}",
            harness.times(run["two"] / run["one"]),
            "yes" if run["same_results"] else "NO",
        ]
        for result in results
        if (run := result.get("threads"))
    ]
    return ["Set", "One thread", "Two", "Ratio", "Same results"], rows


def build(results):
    rows, ratios = [], []
    for result in results:
        ours, scann = result["build"]["alsh"], result["build"].get("ScaNN")
        fastest = _singles(result, TARGETS[0])[1]
        points = result["peers"][str(TARGETS[0])]
        peer = next((p["build"] for p in points if p["single"]["qps"] == fastest["qps"]), None)
        ratios += [ours / scann] if scann else []
        others = (harness.times(ours / other if other else None) for other in (scann, peer))
        rows.append([result["set"], f"{ours:.1f}", *others])
    header = ["Set", "alsh, s", "Of ScaNN's", "Of the fastest peer's, alone at 0.90"]
    return header, rows + _means(ratios, 2, 1)


def memory(results):
    rows = []
    for result in results:
        own, fixed, graph = *map(result["memory"].get, ("per_item", "fixed")), result["graph_bytes"]
        sizes = f"{own / result['shape'][0]:.0f}", f"{fixed / 1e6:.1f}"
        rows.append(
            [result["set"], result["bits"], *sizes, harness.times(graph and (own + fixed) / graph)]
        )
    return ["Set", "Bits", "Bytes an item", "Fixed MB", "Both, of SymphonyQG's"], rows


def growth(results):
    measured = [one for one in results if "growth" in one]
    rows = [[one["set"], *map(harness.times, one["growth"].values())] for one in measured]
    return ["Set", "At 0.90", "At 0.99"], rows


def coverage(results):
    rows = [
        [one["set"], one["tried"], one["untried"], ", ".join(one["left_out"]) or "–"]
        for one in results
    ]
    header = ["Set", "Peer indexes tried", "Neighbours of a best one left untried"]
    return [*header, "Not timed, though near the lead when tried"], rows


def tables(results):
    yield "Speed over the fastest peer, at k@recall", overview(results)
    for target in TARGETS:
        at = f"recall@{target.k} of {target.recall:.2f}"
        yield f"One query a call at {at}", single(results, target)
        yield f"Batches (and measured recall) at {at}", throughput(results, target)
        yield f"Every peer that was timed, in batches at {at}", every_peer(results, target)
    yield "A lone query's time, over that on a tenth of the items", growth(results)
    yield "Threads", threads(results)
    yield "Build on one thread, in processor seconds", build(results)
    yield "Memory beyond the stored vectors", memory(results)
    yield "How far the peers were explored", coverage(results)


def show(results):
    """Print every table, for each kind of sample."""
    for sample in dict.fromkeys(result["sample"] for result in results):
        for title, (header, rows) in tables([one for one in results if one["sample"] == sample]):
            if rows:
                harness.show(f"{title} (sample: {sample})", header, rows)


def _curve(result, name):
    points = list(result["curves"].get(name, []))
    for target in (str(target) for target in TARGETS if target.k == 10):
        if name == "alsh":
            points.append(result["alsh"][target])
        points += [point for point in result["peers"][target] if point["peer"] == name]
    return pareto((point["recall"], point["qps"]) for point in points if point["recall"] < 0.9995)


def plot(results, path):
    """One panel for each set: queries a second against recall@10."""
    columns = min(4, len(results) + 1)
    rows = math.ceil((len(results) + 1) / columns)
    figure = optional("matplotlib.figure", "plot").Figure(
        figsize=(3.1 * columns, 2.7 * rows), layout="constrained"
    )
    panels = figure.subplots(rows, columns, squeeze=False).ravel()
    styles = {"alsh": {"color": "black", "linewidth": 2}}
    approximate = [peer.name for peer in PEERS if peer.knobs]
    styles |= {name: {"color": f"C{n}", "linewidth": 1} for n, name in enumerate(approximate)}
    lines = {}
    for panel, result in zip(panels, results, strict=False):
        for name, style in styles.items():
            if curve := _curve(result, name):
                (lines[name],) = panel.plot(*zip(*curve, strict=True), marker=".", **style)
        panel.set(title=result["set"], xscale="logit", yscale="log", xlim=(0.7, 0.998))
        panel.set_xticks([0.8, 0.9, 0.95, 0.99], ["0.8", "0.9", "0.95", "0.99"])
        panel.set_xticks([], minor=True)
        panel.grid(alpha=0.3)
    for panel in panels[len(results) :]:
        panel.axis("off")
    panels[len(results)].legend(lines.values(), lines, loc="center", frameon=False)
    figure.supxlabel("recall@10")
    figure.supylabel("queries a second, one thread")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=80)


def arguments(parser):
    parser.add_argument("--plot", type=Path, help="where to write the recall/speed plot")


def run(options):
    results = [
        json.loads(file.read_text()) for file in (options.results / "search").glob("*.*.json")
    ]
    if not results:
        raise SystemExit(f"{options.results} has no results: run python -m bench search")
    order = {name: place for place, name in enumerate(NAMES)}
    results.sort(key=lambda one: (one["sample"] != "whole", order.get(one["set"], len(order))))
    harness.show("Measured with", ["", "Version"], results[0]["machine"].items())
    show(results)
    if options.plot:
        plot([one for one in results if one["sample"] == results[0]["sample"]], options.plot)
