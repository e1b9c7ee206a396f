"""Finds each column's effect on a row's prediction, and decides how much work to spend on that."""

import zlib
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from mpcfed.errors import InputError
from mpcfed.learning.explain.games import GameModel, Games, estimated_values, exact_values
from mpcfed.learning.explain.results import require_shap
from mpcfed.learning.models.prediction import Predictor
from mpcfed.tables.schema import Rows

LEAST_BACKGROUND, MOST_BACKGROUND = 20, 100
MOST_EXACT_COLUMNS = 14

# Work is counted in multiplications and not in seconds, so that every site does the same.
_ROW_WORK, _IMPORTANCE_WORK = 5e9, 6e10
_LEAST_ORDERS, _MOST_ORDERS = 64, 2048  # for a row that is explained by itself
_LEAST_IMPORTANCE_ORDERS, _MOST_IMPORTANCE_ORDERS = 4, 16  # with a background, more
_LEAST_IMPORTANCE_ROWS, _AMPLE_IMPORTANCE_ROWS, _MOST_IMPORTANCE_ROWS = 100, 1000, 10_000
_BLOCK_PAYOFFS = 1 << 21  # that are held in memory at a time


class ColumnEffects:
    """Computes the Shapley values of a class's chance, or of a regression's predicted value.

    A row is compared with each row of the background. Those are somebody's data, so by default it
    is compared with the input 0: the pooled average, which the model's file holds anyway.

    An estimate takes several random orders of the columns. Where the number of `orders` is None,
    the values are exact.
    """

    def __init__(self, predictor: Predictor, background: Rows | None = None) -> None:
        require_shap()
        self._predictor, self._model = predictor, GameModel(predictor)
        self.columns = [*predictor.schema.numeric_names, *predictor.schema.categories]
        self.background = None if background is None else sample(background, MOST_BACKGROUND)
        if self.background is None:
            self._references = torch.zeros(1, self._model.inputs, dtype=torch.float64)
        elif len(self.background) < LEAST_BACKGROUND:
            raise InputError(
                f"a background needs at least {LEAST_BACKGROUND} rows: an explanation shows their"
                " average, and an average of so few would give them away"
            )
        else:
            self._references = predictor.features(self.background).double()
        self.base = self._model.outputs(self._references).mean(dim=0).numpy()  # by class
        self.row_orders = self._choose_row_orders()
        self.importance_orders = self._choose_importance_orders()
        affordable = _IMPORTANCE_WORK // self._row_cost(self.importance_orders)
        self.importance_rows = int(
            np.clip(affordable, _LEAST_IMPORTANCE_ROWS, _MOST_IMPORTANCE_ROWS)
        )

    def of_rows(self, rows: Rows, classes: np.ndarray) -> np.ndarray:
        """Returns the effects by row, class and column. `classes` lists some for each row.

        A row's effects on a class add up to its output less the `base`.
        """
        return np.concatenate(list(self._blocks(rows, classes, self.row_orders)))

    def total_sizes(self, rows: Rows, class_: int | None) -> np.ndarray:
        """Returns the size of each column's effect summed over the rows, by a sample of many."""
        drawn = sample(rows, self.importance_rows)
        blocks = self._blocks(drawn, self.classes(drawn, class_)[:, None], self.importance_orders)
        total = sum((abs(each).sum(axis=(0, 1)) for each in blocks), np.zeros(len(self.columns)))
        return np.asarray(total * len(rows) / max(len(drawn), 1))

    def classes(self, rows: Rows, wanted: int | None) -> np.ndarray:
        """Returns each row's class to explain: by default the second of two, or the predicted."""
        count = len(self._predictor.schema.classes)
        if wanted is None and count > 2:
            return np.asarray(self._predictor.outputs(rows).argmax(dim=1))
        return np.full(len(rows), max(count - 1, 0) if wanted is None else wanted)

    def _choose_row_orders(self) -> int | None:
        if len(self.columns) <= MOST_EXACT_COLUMNS:
            return None
        orders = np.clip(_ROW_WORK // self._row_cost(1), _LEAST_ORDERS, _MOST_ORDERS)
        # The effects add up only if every reference is used equally often.
        return int(-(-orders // len(self._references)) * len(self._references))

    def _choose_importance_orders(self) -> int | None:
        """A mean over many rows needs less precision in each, so the work goes to more rows."""
        work, references = _IMPORTANCE_WORK / _AMPLE_IMPORTANCE_ROWS, len(self._references)
        least = _LEAST_IMPORTANCE_ORDERS * (1 if self.background is None else 2)
        most = max(_MOST_IMPORTANCE_ORDERS, references)
        orders = int(np.clip(work // self._row_cost(1), least, most))
        few = len(self.columns) <= MOST_EXACT_COLUMNS
        return None if few and self._row_cost(None) <= max(work, self._row_cost(orders)) else orders

    def _shape(self, orders: int | None) -> tuple[int, int]:
        """Returns the number of games for a row, and of coalitions in each."""
        if orders is None:
            return len(self._references), 2 ** len(self.columns)
        return orders, 2 * len(self.columns) + 1

    def _row_cost(self, orders: int | None) -> int:
        games, coalitions = self._shape(orders)
        return games * self._model.cost(coalitions)

    def _blocks(self, rows: Rows, classes: np.ndarray, orders: int | None) -> Iterator[np.ndarray]:
        (each, coalitions), columns = self._shape(orders), len(self.columns)
        size = _BLOCK_PAYOFFS // max(each * coalitions * classes.shape[1], self._model.inputs) + 1
        solve = exact_values if orders is None else estimated_values
        for start in range(0, len(rows), size):
            block = np.arange(start, min(start + size, len(rows)))
            games = self._games(rows.take(block), classes[block], orders)
            by_player = solve(partial(self._model.play, games), columns)
            by_game = by_player.reshape(columns, len(games.row), -1).transpose(1, 2, 0)
            by_column = np.take_along_axis(by_game, games.places.numpy()[:, None], axis=2)
            effects = by_column.reshape(len(block), each, -1, columns).mean(axis=1)
            # Rounding must not give a trace of an effect to a column that changes nothing.
            largest = abs(effects).max(axis=2, keepdims=True)
            yield np.where(abs(effects) > 1e-12 * largest, effects, 0)

    def _games(self, rows: Rows, classes: np.ndarray, orders: int | None) -> Games:
        inputs, each = self._predictor.features(rows).double(), self._shape(orders)[0]
        places = np.tile(np.arange(len(self.columns)), (len(rows), each, 1))
        references = np.tile(np.arange(each), (len(rows), 1))
        if orders is not None:
            for place, values in enumerate(inputs.numpy()):
                # The draws follow from the row's own values, so no other row changes its effects.
                draw = np.random.default_rng(zlib.crc32(values.tobytes()))
                draw.permuted(places[place], axis=1, out=places[place])
                references[place] = np.resize(draw.permutation(len(self._references)), each)
        row = torch.arange(len(rows)).repeat_interleave(each)
        return Games(
            inputs,
            self._references,
            row,
            torch.from_numpy(references).flatten(),
            torch.from_numpy(places).flatten(0, 1),
            torch.from_numpy(classes)[row],
        )


def sample(rows: Rows, most: int) -> Rows:
    return rows if len(rows) <= most else rows.take(sample_indices(len(rows), most))


def sample_indices(count: int, most: int) -> np.ndarray:
    """Draws the same indices each time, so that a repeated release tells nothing new."""
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)
