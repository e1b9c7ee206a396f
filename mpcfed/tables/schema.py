"""The columns that a federation agrees on. Everything here is public among its sites."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Annotated, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    StringConstraints,
    field_validator,
    model_validator,
)

from mpcfed.tables.limits import LIMITS
from mpcfed.tables.names import MISSING, name_key, quoted, value_key

Text = Annotated[str, StringConstraints(pattern=r"\S")]
Values = Annotated[tuple[Text, ...], Field(max_length=LIMITS["categories"])]
# Categories are often codes, and `[1, 2, 3]` is how people type them.
_CONFIG = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)


class Label(BaseModel):
    model_config = _CONFIG

    name: Text
    kind: Literal["binary", "multiclass", "regression"]
    classes: Values = ()
    """In index order. A binary label's positive class is the second."""
    negative: Values | None = None
    """The values that make up a binary label's first class, where it has several."""

    @property
    def indices(self) -> dict[str, int]:
        """Each value that the column may hold, with the index of its class."""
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
        _check_values([*(self.negative or self.classes[:1]), *self.classes[1:]], "the label")
        return self


class Schema(BaseModel):
    model_config = _CONFIG

    numbers: tuple[Text, ...] = ()
    dates: tuple[Text, ...] = ()
    person: Text | None = None
    label: Label | None = None
    categories: dict[Text, Values] = {}
    bounds: dict[Text, tuple[FiniteFloat, FiniteFloat]] = {}
    """The least and greatest value of a number or of a regression label."""

    @property
    def numeric_names(self) -> list[str]:
        return [*self.numbers, *self.dates]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.label.classes if self.label else ()

    def unlabelled(self) -> "Schema":
        """For describing a table: the label is a column like any other, and nothing is split."""
        columns = self.model_dump(exclude={"label", "person"})
        if self.label and self.classes:
            columns["categories"][self.label.name] = list(self.label.indices)
        elif self.label:
            columns["numbers"] = [*self.numbers, self.label.name]
        return Schema.model_validate(columns)

    @field_validator("categories")
    @classmethod
    def _sort(cls, categories: dict[str, Values]) -> dict[str, Values]:
        # The order of a TOML table's keys means nothing, so it must not order the features.
        return {name: categories[name] for name in sorted(categories, key=name_key)}

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [*self.numeric_names, *self.categories, *([self.label.name] if self.label else [])]
        if len(names) > LIMITS["columns"]:
            raise ValueError(f"a schema has at most {LIMITS['columns']:,} columns")
        _require_distinct([*names, *filter(None, [self.person])], name_key, "the schema")
        for name, values in self.categories.items():
            if not values:
                raise ValueError(f"column {quoted(name)} lists no categories")
            _check_values(values, f"the categories of {quoted(name)}")
        numbers = {*self.numbers, *([self.label.name] if self.label and not self.classes else [])}
        for name, (low, high) in self.bounds.items():
            if name not in numbers:
                raise ValueError(f"{quoted(name)} has bounds but is not listed under `numbers`")
            if low >= high:
                raise ValueError(f"the bounds of {quoted(name)} must be [least, greatest]")
        return self


def _check_values(values: Sequence[str], where: str) -> None:
    _require_distinct(values, value_key, where)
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
