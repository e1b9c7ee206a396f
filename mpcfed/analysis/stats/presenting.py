"""A description as people read it: the first table of a paper, and the figures behind it."""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import combinations, islice
from typing import Any

lazy from matplotlib.axes import Axes

from mpcfed.analysis.presentation import Entry, Presentation, ResultPlot, ResultTable, entry_text
from mpcfed.analysis.question import Findings
from mpcfed.analysis.stats.quantiles import PERCENTS
from mpcfed.federation.configuration import DEFAULT_DELTA
from mpcfed.tables.cohort import SECONDS_IN_A_DAY
from mpcfed.tables.names import printable

type Figures = dict[str, Any]  # of one column, as in the findings

_STRONGEST, _MOST_PLOTS = 10, 24
_HIDDEN_VALUES = "(hidden values)"
_HISTOGRAM_NOTE = (
    "A histogram. A cross marks a bin that is hidden or empty. The first and the last bin also"
    " hold all values beyond them."
)
_NUMBERS = ["count", "missing", "mean", "std", *(f"{percent}%" for percent in PERCENTS)]


def presentation_of(findings: Findings, where: str) -> Presentation:
    findings = _without_hidden_names(findings)
    groups, columns = findings.get("groups"), findings["columns"]
    numbers = [[name, *_shown(each)] for name, each in columns.items() if "mean" in each]
    categories = list(_category_lines(columns))
    pairs = [
        [a, b, r]
        for a, b in combinations(findings["correlations"] or {}, 2)
        if (r := findings["correlations"][a][b]) is not None
    ]
    strongest = sorted(pairs, key=lambda pair: -abs(pair[2]))[:_STRONGEST]
    tables = [
        *([_first_table(findings)] if groups else []),
        ResultTable("Numbers", ["", *_NUMBERS], numbers, is_printed=not groups),
        ResultTable("Categories", ["", "count", "%"], categories, is_printed=not groups),
        ResultTable(
            "Strongest correlations",
            ["", "r"],
            [[f"{a} and {b}", f"{r:.2f}"] for a, b, r in strongest],
            is_printed=not groups,
        ),
        ResultTable("Correlations", ["column", "other column", "r"], pairs, is_printed=False),
        ResultTable(
            "Histograms", ["column", "from", "to under", "count"], list(_bins(columns)), "", False
        ),
        ResultTable(
            "All figures",
            ["column", "figure", "all", *(groups or {})],
            list(_all_figures([findings, *(groups or {}).values()])),
            "Dates are in seconds since 1970." * any(c["kind"] == "date" for c in columns.values()),
            is_printed=False,
        ),
    ]
    plots = [
        ResultPlot(name, _HISTOGRAM_NOTE, partial(_draw, each), 2)
        for name, each in islice(_with_histograms(columns), _MOST_PLOTS)
    ]
    filled = [table for table in tables if table.rows]
    summary = _summary(findings, where)
    return Presentation("Description of the data", summary, filled, _methods(findings), plots)


def _without_hidden_names(findings: Findings) -> Findings:
    """Put one line in place of a column's hidden values, as a name shows that somebody has it."""

    def unnamed(entries: dict[str, Any], hidden: list[str], blank: Any) -> dict[str, Any]:
        shown = {name: each for name, each in entries.items() if name not in hidden}
        return shown | {_HIDDEN_VALUES: blank} if hidden else shown

    found = deepcopy(findings)
    groups = found.get("groups", {})
    for name, column in findings["columns"].items():
        hidden = [value for value, count in column.get("categories", {}).items() if count is None]
        for part in [found, *groups.values()] if hidden else []:
            if each := part["columns"].get(name):
                each["categories"] = unnamed(each["categories"], hidden, None)
    values = findings["columns"].get(findings.get("by"), {}).get("categories", {})
    if hidden := [name for name in values if groups[name]["rows"] is None]:
        found["groups"] = unnamed(groups, hidden, groups[hidden[0]])
    return found


