"""Format the figures of several runs as Markdown."""

from statistics import median

HEADER = "| work | pyrtmod | peers, and pyrtmod's ratio to each |\n|---|---|---|"


def _shown(value, unit):
    if unit == "kilobytes":
        return f"{value / 1024:.0f} MB"
    for name, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if value >= scale:
            return f"{value / scale:.3g} {name}"
    return f"{value * 1e9:.0f} ns"


def line(runs):
    """`runs` holds what `harness.row` printed for one piece of work, once for each run."""
    first, results = runs[0], [run["results"] for run in runs]
    figures = []
    for name in first["results"]:
        figure = _shown(median(result[name] for result in results), first["unit"])
        if name == "pyrtmod":
            own = figure
            continue
        ratios = [result["pyrtmod"] / result[name] for result in results]
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        figures.append(f"{name} {figure}: **{median(ratios):.2f}x** ({spread})")
    return f"| {first['work']} | {own} | {'; '.join(figures)} |"
