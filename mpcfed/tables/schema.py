"""The columns that a federation agrees on, which are public, and a site's rows in their order."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from operator import not_
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, field_validator, model_validator

from mpcfed.errors import InputError
from mpcfed.federation.configuration import Agreement
from mpcfed.federation.files import validate
from mpcfed.federation.folder import FEDERATION_FILE
from mpcfed.tables.classes import evident_positive
from mpcfed.tables.limits import LIMITS
from mpcfed.tables.names import MISSING, code_key, listed, name_key, quoted, value_key

Text = Annotated[str, Field(pattern=r"\S")]
Values = Annotated[tuple[Text, ...], Field(max_length=LIMITS["categories"])]
_SHORTEST_CODE = 3
# Categories are often codes, and `[1, 2, 3]` is how people type them.
_CONFIG = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class Label(BaseModel):
    """The column that a model predicts."""

    model_config = _CONFIG

    name: Text
    kind: Literal["binary", "multiclass", "regression"]
    classes: Values = ()
    """The classes, in the order of their indices. A binary label's positive class is the second."""
    negative: Values | None = None
    """The values that make up a binary label's first class, where it has several."""

    @classmethod
    def of_classes(
        cls, name: str, values: Sequence[str], positive: str | None, *, codes: bool = False
    ) -> Self:
        """Return the label for a column with these values. `positive` sets one against the rest."""
        about = f"the label {quoted(name)}"
        if len(values) < 2:
            raise InputError(f"{about} has fewer than two different values")
        if positive is None and len(values) > 2:
            return cls(name=name, kind="multiclass", classes=tuple(values))
        if positive is None and (positive := evident_positive(*values)) is None:
            raise InputError(
                f"{about} holds {listed(values)}, and nothing shows which is the positive class;"
                " name the one to detect with --positive"
            )
        key = code_key if codes else value_key
        others = tuple(value for value in values if key(value) != key(positive))
        if len(others) == len(values):
            raise InputError(f"{about} is never {quoted(positive)}; it holds {listed(values)}")
        (positive,) = set(values) - set(others)
        if len(others) == 1:
            return cls(name=name, kind="binary", classes=(others[0], positive))
        return cls(name=name, kind="binary", classes=(f"not {positive}", positive), negative=others)

    @property
    def indices(self) -> dict[str, int]:
        """Return each value that the column may hold, with the index of its class."""
        if self.negative:
            return dict.fromkeys(self.negative, 0) | {self.classes[1]: 1}
        return {value: index for index, value in enumerate(self.classes)}

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = len(self.classes)
        fits, expected = {
            "binary": (count == 2, "two classes, the positive one last"),
            "multiclass": (count >= 2, "at least two classes"),
            "regression": (count == 0, "no classes"),
        }[self.kind]
        if not fits:
            raise ValueError(f"a {self.kind} label has {expected}")
        if self.negative is not None and self.kind != "binary":
            raise ValueError("only a binary label has `negative` values")
        values = [*(self.negative or self.classes[:1]), *self.classes[1:]]
        _require_distinct(values, code_key, "the label")
        return self


