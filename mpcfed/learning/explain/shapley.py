"""Shapley values: what each player adds to a game, on average over all orders of joining it.

Both functions solve many games at once. `play` takes coalitions as a boolean array, with a row for
each coalition and a column for each player. It returns a row of the games' payoffs for each.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import comb

Play = Callable[[np.ndarray], np.ndarray]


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
