"""What a site can say about its own file where the file itself leaves a doubt."""

import codecs
from typing import Literal

from pydantic import BaseModel, ConfigDict, PositiveInt, field_validator


class ReadOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    decimal: Literal[".", ","] | None = None
    date_order: Literal["day-first", "month-first"] | None = None
    sheet: str | None = None
    header_row: PositiveInt | None = None
    separator: Literal[",", ";", "\t", "|"] | None = None
    encoding: str | None = None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            return name and codecs.lookup(name).name
        except LookupError:
            raise ValueError("not the name of a text encoding, such as 'cp1250'") from None
