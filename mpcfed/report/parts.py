"""The tables and plots that the reports of a run and of a study have in common."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from mpcfed.analysis.scores import Scores
from mpcfed.learning.record import Record
from mpcfed.report.figures import BLUE, COLOURS, GREY, INK, PlotLine, colour, line_plot
from mpcfed.report.measures import OwnRows
from mpcfed.report.page import Block, FigureTable, Mark
from mpcfed.report.wording import NAMES, score_text

METHOD_COLOURS = {"federated": BLUE, "central": INK, "alone": GREY}
MOST_CONFUSED, MOST_CURVES = 20, 30  # classes in a matrix, and lines in a plot
MOST_UNFOLDED = 15  # a table of lesser interest is folded away if it has more rows
_GAINS = {"ahead": "gains", "level": "no gain", "unclear": "too close to call", "behind": "loses"}
Dot = tuple[float, float, str]  # a value, its spread and a colour


def dot_tracks(rows: Sequence[Sequence[Dot]]) -> tuple[list[list[Mark]], tuple[str, str]]:
    """Return a table's marks and their scale. A row's dots lie in lanes, so that all show."""
    ends = [value + side * spread for row in rows for value, spread, _ in row for side in (-1, 1)]
    low, high = min(ends, default=0), max(ends, default=0)
    low = min(low, high - (abs(high) * 0.05 or 1))  # or a trifle would fill the track
    tracks = []
    for row in rows:
        marks = []
        for place, (value, spread, shade) in enumerate(row):
            at, reach = (value - low) / (high - low), spread / (high - low)
            lane = place - (len(row) - 1) / 2
            marks += [Mark(at - reach, at + reach, shade, "range", lane)] * bool(spread)
            marks.append(Mark(at, at, shade, "dot", lane))
        tracks.append(marks)
    return tracks, (score_text(low), score_text(high))


def by_round(record: Record, figure: str) -> dict[int, float]:
    """Return a pooled metric, or epsilon, for each round that has it."""
    figures = ((e.round, (e.metrics or {}) | {"epsilon": e.epsilon}) for e in record.rounds)
    return {number: value for number, each in figures if (value := each.get(figure)) is not None}


def mean_line(name: str, shade: str, repeats: Sequence[Mapping[int, float]]) -> list[PlotLine]:
    """Return the mean over the rounds that all repeats have, with one deviation as its band."""
    rounds = sorted(set.intersection(*map(set, repeats))) if repeats else []
    if not rounds:
        return []
    values = np.array([[each[number] for number in rounds] for each in repeats])
    mean = values.mean(axis=0)
    spread = values.std(axis=0, ddof=1) if len(repeats) > 1 else None
    band = None if spread is None else (mean - spread, mean + spread)
    return [PlotLine(name, shade, rounds, mean, band)]


def partition(record: Record, title: str) -> list[Block]:
    """Show each site's training rows, by class."""
    sites = [site for site in record.sites if site.rows]
    if not sites:
        return []
    by_class = 0 < len(record.classes) <= len(COLOURS) and all(s.class_counts for s in sites)
    largest, marks = max(site.rows or 0 for site in sites), []
    for site in sites:
        counts = site.class_counts if by_class and site.class_counts else [site.rows or 0]
        edges = np.cumsum([0, *counts]) / largest
        marks.append([Mark(edges[i], edges[i + 1], colour(i)) for i in range(len(counts))])
    partial = len(sites) < len(record.sites)
    grid = FigureTable(
        ["Site", "Training rows"],
        [(site.name, f"{site.rows:,}") for site in sites],
        f"The colours stand for {record.label or 'the class'}. " * by_class
        + "A site records only its own rows." * partial,
        marks,
        legend=[(name, colour(i)) for i, name in enumerate(record.classes)] if by_class else [],
        title=title,
        half=True,
        folded=title * (len(sites) > MOST_UNFOLDED),
    )
    return [grid]


def own_rows(own: OwnRows, case: str = "", *, tuned: bool) -> FigureTable:
    """Set the federated model against each site's own, on that site's held-out rows."""
    gaps = [(gap.name, gap) for gap in own.sites] + [("Mean", own.mean)]
    gaps += [("Mean loss", own.loss)] if own.loss else []
    lines = [
        (name, *map(score_text, (gap.ours, gap.theirs, gap.chance)), _GAINS[gap.standing])
        for name, gap in gaps
    ]
    title = f"{NAMES[own.mean.metric]} on their own rows{case and f', in {case}'}"
    return FigureTable(
        ["Site", "Fine-tuned" if tuned else "Federated", "Alone", "Chance", "By joining"],
        lines,
        "“Chance” is how large a gap chance could make. A site that has no such score is left out.",
        title=title,
        folded=title * (len(lines) > MOST_UNFOLDED),
    )


def errors(record: Record, central: Scores | None, alone: Iterable[Scores]) -> list[Block]:
    """Show the ROC and precision-recall curves, and the confusion matrix."""
    if record.scores is None:
        return []
    if len(record.classes) == 2:
        models = [("federated", record.scores), ("central", central)]
        models += [("alone", scores) for scores in alone]
        curves = [(n, METHOD_COLOURS[n], s.curves[0]) for n, s in models if s and s.curves]
        about = f"For finding rows where {record.label or 'the class'} is {record.classes[1]}."
    else:
        worst = sorted(record.scores.curves, key=lambda curve: curve.auc)
        curves = [(record.classes[c.label], colour(i), c) for i, c in enumerate(worst[:5])]
        curves += [("the others", GREY, curve) for curve in worst[5:]]
        about = "Each class against the rest, the hardest first."
    curves = curves[:MOST_CURVES]
    blocks: list[Block] = []
    if curves:
        roc = [PlotLine(name, shade, c.false_positive_rate, c.recall) for name, shade, c in curves]
        roc.append(PlotLine("", GREY, [0, 1], [0, 1], dashed=True))
        found = [PlotLine(name, shade, c.recall, c.precision) for name, shade, c in curves]
        blocks += [
            line_plot("ROC", roc, "false positive rate", "recall", about, percent="xy"),
            line_plot("Precision and recall", found, "recall", "precision", percent="xy"),
        ]
    return blocks + _confusion(record.classes, record.scores.confusion)


def _confusion(classes: Sequence[str], confusion: list[list[int | None]]) -> list[Block]:
    if not confusion:
        return []
    counts = np.array([[count or 0 for count in row] for row in confusion])
    if len(classes) > MOST_CONFUSED:
        np.fill_diagonal(counts, 0)
        worst = np.argsort(-counts, axis=None, stable=True)[:MOST_CONFUSED]
        pairs = zip(*np.unravel_index(worst, counts.shape), strict=True)
        lines = [(classes[a], classes[b], f"{counts[a, b]:,}") for a, b in pairs if counts[a, b]]
        grid = FigureTable(["True", "Predicted", "Rows"], lines, title="Commonest mistakes")
        return [grid] if lines else []
    grid = FigureTable(
        ["True \\ predicted", *classes],
        [
            (name, *("-" if n is None else f"{n:,}" for n in row))
            for name, row in zip(classes, confusion, strict=True)
        ],
        "Held-out rows, for the federated model."
        + " A dash hides a cell of too few people." * any(None in row for row in confusion),
        shades=(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).tolist(),
        title="Confusion matrix",
    )
    return [grid]
