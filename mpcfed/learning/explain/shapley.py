"""SHAP values: how much each column of a table moves a model's output. Deep SHAP computes them."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from mpcfed.errors import InputError
from mpcfed.learning.explain.results import require_shap
from mpcfed.learning.prediction import Predictor
from mpcfed.tables.rows import Rows

LEAST_BACKGROUND, MOST_BACKGROUND = 20, 100
_BLOCK_VALUES = 1 << 18  # in the widest layer, so that a block stays in the cache


class Attributor:
    """Explains a class's probability, or a regression's value in the label's units.

    A row is compared with the background's rows. Those are somebody's data, so by default it is
    compared with the input 0: the pooled average, which the model's file holds anyway.
    """

    def __init__(self, predictor: Predictor, background: Rows | None = None) -> None:
        require_shap()
        self.predictor, schema = predictor, predictor.schema
        self.columns = [*schema.numeric_names, *schema.categories]
        widths = [1] * len(schema.numeric_names) + [len(v) for v in schema.categories.values()]
        self._starts = np.cumsum([0, *widths[:-1]])
        self._model = copy.deepcopy(predictor.model).double().requires_grad_(False)
        self.background = None if background is None else sample(background, MOST_BACKGROUND)
        if self.background is None:
            self._reference = torch.zeros(1, sum(widths), dtype=torch.float64)
        elif len(self.background) < LEAST_BACKGROUND:
            raise InputError(
                f"a background needs at least {LEAST_BACKGROUND} rows: an explanation shows their"
                " average, and an average of so few would give them away"
            )
        else:
            self._reference = predictor.features(self.background).double()

    def attribute(self, rows: Rows, class_: int) -> tuple[float, np.ndarray]:
        """The output for the background, and what each column adds to it for each row."""
        bases, effects = zip(*self._blocks(rows, class_), strict=True)
        return bases[0], np.concatenate(effects)

    def usual_classes(self, rows: Rows) -> np.ndarray:
        """For each row, the class to explain: the positive one of two, or else the predicted."""
        count = len(self.predictor.schema.classes)
        if count <= 2:
            return np.full(len(rows), max(count - 1, 0))
        return np.asarray(self.predictor.outputs(rows).argmax(dim=1))

    def total_sizes(self, rows: Rows, class_: int | None = None) -> np.ndarray:
        """The size of each column's effect, summed over the rows."""
        classes = self.usual_classes(rows) if class_ is None else np.full(len(rows), class_)
        total = np.zeros(len(self.columns))
        for each in np.unique(classes).tolist():
            for _, effects in self._blocks(rows.take(classes == each), each):
                total += abs(effects).sum(axis=0)
        return total

    def _blocks(self, rows: Rows, class_: int) -> Iterator[tuple[float, np.ndarray]]:
        import shap

        classes, preprocessing = self.predictor.schema.classes, self.predictor.preprocessing
        model = _Total(self._model, *([_Chance(len(classes), class_)] if classes else []))
        widest = max(max(weights.shape) for weights in model.parameters())
        size = _BLOCK_VALUES // (widest * len(self._reference)) + 1
        for start in range(0, len(rows), size):
            block = rows.take(np.arange(start, min(start + size, len(rows))))
            explainer = shap.DeepExplainer(model, self._reference[:, None].repeat(1, len(block), 1))
            features = self.predictor.features(block).double()[None]
            # shap's own check has a fixed tolerance, which the outputs for a huge value exceed.
            values = explainer.shap_values(features, check_additivity=False)[0, :, :, 0]
            effects = np.add.reduceat(values, self._starts, axis=1)  # a category is one column
            base = np.asarray(explainer.expected_value) / len(block)
            if not classes:
                base, effects = preprocessing.label_values(base), effects * preprocessing.scale[-1]
            yield float(base[0]), effects


def sample(rows: Rows, most: int) -> Rows:
    """The same rows each time, so that a repeated release tells nothing new."""
    if len(rows) <= most:
        return rows
    return rows.take(np.random.default_rng(0).choice(len(rows), most, replace=False))


class _Total(nn.Sequential):
    """The sum of the outputs for a block of rows.

    shap takes a pass for each input, so a whole block goes in as one. Each row moves only its own
    term of the sum, and so gets the values that it would get alone.
    """

    def forward(self, blocks: Tensor) -> Tensor:
        outputs: Tensor = super().forward(blocks)  # type: ignore[no-untyped-call]
        return outputs.sum(dim=1)


class _Chance(nn.Module):
    """One output of softmax, from functions of one variable, which Deep SHAP has exact rules for.

    It is the sigmoid of the class's logit less the log-sum-exp of the rest, and that is built up
    pair by pair from log(e^a + e^b) = a + softplus(b - a). shap needs a module for each use.
    """

    def __init__(self, classes: int, class_: int) -> None:
        super().__init__()
        self._own, self._rest = [class_], [other for other in range(classes) if other != class_]
        self.softpluses = nn.ModuleList(nn.Softplus() for _ in range((classes - 2).bit_length()))
        self.sigmoid = nn.Sigmoid()

    def forward(self, logits: Tensor) -> Tensor:
        rest = logits[..., self._rest]
        for softplus in self.softpluses:
            half = rest.shape[-1] // 2
            a, b, odd = rest[..., :half], rest[..., half : 2 * half], rest[..., 2 * half :]
            rest = torch.cat([a + softplus(b - a), odd], dim=-1)
        chance: Tensor = self.sigmoid(logits[..., self._own] - rest)
        return chance
