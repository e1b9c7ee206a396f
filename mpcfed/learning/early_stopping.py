"""Keeps the model with the least pooled loss in the shared state, under `best`."""

import numpy as np

from mpcfed.learning.parts import part_of, with_part
from mpcfed.protocol.state import Arrays


def after_scoring(arrays: Arrays) -> Arrays:
    rows = int(arrays["metrics/rows"])
    if not rows:
        return arrays
    loss = float(arrays["metrics/loss"]) / rows
    if loss >= arrays.get("best/loss", np.inf):
        return {**arrays, "best/failures": np.array(int(arrays["best/failures"]) + 1)}
    best = {"loss": np.array(loss), "round": arrays["rounds"], "failures": np.array(0)}
    return with_part(arrays, "best", with_part(best, "model", part_of(arrays, "model")))


def failures(arrays: Arrays) -> int:
    """How many scorings in a row have not beaten the best."""
    return int(arrays.get("best/failures", 0))


def back_to_best(arrays: Arrays) -> Arrays | None:
    """The arrays with the best model, and no metrics yet. None if there is no going back."""
    if not failures(arrays) or "kept round" in arrays:
        return None
    restored = with_part(arrays, "model", part_of(arrays, "best/model"))
    return with_part(restored, "metrics", {}) | {"kept round": arrays["best/round"]}
