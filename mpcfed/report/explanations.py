"""The parts of a page that explain a model."""

from collections.abc import Mapping, Sequence

import numpy as np

from mpcfed.jobs.statement import Statement
from mpcfed.learning.explain.results import (
    ESTIMATED,
    MOST_SHOWN,
    REFERENCES,
    Case,
    Importance,
    effect_cells,
    effect_text,
    headline,
    shown_effects,
    value_text,
)
from mpcfed.report import figures
from mpcfed.report.figures import BLUE, GREY, MOST_LINES, RED, colour
from mpcfed.report.page import Block, BulletList, FigureTable, Mark, Page, Picture, Section
from mpcfed.report.wording import counted

CAUTION = "This shows what the model relies on. It does not show what causes the outcome."


def cases_page(cases: Sequence[Case], image: Sequence[Block]) -> Page:
    sections = [
        Section(
            f"Row {case.row}: the model predicts {value_text(case.prediction)}", case_blocks(case)
        )
        for case in cases
    ]
    return Page(
        f"What is behind the prediction of {cases[0].label}",
        f"{CAUTION} The page holds the values of {counted(len(cases), 'row')}: guard it as you"
        " do the table.",
        [Section("Pixel by pixel", image), *sections, Section("Step by step", [decisions(cases)])],
    )


def importance_page(importance: Importance, statement: Statement | None) -> Page:
    """Return the page. Only importance that is pooled over sites has a statement."""
    sections = [
        Section("The columns that count most", importance_blocks(importance, 50)),
        Section("What the job opened", [BulletList(statement.sentences())] if statement else []),
    ]
    return Page(f"What the model of {importance.label} relies on", CAUTION, sections)


def case_blocks(case: Case) -> list[Block]:
    effects, probability = shown_effects(case), case.explains is not None
    values = [effect.effect for effect in effects]
    low, high = min(0, *values), max(0, *values)
    zero, span = -low / (high - low or 1), high - low or 1
    marks = [
        [
            Mark(zero + min(x, 0) / span, zero + max(x, 0) / span, RED if x > 0 else BLUE),
            Mark(zero, zero, GREY, "axis"),
        ]
        for x in values
    ]
    unit = "percentage points" if probability else f"the units of {case.label}"
    table = FigureTable(
        ["Column", "This case", "Typical", "Effect"],
        [effect_cells(effect, probability) for effect in effects],
        f"Effects are in {unit}, and add up to the difference between the two figures above."
        + f" {ESTIMATED}" * (not case.exact),
        marks,
        legend=[("raises it", RED), ("lowers it", BLUE)],
    )
    return [headline(case), table]


def importance_blocks(importance: Importance, most: int = MOST_SHOWN) -> list[Block]:
    shown = list(importance.importance.items())[:most]
    largest = max((size for _, size in shown), default=0) or 1
    pooled = f" at {importance.sites} sites, pooled by the secure sum" * (importance.sites > 1)
    hidden = len(importance.importance) - len(shown)
    table = FigureTable(
        ["Column", "Percentage points" if importance.probability else "Effect"],
        [(name, effect_text(size, importance.probability, "")) for name, size in shown],
        f"From {counted(importance.rows, 'row')}{pooled}, compared with"
        f" {REFERENCES[importance.reference]}."
        + f" Not shown: {counted(hidden, 'lesser column')}." * bool(hidden)
        + f" {importance.method}".rstrip(),
        [[Mark(0, size / largest, BLUE)] for _, size in shown],
    )
    return [f"How far each column moves {importance.subject}, up or down, on average.", table]


def decisions(cases: Sequence[Case]) -> Picture:
    """Draw how the columns lead from the base to the prediction, for each case."""
    effects = [{effect.column: effect.effect for effect in case.effects} for case in cases]
    columns = sorted(effects[0], key=lambda name: sum(abs(each[name]) for each in effects))
    steps = np.array([[each[name] for name in columns] for each in effects])
    if (rest := len(columns) - MOST_SHOWN) > 1:
        columns = [f"{rest:,} other columns", *columns[rest:]]
        steps = np.column_stack([steps[:, :rest].sum(axis=1), steps[:, rest:]])
    paths = np.column_stack([[case.base for case in cases], steps]).cumsum(axis=1)
    explained = {case.explains for case in cases}
    label = f"chance that {cases[0].label} is {cases[0].explains}"
    if len(explained) > 1:
        label = "chance of the predicted class"
    few, probability = len(cases) <= MOST_LINES, explained != {None}
    colours = [
        colour(place) if few else RED if case.output > case.base else BLUE
        for place, case in enumerate(cases)
    ]
    return Picture(
        figures.decision_plot(
            columns, paths, colours, label if probability else cases[0].label, percent=probability
        ),
        "Decision plot",
        f"Each line is one row. It starts at the bottom, from {REFERENCES[cases[0].reference]};"
        " each column moves it left or right; and it ends at the top, on the prediction.",
        [(f"row {case.row}", colour(place)) for place, case in enumerate(cases)] if few else [],
        wide=True,
    )


def images(
    numbers: Sequence[int], pictures: np.ndarray, effects: Mapping[str, np.ndarray]
) -> Picture:
    return Picture(
        figures.image_plot([f"row {number}" for number in numbers], pictures, effects),
        "Image plot",
        "Each picture, and then what its pixels mean for each class.",
        [("speaks for the class", "#b2182b"), ("speaks against it", "#2166ac")],
        wide=True,
    )
