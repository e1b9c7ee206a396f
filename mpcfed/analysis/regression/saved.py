"""A fitted regression as data, which scores new rows. It is part of the answer of `regress`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from mpcfed.analysis.regression import factors
from mpcfed.analysis.regression.families import FAMILIES
from mpcfed.analysis.regression.fitting import Fit, Specification, offset_of
from mpcfed.analysis.regression.formula import parse_offset
from mpcfed.errors import InputError
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.expressions import parse_derivation, sources_of
from mpcfed.tables.names import code_key, name_key, value_key
from mpcfed.tables.schema import Schema

_LARGEST_FILE = 16 * 2**20


class SavedFactor(BaseModel, extra="forbid"):
    column: str
    # For each level, the one that it counts as, or None if its rows were left out of the fit.
    levels: dict[str, str | None]


class SavedTerm(BaseModel, extra="forbid"):
    coefficient: FiniteFloat
    numbers: list[str] = []  # the columns that it multiplies
    levels: dict[str, str] = {}  # the level of each factor in whose rows it does


class SavedRegression(BaseModel, extra="forbid", validate_by_name=True, serialize_by_alias=True):
    format: Literal[1] = 1
    family: Literal["gaussian", "binomial", "poisson"]
    outcome: str
    positive: str | None = None  # the class that counts as 1, unless the outcome is a number
    negative: str | None = None  # the other class
    # A power of ten that is below 1 only if the residuals are, so that `evaluate` keeps digits.
    unit: float = Field(1, gt=0, le=1)
    offset: str = ""
    derive: dict[str, str] = {}
    table_schema: Schema = Field(alias="schema")  # of the columns that it scores from
    factors: dict[str, SavedFactor]
    terms: list[SavedTerm]

    @classmethod
    def of(cls, model: Specification, fit: Fit, offset: str, derive: Mapping[str, str]) -> Self:
        cohort, levels = model.cohort, fit.design.levels
        saved = {
            factor.label: SavedFactor(column=cohort.name(factor.column), levels=counted_as)
            for factor, counted_as in fit.design.counted_as.items()
        }
        terms = [
            SavedTerm(
                coefficient=coefficient,
                numbers=sorted(cohort.name(factor.column) for factor in each.cell.numbers),
                levels=dict(sorted((f.label, levels[f].names[p]) for f, p in each.cell.levels)),
            )
            for each, coefficient in zip(fit.design.fitted, fit.coefficients.tolist(), strict=True)
        ]
        used = {name for term in terms for name in term.numbers}
        used |= {factor.column for factor in saved.values()}
        used |= {cohort.name(parse_offset(offset).column)} if offset.strip() else set()
        derive = {name: text for name, text in derive.items() if name in used}
        read = used - derive.keys()
        for text in derive.values():
            read.update(sources_of(parse_derivation(text)))
        schema = cohort.schema.with_columns(n for n in read if not cohort.is_site(n)).model_dump()
        schema |= {"person": None, "bounds": {}}
        schema["categories"] |= {cohort.name(n): cohort.sites for n in read if cohort.is_site(n)}
        parts: dict[str, Any] = {"family": model.family, "outcome": model.outcome}
        if positive := model.positive:
            (negative,) = set(cohort.categories(model.outcome)[0]) - {positive}
            parts |= {"positive": positive, "negative": negative}
        parts["unit"] = 10.0 ** min(math.ceil(math.log10(fit.unit)), 0)
        parts |= {"offset": offset, "derive": derive, "factors": saved, "terms": terms}
        return cls.model_validate({**parts, "schema": schema})

    @classmethod
    def read(cls, path: Path) -> SavedRegression:
        """Read the answer of `regress`, as `--json` prints it."""
        try:
            with path.open("rb") as file:
                model = _SavedAnswer.model_validate_json(file.read(_LARGEST_FILE)).model
        except OSError as error:
            raise InputError(f"cannot read the model {path}: {error.strerror}") from None
        except ValidationError:
            raise InputError(f"{path} is damaged, or is not the answer of `regress`") from None
        if any(term.levels.keys() - model.factors.keys() for term in model.terms):
            raise InputError(f"{path} is damaged: a term has a factor that the model lacks")
        return model

    def linear_predictor(self, cohort: Cohort) -> np.ndarray:
        """Return each row's linear predictor, or NaN for a gap or a level that has no figure.

        The columns that the model derives are made here, unless the cohort has them.
        """
        has = set(map(name_key, cohort.schema.column_names))
        wanted = {name: text for name, text in self.derive.items() if name_key(name) not in has}
        cohort = cohort.with_derived({name: parse_derivation(t) for name, t in wanted.items()})
        levels = {label: _levels_of(cohort, factor) for label, factor in self.factors.items()}
        total = offset_of(cohort, self.offset).copy()
        for term in self.terms:
            column = np.full(len(cohort), term.coefficient)
            for name in term.numbers:
                column *= factors.numbers_of(cohort, name)
            for label, level in term.levels.items():
                column *= levels[label] == level
            total += column
        for names in levels.values():
            total[names == ""] = np.nan
        return total

    def means(self, cohort: Cohort) -> np.ndarray:
        """Return each row's expected outcome, which for a logistic model is its risk."""
        with np.errstate(all="ignore"):
            return FAMILIES[self.family].moments(self.linear_predictor(cohort))[0]


class _SavedAnswer(BaseModel):
    model: SavedRegression


def _levels_of(cohort: Cohort, factor: SavedFactor) -> np.ndarray:
    """Return the level that each row counts as, or an empty text."""
    names: Any
    if cohort.is_numeric(factor.column):
        values = cohort.numbers(factor.column)
        known = sorted(number for number, word in map(value_key, factor.levels) if not word)
        names, places = factors.number_levels(values, known, has_others=True)
        places[np.isnan(values)] = -1
    else:
        names, places = cohort.categories(factor.column)
    counted_as = {code_key(name): level for name, level in factor.levels.items()}
    return np.asarray(np.array([*(counted_as.get(code_key(n)) or "" for n in names), ""])[places])
