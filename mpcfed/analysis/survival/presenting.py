"""The answer of `survival` as sentences, tables, plots and a paragraph of methods."""

from collections.abc import Mapping, Sequence
from functools import partial

lazy from matplotlib.axes import Axes

from mpcfed.analysis.presentation import Entry, Presentation, ResultPlot, ResultTable
from mpcfed.analysis.question import Findings
from mpcfed.analysis.regression.presenting import coefficient_table, forest_plot

type _Curve = Sequence[Mapping[str, float]]

_RATIO = "hazard ratio"
_LINES = "solid", "dashed", "dotted"  # one for each turn through the colours
_COLOURS = 10
_CURVE_NOTE = (
    "A curve has a point only where enough people have had an event since the last, nobody or"
    " enough people have been censored, and enough remain."
)


def present_survival(
    findings: Findings, time: str, by: str | None, *, stratified: bool
) -> Presentation:
    curves = {name: curve for name, curve in findings["curves"].items() if curve}
    keys = "time", "survival", "low", "high", "se"
    points: list[list[Entry]] = [
        [name, *(point[key] for key in keys)] for name, curve in curves.items() for point in curve
    ]
    sizes = [
        [name, size["rows"], size["events"], _median(findings["curves"][name])]
        for name, size in findings["groups"].items()
    ]
    heading = [by or "group", time, "survival", "95% low", "95% high", "se"]
    tables = [
        ResultTable("Groups", [by or "group", "rows", "events", f"median {time}"], sizes),
        ResultTable("Survival", heading, points, _CURVE_NOTE),
    ]
    plots = [_curves_plot(curves, time, by)] if curves else []
    if terms := findings["terms"]:
        tables.append(coefficient_table(terms, _RATIO))
    if any(figures["estimate"] is not None for figures in terms.values()):
        plots.append(forest_plot(terms, _RATIO))
    summary = _summary(findings, by, stratified=stratified)
    methods = _methods(findings, stratified=stratified)
    return Presentation("Survival", summary, tables, methods, plots)


def _summary(findings: Findings, by: str | None, *, stratified: bool) -> list[str]:
    rows, events, test = findings["rows"], findings["events"], findings["logrank"]
    if events is None:
        lines = [f"{rows:,} rows. The events are not counted, as a few people would follow."]
    else:
        lines = [f"{rows:,} rows, with {events:,} events."]
    if left_out := findings["left_out"]:
        lines.append(f"Rows left out for a missing value or a negative time: {left_out:,}.")
    lines.append(f"Times are rounded up to multiples of {findings['time_unit']:g}.")
    hidden = [name for name, curve in findings["curves"].items() if curve is None]
    if hidden:
        lines.append(f"Too few events for a curve or the log-rank test: {', '.join(hidden)}.")
    if bare := [name for name, curve in findings["curves"].items() if curve == []]:
        lines.append(
            f"No point of the curve can be shown for: {', '.join(bare)}. Each would single out a"
            " few people who had the event, were censored or remain."
        )
    if test["chi2"] is not None:
        degrees = len(findings["curves"]) - len(hidden) - 1
        lines.append(
            f"Log-rank test{', stratified by site' * stratified}: chi-square {test['chi2']:.5g} on"
            f" {degrees} degree{'s' * (degrees > 1)} of freedom, p = {test['p']:.3g}."
        )
    elif by is not None:
        lines.append(
            "There is no log-rank test: it needs two groups, and someone to outlast an event."
        )
    return lines + [f"Cox model: {note}" for note in findings["notes"]]


def _median(curve: _Curve | None) -> str | None:
    """Return between which points the curve falls to a half."""
    earlier = 0.0
    for point in curve or ():
        if point["survival"] <= 0.5:
            return f"{earlier:g} to {point['time']:g}"
        earlier = point["time"]
    return f"over {earlier:g}" if curve else None


def _methods(findings: Findings, *, stratified: bool) -> str:
    strata = ", stratified by site" * stratified
    sentences = [
        f"Times were rounded up to multiples of {findings['time_unit']:g}, and rows with a missing"
        " value were left out. Survival was estimated by the Kaplan-Meier method on the pooled"
        " rows, with pointwise 95% intervals from Greenwood's variance on the log(-log) scale. It"
        " is reported only at times far enough apart that each step rests on several people."
    ]
    if findings["logrank"]["chi2"] is not None:
        sentences.append(f"Groups were compared by the log-rank test{strata}.")
    if findings["terms"]:
        sentences.append(
            f"Hazard ratios are from a Cox proportional hazards model{strata}, with Breslow's"
            " method for ties and Wald intervals and tests."
        )
    if hidden := [name for name, each in findings["terms"].items() if each["estimate"] is None]:
        sentences.append(f"The terms {', '.join(hidden)} were left out for too few people.")
    closing = "The sites computed on secret shares with mpcfed, and opened no risk set."
    return " ".join([*sentences, closing])


def _curves_plot(curves: Mapping[str, _Curve], time: str, by: str | None) -> ResultPlot:
    ends = (
        f"{name} falls to {curve[-1]['survival']:.2f} at {time} = {curve[-1]['time']:g}"
        for name, curve in curves.items()
    )
    description = f"Kaplan-Meier estimates with 95% bands: {'; '.join(ends)}."
    return ResultPlot("Survival curves", description, partial(_draw, curves, time, by))


def _draw(curves: Mapping[str, _Curve], time: str, by: str | None, axes: Axes) -> None:
    # A step would hold each value until the next point, and so overstate survival in between.
    lines = []
    for place, curve in enumerate(curves.values()):
        times = [0, *(point["time"] for point in curve)]
        middle, low, high = ([1, *(p[key] for p in curve)] for key in ("survival", "low", "high"))
        colour, style = f"C{place % _COLOURS}", _LINES[place // _COLOURS]
        lines += axes.plot(times, middle, color=colour, linestyle=style, marker="o", markersize=3)
        axes.fill_between(times, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.02)
    axes.set_xlabel(time, parse_math=False)
    axes.set_ylabel("survival")
    if by is not None:
        for text in axes.legend(lines, [f"{by} = {name}" for name in curves]).get_texts():
            text.set_parse_math(False)
