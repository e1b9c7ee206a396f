"""A site's description of its columns, from which an organiser makes a schema for all."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, NonNegativeInt

from mpcfed.errors import InputError
from mpcfed.federation.configuration import Name
from mpcfed.federation.files import Settings, read_toml, validate
from mpcfed.federation.setup import to_toml
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.publishing import publishable, with_levels
from mpcfed.tables.schema import Schema
from mpcfed.tables.table import Table


class SiteColumns(Settings):
    """The content of a .columns file. It has no count, no bound and no rare value."""

    format: Literal[1] = 1
    name: Name
    smallest_cell: NonNegativeInt
    columns: Schema = Field(alias="schema")

    @classmethod
    def describe(
        cls, name: str, table: Table, ignore: Sequence[str] = (), person: str | None = None
    ) -> tuple[Self, list[str]]:
        """Describe a site's table. Return that with notes, which are for its operator alone."""
        draft = draft_schema(table, None, ignore=ignore, person=person)
        _, public = publishable(table, draft.schema)
        schema = with_levels(table, public.schema)
        own = cls(name=name, smallest_cell=table.smallest_cell, schema=schema)
        return own, draft.notes + public.notes

    @classmethod
    def read(cls, path: Path, smallest_cell: int) -> Self:
        """Read a description for a federation whose figures rest on that many people."""
        found = validate(cls, read_toml(path), str(path))
        if found.smallest_cell < smallest_cell:
            raise InputError(
                f"{path} lists values that only {found.smallest_cell} people have, and the"
                f" federation's smallest cell is {smallest_cell}. Ask {found.name} to run"
                f" `mpcfed describe` with --smallest-cell {smallest_cell}"
            )
        return found

    def to_text(self) -> str:
        content = {"format": self.format, "name": self.name, "smallest_cell": self.smallest_cell}
        schema = self.columns.model_dump(mode="json", exclude_defaults=True)
        heading = [
            f"The columns of {self.name}. Read this through, and send it to the organiser.",
            f"It lists only values that at least {self.smallest_cell} people here have.",
        ]
        return to_toml(content | {"schema": schema}, heading)
