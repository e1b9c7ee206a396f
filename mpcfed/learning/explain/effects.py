"""Finds each column's effect on a row's prediction, as its Shapley value in a game.

The game's players are the table's columns. The columns in a coalition take their values from the
row that is explained, and the others from a reference row. The payoff is the model's output. A
player's Shapley value is what it adds to the payoff, on average over all orders of joining.

`exact_values` and `estimated_values` solve many games at once. Their `play` takes coalitions as a
boolean array, with a row for each coalition and a column for each player. It returns a row of the
games' payoffs for each.
"""

import copy
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import comb
from torch import Tensor

from mpcfed.errors import InputError
from mpcfed.learning.explain.results import require_shap
from mpcfed.learning.models.prediction import Predictor
from mpcfed.learning.models.scattering import ImageFeatures
from mpcfed.tables.schema import Rows

LEAST_BACKGROUND, MOST_BACKGROUND = 20, 100
MOST_EXACT_COLUMNS = 14

# Work is counted in multiplications and not in seconds, so that every site does the same.
_ROW_WORK, _IMPORTANCE_WORK = 5e9, 6e10
_LEAST_ORDERS, _MOST_ORDERS = 64, 2048  # for a row that is explained by itself
_LEAST_IMPORTANCE_ORDERS, _MOST_IMPORTANCE_ORDERS = 4, 16  # a background needs more
_LEAST_IMPORTANCE_ROWS, _AMPLE_IMPORTANCE_ROWS, _MOST_IMPORTANCE_ROWS = 100, 1000, 10_000
_BLOCK_PAYOFFS = 1 << 21  # this many payoffs are held in memory at a time


_BLOCK_VALUES = 1 << 17  # this many of the widest layer's values fit in the cache
_MOST_DENSE_COLUMNS = 64  # with more, it is quicker to add only what each coalition changes
_COST_OF_A_UNIT, _COST_OF_A_PLAY = 60, 1000  # measured roughly, in multiplications
_COST_OF_A_PIXEL = 20_000  # in a scattering transform


Play = Callable[[np.ndarray], np.ndarray]


class Games(NamedTuple):
    """A batch of games. The last four fields have a row for each game."""

    inputs: Tensor  # the inputs of the rows that are explained
    references: Tensor  # the inputs of the rows that they are compared with
    row: Tensor  # an index into `inputs`
    reference: Tensor  # an index into `references`
    places: Tensor  # each player's place in the order
    classes: Tensor  # the classes whose chances are the payoffs


