"""Draws plots as SVG. Each is an image of its own in the page, so nothing in it can run."""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mpcfed.analysis.presentation import ResultPlot, use_log_x
from mpcfed.report.page import Picture
from mpcfed.tables.names import printable

# Okabe and Ito's, which people with colour blindness can tell apart.
COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6b4c9a", "#8c6d31"]
COLOURS += ["#a6d854", "#7f0a3c", "#f0d722", "#00494f"]  # more are needed for ten or twelve classes
BLUE, RED = COLOURS[:2]
GREY, INK = "#98a2ad", "#1c2733"
MOST_LINES = 8  # a plot's legend names no more than this
MOST_POINTS = 200  # a longer line is thinned to this many
_STYLE: dict[Any, Any] = {
    "axes.edgecolor": GREY,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.formatter.useoffset": False,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "font.size": 9,
    "grid.color": "#e9edf1",
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "mpcfed",  # the same plot has the same bytes
    "text.color": INK,
    "text.parse_math": False,
    "text.usetex": False,
    "xtick.color": "#52606d",
    "ytick.color": "#52606d",
}
Numbers = Sequence[float] | np.ndarray


@dataclass(frozen=True)
class PlotLine:
    """A line of a plot, perhaps with a band around it that has a lower and an upper edge."""

    name: str
    colour: str
    x: Numbers
    y: Numbers
    band: tuple[Numbers, Numbers] | None = None
    dashed: bool = False


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def line_plot(
    title: str,
    lines: Sequence[PlotLine],
    x_label: str,
    y_label: str,
    caption: str = "",
    *,
    levels: Sequence[tuple[str, str, float]] = (),
    percent: str = "",
    log_x: bool = False,
    dots: bool = False,
) -> Picture:
    """Draw lines against one pair of axes.

    `levels` has the name, colour and height of each horizontal line. `percent` names the axes that
    show percentages, as in "xy".
    """
    with _figure(4.4, 2.9) as figure:
        axes = figure.add_axes((0.16, 0.16, 0.8, 0.8), xlabel=_short(x_label, 40), ylabel=y_label)
        for line in reversed(lines):  # so that the first is on top
            _draw(axes, line, dots=dots)
        for _, colour, height in levels:
            axes.axhline(height, color=colour, linestyle="--", linewidth=1.2)
        axes.grid(axis="y")
        axes.set_axisbelow(True)
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        whole = all(x == int(x) for line in lines for x in line.x) and not percent
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=whole))
        if log_x:
            use_log_x(axes)
        for name in percent:
            getattr(axes, f"{name}axis").set_major_formatter(PercentFormatter(1))
        entries = [(line.name, line.colour) for line in lines] + [level[:2] for level in levels]
        legend = [entry for entry in dict.fromkeys(entries) if entry[0]]
        return Picture(_encode(figure), title, caption, legend)


def _draw(axes: Axes, line: PlotLine, *, dots: bool) -> None:
    kept = np.unique(np.linspace(0, len(line.x) - 1, MOST_POINTS).round().astype(int))
    x, y = np.asarray(line.x)[kept], np.asarray(line.y)[kept]
    if line.band:
        low, high = (np.asarray(edge)[kept] for edge in line.band)
        axes.fill_between(x, low, high, color=line.colour, alpha=0.16, linewidth=0)
    axes.plot(
        x,
        y,
        "--" if line.dashed else "-",
        color=line.colour,
        linewidth=1 if line.colour == GREY else 1.8,
        marker="o" if dots or len(x) == 1 else "",
        markersize=4,
    )


def decision_plot(
    columns: Sequence[str], paths: np.ndarray, colours: Sequence[str], label: str, *, percent: bool
) -> str:
    """Draw paths that run upwards from the base, and cross one column's band in each step."""
    with _figure(7, 0.7 + 0.24 * len(columns)) as figure:
        axes = figure.add_subplot(xlabel=_short(label, 60), ylim=(0, len(columns)))
        for height in range(1, len(columns) + 1):
            axes.axhline(height, color="#e9edf1", linewidth=0.8)
        axes.axvline(paths[0, 0], color=GREY, linewidth=1)
        for path, colour in zip(paths, colours, strict=True):
            axes.plot(path, range(len(path)), color=colour, linewidth=1.6, clip_on=False)
        axes.set_yticks(np.arange(len(columns)) + 0.5, [_short(name, 28) for name in columns])
        axes.tick_params(axis="y", length=0)
        axes.xaxis.set_major_locator(MaxNLocator(5))
        if percent:
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        return _encode(figure, bbox_inches="tight")


def image_plot(
    names: Sequence[str], pictures: np.ndarray, effects: Mapping[str, np.ndarray]
) -> str:
    """Draw a row for each picture: the picture itself, then its pixels' effects on each class."""
    limit = np.quantile(abs(np.array(list(effects.values()))), 0.999) or 1
    with _figure(0.8 * (len(effects) + 1), 0.8 * len(names) + 0.3) as figure:
        grid = figure.subplots(len(names), len(effects) + 1, squeeze=False)
        for row, (first, *rest) in enumerate(grid):
            first.imshow(pictures[row], cmap="gray_r", interpolation="none")
            first.set_ylabel(names[row])
            for axes, (name, values) in zip(rest, effects.items(), strict=True):
                axes.imshow(values[row], "RdBu_r", vmin=-limit, vmax=limit, interpolation="none")
                axes.imshow(pictures[row], "gray_r", alpha=0.12, interpolation="none")
                if not row:
                    axes.set_title(_short(name, 9), fontsize=9)
        for axes in grid.flat:
            axes.set(xticks=[], yticks=[], frame_on=False)
        figure.subplots_adjust(wspace=0.06, hspace=0.06)
        return _encode(figure, bbox_inches="tight")


def result_plot(plot: ResultPlot) -> Picture:
    """Draw an analysis's own plot in the style of the others."""
    with _figure(7, plot.height) as figure:
        axes = figure.add_subplot()
        axes.set_prop_cycle(color=COLOURS)
        plot.draw(axes)
        svg = _encode(figure, bbox_inches="tight")
        return Picture(svg, plot.title, plot.description, wide=True)


@contextmanager
def _figure(width: float, height: float) -> Iterator[Figure]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield Figure((width, height))


def _encode(figure: Figure, **options: Any) -> str:
    file = io.BytesIO()
    metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(file, format="svg", metadata=metadata, **options)
    return base64.b64encode(file.getvalue()).decode()


def _short(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else text[: length - 1] + "…"
