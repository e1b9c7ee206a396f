"""A trained linear or logistic model as coefficients in the columns' own units."""

import numpy as np

from mpcfed.errors import InputError
from mpcfed.learning.models.prediction import Predictor
from mpcfed.tables.cohort import SECONDS_IN_A_DAY

INTERCEPT = "Intercept"


def coefficients_of(predictor: Predictor) -> dict[str, dict[str, float]]:
    """Return each term's coefficient, for each class after the first or for a numeric label.

    For a class they give its log-odds against the first. A date counts in days since 1970, and a
    category is compared with the first one in its column. What was left out has no term.
    """
    schema, preprocessing = predictor.schema, predictor.preprocessing
    plan = predictor.file.description.plan
    if plan.hidden_sizes or plan.image:
        between = "features of images" if plan.image else "hidden layers"
        raise InputError(
            f"{predictor.file.path} has {between}, and so no coefficients. `mpcfed explain`"
            " shows what it relies on"
        )
    weights, bias = (predictor.file.tensors[f"0.{name}"].double() for name in ("weight", "bias"))
    if schema.classes:
        rows = np.column_stack([predictor.logits(bias).numpy(), weights.numpy()])
        names, rows = schema.classes[1:], rows[1:] - rows[0]
    else:
        rows = np.column_stack([bias.numpy(), weights.numpy()]) * preprocessing.scale[-1]
        names = (schema.column_names[-1],)
        rows[:, 0] += preprocessing.mean[-1]
    return {name: _terms(predictor, row) for name, row in zip(names, rows, strict=True)}


def _terms(predictor: Predictor, row: np.ndarray) -> dict[str, float]:
    """Undo the centring and the scaling of one output's bias and weights."""
    schema, preprocessing = predictor.schema, predictor.preprocessing
    weights = iter(row.tolist())
    terms = {INTERCEPT: next(weights)}
    numbers = zip(schema.numeric_names, preprocessing.mean, preprocessing.scale, strict=False)
    for name, mean, scale in numbers:
        weight = next(weights)
        if scale:
            terms[name] = weight / scale * (SECONDS_IN_A_DAY if name in schema.dates else 1)
            terms[INTERCEPT] -= weight / scale * mean
    columns = zip(schema.categories.items(), preprocessing.frequencies, strict=True)
    for (name, values), shares in columns:
        every = zip(values, shares, [next(weights) for _ in values], strict=True)
        if kept := [(value, share, weight) for value, share, weight in every if share is not None]:
            reference = kept[0][2]
            terms[INTERCEPT] += reference - sum(share * weight for _, share, weight in kept)
            terms |= {f"C({name})[T.{value}]": weight - reference for value, _, weight in kept[1:]}
    return terms
