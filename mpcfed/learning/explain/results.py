"""Explanations as people read them, in a table's own columns and units. This needs no torch."""

from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, FiniteFloat

from mpcfed.errors import LocalError
from mpcfed.tables.names import listed

Reference = Literal["average", "bounds", "background"]
REFERENCES: dict[Reference, str] = {
    "average": "an average case",
    "bounds": "a case at zero or mid-range",
    "background": "the background rows",
}
ESTIMATED = "The effects are estimates, so small differences between them mean little."
MOST_SHOWN = 12  # columns; the rest are shown as one


class Effect(BaseModel):
    """What one column's value adds to one prediction."""

    column: str
    value: float | str | None  # None is missing
    typical: float | str | None  # the mean or the commonest category, where that is known
    effect: float


class Case(BaseModel):
    """The explanation of one prediction. `base` and the effects add up to `output`."""

    row: int
    label: str
    prediction: str | float
    explains: str | None  # the class whose probability is the output; None for a regression
    reference: Reference
    exact: bool = True  # whether the effects are the Shapley values, or estimates of them
    base: float
    output: float
    effects: list[Effect]  # the largest first


class Importance(BaseModel):
    """How far each column moves the output, up or down, on average."""

    format: Literal[1] = 1
    label: str
    explains: str | None  # as in a case; with many classes, None is each row's predicted one
    probability: bool
    reference: Reference
    rows: int
    sites: int
    exact: bool = False  # whether each row's effects are the Shapley values, or estimates of them
    sample: int | None = None  # the most rows that were explained at a site, if there were more
    model_digest: str
    importance: dict[str, FiniteFloat]  # the largest first
    hidden: list[str] = []  # the columns whose pooled figure fails the disclosure rule

    @property
    def subject(self) -> str:
        """Return the words for the output that is explained."""
        if self.probability and self.explains is None:
            return "the chance of the predicted class"
        return f"the {_subject(self.label, self.explains)}"

    @property
    def method(self) -> str:
        """Return sentences that say how the figures are estimates, and which are hidden."""
        sentences = [] if self.exact else [ESTIMATED]
        if self.sample:
            where = " at each site" if self.sites > 1 else ""
            sentences += [f"At most {self.sample:,} rows{where} were explained, drawn at random."]
        if self.hidden:
            sentences += [f"Hidden, as too few people's effects vary: {listed(self.hidden)}."]
        return " ".join(sentences)


def require_shap() -> None:
    if not find_spec("shap"):
        raise LocalError(
            "explanations need the shap package, which mpcfed's extra `explain` brings:"
            " pip install shap"
        )


def importance_path(model: Path) -> Path:
    """Return where a model's pooled importance is kept, for its report."""
    return model.with_suffix(".importance.json")


def shown_effects(case: Case) -> list[Effect]:
    """Return the largest effects, and the rest as one, so that they still add up."""
    if len(case.effects) <= MOST_SHOWN + 1:
        return case.effects
    rest = case.effects[MOST_SHOWN:]
    name, total = f"{len(rest):,} other columns", sum(effect.effect for effect in rest)
    return [*case.effects[:MOST_SHOWN], Effect(column=name, value="", typical="", effect=total)]


def headline(case: Case) -> str:
    """Return a sentence that compares the row's output with that of the reference."""
    output, base = (output_text(x, case.explains is not None) for x in (case.output, case.base))
    subject = _subject(case.label, case.explains)
    return f"The {subject} is {output}, against {base} for {REFERENCES[case.reference]}."


def _subject(label: str, class_: str | None) -> str:
    return f"predicted {label}" if class_ is None else f"chance that {label} is {class_}"


def output_text(output: float, probability: bool) -> str:
    if not probability:
        return value_text(output)
    return "over 99.9%" if output > 0.999 else "under 0.1%" if output < 0.001 else f"{output:.1%}"


def effect_text(effect: float, probability: bool, sign: str = "+") -> str:
    """Write an effect in percentage points, or in the label's units."""
    if probability:
        return f"{100 * effect:{sign}z.1f}"
    return ("-" if effect < 0 else sign) + value_text(abs(effect), 3)


def value_text(value: float | str | None, digits: int = 4) -> str:
    """Write a cell's value for people to read, with about this many digits."""
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value:z.{digits}g}"


def effect_cells(effect: Effect, probability: bool) -> tuple[str, str, str, str]:
    """Return an effect as a row of a table: column, value, typical value and effect."""
    value = "missing" if effect.value is None else value_text(effect.value, 7)
    return effect.column, value, value_text(effect.typical), effect_text(effect.effect, probability)
