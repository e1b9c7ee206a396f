"""A whole private plan from a mode and an epsilon. It uses public figures only."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from mpcfed.errors import InputError
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema
from mpcfed.tables.statistics import quantities


def complete_plan(
    plan: Mapping[str, Any], rows: Mapping[str, int], schema: Schema | None
) -> dict[str, Any]:
    """Fills in what was not given."""
    privacy = {"rows": dict(rows)} | plan["privacy"]
    epsilon, total = privacy.get("epsilon") or 1, sum(privacy["rows"].values())
    is_linear = plan.get("model", "logistic") == "logistic"
    chosen: dict[str, Any]
    if privacy["mode"] == "distributed":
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


def bounded_names(schema: Schema) -> list[str]:
    return [*schema.numbers, *([schema.label.name] if schema.label and not schema.classes else [])]


def require_bounds(schema: Schema) -> None:
    if missing := [name for name in bounded_names(schema) if name not in schema.bounds]:
        raise InputError(
            "differential privacy scales by public bounds: add [least, greatest] under"
            f" [schema.bounds] for {', '.join(map(repr, missing[:20]))}"
        )


def draft_bounds(schema: Schema, rows: Rows) -> Schema:
    """Adds the bounds that are missing: the table's range, widened to round numbers."""
    names = [*schema.numeric_names, *bounded_names(schema)[len(schema.numbers) :]]
    bounds = {}
    for name, column in zip(names, quantities(rows, schema).T, strict=True):
        values = column[~np.isnan(column)]
        low, high = (values.min(), values.max()) if len(values) else (0, 0)
        exponent = math.floor(math.log10(high - low or abs(high) or 1))
        step = 10.0**exponent
        below, above = math.floor(low / step), math.ceil(high / step)
        edges = (round(n * step, -exponent) for n in (below, max(above, below + 1)))
        bounds[name] = min(next(edges), float(low)), max(next(edges), float(high))
    wanted = {name: bounds[name] for name in bounded_names(schema)}
    return schema.model_copy(update={"bounds": wanted | schema.bounds})


def _two_digits(number: float) -> float:
    return float(f"{number:.2g}")
