"""The disclosure rule for the terms of a model: which levels and columns rest on enough people."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from mpcfed.compute import assume
from mpcfed.errors import InputError
from mpcfed.jobs.script import Ask, Script
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.names import quoted

WHOLE_NUMBERS = np.arange(-99, 2200)  # among which the levels of a column of numbers are found

LEVELS, TERMS, ROWS = "levels", "terms", "rows"
OPENED = {
    LEVELS: (
        "For a column of numbers in C(), the sites learn the values that enough people have, and"
        " whether anyone has another."
    ),
    TERMS: (
        "The sites learn for each term and level whether it rests on enough people with no"
        " dominant person, and whether their outcomes do."
    ),
    ROWS: "The sites learn how many rows are used, and how many are left out for each reason.",
}


class OutcomeColumn(NamedTuple):
    """The column that a model predicts.

    A binary one needs enough people in both classes. For events, only the ones must be enough.
    """

    name: str
    values: np.ndarray
    kind: Literal["binary", "events", "count", "number"]


class Part(NamedTuple):
    """The people that a coefficient rests on."""

    members: np.ndarray
    values: np.ndarray | None = None  # what it multiplies, unless that is 1
    is_own: bool = False  # whether it is declared to be one site's figure


@dataclass(frozen=True, eq=False, repr=False)
class Screen:
    rule: Rule
    outcome: OutcomeColumn
    persons: np.ndarray | None

    def judge(self, parts: Sequence[Part]) -> Script[tuple[np.ndarray, np.ndarray]]:
        """Return for each part whether its people pass the rule, and whether their outcomes do."""
        tests = _Tests(self.rule, self.persons)
        known = self.outcome.values[np.any([part.members for part in parts], axis=0)]
        usual = float(np.median(known)) if len(known) else 0
        people, outcomes = [], []
        for members, values, is_own in parts:
            people.append([tests.enough(members, is_own)])
            sides = [members]
            if values is not None and self.rule.smallest:
                people[-1].append(tests.spread(members, values, is_own, 0))
                # For a column of two values, these are the people with the one and the other.
                low, high = _ends(values[members])
                sides = [members & (values > low), members & (values < high)]
            outcomes.append([t for s in sides for t in self._test(tests, s, is_own, usual)])
        opened = yield Ask(TERMS, partial(tests.verdicts, people, outcomes), tests.tallies())
        return opened["people"], opened["outcomes"]

    def _test(self, tests: _Tests, members: np.ndarray, is_own: bool, usual: float) -> list[_Test]:
        _, values, kind = self.outcome
        if kind in ("count", "number"):
            return [tests.spread(members, values, is_own, usual)]
        classes = (1, 0) if kind == "binary" else (1,)
        return [tests.enough(members & (values == each), is_own) for each in classes]


def find_levels(
    rule: Rule, name: str, values: np.ndarray, known: Sequence[float], persons: np.ndarray | None
) -> Script[tuple[np.ndarray, bool]]:
    """Return the levels of a column of numbers, and whether anyone has another value.

    They are the `known` ones, and the whole numbers that enough people have.
    """
    candidates = np.union1d(WHOLE_NUMBERS, known)
    cells = np.where(np.isin(values, candidates), candidates.searchsorted(values), len(candidates))
    is_known = np.append(np.isin(candidates, known), False)

    def program(total: Any) -> dict[str, Any]:
        exists = total[:, 0] > 0
        common = exists & rule.enough(total) & ~is_known
        return {"common": common, "others": (exists & ~common & ~is_known).any()}

    opened = yield Ask(LEVELS, program, rule.tally_cells(cells, len(candidates) + 1, persons))
    if opened["common"][-1]:
        raise InputError(
            f"C() takes whole numbers from {WHOLE_NUMBERS[0]} to {WHOLE_NUMBERS[-1]}, and"
            f" {quoted(name)} has others. Group them with --derive and cut(), or list them under"
            " `levels` in the schema"
        )
    return candidates[(opened["common"] | is_known)[:-1]], bool(opened["others"])


def enough_have(
    rule: Rule, purpose: str, unfit: np.ndarray, persons: np.ndarray | None
) -> Script[bool]:
    """Tell whether enough people have a row that is `unfit`. Nobody and a few look alike."""

    def program(total: Any) -> dict[str, Any]:
        return {"unfit": rule.some_and_enough(total)}

    return bool((yield Ask(purpose, program, rule.tally_rows(unfit, persons)))["unfit"])


def count_rows(counts: Sequence[int]) -> Script[list[int]]:
    opened = yield Ask(
        ROWS, lambda total: {"counts": total}, np.array(counts, np.int64), (0, 2**31)
    )
    return [int(count) for count in opened["counts"]]


type _Test = tuple[str, int]  # its kind, and its place among those of that kind


class _Tests:
    """Collects a site's tallies, so that one program decides them all."""

    def __init__(self, rule: Rule, persons: np.ndarray | None) -> None:
        self._rule, self._persons = rule, persons
        self._tallies: dict[str, list[np.ndarray]] = {}
        self._are_own: dict[str, list[bool]] = {}

    def enough(self, members: np.ndarray, is_own: bool) -> _Test:
        people = members.sum() if self._persons is None else len(np.unique(self._persons[members]))
        return self._add("people", self._rule.tally(people), is_own)

    def spread(self, members: np.ndarray, values: np.ndarray, is_own: bool, usual: float) -> _Test:
        persons = None if self._persons is None else self._persons[members]
        return self._add("spread", self._rule.tally_spread(values[members], persons, usual), is_own)

    def tallies(self) -> dict[str, np.ndarray]:
        return {kind: np.array(tallies) for kind, tallies in self._tallies.items()}

    def verdicts(
        self, people: list[list[_Test]], outcomes: list[list[_Test]], total: Any
    ) -> dict[str, Any]:
        passes = {}
        for kind, tallies in total.items():
            # One site's people pass as its own figure just if two such sites would pass together.
            times = np.reshape(self._are_own[kind], (-1, *[1] * (tallies.ndim - 1))) + 1
            tallies = assume(tallies * times, *tallies.bounds)
            if kind == "people":  # even with no rule, a coefficient needs somebody
                passes[kind] = self._rule.some_and_enough(tallies)
            else:
                passes[kind] = self._rule.no_dominant_person(tallies)
        starts = dict(zip(passes, np.cumsum([0, *map(len, passes.values())]), strict=False))
        joined = np.concatenate(list(passes.values()))

        def all_pass(groups: list[list[_Test]]) -> Any:
            widest = max(map(len, groups))
            places = [np.resize([starts[k] + place for k, place in g], widest) for g in groups]
            return joined[np.array(places)].all(axis=1)

        return {"people": all_pass(people), "outcomes": all_pass(people) & all_pass(outcomes)}

    def _add(self, kind: str, tally: np.ndarray, is_own: bool) -> _Test:
        self._tallies.setdefault(kind, []).append(tally)
        self._are_own.setdefault(kind, []).append(is_own)
        return kind, len(self._tallies[kind]) - 1


def _ends(values: np.ndarray) -> tuple[float, float]:
    return values.min(initial=np.inf), values.max(initial=-np.inf)