def _summary(findings: Findings, where: str) -> list[str]:
    rows, least = findings["rows"], findings["smallest_cell"]
    count = "Too few rows to describe" if rows is None else f"{rows:,} rows"
    chosen = f" where {where.strip()}" if where.strip() else ""
    sentences = [f"{count}{chosen}, at {findings['sites']} sites."]
    if "epsilon" in findings:
        noise = f"{findings['noise']:,.1f}"
        total = ", and more in a total of groups" if "groups" in findings else ""
        sentences.append(f"All figures have noise. Its deviation is {noise} in a count{total}.")
        sentences.append("A dash stands for a figure that the noise drowns.")
    elif least:
        sentences.append(
            f"A dash hides what rests on fewer than {least} people outside one site, or would give"
            " that away."
        )
    return sentences


def _methods(findings: Findings) -> str:
    text = (
        f"The tables of {findings['sites']} sites were described with mpcfed, by secret sharing. "
    )
    if "epsilon" in findings:
        text += (
            f"Gaussian noise gives differential privacy with epsilon {findings['epsilon']:g} and"
            f" delta {DEFAULT_DELTA:g}. Numbers were clipped to public bounds, and quantiles were"
            " interpolated in ten bins. A person with several rows at a site counts once."
        )
    else:
        text += (
            "Standard deviations divide by n - 1. A quantile is the least value that has that share"
            " of the rows at or below it, rounded to about two significant digits. Correlations are"
            " Pearson's, over the rows with both values."
        )
        if least := findings["smallest_cell"]:
            text += (
                f" Figures were withheld if they rested on fewer than {least} people or were"
                " dominated by fewer, and so were others from which those would follow."
            )
    if "groups" in findings:
        text += (
            " A standardised difference is the distance between two groups' means, or shares of"
            " categories, in units of the root of their mean variance. With more than two groups,"
            " the largest is given. Percentages leave out missing values."
        )
    return text


def _first_table(findings: Findings) -> ResultTable:
    parts = [findings, *findings["groups"].values()]
    lines: list[list[Entry]] = [["rows", *(part["rows"] for part in parts), ""]]
    for name, difference in findings["differences"].items():
        columns: list[Figures] = [part["columns"][name] for part in parts]
        size = None if difference is None else round(difference, 3)
        if _is_yes_or_no(columns[0]):
            ones = [None if c["mean"] is None else round(c["mean"] * c["count"]) for c in columns]
            shares = [_share(n, each["count"]) for n, each in zip(ones, columns, strict=True)]
            lines.append([f"{name} = 1, n (%)", *shares, size])
        elif "mean" in columns[0]:
            lines.append([f"{name}, mean (SD)", *map(_mean_and_deviation, columns), size])
            lines.append([f"{name}, median [IQR]", *map(_quartiles, columns), ""])
        else:
            lines.append([f"{name}, n (%)", *[""] * len(parts), size])
            for value in columns[0]["categories"]:
                shares = [_share(each["categories"][value], _whole(each)) for each in columns]
                lines.append([f"{name}: {value}", *shares, ""])
        if any(each["missing"] for each in columns):
            gaps = [None if c["missing"] is None else f"{c['missing']:.1%}" for c in columns]
            lines.append([f"{name}, missing", *gaps, ""])
    heading = ["", "all", *findings["groups"], "SMD"]
    note = "SMD is the standardised difference" + ", at its largest" * (len(parts) > 3) + "."
    return ResultTable(f"By {findings['by']}", heading, lines, note)


def _is_yes_or_no(column: Figures) -> bool:
    """Tell a column of 0 and 1 by its variance, which its mean then fixes."""
    count, mean, deviation = column["count"], column.get("mean", 0), column.get("std", 0)
    return bool(deviation) and math.isclose(deviation**2 * (count - 1), count * mean * (1 - mean))