class ColumnEffects:
    """Computes the Shapley values of a class's chance, or of a regression's predicted value.

    A row is compared with each row of the background. Those are somebody's data, so by default it
    is compared with the input 0: the pooled average, which the model's file holds anyway.

    An estimate takes several random orders of the columns. Where the number of `orders` is None,
    the values are exact.
    """

    def __init__(self, predictor: Predictor, background: Rows | None = None) -> None:
        require_shap()
        is_image = predictor.file.description.plan.image is not None
        self._predictor = predictor
        self._model = ImageGameModel(predictor) if is_image else GameModel(predictor)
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
        affordable = int(_IMPORTANCE_WORK // self._row_cost(self.importance_orders))
        self.importance_rows = min(max(affordable, _LEAST_IMPORTANCE_ROWS), _MOST_IMPORTANCE_ROWS)

    def of_rows(self, rows: Rows, classes: np.ndarray) -> np.ndarray:
        """Return the effects by row, class and column. `classes` lists some for each row.

        A row's effects on a class add up to its output less the `base`.
        """
        return np.concatenate(list(self._blocks(rows, classes, self.row_orders)))

    def sizes(self, rows: Rows, class_: int | None) -> np.ndarray:
        """Return the size of each column's effect in each row, as roughly as a mean allows."""
        blocks = self._blocks(rows, self.classes(rows, class_)[:, None], self.importance_orders)
        return np.concatenate([np.zeros((0, len(self.columns))), *(abs(b[:, 0]) for b in blocks)])

    def classes(self, rows: Rows, wanted: int | None) -> np.ndarray:
        """Return each row's class to explain: by default the second of two, or the predicted."""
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
        """Choose few orders, since a mean over many rows needs less precision in each."""
        work, references = _IMPORTANCE_WORK / _AMPLE_IMPORTANCE_ROWS, len(self._references)
        least = _LEAST_IMPORTANCE_ORDERS * (1 if self.background is None else 2)
        most = max(_MOST_IMPORTANCE_ORDERS, references)
        orders = int(np.clip(work // self._row_cost(1), least, most))
        few = len(self.columns) <= MOST_EXACT_COLUMNS
        return None if few and self._row_cost(None) <= max(work, self._row_cost(orders)) else orders

    def _shape(self, orders: int | None) -> tuple[int, int]:
        """Return the number of games for a row, and of coalitions in each."""
        if orders is None:
            return len(self._references), 2 ** len(self.columns)
        return orders, 2 * self._model.players + 1

    def _row_cost(self, orders: int | None) -> int:
        games, coalitions = self._shape(orders)
        return games * self._model.cost(coalitions)

    def _blocks(self, rows: Rows, classes: np.ndarray, orders: int | None) -> Iterator[np.ndarray]:
        (each, coalitions), players = self._shape(orders), self._model.players
        payoffs = each * max(coalitions, len(self.columns)) * classes.shape[1]
        size = _BLOCK_PAYOFFS // max(payoffs, self._model.inputs) + 1
        solve = exact_values if orders is None else estimated_values
        for start in range(0, len(rows), size):
            block = np.arange(start, min(start + size, len(rows)))
            games = self._games(rows.take(block), classes[block], orders)
            by_place = solve(partial(self._model.play, games), players)
            by_game = by_place.reshape(players, len(games.row), -1).transpose(1, 2, 0)
            by_player = np.take_along_axis(by_game, games.places.numpy()[:, None], axis=2)
            by_column = self._model.by_column(games, by_player)
            effects = by_column.reshape(len(block), each, -1, len(self.columns)).mean(axis=1)
            # Rounding must not give a trace of an effect to a column that changes nothing.
            largest = abs(effects).max(axis=2, keepdims=True)
            yield np.where(abs(effects) > 1e-12 * largest, effects, 0)

    def _games(self, rows: Rows, classes: np.ndarray, orders: int | None) -> Games:
        inputs, each = self._predictor.features(rows).double(), self._shape(orders)[0]
        places = np.tile(np.arange(self._model.players), (len(rows), each, 1))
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
    """Return at most this many of the rows, and the same ones each time."""
    return rows if len(rows) <= most else rows.take(sample_indices(len(rows), most))


def sample_indices(count: int, most: int) -> np.ndarray:
    """Draw the same indices each time, so that a repeated release tells nothing new."""
    return np.random.default_rng(0).choice(count, min(count, most), replace=False)


class GameModel:
    """Computes the payoffs of a saved model's games.

    The first layer is linear, so each column adds a fixed amount to it. A coalition therefore
    costs only a sum of those amounts and a pass through the later layers.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor, schema = predictor, predictor.schema
        model = copy.deepcopy(predictor.model).double().requires_grad_(False)
        self._first, self._later = model[0], model[1:]
        self._first_weights = next(model.parameters()).T.contiguous()
        # All the inputs of a column of categories are one player.
        widths = [1] * len(schema.numeric_names) + [len(v) for v in schema.categories.values()]
        self.players, self.inputs = len(widths), sum(widths)
        self._column_of_input = torch.arange(self.players).repeat_interleave(torch.tensor(widths))
        self._units = [len(each) for each in model.parameters() if each.ndim == 1]

    def cost(self, coalitions: int) -> int:
        """Estimate the work of one game with that many coalitions, in multiplications."""
        later = sum(each.numel() for each in self._later.parameters())
        play = later + _COST_OF_A_UNIT * sum(self._units) + _COST_OF_A_PLAY
        return coalitions * play + _COST_OF_A_UNIT * self._first_weights.numel()

    def outputs(self, inputs: Tensor) -> Tensor:
        """Return each class's chance, or a regression's value in the label's units."""
        return self._payoffs(self._first(inputs))

    def by_column(self, games: Games, by_player: np.ndarray) -> np.ndarray:
        """Turn the values by game, class and player into those of the columns."""
        return by_player

    def play(self, games: Games, coalitions: np.ndarray) -> np.ndarray:
        """Return a row for each coalition, with the payoffs of each game's classes in turn."""
        most_plays = max(_BLOCK_VALUES // max(self._units), 1)
        parts = torch.split(torch.from_numpy(coalitions), most_plays)
        members = [self._prepared(part) for part in parts]
        blocks = torch.split(torch.arange(len(games.row)), max(most_plays // len(coalitions), 1))
        return torch.cat([self._play(games, block, members) for block in blocks], dim=1).numpy()

    def _prepared(self, coalitions: Tensor) -> Tensor:
        """Return the coalitions as numbers, or for many columns as the changes between them."""
        members = coalitions.double()
        if self.players <= _MOST_DENSE_COLUMNS:
            return members
        return members.diff(dim=0, prepend=members.new_zeros(1, self.players)).to_sparse()

    def _play(self, games: Games, block: Tensor, members: list[Tensor]) -> Tensor:
        references = games.references[games.reference[block]]
        changes = (games.inputs[games.row[block]] - references).T
        start = self._first(references)
        # What each player adds to the first layer, by player and then by game.
        slots = games.places[block].T[self._column_of_input] * len(block) + torch.arange(len(block))
        amounts = start.new_zeros(self.players * len(block), start.shape[1])
        by_input = changes[:, :, None] * self._first_weights[:, None]
        amounts.index_add_(0, slots.flatten(), by_input.flatten(0, 1))
        payoffs = []
        for part in members:
            sums = part @ amounts.view(self.players, -1)
            if part.is_sparse:
                sums.cumsum_(dim=0)
            outputs = self._payoffs(sums.view(len(part), *start.shape).add_(start))
            payoffs.append(outputs.gather(2, games.classes[block].expand(len(part), -1, -1)))
        return torch.cat(payoffs).flatten(1)

    def _payoffs(self, first_layer: Tensor) -> Tensor:
        return _payoffs_of(self._predictor, self._later(first_layer))


class ImageGameModel:
    """Computes the payoffs of a scattering model's games, as `GameModel` does for the others.

    Every coalition needs a transform of its own. So the players are squares of pixels, which are
    far fewer than the pixels.
    """

    def __init__(self, predictor: Predictor) -> None:
        features, linear = predictor.model
        assert isinstance(features, ImageFeatures)  # noqa: S101
        self._predictor, self._features, image = predictor, features, features.image
        self._linear = copy.deepcopy(linear).double().requires_grad_(False)
        row, column = features.places // image.width, features.places % image.width
        self._square_of_pixel = row // image.cell * image.grid[1] + column // image.cell
        self.players, self.inputs = image.grid[0] * image.grid[1], len(features.places)

    def cost(self, coalitions: int) -> int:
        return coalitions * self.inputs * _COST_OF_A_PIXEL

    def outputs(self, inputs: Tensor) -> Tensor:
        return _payoffs_of(self._predictor, self._linear(self._features(inputs)))

    def by_column(self, games: Games, by_player: np.ndarray) -> np.ndarray:
        """Share each square's value among its pixels, by their distances from the reference."""
        changes = games.inputs[games.row] - games.references[games.reference]
        distances, squares = changes.abs() * self._features.scale, self._square_of_pixel
        totals = distances.new_zeros(len(distances), self.players).index_add_(1, squares, distances)
        parts = (distances / totals[:, squares]).nan_to_num()
        return np.asarray(by_player[:, :, squares.numpy()] * parts.numpy()[:, None])

    def play(self, games: Games, coalitions: np.ndarray) -> np.ndarray:
        payoffs = []
        for row, reference, places, classes in zip(*games[2:], strict=True):
            members = torch.from_numpy(coalitions)[:, places[self._square_of_pixel]]
            mixed = torch.where(members, games.inputs[row], games.references[reference])
            payoffs.append(self.outputs(mixed)[:, classes])
        return torch.cat(payoffs, dim=1).numpy()


def _payoffs_of(predictor: Predictor, outputs: Tensor) -> Tensor:
    if predictor.schema.classes:
        return predictor.chances(outputs)
    return torch.from_numpy(predictor.preprocessing.label_values(outputs.numpy()))


def exact_values(play: Play, players: int) -> np.ndarray:
    """Play every coalition, and return a row of values for each player."""
    coalitions = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
    others = coalitions.sum(axis=1, keepdims=True) - coalitions
    weights = np.where(coalitions, 1, -1) / (players * comb(players - 1, others))
    return np.asarray(weights.T @ play(coalitions))


def estimated_values(play: Play, players: int) -> np.ndarray:
    """Estimate the values by shap's permutation explainer, from one order and its reverse.

    The order is always the same. If each game gives its players their places at random, the
    estimates are unbiased and independent, so their mean converges to the Shapley values.
    """
    import shap  # slow to import, and not needed for few players

    explainer = shap.PermutationExplainer(play, lambda coalition, _: (coalition[None],), seed=0)
    plays = 2 * players + 1
    found = explainer(np.ones((1, players)), max_evals=plays, batch_size=plays, silent=True)
    return np.asarray(found.values).reshape(players, -1)
