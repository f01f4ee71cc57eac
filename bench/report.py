"""Tables and a plot of what bench.search measured."""

import json
import math
from pathlib import Path
from statistics import geometric_mean

from alsh.support.checks import optional
from bench import profile
from bench.frontier import TARGETS, pareto
from bench.harness import table
from bench.peers import PEERS
from bench.sets import NAMES


def _fastest(points):
    return max(points, key=lambda point: point["qps"], default=None)


def _means(ratios):
    """A sentence with the geometric mean of a {set: ratio} mapping."""
    if len(ratios) < 2:
        return ""
    return f"\n\nGeometric mean: {geometric_mean(ratios.values()):.2f}×."


def throughput(results, target):
    rows, ratios = [], {}
    for result in results:
        ours, peer = result["alsh"][str(target)], _fastest(result["peers"][str(target)])
        if peer is None:
            continue
        ratios[result["set"]] = ours["qps"] / peer["qps"]
        plain = ours["as_asked"]
        rows.append(
            [
                result["set"],
                f"{peer['peer']} {peer['qps']:,.0f} ({peer['recall']:.3f})",
                f"{ours['qps']:,.0f} ({ours['recall']:.3f})",
                f"{ratios[result['set']]:.2f}×",
                f"{ours['asked']:.3f}",
                f"{plain['qps']:,.0f} ({plain['recall']:.3f})",
            ]
        )
    header = ["Set", "Fastest peer", "alsh", "Ratio", "`recall=`"]
    return table([*header, f"alsh at `recall={target.recall}`"], rows) + _means(ratios)


def _singles(result, target):
    """alsh's and the fastest peer's figures for one query a call. Either may be None."""
    timed = [point for point in result["peers"][str(target)] if "single" in point]
    peer = _fastest(point["single"] | {"peer": point["peer"]} for point in timed)
    return result["alsh"][str(target)].get("single"), peer


def overview(results):
    """alsh's speed over the fastest peer's: alone at each recall, then in batches."""

    def ratios(result):
        pairs = [_singles(result, target) for target in TARGETS[:2]]
        pairs += [(result["alsh"][str(t)], _fastest(result["peers"][str(t)])) for t in TARGETS]
        return [ours["qps"] / peer["qps"] if ours and peer else math.nan for ours, peer in pairs]

    rows = {result["set"]: ratios(result) for result in results}
    rows["Geometric mean"] = [geometric_mean(column) for column in zip(*rows.values(), strict=True)]
    header = ["Set", "Alone, 0.90", "Alone, 0.99", "Batch, 0.90", "Batch, 0.99", "k=100, 0.90"]
    return table(header, [[name, *(f"{one:.2f}×" for one in row)] for name, row in rows.items()])


def every_peer(results, target):
    rows = []
    for name in (peer.name for peer in PEERS):
        cells = []
        for result in results:
            best = _fastest(p for p in result["peers"][str(target)] if p["peer"] == name)
            missing = "–" if name in result["peers_tried"] else "not tried"
            cells.append(f"{best['qps']:,.0f}" if best else missing)
        rows.append([name, *cells])
    return table(["Peer", *(result["set"] for result in results)], rows)


def single(results, target):
    def cells(point):
        return [f"{point['qps']:,.0f}", f"{point['p50_us']:,.0f} / {point['p99_us']:,.0f}"]

    rows, ratios = [], {}
    for result in results:
        ours, peer = _singles(result, target)
        if ours and peer:
            ratios[result["set"]] = ratio = ours["qps"] / peer["qps"]
            rows.append([result["set"], peer["peer"], *cells(peer), *cells(ours), f"{ratio:.2f}×"])
    header = ["Set", "Fastest peer", "Queries/s", "p50 / p99 µs", "alsh", "p50 / p99 µs", "Ratio"]
    return table(header, rows) + _means(ratios) if rows else ""


def threads(results):
    rows = [
        [
            result["set"],
            f"{run['one']:,.0f}",
            f"{run['two']:,.0f}",
            f"{run['two'] / run['one']:.2f}×",
            "yes" if run["same_results"] else "NO",
        ]
        for result in results
        if (run := result.get("threads"))
    ]
    return table(["Set", "One thread", "Two", "Ratio", "Same results"], rows) if rows else ""


def build(results):
    rows, ratios = [], {}
    for result in results:
        name, seconds, beside = result["set"], result["build"], ["–", "–"]
        if "ScaNN" in seconds:
            ratios[name] = seconds["alsh"] / seconds["ScaNN"]
            beside = [f"{seconds['ScaNN']:.1f}", f"{ratios[name]:.2f}×"]
        size = result["memory"]["per_item"] / result["shape"][0]
        held, graph = (
            result["memory"]["per_item"] + result["memory"]["fixed"],
            result.get("graph_bytes"),
        )
        share = f"{held / graph:.2f}×" if graph else "–"
        fastest = _fastest(result["peers"][str(TARGETS[0])])
        beside.append(f"{seconds['alsh'] / fastest['build']:.2f}×" if fastest else "–")
        rows.append([name, f"{seconds['alsh']:.1f}", *beside, result["bits"], f"{size:.0f}", share])
    header = ["Set", "alsh, s", "ScaNN, s", "Time ratio", "Of the fastest peer's at 0.90", "Bits"]
    return table([*header, "Bytes an item", "Of SymphonyQG's"], rows) + _means(ratios)


def stages(results):
    rows = [profile.row(one["set"], one["profile"]) for one in results if one.get("profile")]
    return table(profile.HEADER, rows) if rows else ""


def growth(results):
    rows = [
        [one["set"], *(f"{ratio:.2f}×" for ratio in one["growth"].values())]
        for one in results
        if "growth" in one
    ]
    return table(["Set", "At 0.90", "At 0.99"], rows) if rows else ""


def coverage(results):
    rows = [[result["set"], result["tried"], result["untried"]] for result in results]
    return table(["Set", "Peer indexes tried", "Neighbours of a best one left untried"], rows)


def tables(results):
    """Every table, as Markdown."""
    sections = {"Speed over the fastest peer": overview(results)}
    for target in TARGETS:
        at = f"recall@{target.k} of {target.recall:.2f}"
        sections[f"Queries a second (and measured recall) at {at}"] = throughput(results, target)
        sections[f"Every peer at {at} (–: too slow to time)"] = every_peer(results, target)
        sections[f"One query a call at {at}"] = single(results, target)
    sections["A lone query at 0.90, by stage"] = stages(results)
    sections["A lone query's time, over that on a tenth of the items"] = growth(results)
    sections["Threads"] = threads(results)
    sections["Build on one thread"] = build(results)
    sections["How far the peers were explored"] = coverage(results)
    return "\n\n".join(f"### {title}\n\n{body}" for title, body in sections.items() if body)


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
    files = sorted((options.results / "search").glob("*.json"))
    if not files:
        raise SystemExit(f"{options.results} has no results: run python -m bench.search")
    files.sort(key=lambda file: NAMES.index(file.stem) if file.stem in NAMES else len(NAMES))
    results = [json.loads(file.read_text()) for file in files]
    print(", ".join(f"{name} {value}" for name, value in results[0]["machine"].items()), end="\n\n")
    print(tables(results))
    if options.plot:
        plot(results, options.plot)
