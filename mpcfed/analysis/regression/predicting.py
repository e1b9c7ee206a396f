"""Scores a table's rows with a saved regression."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mpcfed.analysis.regression.saved import SavedRegression
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.encoding import encode, unlisted_categories
from mpcfed.tables.table import Table

log = logging.getLogger("mpcfed")

_PROBLEM = "a missing value, or a level or a size that the model has no figure for"


def regression_scores(path: Path, table: Table, keep: Sequence[str] = ()) -> dict[str, list[Any]]:
    """Return each row's number, its kept cells and its score, or else None and a `problem`."""
    model = SavedRegression.read(path)
    schema, means = model.table_schema, np.full(len(table), np.nan)
    unlisted = np.any([np.zeros(len(table)), *unlisted_categories(table, schema).values()], axis=0)
    # If no row can be scored, the reader's error says which value is at fault.
    places = np.flatnonzero(~unlisted | unlisted.all())
    rows = encode(table.take(places), schema, labelled=False)
    means[places] = model.means(Cohort(schema, rows, sites=[]))
    scored = np.isfinite(means)
    name = f"p({model.positive or 1})" if model.family == "binomial" else "prediction"
    scores: dict[str, list[Any]] = {name: np.where(scored, means, None).tolist()}  # type: ignore[call-overload]
    if not scored.all():
        log.warning(
            "Left %s of %s rows without a score. The column `problem` marks them.",
            f"{(~scored).sum():,}",
            f"{len(table):,}",
        )
        scores["problem"] = [None if each else _PROBLEM for each in scored]
    taken = {"row", *scores}
    kept = {f"{name} (input)" if name in taken else name: table.text(name) for name in keep}
    return {"row": table.row_numbers.tolist(), **kept, **scores}
