"""A site's rows as an analysis sees them: by the names of their columns, derived and filtered."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np

from mpcfed.errors import InputError
from mpcfed.tables.expressions import Condition, Cut, Derivation, Quantity
from mpcfed.tables.names import find_value, listed, name_key, quoted
from mpcfed.tables.schema import Rows, Schema

SITE = "site"  # a column that each site fills in, unless the schema has one of that name
SECONDS_IN_A_DAY = 86_400
MOST_GROUPS = 200
_LARGEST_DERIVED = 1e18  # beyond it, a value could not be summed

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "": lambda values: values,
    **{"log": np.log, "log10": np.log10, "sqrt": np.sqrt, "abs": np.abs},
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne, "^": operator.pow},
}


@dataclass(frozen=True, repr=False, eq=False)
class Cohort:
    """One site's rows, with a schema that has no label.

    Whether a method raises depends on the schema alone, so no error can give a row away.
    """

    schema: Schema
    rows: Rows
    sites: Sequence[str]  # the names of all sites with data
    site: int = 0  # this one's place among them
    colluders: int | None = None  # how many sites' noise may not count; None if all others'

    @classmethod
    def empty(cls, schema: Schema, sites: Sequence[str]) -> Self:
        """Return a cohort with no rows, on which a job can be checked and described."""
        return cls(schema, Rows.none(schema), sites)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def persons(self) -> np.ndarray | None:
        return self.rows.persons

    @cached_property
    def _names(self) -> dict[str, str]:
        names = SITE, *self.schema.numeric_names, *self.schema.categories
        return {name_key(name): name for name in names}

    def name(self, typed: str) -> str:
        """Return a column's name as the schema spells it."""
        if (name := self._names.get(name_key(typed))) is None:
            raise InputError(
                f"there is no column {quoted(typed)}; the schema has {listed(self._names.values())}"
            )
        return name

    def is_numeric(self, name: str) -> bool:
        return self.name(name) in self.schema.numeric_names

    def is_site(self, name: str) -> bool:
        """Return whether this is the column that each site fills in."""
        return not self.is_numeric(name) and self.name(name) not in self.schema.categories

    def numbers(self, name: str) -> np.ndarray:
        """Return a column of numbers, with NaN for a gap. Dates are in Unix seconds.

        Categories that are all spelled as numbers, such as 0 and 1, count as those numbers.
        """
        if self.is_numeric(name):
            return self.rows.numbers[:, self.schema.numeric_names.index(self.name(name))]
        values, places = self.categories(name)
        if None in (numbers := [_number(value) for value in values]):
            raise InputError(f"{quoted(name)} holds categories, and a number is needed here")
        return np.asarray(np.array([*numbers, np.nan], np.float64)[places])

    def categories(self, name: str) -> tuple[Sequence[str], np.ndarray]:
        """Return a column's public values, and each row's place among them, or -1 for a gap."""
        if self.is_site(name):
            return self.sites, np.full(len(self), self.site, np.int32)
        if self.is_numeric(name):
            raise InputError(f"{quoted(name)} holds numbers, and categories are needed here")
        name, all_values = self.name(name), self.schema.categories
        return all_values[name], self.rows.categories[:, list(all_values).index(name)]

    def levels(self, name: str) -> list[float]:
        """Return the few values that the schema lists for a column of numbers, if it lists any."""
        numbers = [_number(value) for value in self.schema.levels.get(self.name(name), ())]
        return [np.nan if number is None else number for number in numbers]

    def groups(self, by: str) -> tuple[Sequence[str], np.ndarray]:
        """Return the names of the groups, and each row's place among them or -1."""
        if (by := self.name(by)) in self.schema.dates:
            raise InputError(
                f"--by needs categories, and {quoted(by)} holds dates. Make groups of it, as in"
                f" --derive 'late={by} >= 2024-01-01' --by late"
            )
        if self.is_numeric(by):
            names = self.schema.levels.get(by, ("0", "1"))
            matches = self.numbers(by)[:, None] == (self.levels(by) or [0, 1])
            return names, np.where(matches.any(axis=1), matches.argmax(axis=1), -1)
        values, places = self.categories(by)
        if len(values) > MOST_GROUPS:
            raise InputError(f"--by makes at most {MOST_GROUPS} groups, and {quoted(by)} has more")
        return values, places

    def place_of(self, name: str, value: str) -> int:
        """Return the place of a typed value among a column's categories."""
        values, _ = self.categories(name)
        if (place := find_value(value, values)) is not None:
            return place
        raise InputError(f"{quoted(value)} is not a value of {quoted(name)}: {listed(values)}")

    def take(self, chosen: np.ndarray) -> Self:
        """Return the cohort of the rows at which `chosen` is true."""
        return replace(self, rows=self.rows.take(np.flatnonzero(chosen)))

    def meets(self, condition: Condition) -> np.ndarray:
        """Return which rows meet a condition. One with a gap in its column never does."""
        return np.asarray(self._compare(condition) == 1)

    def with_derived(self, derivations: Mapping[str, Derivation]) -> Self:
        """Return the cohort with further columns, each made of the schema's own columns alone."""
        schema, rows = self.schema, self.rows
        numbers: dict[str, np.ndarray] = {}
        values = dict(schema.categories)
        places = dict(zip(values, rows.categories.T, strict=True))
        taken = {*self._names, name_key(schema.person or SITE)}
        for name, derivation in derivations.items():
            if name_key(name) in taken:
                raise InputError(f"a derived column needs a new name, and {quoted(name)} is taken")
            taken.add(name_key(name))
            if isinstance(derivation, Cut):
                values[name], places[name] = self._cut(derivation)
            elif isinstance(derivation, Condition):
                numbers[name] = self._compare(derivation)
            else:
                numbers[name] = self._quantity(derivation)
        if not derivations:
            return self
        more = {"numbers": [*schema.numbers, *numbers], "categories": values}
        wider = Schema.model_validate(schema.model_dump() | more)
        plain, dates = np.split(rows.numbers, [len(schema.numbers)], axis=1)
        coded = [rows.categories[:, :0], *(places[name] for name in wider.categories)]
        rows = replace(
            rows,
            numbers=np.column_stack([plain, *numbers.values(), dates]),
            categories=np.column_stack(coded),
        )
        return replace(self, schema=wider, rows=rows)

    def _compare(self, condition: Condition) -> np.ndarray:
        """Return 1 where a condition holds, 0 where it does not, and NaN at a gap."""
        name, value = self.name(condition.column), condition.value
        if not self.is_numeric(name) and condition.comparison in ("==", "!="):
            places = self.categories(name)[1]
            cells = np.where(places < 0, np.nan, places)
            bound: float | None = self.place_of(name, value)
        else:
            cells = self.numbers(name)
            bound = _date(value) if name in self.schema.dates else _number(value)
        if bound is None:
            wanted = "a date, such as 2024-01-31" if name in self.schema.dates else "a number"
            raise InputError(f"{quoted(name)} must be compared with {wanted}, not {quoted(value)}")
        if name in self.schema.dates and not bound % SECONDS_IN_A_DAY:
            cells = cells // SECONDS_IN_A_DAY * SECONDS_IN_A_DAY  # a date stands for its whole day
        return np.where(np.isnan(cells), np.nan, _FUNCTIONS[condition.comparison](cells, bound))

    def _quantity(self, quantity: Quantity) -> np.ndarray:
        """Return the values, with a gap where there is none, as for the logarithm of 0."""
        columns = [self.numbers(name) for name in quantity.columns]
        are_dates = [self.name(name) in self.schema.dates for name in quantity.columns]
        if any(are_dates) and not (quantity.function == "-" and all(are_dates)):
            raise InputError("a date can only be subtracted from another, which gives days")
        with np.errstate(all="ignore"):
            values = _FUNCTIONS[quantity.function](*columns)
            values = values / SECONDS_IN_A_DAY if any(are_dates) else values
            values = _FUNCTIONS[quantity.operation](values, quantity.number)
        return np.where(np.abs(values) <= _LARGEST_DERIVED, values, np.nan)

    def _cut(self, cut: Cut) -> tuple[tuple[str, ...], np.ndarray]:
        if self.name(cut.column) in self.schema.dates:
            raise InputError("cut takes a column of numbers, and not one of dates")
        cells, edges = self.numbers(cut.column), [repr(e).removesuffix(".0") for e in cut.edges]
        between = [f"{low} to under {high}" for low, high in pairwise(edges)]
        places = np.where(np.isnan(cells), -1, np.searchsorted(cut.edges, cells, side="right"))
        return (f"under {edges[0]}", *between, f"{edges[-1]} or more"), places.astype(np.int32)


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if np.isfinite(number) else None


def _date(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
