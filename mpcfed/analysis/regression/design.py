"""The design matrix of a model: the rows and columns that pass the rule, centred and scaled."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from mpcfed.analysis.regression import factors, isolation, scaling, screening
from mpcfed.analysis.regression.coding import (
    Cell,
    Levels,
    Regressor,
    cells_of,
    regressors,
    require_few_levels,
)
from mpcfed.analysis.regression.formula import Factor, Term
from mpcfed.analysis.regression.inference import Figures, figures_of_terms
from mpcfed.analysis.regression.screening import OutcomeColumn, Part, Screen
from mpcfed.compute.matrices import MOST_UNKNOWNS
from mpcfed.errors import InputError
from mpcfed.jobs.script import Script
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.names import find_value, listed, quoted

OPENED = screening.OPENED | scaling.OPENED | isolation.OPENED

# Why a term has no figure. Leaving out the rows of a few people would show them, by the difference
# from the fit without the term. So those rows stay, and count with the reference level.
_FEW_AT_LEVEL = "too few people have this level, and they count with the reference level"
_FEW_PEOPLE = "too few people differ in it, or one dominates, so the model does without it"
_FEW_OUTCOMES = {
    "binary": "too few of its people have one of the outcomes, or none (separation)",
    "events": "too few of its people have an event, or none (separation)",
    **dict.fromkeys(("count", "number"), "too few of its people differ, or one dominates"),
}
_PART_HIDDEN = "a part of it rests on too few people, so the model does without it"
_WHO_COUNTS = (
    "The other figures are those of this smaller model. Too few is under the smallest cell, not"
    " counting the site that has most of them, unless the term is that site's own."
)


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A model's design matrix at one site, with what is needed to read its coefficients.

    Only `kept` and `matrix` are this site's own. The rest is public.
    """

    kept: np.ndarray  # which of the cohort's rows are used
    matrix: np.ndarray  # of those. A column's sum of squares is at most twice the pooled `rows`.
    transform: np.ndarray  # times the matrix's coefficients, gives those in the columns' own units
    names: Sequence[str]  # of the matrix's columns
    rows: int
    left_out: Mapping[str, int]  # rows, by the reason
    hidden: Mapping[str, str]  # why a term has no figure
    all_names: Sequence[str]  # in order, with the hidden ones
    fitted: Sequence[Regressor]
    levels: Mapping[Factor, Levels]
    # For each level, the one that it counts as, or None if its rows are left out.
    counted_as: Mapping[Factor, dict[str, str | None]]
    outcome_centre: float  # these two are 0 and 1 unless the outcome is a number
    outcome_scale: float

    def terms(
        self, estimates: np.ndarray, errors: np.ndarray, degrees: float = math.inf
    ) -> dict[str, Figures]:
        """Return each term's figures, which are None if it is hidden."""
        return figures_of_terms(self.all_names, self.names, estimates, errors, degrees)

    def notes(self) -> list[str]:
        return notes_on(self.left_out, self.hidden)


def notes_on(left_out: Mapping[str, int], hidden: Mapping[str, str]) -> list[str]:
    rows = [f"Left out {n:,} row{'s' * (n != 1)} with {why}." for why, n in left_out.items()]
    terms = [f"No figure for {name}: {why}." for name, why in hidden.items()]
    return rows + terms + [_WHO_COUNTS] * bool(terms)


