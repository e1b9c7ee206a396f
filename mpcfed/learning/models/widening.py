"""Fits a saved model to a schema that has gained categories, so that training can go on from it."""

import math
from dataclasses import replace

import torch

from mpcfed.errors import InputError
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.tables.names import code_key, listed, quoted
from mpcfed.tables.schema import Schema

_FIRST_LAYER = "0.weight"


def widened(file: ModelFile, schema: Schema | None) -> ModelFile:
    """Return the model with an input for each of the schema's categories.

    It scores every row as before, and a new category as it does a missing value.
    """
    earlier, preprocessing = file.description.table_schema, file.description.preprocessing
    if earlier == schema:
        return file
    if earlier is None or schema is None or preprocessing is None:
        raise InputError(f"{file.path} was trained on another schema than this run's")
    _require_same_columns(file, earlier, schema)
    weights = file.tensors[_FIRST_LAYER]
    start = weights.shape[1] - sum(map(len, earlier.categories.values()))
    inputs, frequencies = [weights[:, :start]], []
    for name, usual in zip(earlier.categories, preprocessing.frequencies, strict=True):
        values = earlier.categories[name]
        block, start = weights[:, start : start + len(values)], start + len(values)
        used = {value: place for place, value in enumerate(values) if usual[place] is not None}
        wanted = list(map(code_key, schema.categories[name]))
        known = set(wanted)
        if lost := [value for value in used if code_key(value) not in known]:
            raise InputError(
                f"{file.path} was trained on another schema than this run's, which lacks"
                f" {listed(lost)} in {quoted(name)}. A schema can only gain categories"
            )
        places = list(map({code_key(value): place for value, place in used.items()}.get, wanted))
        # Inputs are centred, so the column's mean weight is that of a missing value. An exact sum
        # gives every site the same bits.
        shares = [share or 0.0 for share in usual]
        mean = torch.tensor([math.fsum(row) for row in (block.double().numpy() * shares)])
        inputs += [(mean if place is None else block[:, place])[:, None] for place in places]
        frequencies.append([0.0 if place is None else shares[place] for place in places])
    preprocessing = preprocessing.model_copy(update={"frequencies": frequencies})
    changes = {"table_schema": schema, "preprocessing": preprocessing}
    return replace(
        file,
        description=file.description.model_copy(update=changes),
        tensors=file.tensors | {_FIRST_LAYER: torch.cat(inputs, dim=1)},
    )


def _require_same_columns(file: ModelFile, earlier: Schema, schema: Schema) -> None:
    def parts(each: Schema) -> dict[str, object]:
        return {
            "columns": (each.numbers, each.dates, list(each.categories)),
            "label or classes": each.label and (each.label.name, each.classes),
            "person column": each.person,
        }

    for what, part in parts(earlier).items():
        if part != parts(schema)[what]:
            raise InputError(
                f"{file.path} was trained on another schema than this run's, which differs in its"
                f" {what}. A model can go on with new categories, but this needs a new model"
            )
