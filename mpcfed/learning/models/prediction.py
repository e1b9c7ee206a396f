"""Scores new rows with a saved model, by the preprocessing that it carries."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mpcfed.errors import InputError
from mpcfed.learning.models.builtin import build_model, calibrated, class_weights
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.learning.models.scattering import ImageFeatures
from mpcfed.tables.categories import UNKNOWN, listed_indices
from mpcfed.tables.encoding import encode, unlisted_categories
from mpcfed.tables.names import has_left_out, listed, quoted
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tables.table import Table

log = logging.getLogger("mpcfed")

_BLOCK_ROWS, _BLOCK_IMAGES = 16384, 1024


class Predictor:
    """A saved model of a table, ready for use."""

    def __init__(self, path: Path) -> None:
        self.file = ModelFile.read(path)
        description = self.file.description
        if description.table_schema is None or description.preprocessing is None:
            raise InputError(
                f"{path} holds a custom model: load it with safetensors.torch.load_file"
            )
        self.schema, self.preprocessing = description.table_schema, description.preprocessing
        self.model = build_model(description.plan, self.schema).eval()
        self.file.load_into(self.model)
        if image := description.plan.image:
            self.model.insert(0, ImageFeatures(image, self.schema, self.preprocessing))
        self._class_weights = class_weights(description.plan, self.preprocessing)

    def read(self, table: Table) -> tuple[Rows, torch.Tensor]:
        """Return the table's rows, and the model's outputs for them.

        The rows need no label, and may lie outside the schema's bounds.
        """
        rows = encode(table, self.schema.model_copy(update={"bounds": {}}), labelled=False)
        outputs = self.outputs(rows)
        if not (finite := outputs.isfinite().all(dim=1).numpy()).all():
            raise InputError(
                f"row {table.row_numbers[~finite][0]} has a number too large for the model"
            )
        return rows, outputs.double()

    def outputs(self, rows: Rows) -> torch.Tensor:
        size = _BLOCK_IMAGES if self.file.description.plan.image else _BLOCK_ROWS
        blocks = np.array_split(np.arange(len(rows)), len(rows) // size + 1)
        with torch.no_grad():
            return torch.cat([self.model(self.features(rows.take(block))) for block in blocks])

    def chances(self, outputs: torch.Tensor) -> torch.Tensor:
        """Return each class's probability, which is calibrated whatever the class weights."""
        return self.logits(outputs).softmax(dim=-1)

    def logits(self, outputs: torch.Tensor) -> torch.Tensor:
        """Return the outputs without the shift that class weights have given them."""
        return calibrated(outputs, self._class_weights)

    def features(self, rows: Rows) -> torch.Tensor:
        return torch.from_numpy(self.preprocessing.features(rows))


def predict_table(path: Path, table: Table, keep: Sequence[str] = ()) -> dict[str, list[Any]]:
    """Return columns with each row's number, the kept cells, the prediction and the chances.

    A row with a category that the model has not seen gets no score, and `problem` says why.
    """
    predictor = Predictor(path)
    problems = _unseen_categories(table, predictor.schema)
    _note_rare_categories(table, predictor.schema)
    scored = np.array([problem is None for problem in problems])
    # If no row can be scored, the reader's error says which value is at fault.
    part = table.take(np.flatnonzero(scored)) if scored.any() else table
    results = _predictions(predictor, predictor.read(part)[1])
    if not scored.all():
        log.warning(
            "Left %s of %s rows without a score, as they hold a category that the model has not"
            " seen. The column `problem` marks them.",
            f"{(~scored).sum():,}",
            f"{len(table):,}",
        )
        for name, values in results.items():
            remaining = iter(values)
            results[name] = [None if problem else next(remaining) for problem in problems]
        results["problem"] = problems
    results = {"row": table.row_numbers.tolist()} | results
    kept = {f"{name} (input)" if name in results else name: table.text(name) for name in keep}
    return {"row": results["row"]} | kept | results


def _note_rare_categories(table: Table, schema: Schema) -> None:
    """Say how many cells count as missing because the model's file does not name their value."""
    for name in (name for name, values in schema.categories.items() if has_left_out(values)):
        written = table.as_written([name] if schema.holds_codes(name) else [])
        if count := np.count_nonzero(listed_indices(written, name, schema) == UNKNOWN):
            log.warning(
                "In %s rows, %s has a value that was too rare to train on, or that the model has"
                " not seen. It counts as missing.",
                f"{count:,}",
                quoted(name),
            )


def _unseen_categories(table: Table, schema: Schema) -> list[str | None]:
    """Return a message for each row that holds an unseen category, and None for the others."""
    columns: defaultdict[int, list[str]] = defaultdict(list)
    for name, unseen in unlisted_categories(table, schema).items():
        for row in np.flatnonzero(unseen).tolist():
            columns[row].append(name)
    return [
        f"unseen category in {listed(columns[row])}" if row in columns else None
        for row in range(len(table))
    ]


def _predictions(predictor: Predictor, outputs: torch.Tensor) -> dict[str, list[Any]]:
    classes = predictor.schema.classes
    if not classes:
        return {"prediction": predictor.preprocessing.label_values(outputs[:, 0].numpy()).tolist()}
    results = {"prediction": [classes[index] for index in outputs.argmax(dim=1).tolist()]}
    chances = zip(classes, predictor.chances(outputs).T.numpy(), strict=True)
    return results | {f"p({name})": column.round(6).tolist() for name, column in chances}