class Predictors:
    """A formula's right side on one site's cohort. Making it raises on the schema alone."""

    def __init__(self, cohort: Cohort, terms: Sequence[Term]) -> None:
        self._cohort, self._terms = cohort, terms
        self._factors = list(dict.fromkeys(factor for term in terms for factor in term))
        self.columns = list(dict.fromkeys(cohort.name(factor.column) for factor in self._factors))
        self._categorical = [f for f in self._factors if factors.is_categorical(cohort, f)]
        self._numbers = {
            factor: factors.numbers_of(cohort, factor.column)
            for factor in self._factors
            if factor not in self._categorical
        }
        self._levels = {
            factor: self._named(factor, *factors.categories_of(cohort, factor.column))
            for factor in self._categorical
            if not cohort.is_numeric(factor.column)
        }
        self._require_few_levels()
        self._kept = np.ones(len(cohort), bool)
        self._left_out: dict[str, int] = {}  # at this site
        self._hidden: dict[Cell, str] = {}
        self._hidden_terms: set[Term] = set()
        self._without_rows: dict[Factor, list[int]] = {f: [] for f in self._categorical}

    @property
    def has_site_effects(self) -> bool:
        return any(levels.is_site for levels in self._levels.values())

    def design(
        self,
        rule: Rule,
        outcome: OutcomeColumn,
        others: Mapping[str, np.ndarray] = {},
        *,
        intercept: bool = True,
    ) -> Script[Design]:
        """Make the design, once. A row is left out if the outcome or one of `others` is NaN."""
        cohort = self._cohort
        for name, values in {outcome.name: outcome.values, **others}.items():
            self._leave_out(np.isnan(values), f"no value of {name}")
        for name in self.columns:
            self._leave_out(factors.gaps_of(cohort, name), f"no value of {name}")
        yield from self._find_levels(rule)
        screen = Screen(rule, outcome, cohort.persons)
        yield from self._screen_factors(screen)
        every = regressors(self._terms, self._levels)
        yield from self._screen_interactions(screen, every)
        why = {each.name: reason for each in every if (reason := self._why_hidden(each))}
        fitted = [each for each in every if each.name not in why]
        if len(fitted) > MOST_UNKNOWNS:
            raise InputError(
                f"a model has at most {MOST_UNKNOWNS} terms, and this one has {len(fitted)}"
            )
        rows, *counts = yield from screening.count_rows(
            [int(self._kept.sum()), *self._left_out.values()]
        )
        matrix, transform = yield from self._scaled(fitted, rule, rows)
        centre, scale, searched = 0.0, 1.0, matrix
        if outcome.kind == "number":
            # If the terms give the outcome for all but a few people, the estimates show theirs.
            values = outcome.values[self._kept, None]
            (centre,), (scale,) = yield from scaling.standardise(values, rows, len(cohort.sites))
            searched = np.hstack([matrix, (values - centre) / scale])
        yield from self._require_no_isolation(fitted, searched, screen, rows)
        first = int(not intercept)
        return Design(
            self._kept,
            matrix[:, first:],
            transform[first:, first:],
            [each.name for each in fitted[first:]],
            rows,
            {reason: n for reason, n in zip(self._left_out, counts, strict=True) if n},
            why,
            [each.name for each in every[first:]],
            fitted[first:],
            self._levels,
            {factor: self._counted_as(factor) for factor in self._categorical},
            float(centre),
            float(scale),
        )

    @property
    def _persons(self) -> np.ndarray | None:
        return None if self._cohort.persons is None else self._cohort.persons[self._kept]

    def _leave_out(self, chosen: np.ndarray, reason: str) -> None:
        self._left_out[reason] = self._left_out.get(reason, 0) + int((chosen & self._kept).sum())
        self._kept = self._kept & ~chosen

    def _named(self, factor: Factor, names: Sequence[str], places: np.ndarray) -> Levels:
        levels = Levels(names, places, is_site=self._cohort.is_site(factor.column))
        if factor.reference is None:
            return levels
        if (place := find_value(factor.reference, names)) is not None:
            return replace(levels, reference=place)
        raise InputError(
            f"the reference {quoted(factor.reference)} is not among the levels of"
            f" {quoted(factor.column)}: {listed(names)}"
        )

    def _require_few_levels(self) -> None:
        require_few_levels(self._terms, {f: len(each.names) for f, each in self._levels.items()})

    def _find_levels(self, rule: Rule) -> Script[None]:
        for factor in [f for f in self._categorical if f not in self._levels]:
            values = self._cohort.numbers(factor.column)
            known = factors.known_levels(self._cohort, factor.column)
            levels, has_others = yield from screening.find_levels(
                rule, factor.column, values[self._kept], known, self._persons
            )
            named = factors.number_levels(values, levels.tolist(), has_others)
            self._levels[factor] = self._named(factor, *named)
        self._require_few_levels()

    def _part(self, cell: Cell) -> Part:
        rows = len(self._kept)
        members = self._kept & cell.members(self._levels, rows)
        values = cell.product(self._numbers, rows) if cell.numbers else None
        return Part(members, values, cell.is_of_a_site(self._levels))

    def _open_levels(self) -> dict[Factor, list[int]]:
        return {
            factor: [p for p in range(len(each.names)) if _level(factor, p) not in self._hidden]
            for factor, each in self._levels.items()
        }

    def _screen_factors(self, screen: Screen) -> Script[None]:
        """Judge the outcome, each number and each level, until no further rows are left out."""
        few_outcomes, is_settled = _FEW_OUTCOMES[screen.outcome.kind], False
        while not is_settled:
            places, is_settled = self._open_levels(), True
            cells = [cell for factor in self._factors for cell in cells_of((factor,), places)]
            people, outcomes = yield from screen.judge([self._part(c) for c in [Cell(), *cells]])
            if not outcomes[0]:
                why = few_outcomes if people[0] else "too few people have all of its columns"
                raise InputError(
                    f"no model of {quoted(screen.outcome.name)} can be given:"
                    f" {why.removesuffix(' (separation)')}. At least {screen.rule.smallest} are"
                    " needed outside any one site"
                )
            for cell, enough, passes in zip(cells, people[1:], outcomes[1:], strict=True):
                if not enough:
                    self._hidden[cell] = _FEW_PEOPLE if cell.numbers else _FEW_AT_LEVEL
                elif not passes and cell.numbers:
                    self._hidden[cell] = f"{few_outcomes}, so the model does without it"
                elif not passes:
                    self._hidden[cell] = f"{few_outcomes}, so their rows are left out"
                    ((factor, place),) = cell.levels
                    self._without_rows[factor].append(place)
                    inside = self._levels[factor].places == place
                    self._leave_out(inside, f"a level of {factor.column} that has no figure")
                    is_settled = False
        for factor, places_left in self._open_levels().items():
            self._choose_reference(factor, places_left)

    def _choose_reference(self, factor: Factor, open_places: Sequence[int]) -> None:
        """Take the first level that has passed, and count the hidden levels' people with it."""
        levels = self._levels[factor]
        if factor.reference is not None and levels.reference not in open_places:
            raise InputError(
                f"the reference level {quoted(factor.reference)} of {quoted(factor.column)} rests"
                " on too few people. Choose another"
            )
        if factor.reference is None and open_places:
            levels = replace(levels, reference=open_places[0])
            if open_places[0]:  # which changes what the other levels' figures mean
                first = _level(factor, 0)
                self._hidden[first] += f". The reference is {levels.names[open_places[0]]} instead"
        places = np.where(np.isin(levels.places, open_places), levels.places, levels.reference)
        self._levels[factor] = replace(levels, places=places)

    def _counted_as(self, factor: Factor) -> dict[str, str | None]:
        levels, open_places = self._levels[factor], self._open_levels()[factor]
        return {
            name: levels.names[place if place in open_places else levels.reference]
            for place, name in enumerate(levels.names)
        } | {levels.names[place]: None for place in self._without_rows[factor]}

    def _screen_interactions(self, screen: Screen, every: Sequence[Regressor]) -> Script[None]:
        places = self._open_levels()
        cells = [
            (term, cell)
            for term in self._terms
            for cell in cells_of(term, places)
            if len(term) > 1 and not self._has_hidden_part(cell)
        ]
        if not cells:
            return
        people, outcomes = yield from screen.judge([self._part(cell) for _, cell in cells])
        columns = {each.cell for each in every}
        for (term, cell), enough, passes in zip(cells, people, outcomes, strict=True):
            if not passes and cell in columns:
                why = _FEW_OUTCOMES[screen.outcome.kind] if enough else "it rests on too few people"
                self._hidden[cell] = f"{why}, so the model does without it"
            elif not passes:  # a cell of a reference level follows from all the term's columns
                self._hidden_terms.add(term)

    def _has_hidden_part(self, cell: Cell) -> bool:
        parts = [_level(*pair) for pair in cell.levels]
        parts += [Cell(numbers=frozenset([factor])) for factor in cell.numbers]
        return any(part in self._hidden for part in parts)

    def _why_hidden(self, regressor: Regressor) -> str | None:
        if regressor.term in self._hidden_terms or self._has_hidden_part(regressor.cell):
            return self._hidden.get(regressor.cell, _PART_HIDDEN)
        return self._hidden.get(regressor.cell)

    def _column(self, cell: Cell, numbers: Mapping[Factor, np.ndarray]) -> np.ndarray:
        rows = len(self._kept)
        values = cell.members(self._levels, rows) * cell.product(numbers, rows)
        return np.asarray(values[self._kept])

    def _scaled(
        self, fitted: Sequence[Regressor], rule: Rule, rows: int
    ) -> Script[tuple[np.ndarray, np.ndarray]]:
        """Return the matrix and its transform. Numbers are centred before they are multiplied."""
        cells = [each.cell for each in fitted]
        used = [f for f in self._numbers if any(f in cell.numbers for cell in cells)]
        transform, centres, scales = np.zeros((len(cells), len(cells))), {}, {}
        if used:
            raw = np.column_stack([self._numbers[factor][self._kept] for factor in used])
            found = yield from scaling.standardise(raw, rows, len(self._cohort.sites))
            centres, scales = (dict(zip(used, each.tolist(), strict=True)) for each in found)
        columns = []
        for place, cell in enumerate(cells):
            numbers = [factor for factor in used if factor in cell.numbers]
            lesser = {
                gone: replace(cell, numbers=cell.numbers - set(gone))
                for size in range(len(numbers) + 1)
                for gone in combinations(numbers, size)
            }
            # Centring leaves the model as it is only if all that the product expands to is in it.
            shifts = centres if set(lesser.values()) <= set(cells) else dict.fromkeys(numbers, 0)
            scale = math.prod(scales[factor] for factor in numbers)
            for gone, other in lesser.items():
                if weight := math.prod(-shifts[factor] for factor in gone):
                    transform[cells.index(other), place] = weight / scale
            moved = {factor: self._numbers[factor] - shifts[factor] for factor in numbers}
            columns.append(self._column(cell, moved) / scale)
        matrix, units = np.column_stack(columns), np.ones(len(cells))
        if mixed := [i for i, each in enumerate(fitted) if each.cell.numbers and each.term[1:]]:
            units[mixed] = yield from scaling.sizes(matrix[:, mixed], rows)
        if varying := [i for i, cell in enumerate(cells) if cell.numbers]:
            units[varying] *= yield from scaling.tails(
                (matrix / units)[:, varying], rule, self._persons
            )
        return matrix / units, transform / units

    def _require_no_isolation(
        self, fitted: Sequence[Regressor], matrix: np.ndarray, screen: Screen, rows: int
    ) -> Script[None]:
        names, (outcome, values, _) = [each.name for each in fitted], screen.outcome
        raw = [self._column(each.cell, self._numbers) for each in fitted[1:]]
        yield from isolation.require_distinct_pairs(
            screen.rule,
            [*names[1:], outcome],
            np.column_stack([*raw, values[self._kept]]),
            [*(each.cell.is_of_a_site(self._levels) for each in fitted[1:]), False],
            self._persons,
        )
        if len(fitted) > 1:
            place = self._cohort.site, len(self._cohort.sites)
            yield from isolation.require_low_leverage(
                screen.rule, names, outcome, matrix, self._persons, rows, place
            )


def _level(factor: Factor, place: int) -> Cell:
    return Cell(levels=frozenset([(factor, place)]))
