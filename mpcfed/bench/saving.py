"""Writes the files of a sweep, and reads its measurements back for the cost model."""

import json
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from mpcfed.bench.operations import SUM
from mpcfed.bench.summary import Figures
from mpcfed.errors import InputError
from mpcfed.federation.files import as_text, replace_file, write_files
lazy from mpcfed.bench.plots import draw_plots
lazy from mpcfed.tables.writing import csv_of_lines

JSON_FILE, CSV_FILE = "bench.jsonl", "bench.csv"
PLOTS = "sites", "sizes", "traffic", "phases"
MAX_FILE_BYTES = 1 << 26


class Results:
    """The folder that a sweep's files go to. None that was there before is overwritten."""

    def __init__(self, folder: Path) -> None:
        for name in JSON_FILE, CSV_FILE, *(f"{plot}.svg" for plot in PLOTS):
            if (folder / name).exists():
                raise InputError(
                    f"{folder / name} exists, and is never overwritten: use a new --out"
                )
        folder.mkdir(parents=True, exist_ok=True)
        self._folder = folder
        self._rows: list[Figures] = []

    def add(self, figures: Figures) -> None:
        """Save a case at once, so that a sweep that is stopped keeps what it has measured."""
        self._rows.append(figures)
        lines = "".join(json.dumps(row) + "\n" for row in self._rows)
        replace_file(self._folder / JSON_FILE, lines.encode())

    def finish(self) -> None:
        """Write the plots, and a CSV file with every figure that fits in one cell."""
        flat = (row | row.get("machine", {}) for row in self._rows)
        lines = [{k: v for k, v in row.items() if not isinstance(v, dict | list)} for row in flat]
        files = draw_plots([row for row in self._rows if "cpu_s" in row])
        files[CSV_FILE] = csv_of_lines(lines).encode()
        write_files({self._folder / name: data for name, data in files.items()})


class _Measurement(BaseModel):
    """The figures of one measured case that the cost model needs."""

    operation: str = SUM
    protocol: str
    peers: int
    size: int
    field: str | None
    colluders: int
    dropouts: int
    absent: int
    relayed_links: int
    storage: bool
    holders: int = 0
    liars: int = 0
    cpu_s: float = Field(gt=0, allow_inf_nan=False)
    sent_bytes_per_peer: int = Field(gt=0, lt=2**53)
    coordinator_bytes: int | None = Field(ge=0, lt=2**53)


def read_measurements(paths: Sequence[Path]) -> list[Figures]:
    """Read the sums from files with the JSON of `mpcfed bench`, or from folders with such."""
    found = []
    for path in (path / JSON_FILE if path.is_dir() else path for path in paths):
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB")
        # PowerShell saves the output of --json as UTF-16.
        for number, line in enumerate((as_text(content) or "").splitlines(), 1):
            try:
                if line.strip() and '"skipped"' not in line:
                    found.append(_Measurement.model_validate_json(line).model_dump())
            except ValidationError:
                raise InputError(
                    f"line {number} of {path} is not a case that `mpcfed bench` has measured"
                ) from None
    return [figures for figures in found if figures["operation"] == SUM]
