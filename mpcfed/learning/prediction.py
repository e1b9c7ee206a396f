"""Scores new rows with a saved model, by the preprocessing that it carries."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mpcfed.errors import InputError
from mpcfed.learning.model_file import ModelFile
from mpcfed.learning.models import build_model
from mpcfed.tables.encoding import encode
from mpcfed.tables.table import Table

_BLOCK_ROWS = 16384


def predict_table(path: Path, table: Table, keep: Sequence[str] = ()) -> dict[str, list[Any]]:
    """Columns: the row's number in the file, those kept, the prediction, and each probability."""
    file = ModelFile.read(path)
    schema, preprocessing = file.description.table_schema, file.description.preprocessing
    if schema is None or preprocessing is None:
        raise InputError(f"{path} holds a custom model: load it with safetensors.torch.load_file")
    model = build_model(file.description.plan, schema).eval()
    file.load_into(model)
    rows = encode(table, schema.model_copy(update={"bounds": {}}), labelled=False)
    with torch.no_grad():
        blocks = np.array_split(np.arange(len(rows)), len(rows) // _BLOCK_ROWS + 1)
        features = (torch.from_numpy(preprocessing.features(rows.take(block))) for block in blocks)
        outputs = torch.cat([model(block) for block in features]).double()
    if not (finite := outputs.isfinite().all(dim=1).numpy()).all():
        raise InputError(
            f"row {table.row_numbers[~finite][0]} has a number too large for the model"
        )

    results: dict[str, list[Any]] = {"row": table.row_numbers.tolist()}
    if classes := schema.classes:
        results["prediction"] = [classes[index] for index in outputs.argmax(dim=1).tolist()]
        for name, chances in zip(classes, outputs.softmax(dim=1).T.numpy(), strict=True):
            results[f"p({name})"] = chances.round(6).tolist()
    else:
        results["prediction"] = preprocessing.label_values(outputs[:, 0].numpy()).tolist()
    kept = {f"{name} (input)" if name in results else name: table.text(name) for name in keep}
    return {"row": results["row"]} | kept | results
