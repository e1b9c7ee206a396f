"""Draws the plots of a sweep. Each is drawn only if the sweep varies what it shows."""

import io
from collections import defaultdict
from collections.abc import Callable, Sequence

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullLocator

from mpcfed.bench.parties import PHASES
from mpcfed.bench.summary import Figures

_NAMES = {"peers": "sites", "size": "values"}
_MOST_PANELS, _MOST_BARS = 4, 40
Point = Callable[[Figures], Sequence[float]]  # the first quartile, the median and the third


def draw_plots(rows: Sequence[Figures]) -> dict[str, bytes]:
    """Return the content of each plot's file, by the file's name."""

    def cpu(row: Figures) -> list[float]:
        return [row["cpu_s_q1"], row["cpu_s"], row["cpu_s_q3"]]

    def traffic(row: Figures) -> list[float]:
        return [row["sent_bytes_per_peer"] / row["size"]] * 3

    figures = {
        "sites": _lines(rows, "peers", "size", cpu, "CPU seconds a round, all parties"),
        "sizes": _lines(rows, "size", "peers", cpu, "CPU seconds a round, all parties"),
        "traffic": _lines(rows, "peers", "size", traffic, "bytes that a site sends for a value"),
        "phases": _phases(rows[-_MOST_BARS:]) if rows else None,
    }
    files = {}
    # Text stays text, which keeps the files small, and equal figures give equal files.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "mpcfed"}):
        for name, figure in figures.items():
            if figure:
                file = io.BytesIO()
                figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
                files[f"{name}.svg"] = file.getvalue()
    return files


def _lines(
    rows: Sequence[Figures], along: str, apart: str, point: Point, label: str
) -> Figure | None:
    """Draw a panel for each of the largest values of `apart`, with a line for each variant."""
    panels: dict[int, list[Figures]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row[along]):
        panels[row[apart]].append(row)
    varied = [key for key in sorted(panels) if len({row[along] for row in panels[key]}) > 1]
    if not (shown := varied[-_MOST_PANELS:]):
        return None
    variants = list(dict.fromkeys(row["variant"] for row in rows))
    figure = Figure((2.4 + 3.4 * len(shown), 3.6), layout="constrained")
    grid = figure.subplots(1, len(shown), sharey=True, squeeze=False)[0]
    lines = {}
    for axes, key in zip(grid, shown, strict=True):
        for number, variant in enumerate(variants):
            if own := [row for row in panels[key] if row["variant"] == variant]:
                places, colour = [row[along] for row in own], f"C{number}"
                low, middle, high = zip(*map(point, own), strict=True)
                (lines[variant],) = axes.plot(places, middle, "os^Dv"[number % 5] + "-", c=colour)
                axes.fill_between(places, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.set(title=f"{key:,} {_NAMES[apart]}", xlabel=_NAMES[along], xscale="log", yscale="log")
        _mark_axes(axes, sorted({row[along] for row in panels[key]}))
    grid[0].set_ylabel(label)
    figure.legend(lines.values(), lines.keys(), loc="outside right upper", frameon=False)
    return figure


def _mark_axes(axes: Axes, places: list[int]) -> None:
    axes.set_xticks(places)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")
    low, high = axes.get_ylim()
    axes.yaxis.set_minor_formatter("{x:g}" if high < 10 * low else "")
    axes.grid(alpha=0.3)


def _phases(rows: Sequence[Figures]) -> Figure:
    """Draw a bar for each case, divided by the share of CPU time that each phase takes."""
    figure = Figure((8, 1.2 + 0.25 * len(rows)), layout="constrained")
    axes = figure.subplots()
    totals = [sum(row[f"{phase}_cpu_s"] for phase in PHASES) or 1 for row in rows]
    left = [0.0] * len(rows)
    shown = [phase for phase in PHASES if any(row[f"{phase}_cpu_s"] for row in rows)]
    for phase in shown:
        parts = [100 * row[f"{phase}_cpu_s"] / all_ for row, all_ in zip(rows, totals, strict=True)]
        axes.barh(range(len(rows)), parts, left=left, label=phase)
        left = [start + part for start, part in zip(left, parts, strict=True)]
    names = [f"{row['variant']}, {row['peers']:,} x {row['size']:,}" for row in rows]
    axes.set_yticks(range(len(rows)), names)
    axes.set(xlabel="per cent of the sites' CPU time", xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside upper center", ncols=len(shown), frameon=False)
    return figure
