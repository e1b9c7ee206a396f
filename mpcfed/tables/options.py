"""What a site can say about its own file where the file itself leaves a doubt."""

from typing import Annotated, Literal, TypeVar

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

_Value = TypeVar("_Value")
# A stored study knows its runs by their options, so one that is not set must not be written.
_IfSet = Annotated[_Value, Field(exclude_if=lambda value: value in (None, (), {}))]


def _texts(given: object) -> object:
    """Turn what was given into a list of texts.

    TOML reads `-999` as a number and `9999-12-31` as a date, and a single code needs no list.
    """
    items = given if isinstance(given, list | tuple) else [given]
    return [item if isinstance(item, list | dict) else str(item) for item in items]


_Texts = Annotated[tuple[str, ...], BeforeValidator(_texts)]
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
