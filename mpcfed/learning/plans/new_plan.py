"""Completes the [plan] and [schema] of a new federation.toml from the settings that were given."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mpcfed.errors import InputError
from mpcfed.federation.configuration import NO_PRIVACY_WITH_LIARS
from mpcfed.federation.files import validate
from mpcfed.learning.plans.image import FEATURE_NORM, SCATTERING
from mpcfed.learning.plans.liars import require_checkable
from mpcfed.learning.plans.plan import Plan, layer_sizes, require_bounds
from mpcfed.tables.schema import Rows, Schema
from mpcfed.tables.statistics import numeric_values

log = logging.getLogger("mpcfed")

COMMENTS = {name: field.description or "" for name, field in Plan.model_fields.items()}


def plan_settings(
    given: Mapping[str, Any],
    schema: Schema | None,
    rows: Mapping[str, int | None],
    *,
    has_liars: bool = False,
) -> dict[str, Any]:
    """Return the checked [plan] and [schema], with defaults for what was not given.

    A private plan also needs `rows`, each site's public number of rows. Its schema needs bounds,
    as it does if there may be liars.
    """
    plan = dict(given)
    if has_liars and given.get("privacy"):  # before any complaint about the privacy's own settings
        raise InputError(NO_PRIVACY_WITH_LIARS)
    if given.get("privacy"):
        declared = {name: count for name, count in rows.items() if count}
        if len(declared) < len(rows) and "rows" not in given["privacy"]:
            raise InputError(
                "--dp needs --rows: a public figure for the number of rows at each site"
            )
        as_given = validate(Plan, plan | {"privacy": {"rows": declared} | given["privacy"]}, "")
        as_given.require_trainable(schema)
        plan = _with_private_defaults(as_given.model_dump(exclude_unset=True), schema)
        if schema and not given.get("start_from"):
            require_bounds(schema)
    if given.get("optimizer", "sgd") != "sgd" and "lr" not in given:
        # These move every weight by about lr in each step, however small its gradient.
        plan["lr"] = 0.01 if plan.get("model", "logistic") == "logistic" else 0.001
    if schema and schema.label and not schema.classes and "lr" not in given:
        # Squared error has no bound on its gradient, and SGD diverges on many correlated columns.
        columns = len(schema.numeric_names) + len(schema.categories) + 1
        if _is_for_images(plan):
            columns = FEATURE_NORM**2 + 1
        usual = plan.get("lr", Plan.model_fields["lr"].default)
        plan["lr"] = min(usual, _two_digits(0.5 / columns))
    checked = validate(Plan, plan, "")
    if has_liars:
        require_checkable(checked, schema)
    settings = {"plan": checked.model_dump(exclude_none=True)}
    if schema:
        layer_sizes(checked, schema)  # which refuses a model that no site could train
        settings["schema"] = schema.model_dump(mode="json", exclude_defaults=True)
    return settings


def _with_private_defaults(plan: Mapping[str, Any], schema: Schema | None) -> dict[str, Any]:
    """Fill in the settings that a private plan was not given, from public figures alone."""
    privacy = plan["privacy"]
    epsilon, total = privacy.get("epsilon") or 1, sum(privacy["rows"].values())
    is_linear = plan.get("model", "logistic") == "logistic"
    chosen: dict[str, Any]
    if privacy["mode"] == "distributed" and _is_for_images(plan):
        rounds = plan.get("rounds", 30)  # and no statistics, since each image scales itself
        lr = min(4, 0.02 * epsilon * total / rounds) / privacy.get("clip", 1)
        chosen = {"rounds": rounds, "lr": _two_digits(lr)}
    elif privacy["mode"] == "distributed":
        columns = len(schema.numeric_names) + 1 if schema else math.inf
        # Statistics take about a tenth of the budget, if that makes them precise enough to help.
        # With that many rows, a linear model also loses more to tight clipping than to noise.
        if 15 / epsilon * math.sqrt(columns) / total < 0.005:
            clip = 4 if is_linear else 1
            privacy = {"statistics_noise": _two_digits(15 / epsilon), "clip": clip} | privacy
        # Over a run, noise moves each weight by about lr * clip * rounds / (epsilon * rows).
        rounds = plan.get("rounds", 60)
        drift, most = (0.05, min(4, max(0.5, 40 / columns))) if is_linear else (0.0085, 0.6)
        lr = drift * epsilon * total / rounds / privacy.get("clip", 1)
        chosen = {"rounds": rounds, "lr": _two_digits(min(most, lr))}
    elif privacy["mode"] == "local":
        batch = max(1, round(total / len(privacy["rows"]) / 10))
        chosen = {"rounds": 10, "batch_size": batch, "lr": 0.5 if is_linear else 0.2}
    else:
        chosen = {"rounds": 5, "epochs": 5}
        privacy = {"clip": 0.5} | privacy
    # A simulation scores a hundred times or so, however many small steps there are.
    chosen["score_every"] = max(1, plan.get("rounds", 1) // 100)
    return chosen | dict(plan) | {"privacy": privacy}


def _is_for_images(plan: Mapping[str, Any]) -> bool:
    return str(plan.get("model")).strip().lower().startswith(SCATTERING)


def with_bounds(schema: Schema, rows: Rows) -> Schema:
    """Return the schema with any missing bounds: the rows' range, widened to round numbers.

    Such bounds show the most extreme rows, so only a simulation may use them.
    """
    names = [*schema.numeric_names, *schema.bounded_names[len(schema.numbers) :]]
    bounds = {}
    for name, column in zip(names, numeric_values(rows, schema).T, strict=True):
        values = column[~np.isnan(column)]
        low, high = (values.min(), values.max()) if len(values) else (0, 0)
        exponent = math.floor(math.log10(high - low or abs(high) or 1))
        step = 10.0**exponent
        below, above = math.floor(low / step), math.ceil(high / step)
        edges = (round(n * step, -exponent) for n in (below, max(above, below + 1)))
        bounds[name] = min(next(edges), float(low)), max(next(edges), float(high))
    wanted = {name: bounds[name] for name in schema.bounded_names}
    if wanted.keys() - schema.bounds.keys():
        log.info(
            "Drafted bounds from the rows, which only a simulation may do, since they count as"
            " public. A real federation gives its own, with `mpcfed init --bounds`."
        )
    return schema.model_copy(update={"bounds": wanted | schema.bounds})


def _two_digits(number: float) -> float:
    return float(f"{number:.2g}")