class Schema(BaseModel):
    """The [schema] table of federation.toml: the columns that every site has, by their kinds."""

    model_config = _CONFIG

    numbers: tuple[Text, ...] = ()
    dates: tuple[Text, ...] = ()
    person: Text | None = None
    label: Label | None = None
    categories: dict[Text, Values] = {}
    bounds: dict[Text, tuple[FiniteFloat, FiniteFloat]] = {}
    """The least and greatest value of a number or of a regression label."""
    # Left out while empty, since the terms of a run stored without this key must stay the same.
    codes: tuple[Text, ...] = Field((), exclude_if=not_)
    """Columns of categories, or the label, whose values are compared as they are written."""
    levels: dict[Text, Values] = Field({}, exclude_if=not_)
    """For a column of a few whole numbers, the classes that it has if a job makes it the label."""

    def indices(self, name: str) -> dict[str, int]:
        """Return the index of each value of a column of categories, or of the label."""
        if self.label and name == self.label.name:
            return self.label.indices
        return {value: index for index, value in enumerate(self.categories[name])}

    def holds_codes(self, name: str) -> bool:
        """Return whether the column is under `codes`, or lists a pair such as `0389` and `389`."""
        values = self.indices(name)
        twins = len(set(map(value_key, values))) < len(values)
        return name in self.codes or (twins and min(map(len, values)) >= _SHORTEST_CODE)

    @property
    def code_columns(self) -> list[str]:
        return [name for name in self.listed_columns if self.holds_codes(name)]

    @property
    def listed_columns(self) -> list[str]:
        """Return the columns whose values are listed: the categories, then a label of classes."""
        return [*self.categories, *([self.label.name] if self.label and self.classes else [])]

    @property
    def numeric_names(self) -> list[str]:
        return [*self.numbers, *self.dates]

    @property
    def column_names(self) -> list[str]:
        """Return every column that a job may use: the features, then the label."""
        return [*self.numeric_names, *self.categories, *([self.label.name] if self.label else [])]

    @property
    def bounded_names(self) -> list[str]:
        """Return the columns that may have bounds: the numbers, then a regression's label."""
        return [*self.numbers, *([self.label.name] if self.label and not self.classes else [])]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.label.classes if self.label else ()

    def own_name(self, name: str) -> str:
        """Return a column's name as the schema spells it, or raise an error if it has none such."""
        for known in self.column_names:
            if name_key(known) == name_key(name):
                return known
        if self.person and name_key(self.person) == name_key(name):
            raise InputError(f"{quoted(name)} tells people apart, so no job can use its values")
        raise InputError(
            f"the schema has no column {quoted(name)}; it has {listed(self.column_names, 40)}"
        )

    def with_columns(self, names: Iterable[str] | None = None) -> Schema:
        """Return the schema of a job that reads these columns, by default all, and has no label.

        The schema's label counts as an ordinary column. The person column is always kept.
        """
        numbers, categories = list(self.numbers), dict(self.categories)
        if self.label and self.classes:
            categories[self.label.name] = tuple(self.label.indices)
        elif self.label:
            numbers.append(self.label.name)
        known = {name_key(name): name for name in self.column_names}
        wanted = known.values() if names is None else names
        kept = {known.get(name_key(name)) or self.own_name(name) for name in wanted}
        return Schema(
            numbers=tuple(name for name in numbers if name in kept),
            dates=tuple(name for name in self.dates if name in kept),
            person=self.person,
            categories={name: values for name, values in categories.items() if name in kept},
            bounds={name: ends for name, ends in self.bounds.items() if name in kept},
            codes=tuple(name for name in self.codes if name in kept),
            levels={name: values for name, values in self.levels.items() if name in kept},
        )

    def for_job(
        self,
        label: str | None = None,
        positive: str | None = None,
        columns: Iterable[str] | None = None,
    ) -> Schema:
        """Return the schema of a job that predicts one column from others.

        By default these are the schema's own label, and all its other columns.
        """
        if label is None and self.label is None:
            raise InputError("the schema has no label: name the column to predict with --label")
        chosen = self._as_label(label or (self.label.name if self.label else ""), positive)
        schema = self.with_columns(None if columns is None else [*columns, chosen.name])
        parts = schema.model_dump()
        parts["label"] = chosen
        parts["numbers"] = [name for name in schema.numbers if name != chosen.name]
        parts["categories"].pop(chosen.name, None)
        parts.get("levels", {}).pop(chosen.name, None)
        if chosen.classes:
            parts["bounds"].pop(chosen.name, None)
        return validate(Schema, parts, "schema")

    def _as_label(self, name: str, positive: str | None) -> Label:
        name = self.own_name(name)
        if self.label and name == self.label.name and positive is None:
            return self.label
        if name in self.listed_columns:
            values, codes = list(self.indices(name)), self.holds_codes(name)
            return Label.of_classes(name, values, positive, codes=codes)
        if name in self.dates:
            raise InputError(f"{quoted(name)} holds dates, which a model cannot predict")
        if name in self.levels:
            return Label.of_classes(name, self.levels[name], positive)
        if positive is not None:
            return Label.of_classes(name, ["0", "1"], positive)
        return Label(name=name, kind="regression")

    @field_validator("categories")
    @classmethod
    def _sort(cls, categories: dict[str, Values]) -> dict[str, Values]:
        # The order of a TOML table's keys means nothing, so it must not order the features.
        return {name: categories[name] for name in sorted(categories, key=name_key)}

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = self.column_names
        if len(names) > LIMITS["columns"]:
            raise ValueError(f"a schema has at most {LIMITS['columns']:,} columns")
        _require_distinct([*names, *filter(None, [self.person])], name_key, "the schema")
        for name in set(self.codes) - set(self.listed_columns):
            raise ValueError(f"{quoted(name)} is listed under `codes` but has no categories")
        for name, values in self.categories.items():
            if not values:
                raise ValueError(f"column {quoted(name)} lists no categories")
            _check_values(values, f"the categories of {quoted(name)}", self.holds_codes(name))
        if self.label and self.classes:
            _check_values(list(self.label.indices), "the label", self.holds_codes(self.label.name))
        numbers = set(self.bounded_names)
        for name, values in self.levels.items():
            _check_values(values, f"the levels of {quoted(name)}", codes=False)
        for name, (low, high) in self.bounds.items():
            if name not in numbers:
                raise ValueError(f"{quoted(name)} has bounds but is not listed under `numbers`")
            if low >= high:
                raise ValueError(f"the bounds of {quoted(name)} must be [least, greatest]")
        return self


