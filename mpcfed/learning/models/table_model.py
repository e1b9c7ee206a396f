"""A trained model as `evaluate` uses it: on a cohort, whose schema need not be the model's."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from mpcfed.analysis.evaluation.predictions import NO_CLASS
from mpcfed.analysis.regression.factors import gaps_of
from mpcfed.errors import InputError
from mpcfed.learning.models.prediction import Predictor
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.names import code_key, listed, quoted, value_key
from mpcfed.tables.schema import Rows


class TableModel:
    """Columns are found by their names. A category that the model lacks counts as missing."""

    def __init__(self, path: Path) -> None:
        self._predictor = predictor = Predictor(path)
        self._schema, preprocessing = predictor.schema, predictor.preprocessing
        self.outcome, self.classes = self._schema.column_names[-1], self._schema.classes
        left_out = preprocessing.left_out(self._schema)
        self.columns = [name for name in self._schema.column_names[:-1] if name not in left_out]
        self.unit = 1.0 if self.classes else preprocessing.scale[-1] or 1.0
        # Class weights move the point at which the prediction changes.
        tie = torch.zeros(len(self.classes) or 1, dtype=torch.float64)
        self.threshold = float(predictor.chances(tie)[-1])

    def outputs(self, cohort: Cohort) -> tuple[np.ndarray, np.ndarray]:
        schema, predictor = self._schema, self._predictor
        numbers = np.full((len(cohort), len(schema.numeric_names)), np.nan)
        categories = np.full((len(cohort), len(schema.categories)), -1, np.int32)
        for place, name in enumerate(schema.numeric_names):
            if name in self.columns:
                if (name in schema.dates) != (cohort.name(name) in cohort.schema.dates):
                    raise InputError(f"{quoted(name)} holds dates in only one of model and table")
                numbers[:, place] = cohort.numbers(name)
        for place, name in enumerate(schema.categories):
            if name in self.columns:
                categories[:, place] = self._indices(cohort, name, schema.indices(name))
        outputs = predictor.outputs(Rows(numbers, categories)).double()
        if not self.classes:
            return (values := predictor.preprocessing.label_values(outputs.numpy())), values
        return predictor.logits(outputs).numpy(), outputs.numpy()

    def observed(self, cohort: Cohort) -> np.ndarray:
        if not self.classes:
            return cohort.numbers(self.outcome)
        found = self._indices(cohort, self.outcome, self._schema.indices(self.outcome))
        return np.where(gaps_of(cohort, self.outcome), np.nan, np.where(found < 0, NO_CLASS, found))

    def _indices(self, cohort: Cohort, name: str, indices: Mapping[str, int]) -> np.ndarray:
        """Return the index that the model gives each row's value, or -1."""
        is_numeric = cohort.is_numeric(name)
        key = code_key if self._schema.holds_codes(name) and not is_numeric else value_key
        by_key = {key(value): index for value, index in indices.items()}
        values: Sequence[str]
        if is_numeric:
            numbers, places = np.unique(cohort.numbers(name), return_inverse=True)
            values = list(map(repr, numbers.tolist()))
            has_common = any(not word for _, word in map(value_key, indices))
        else:
            values, places = cohort.categories(name)
            has_common = any(key(value) in by_key for value in values)
        if not has_common:
            raise InputError(f"{quoted(name)} has none of the model's values: {listed(indices)}")
        return np.asarray(np.array([*(by_key.get(key(value), -1) for value in values), -1])[places])
