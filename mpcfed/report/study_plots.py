"""The plots of one experiment of a study."""

from collections.abc import Callable, Collection, Hashable, Iterator, Sequence

import numpy as np

from mpcfed.report import parts
from mpcfed.report.figures import GREY, INK, MOST_LINES, PlotLine, colour, line_plot
from mpcfed.report.page import Picture
from mpcfed.report.parts import METHOD_COLOURS
from mpcfed.report.subjects import Subject
from mpcfed.report.wording import NAMES, in_words
from mpcfed.study.results import Method

SPREAD = "With several repeats, a line is their mean and its band one standard deviation."
_AMOUNTS = {"epsilon", "noise"}  # either says how much privacy there is


def learning_curves(subjects: Sequence[Subject], metric: str) -> Iterator[Picture]:
    """Plot the score by round, and the loss too unless the cases already take several plots."""
    facets = list(_facets(subjects))
    for title, without, group in facets:
        for figure in dict.fromkeys([metric, "loss"] if len(facets) == 1 else [metric]):
            lines = _by_round(group, without, figure)
            levels = _level(group, figure, "central", "central")
            if lines:
                shown = _title(title, f"{NAMES[figure]} by round")
                yield line_plot(shown, lines, "round", in_words(figure), levels=levels)


def epsilon_by_round(private: Sequence[Subject]) -> Iterator[Picture]:
    for title, without, group in _facets(private):
        if lines := _by_round(group, without, "epsilon"):
            yield line_plot(_title(title, "ε by round"), lines, "round", "ε spent so far")


def against_epsilon(
    private: Sequence[Subject], exact: Sequence[Subject], metric: str
) -> Iterator[Picture]:
    """Plot the score against epsilon. `exact` holds the same cases without noise."""
    levels = _level([*private, *exact], metric, "central", "central, no noise")
    levels += _level(exact, metric, "federated", "federated, no noise")
    wide = _is_wide([subject.stated_epsilon for subject in private])
    groups = _grouped(private, lambda subject: subject.settings_but(_AMOUNTS))
    for start in range(0, len(groups), MOST_LINES):
        lines = [
            line
            for place, group in enumerate(groups[start : start + MOST_LINES])
            for line in _trend(
                group[0].name(_AMOUNTS), colour(place), {s.stated_epsilon: s for s in group}, metric
            )
        ]
        if lines:
            title = _title(private[0].heading, f"{NAMES[metric]} against ε")
            yield line_plot(
                title, lines, "ε", in_words(metric), levels=levels, log_x=wide, dots=True
            )


def trends(subjects: Sequence[Subject], metric: str) -> Iterator[Picture]:
    """Plot the score against each varied setting that is a number."""
    for name in subjects[0].experiment.varied:
        places = {s: s.settings.get(name) for s in subjects if name not in _AMOUNTS}
        numbers = {
            s: float(x) for s, x in places.items() if type(x) in (int, float) and x is not None
        }
        groups = _grouped(list(numbers), lambda s, name=name: s.settings_but([name]))
        series = [{numbers[s]: s for s in group} for group in groups if len(group) > 2]
        lines = []
        for place, points in enumerate(series if len(series) <= MOST_LINES else []):
            label = "federated" if len(series) == 1 else next(iter(points.values())).name([name])
            lines += _trend(label, colour(place), points, metric)
        for method in ("central", "alone") if len(series) == 1 else ():
            lines += _trend(method, METHOD_COLOURS[method], series[0], metric, method)
        if lines:
            wide = _is_wide(numbers.values())
            title = f"{NAMES[metric]} against {name}"
            yield line_plot(title, lines, name, in_words(metric), SPREAD, log_x=wide, dots=True)


def _is_wide(places: Collection[float]) -> bool:
    """Return whether the values span enough for a logarithmic axis."""
    return 0 < 8 * min(places) <= max(places)


def _trend(
    name: str, shade: str, points: dict[float, Subject], metric: str, method: Method = "federated"
) -> list[PlotLine]:
    scores = {x: score for x in sorted(points) if (score := points[x].figure(metric, method))}
    mean = np.array([score.mean for score in scores.values()])
    spread = np.array([score.deviation or 0 for score in scores.values()])
    return [PlotLine(name, shade, list(scores), mean, (mean - spread, mean + spread))] * bool(
        scores
    )


def _by_round(group: Sequence[Subject], without: Collection[str], figure: str) -> list[PlotLine]:
    return [
        line
        for place, subject in enumerate(group)
        for line in parts.mean_line(
            subject.name(without),
            colour(place),
            [parts.by_round(record, figure) for record in subject.records],
        )
    ]


def _level(
    subjects: Sequence[Subject], metric: str, method: Method, name: str
) -> list[tuple[str, str, float]]:
    """Return a horizontal line for a method's score, if all the cases share that one score."""
    scores = {score.mean for s in subjects if (score := s.figure(metric, method))}
    return [(name, INK if method == "central" else GREY, scores.pop())] if len(scores) == 1 else []


def _title(group: str, shown: str) -> str:
    return f"{group}: {shown}" if group else shown


def _facets(subjects: Sequence[Subject]) -> Iterator[tuple[str, list[str], Sequence[Subject]]]:
    """Yield groups of cases that fit a plot, each after its title and the setting it names."""
    experiment = subjects[0].experiment
    first, rest = experiment.varied[:1], experiment.varied[1:]
    if len(subjects) <= MOST_LINES or not rest:
        first, groups = [], [list(subjects)]
    else:
        groups = _grouped(subjects, lambda subject: subject.name(rest))
    for group in groups:
        title = ", ".join(filter(None, [group[0].heading, group[0].name(rest) if first else ""]))
        for start in range(0, len(group), MOST_LINES):
            yield title, first, group[start : start + MOST_LINES]


def _grouped(subjects: Sequence[Subject], key: Callable[..., Hashable]) -> list[list[Subject]]:
    groups: dict[Hashable, list[Subject]] = {}
    for subject in subjects:
        groups.setdefault(key(subject), []).append(subject)
    return list(groups.values())
