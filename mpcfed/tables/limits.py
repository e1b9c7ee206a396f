"""The largest tables that are read. Below these limits, cost is linear in the cells."""

from pathlib import Path

from mpcfed.errors import InputError
from mpcfed.tables.names import printable

LIMITS = {
    "bytes": 4 * 2**30,
    "unpacked_bytes": 2 * 2**30,  # from gzip or xlsx
    "rows": 50_000_000,
    "columns": 20_000,
    "cells": 500_000_000,
    "categories": 10_000,  # in one column of a schema
}


def check_limits(path: Path, **counts: int) -> None:
    for what, count in counts.items():
        if count > LIMITS[what]:
            limit = f"{LIMITS[what]:,} {what.replace('_', ' ')}"
            raise file_error(path, f"it holds more than the limit of {limit}")


def check_shape(path: Path, rows: int, columns: int) -> None:
    check_limits(path, rows=rows, columns=columns, cells=rows * columns)


def file_error(path: Path, cause: str) -> InputError:
    return InputError(f"{printable(str(path))}: {cause}")
