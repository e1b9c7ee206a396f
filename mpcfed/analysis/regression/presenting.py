"""A model's terms as a table and as a forest plot."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
lazy from matplotlib.axes import Axes

from mpcfed.analysis.presentation import Entry, ResultPlot, ResultTable, ratio_of, use_log_x
from mpcfed.analysis.regression.coding import INTERCEPT
from mpcfed.analysis.regression.inference import Figures

Interval = tuple[str, float, float, float]  # a name, a figure and its two ends


def coefficient_table(terms: Mapping[str, Figures], ratio: str | None = None) -> ResultTable:
    """Return the table of a model's terms.

    `ratio` names what the exponential of a coefficient is, such as "odds ratio".
    """
    rows: list[list[Entry]] = []
    for name, figures in terms.items():
        shown = [_on_scale(figures[key], ratio) for key in ("estimate", "low", "high")]
        linear = [figures["estimate"]] if ratio else []
        rows.append([name, *shown, figures["p"], *linear, figures["se"]])
    heading = [ratio or "estimate", "95% low", "95% high", "p", *(["coefficient"] * bool(ratio))]
    return ResultTable("Terms", ["term", *heading, "se"], rows)


def forest_plot(terms: Mapping[str, Figures], ratio: str | None = None) -> ResultPlot:
    intervals = [
        (_label(name), *(_on_scale(figures[key], ratio) for key in ("estimate", "low", "high")))
        for name, figures in terms.items()
        if name != INTERCEPT and figures["estimate"] is not None
    ]
    return interval_plot(intervals, ratio or "coefficient", is_ratio=bool(ratio))  # type: ignore[arg-type]


def _label(term: str) -> str:
    """Return a term's name for a figure: `stage [2]` for `C(stage, Treatment(1))[T.2]`."""
    term = re.sub(r"\bC\((.+?)(?:, Treatment\(.*?\))?\)(?=\[)", r"\1", term)
    term = re.sub(r"""\bQ\((['"])(.*?)\1\)""", r"\2", term)
    return term.replace("[T.", " [")


def interval_plot(intervals: Sequence[Interval], label: str, *, is_ratio: bool) -> ResultPlot:
    words = [f"{name}: {mid:.3g} ({low:.3g} to {high:.3g})" for name, mid, low, high in intervals]
    return ResultPlot(
        "Forest plot",
        f"Each {label} with its 95% confidence interval. {'; '.join(words)}.",
        partial(_draw, intervals, label, is_ratio),
        height=1.2 + 0.3 * len(intervals),
    )


def _draw(intervals: Sequence[Interval], label: str, is_ratio: bool, axes: Axes) -> None:
    middles, lows, highs = np.array([each[1:] for each in intervals]).reshape(-1, 3).T
    places = np.arange(len(intervals))
    axes.axvline(int(is_ratio), color="grey", linewidth=1)
    axes.errorbar(middles, places, xerr=[middles - lows, highs - middles], fmt="s", capsize=3)
    axes.set_yticks(places, [each[0] for each in intervals], parse_math=False)
    axes.set_ylim(len(intervals) - 0.5, -0.6)
    axes.set_xlabel(f"{label} (95% confidence interval)")
    if is_ratio and (lows > 0).all():
        use_log_x(axes)


def _on_scale(value: float | None, ratio: str | None) -> float | None:
    return value if value is None or not ratio else ratio_of(value)
