"""An answer as people read it: the same tables go to the terminal, to files and to a page."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

lazy from matplotlib import ticker

if TYPE_CHECKING:  # a dataclass would resolve a lazy import
    from matplotlib.axes import Axes

Entry = str | int | float | None  # None is a hidden figure


@dataclass(frozen=True)
class ResultTable:
    title: str
    heading: Sequence[str]
    rows: Sequence[Sequence[Entry]]
    note: str = ""
    is_printed: bool = True  # a long table goes only to files


@dataclass(frozen=True)
class ResultPlot:
    title: str
    description: str  # for readers who cannot see it
    draw: Callable[[Axes], None]
    height: float = 4  # in inches


@dataclass(frozen=True)
class Presentation:
    title: str
    summary: Sequence[str]  # sentences that stand above the tables, such as the number of rows
    tables: Sequence[ResultTable]
    methods: str  # a paragraph for a paper
    plots: Sequence[ResultPlot] = ()


def use_log_x(axes: Axes) -> None:
    """Make the x axis logarithmic, with a few plain numbers on it however short or long it is."""
    axes.set_xscale("log")
    low, high = axes.get_xlim()
    digits = [1, 1.5, 2, 3, 5, 7] if high < 20 * low else [1, 2, 5] if high < 500 * low else [1]
    ticks: ticker.Locator = ticker.LogLocator(subs=digits)
    if high < 3.5 * low:  # too few of those may lie on it
        ticks = ticker.MaxNLocator(6, steps=[1, 2, 5, 10])
    axes.xaxis.set_major_locator(ticks)
    axes.xaxis.set_minor_locator(ticker.NullLocator())
    axes.xaxis.set_major_formatter("{x:g}")


def entry_text(entry: object) -> str:
    """Return a figure as the terminal and a page show it. A hidden one is a dash."""
    if isinstance(entry, float):
        return f"{entry:.3f}" if 0.01 <= abs(entry) < 1e6 else f"{entry:.4g}"
    return "-" if entry is None else f"{entry:,}" if isinstance(entry, int) else str(entry)


def epsilon_text(epsilon: float | None) -> str:
    """Write an epsilon rounded up, so that it never promises too much."""
    return "-" if epsilon is None else f"{math.ceil(round(epsilon * 100, 9)) / 100:g}"


def ratio_of(coefficient: float) -> float:
    """Return the odds, rate or hazard ratio of a coefficient. One too large for a float is cut."""
    return math.exp(min(coefficient, 700))