def agreed_schema(agreement: Agreement) -> Schema:
    """Return the schema in federation.toml, which must have one."""
    if agreement.table_schema is None:
        raise InputError(f"{FEDERATION_FILE} has no [schema]: `mpcfed init --table` drafts one")
    return validate(Schema, agreement.table_schema, f"{FEDERATION_FILE}: schema")


def _check_values(values: Sequence[str], where: str, codes: bool) -> None:
    _require_distinct(values, code_key, where)
    if not codes:
        _require_distinct(values, value_key, f"{where}, unless the column is listed under `codes`")
    words = [value_key(value)[1] for value in values]
    # A column of numbers reaches the encoder with its gaps, not with how they were spelled.
    if "" in words and (marks := [word for word in words if word and word in MISSING]):
        raise ValueError(
            f"among numbers {quoted(marks[0])} is a missing value: take it out of {where}"
        )


def _require_distinct(texts: Iterable[str], key: Callable[[str], Hashable], where: str) -> None:
    seen = set()
    for text in texts:
        if key(text) in seen:
            raise ValueError(f"{quoted(text)} appears twice in {where}")
        seen.add(key(text))


@dataclass(frozen=True, repr=False, eq=False)
class Rows:
    """A table's rows as arrays, with the columns in the order of a schema."""

    numbers: np.ndarray
    """float64 (rows, numbers and dates). NaN is missing; dates are Unix seconds."""
    categories: np.ndarray
    """int32 (rows, category columns): places in the schema's lists. -1 is missing."""
    labels: np.ndarray | None = None
    """(rows,): int64 class indices, or float64 for regression."""
    persons: np.ndarray | None = None
    """int64 (rows,): a hash of each row's person, which is the same in every site's table."""

    @classmethod
    def none(cls, schema: Schema) -> Rows:
        """Return no rows, as a holder without data has."""
        numbers = np.empty((0, len(schema.numeric_names)))
        categories = np.empty((0, len(schema.categories)), np.int32)
        labels = np.empty(0, np.int64 if schema.classes else float) if schema.label else None
        return cls(numbers, categories, labels, np.empty(0, np.int64) if schema.person else None)

    def __len__(self) -> int:
        return len(self.numbers)

    def __repr__(self) -> str:
        return f"<Rows: {len(self)}>"

    def take(self, indices: np.ndarray) -> Rows:
        return Rows(
            self.numbers[indices],
            self.categories[indices],
            None if self.labels is None else self.labels[indices],
            None if self.persons is None else self.persons[indices],
        )
