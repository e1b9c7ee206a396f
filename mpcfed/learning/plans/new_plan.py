"""The [plan] and [schema] of a new federation.toml, from the few settings that were given."""

import logging
from collections.abc import Mapping
from typing import Any

from mpcfed.errors import InputError
from mpcfed.federation.files import validate
from mpcfed.learning.plans.model_size import layer_sizes
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.plans.private_defaults import complete_plan, draft_bounds, require_bounds
from mpcfed.tables.rows import Rows
from mpcfed.tables.schema import Schema

log = logging.getLogger("mpcfed")

COMMENTS = {name: field.description or "" for name, field in Plan.model_fields.items()}


def plan_settings(
    given: Mapping[str, Any],
    schema: Schema | None,
    sample: Rows | None,
    rows: Mapping[str, int | None],
) -> dict[str, Any]:
    """A private plan also needs each site's public number of rows, and a sample to draft bounds."""
    plan = dict(given)
    if given.get("privacy"):
        declared = {name: count for name, count in rows.items() if count}
        if len(declared) < len(rows) and "rows" not in given["privacy"]:
            raise InputError(
                "--dp needs --rows: a public figure for the number of rows at each site"
            )
        as_given = validate(Plan, plan | {"privacy": {"rows": declared} | given["privacy"]}, "")
        as_given.require_trainable(schema)
        plan = complete_plan(as_given.model_dump(exclude_unset=True), declared, schema)
        if schema and sample:
            schema = with_bounds(schema, sample)
        if schema and not given.get("start_from"):
            require_bounds(schema)
    if given.get("optimizer", "sgd") != "sgd" and "lr" not in given:
        # These move every weight by about lr in each step, however small its gradient.
        plan["lr"] = 0.01 if plan.get("model", "logistic") == "logistic" else 0.001
    if schema and schema.label and not schema.classes and "lr" not in given:
        # Squared error has no bound on its gradient, and SGD diverges on many correlated columns.
        columns = len(schema.numeric_names) + len(schema.categories) + 1
        usual = plan.get("lr", Plan.model_fields["lr"].default)
        plan["lr"] = min(usual, float(f"{0.5 / columns:.2g}"))
    checked = validate(Plan, plan, "")
    settings = {"plan": checked.model_dump(exclude_none=True)}
    if schema:
        layer_sizes(checked, schema)  # which refuses a model that no site could train
        settings["schema"] = schema.model_dump(mode="json", exclude_defaults=True)
    return settings


def with_bounds(schema: Schema, sample: Rows) -> Schema:
    bounded = draft_bounds(schema, sample)
    if bounded != schema:
        log.info("Drafted bounds from the table. Like the schema, epsilon takes them as public.")
    return bounded
