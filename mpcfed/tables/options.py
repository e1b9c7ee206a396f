"""What a site can say about its own file where the file itself leaves a doubt."""

from typing import Literal

from charset_normalizer.utils import iana_name
from pydantic import BaseModel, ConfigDict, PositiveInt, field_validator


class ReadOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    decimal: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    sheet: str | None = None
    header_row: PositiveInt | None = None
    separator: Literal[",", ";", "\t", "|"] | None = None
    encoding: str | None = None
    columns: dict[str, str] = {}
    """For a name in the schema, the file's own name for that column."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        # Strict, so that it raises ValueError for a name that the detector does not know.
        return name if name is None else iana_name(name, strict=True)
