"""The game whose Shapley values explain a prediction, and two ways to solve it.

Its players are the table's columns. The columns in a coalition take their values from the row that
is explained, and the others from a reference row. The payoff is the model's output. A player's
Shapley value is what it adds to the payoff, on average over all orders of joining.

Both solvers take many games at once. Their `play` takes coalitions as a boolean array, with a row
for each coalition and a column for each player. It returns a row of the games' payoffs for each.
"""

import copy
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import comb
from torch import Tensor

from mpcfed.learning.models.prediction import Predictor

_BLOCK_VALUES = 1 << 17  # in the widest layer at a time, so that they stay in the cache
_MOST_DENSE_COLUMNS = 64  # with more, it is quicker to add only what each coalition changes
_COST_OF_A_UNIT, _COST_OF_A_PLAY = 60, 1000  # measured roughly, in multiplications


Play = Callable[[np.ndarray], np.ndarray]


class Games(NamedTuple):
    """Several games. The last four fields have a row for each."""

    inputs: Tensor  # of the rows that are explained
    references: Tensor  # the inputs of the rows that they are compared with
    row: Tensor  # an index into `inputs`
    reference: Tensor  # an index into `references`
    places: Tensor  # each column's place among the players
    classes: Tensor  # those whose chances are the payoffs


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
        self.columns, self.inputs = len(widths), sum(widths)
        self._column_of_input = torch.arange(self.columns).repeat_interleave(torch.tensor(widths))
        self._units = [len(each) for each in model.parameters() if each.ndim == 1]

    def cost(self, coalitions: int) -> int:
        """Estimates the work of one game with that many coalitions, in multiplications."""
        later = sum(each.numel() for each in self._later.parameters())
        play = later + _COST_OF_A_UNIT * sum(self._units) + _COST_OF_A_PLAY
        return coalitions * play + _COST_OF_A_UNIT * self._first_weights.numel()

    def outputs(self, inputs: Tensor) -> Tensor:
        """Returns each class's chance, or a regression's value in the label's units."""
        return self._payoffs(self._first(inputs))

    def play(self, games: Games, coalitions: np.ndarray) -> np.ndarray:
        """Returns a row for each coalition, with the payoffs of each game's classes in turn."""
        most_plays = max(_BLOCK_VALUES // max(self._units), 1)
        parts = torch.split(torch.from_numpy(coalitions), most_plays)
        members = [self._prepared(part) for part in parts]
        blocks = torch.split(torch.arange(len(games.row)), max(most_plays // len(coalitions), 1))
        return torch.cat([self._play(games, block, members) for block in blocks], dim=1).numpy()

    def _prepared(self, coalitions: Tensor) -> Tensor:
        """Returns the coalitions as numbers, or for many columns as the changes between them."""
        members = coalitions.double()
        if self.columns <= _MOST_DENSE_COLUMNS:
            return members
        return members.diff(dim=0, prepend=members.new_zeros(1, self.columns)).to_sparse()

    def _play(self, games: Games, block: Tensor, members: list[Tensor]) -> Tensor:
        references = games.references[games.reference[block]]
        changes = (games.inputs[games.row[block]] - references).T
        start = self._first(references)
        # What each player adds to the first layer, by player and then by game.
        slots = games.places[block].T[self._column_of_input] * len(block) + torch.arange(len(block))
        amounts = start.new_zeros(self.columns * len(block), start.shape[1])
        by_input = changes[:, :, None] * self._first_weights[:, None]
        amounts.index_add_(0, slots.flatten(), by_input.flatten(0, 1))
        payoffs = []
        for part in members:
            sums = part @ amounts.view(self.columns, -1)
            if part.is_sparse:
                sums.cumsum_(dim=0)
            outputs = self._payoffs(sums.view(len(part), *start.shape).add_(start))
            payoffs.append(outputs.gather(2, games.classes[block].expand(len(part), -1, -1)))
        return torch.cat(payoffs).flatten(1)

    def _payoffs(self, first_layer: Tensor) -> Tensor:
        outputs, predictor = self._later(first_layer), self._predictor
        if predictor.schema.classes:
            return predictor.chances(outputs)
        return torch.from_numpy(predictor.preprocessing.label_values(outputs.numpy()))


def exact_values(play: Play, players: int) -> np.ndarray:
    """Plays every coalition, and returns a row of values for each player."""
    coalitions = (np.arange(2**players)[:, None] >> np.arange(players) & 1).astype(bool)
    others = coalitions.sum(axis=1, keepdims=True) - coalitions
    weights = np.where(coalitions, 1, -1) / (players * comb(players - 1, others))
    return np.asarray(weights.T @ play(coalitions))


def estimated_values(play: Play, players: int) -> np.ndarray:
    """Estimates the values by shap's permutation explainer, from one order and its reverse.

    The order is always the same. If each game gives its players their places at random, the
    estimates are unbiased and independent, so their mean converges to the Shapley values.
    """
    import shap  # slow to import, and not needed for few players

    explainer = shap.PermutationExplainer(play, lambda coalition, _: (coalition[None],), seed=0)
    plays = 2 * players + 1
    found = explainer(np.ones((1, players)), max_evals=plays, batch_size=plays, silent=True)
    return np.asarray(found.values).reshape(players, -1)
