"""The results as Markdown and as a chart, in the form that docs/performance.md has them."""

import json

import matplotlib.pyplot as plt

from bench.meters import shown

_HEADINGS = (
    "case",
    "write MB/s",
    "direct",
    "ratio",
    "read MB/s",
    "direct",
    "ratio",
    "proxy s/GB",
    "broker s/GB (direct)",
    "proxy MB",
    "replay",
)
_ISOLATION = "isolation: "
_COSTS = (
    "s of CPU",
    "peak MB",
    "MB from the broker",
    "bystander's longest wait, ms of CPU",
    "with all threads",
)


def tables(results):
    cases = {name: result for name, result in results.items() if "write MB/s" in result}
    rows = [_HEADINGS, ["---"] * len(_HEADINGS), *(_row(*item) for item in cases.items())]
    isolation = {name: result for name, result in results.items() if name.startswith(_ISOLATION)}
    others = {
        f"{name}, through {peer}": {key: result[key][peer] for key in ("write MB/s", "read MB/s")}
        | {"s/GB": cost}
        for name, result in cases.items()
        for peer, cost in result["peers' s/GB"].items()
    }
    others |= {name: result for name, result in results.items() if name not in cases | isolation}
    rest = "\n".join(f"{name}: {json.dumps(result)}" for name, result in others.items())
    parts = cases and _table(rows), isolation and _table(_isolation_rows(isolation)), rest
    return "\n\n".join(filter(None, parts))


def _table(rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def _isolation_rows(cases):
    """Each cell has the figure at a tenth of the size, and then in full."""
    yield "case", *_COSTS, "also"
    yield ["---"] * (len(_COSTS) + 2)
    for name, sizes in cases.items():
        tenth, full = (_by_step(name.removeprefix(_ISOLATION), each) for each in sizes.values())
        for step, costs in full.items():
            both = {key: f"{tenth[step].get(key, '-')} / {value}" for key, value in costs.items()}
            also = "; ".join(f"{key}: {cell}" for key, cell in both.items() if key not in _COSTS)
            yield step, *(both[key] for key in _COSTS), also


def _by_step(name, result):
    return {name: result} if _COSTS[0] in result else {f"{name}: {step}": result[step] for step in result}


def _row(name, result):
    cells = [name]
    for speeds in (result["write MB/s"], result["read MB/s"]):
        cells += [shown(speeds["kremap"]), shown(speeds["direct"]), f"{_ratio(speeds):.2f}"]
    broker = "{kremap} ({direct})".format_map(result["broker s/GB"])
    return [*cells, result["proxy s/GB"], broker, result["proxy MB"], result["replay bytes"]]


def _ratio(speeds):
    return speeds["kremap"][0] / speeds["direct"][0]


def chart(results, file):
    cases = {name: result for name, result in results.items() if "write MB/s" in result}
    if not cases:
        return
    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "kremap", "font.size": 9}
    figure, panels = plt.subplots(1, 2, figsize=(8, 1 + 0.24 * len(cases)), sharey=True, layout="constrained")
    for panel, action in zip(panels, ("write", "read"), strict=True):
        bars = panel.barh(
            list(cases), [_ratio(each[f"{action} MB/s"]) for each in cases.values()], color="#3b78b5"
        )
        panel.bar_label(bars, fmt="%.2f", padding=2)
        panel.axvline(1, color="#555555", linewidth=0.8)
        panel.margins(x=0.15, y=0.01)
        panel.set_title(f"{action}: through kremap / direct")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(file, metadata={"Date": None, "Creator": None})
