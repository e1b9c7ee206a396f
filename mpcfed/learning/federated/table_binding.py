"""Binds a run to the rows that it began with. The binding never leaves the site.

A run's weights, scaling and scores all describe one set of rows, so it cannot go on with another.
"""

from pathlib import Path

from pydantic import BaseModel, ValidationError

from mpcfed.federation.files import replace_file


class TableBinding(BaseModel):
    rows: int
    digest: str  # of the rows in any order

    def save(self, path: Path) -> None:
        replace_file(path, self.model_dump_json().encode())

    def change_since(self, path: Path) -> str | None:
        """Returns how the rows differ from those that the file records, if it does and they do."""
        try:
            first = TableBinding.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):  # no row can change sides even so
            return None
        if first == self:
            return None
        if first.rows == self.rows:
            return f"it still has {self.rows:,} rows, but some of their values have changed"
        return f"it had {first.rows:,} rows, and now has {self.rows:,}"