def _mean_and_deviation(column: Figures) -> str | None:
    mean, deviation = column["mean"], column["std"]
    if mean is None:
        return None
    if column["kind"] == "date":
        return f"{_date(mean)} ({entry_text(_days(deviation))})"
    form = ",.2f" if 0.1 <= (deviation or abs(mean)) < 1e9 else ".4g"
    return f"{mean:{form}} ({'-' if deviation is None else format(deviation, form)})"


def _quartiles(column: Figures) -> str | None:
    low, median, high = map(entry_text, _quantiles(column)[1:4])
    return None if column["quantiles"]["0.5"] is None else f"{median} [{low}, {high}]"


def _whole(column: Figures) -> int | None:
    """Return what a category is a share of. With noise, the categories can exceed the count."""
    shown = sum(filter(None, column.get("categories", {}).values()))
    return max(int(column["count"]), shown) if column["count"] else None


def _share(count: int | None, total: int | None) -> Entry:
    return f"{count:,} ({count / total:.1%})" if count is not None and total else count


def _shown(column: Figures) -> list[Entry]:
    mean, deviation = column["mean"], column["std"]
    if column["kind"] == "date":
        mean, deviation = _date(mean), _days(deviation)
    return [column["count"], column["missing"], mean, deviation, *_quantiles(column)]


def _quantiles(column: Figures) -> list[Entry]:
    """Return a column's quantiles as text, with no zeros that would claim further digits."""
    values = column["quantiles"].values()
    if column["kind"] == "date":
        return list(map(_date, values))
    return [None if value is None else f"{value:.12g}" for value in values]


def _category_lines(columns: dict[str, Figures]) -> Iterator[list[Entry]]:
    for name, column in columns.items():
        total = _whole(column)
        for value, count in column.get("categories", {}).items():
            share = f"{100 * count / total:.1f}" if count is not None and total else None
            yield [f"{name}: {value}", count, share]


def _all_figures(parts: Sequence[Findings]) -> Iterator[list[Entry]]:
    def flat(column: Figures) -> dict[str, Entry]:
        figures = {key: column[key] for key in _NUMBERS[:4] if key in column}
        figures |= {f"quantile {p}": value for p, value in column.get("quantiles", {}).items()}
        return figures | {f"count of {v}": n for v, n in column.get("categories", {}).items()}

    yield ["", "rows", *(part["rows"] for part in parts)]
    for name in parts[0]["columns"]:
        columns = [flat(part["columns"].get(name, {})) for part in parts]
        yield from ([name, key, *(each.get(key) for each in columns)] for key in columns[0])


def _with_histograms(columns: dict[str, Figures]) -> Iterator[tuple[str, Figures]]:
    for name, column in columns.items():
        if column.get("histogram") and any(column["histogram"]["counts"]):
            yield printable(name), column


def _bins(columns: dict[str, Figures]) -> Iterator[list[Entry]]:
    for name, column in _with_histograms(columns):
        edges = column["histogram"]["edges"]
        ends = ["", *(map(_date, edges) if column["kind"] == "date" else edges), ""]
        for place, count in enumerate(column["histogram"]["counts"]):
            yield [name, ends[place], ends[place + 1], count]


def _draw(column: Figures, axes: Axes) -> None:
    edges, counts = column["histogram"]["edges"], column["histogram"]["counts"]
    width = edges[1] - edges[0]
    heights = [count or 0 for count in counts]
    middles = [edge + width / 2 for edge in (edges[0] - width, *edges)]
    axes.bar(middles, heights, 0.95 * width)
    hidden = [middle for middle, count in zip(middles, counts, strict=True) if count is None]
    axes.plot(hidden, [0.05 * max(heights)] * len(hidden), "x", color="grey")
    if column["kind"] == "date":
        axes.set_xticks(edges[::2], [_date(edge) or "" for edge in edges[::2]])
    axes.set_ylabel("rows")


def _date(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    try:
        return (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)).date().isoformat()
    except OverflowError:  # an edge of a histogram may lie outside the calendar
        return ""


def _days(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds / SECONDS_IN_A_DAY:,.0f} days"
