"""What a site can say about its own file where the file itself leaves a doubt."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from charset_normalizer.utils import iana_name
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    FiniteFloat,
    NonNegativeInt,
    PositiveInt,
)

_Value = TypeVar("_Value")  # pydantic would ignore `exclude_if` in a `type` statement
# A stored study knows its runs by their options, so one that is not set must not be written.
_IfSet = Annotated[_Value, Field(exclude_if=lambda value: value in (None, (), {}))]


def _texts(given: object) -> object:
    """Turn what was given into a list of texts.

    TOML reads `-999` as a number and `9999-12-31` as a date, and a single code needs no list.
    """
    items = given if isinstance(given, list | tuple) else [given]
    return [item if isinstance(item, list | dict) else str(item) for item in items]


_Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]
# TOML reads the 1 in `Ja = 1` as a number.
_Text = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int | float) else v)]
# Strict, so that it raises ValueError for a name that the detector does not know.
_Encoding = Annotated[str, AfterValidator(lambda name: iana_name(name, strict=True))]


class ReadOptions(BaseModel, frozen=True, extra="forbid"):
    """The settings of `--read`, and of [table] in site.toml. All of them are optional."""

    decimal: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    sheet: str | None = None
    header_row: PositiveInt | None = None
    separator: Literal[",", ";", "\t", "|"] | None = None
    encoding: _Encoding | None = None
    columns: dict[str, str] = {}
    """For a name in the schema, the file's own name for that column."""
    quotes: _IfSet[bool | None] = None
    """Whether `"` encloses a cell. If not, it is a character like any other."""
    footer_rows: _IfSet[NonNegativeInt | None] = None
    """How many rows of notes follow the table, not counting empty ones."""
    missing: _IfSet[_Texts] = ()
    """Cells that stand for a missing value in every column."""
    missing_in: _IfSet[dict[str, _Texts]] = {}
    marks: _IfSet[dict[str, FiniteFloat]] = {}
    """The number that a mark such as `<10` stands for in every column."""
    marks_in: _IfSet[dict[str, dict[str, FiniteFloat]]] = {}
    genuine: _IfSet[_Texts] = ()
    """Columns in which a value that looks like a placeholder is a real one."""
    values: _IfSet[dict[str, dict[str, _Text]]] = {}
    """By column, the schema's value for each of the file's own spellings. An empty one is a gap."""
    rare_as_missing: _IfSet[_Texts] = ()
    """Columns in which a value that the schema lacks, and that few people here have, is a gap."""
    rare_as: _IfSet[dict[str, _Text]] = {}
    """By column, the schema's value that such a value counts as instead."""

    def expected_columns(self) -> list[str]:
        """Return the columns that these options say something about, which the file must have."""
        rare = [*self.rare_as_missing, *self.rare_as]
        return [*self.missing_in, *self.marks_in, *self.genuine, *self.values, *rare]

    def with_rare(self, as_missing: Iterable[str], rare_as: Mapping[str, str]) -> Self:
        """Return the options with further choices for rare values. Those made before stand."""
        columns = tuple(dict.fromkeys([*self.rare_as_missing, *as_missing]))
        choices = {"rare_as_missing": columns, "rare_as": {**rare_as, **self.rare_as}}
        return self.model_copy(update=choices)

    def rare_choices(self) -> dict[str, Any]:
        """Return the choices for rare values, as they stand under [table] in site.toml."""
        return self.model_dump(mode="json", include={"rare_as_missing", "rare_as"})


class InheritedOptions(ReadOptions, frozen=True):
    """Options for another of a site's files, which need not have every column of its table."""

    given: ReadOptions

    @classmethod
    def of(cls, site: ReadOptions, given: ReadOptions) -> Self:
        """Take what names and cells mean from the site, and all else from the given options."""
        merged = dict(given)
        for key in "columns", "values", "rare_as", "missing_in", "marks", "marks_in":
            merged[key] = getattr(site, key) | merged[key]
        for key in "missing", "genuine", "rare_as_missing":
            merged[key] = getattr(site, key) + merged[key]
        return cls(**merged, given=given)

    def expected_columns(self) -> list[str]:
        return self.given.expected_columns()
