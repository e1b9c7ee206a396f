"""What a plan may hold if sites may lie, and what the check of their updates promises."""

import math
from collections.abc import Sequence

from mpcfed.errors import InputError
from mpcfed.federation.configuration import NO_PRIVACY_WITH_LIARS
from mpcfed.learning.plans.plan import CUSTOM, Plan, require_bounds
from mpcfed.learning.strategies import parse_strategy
from mpcfed.tables.schema import Schema


def require_checkable(plan: Plan, schema: Schema | None) -> None:
    """Refuse every setting through which a liar could steer the model past the check."""
    strategy, problems = parse_strategy(plan.strategy), []
    if plan.privacy:
        problems.append(NO_PRIVACY_WITH_LIARS)
    if plan.class_weights:
        problems.append(
            "liars cannot go with class_weights: a liar could choose the counts of the classes"
        )
    if plan.patience:
        problems.append(
            "liars cannot go with patience: a liar could choose the loss, and so the model"
        )
    if strategy.counts or strategy.has_own_memory:
        problems.append(
            f"liars cannot go with {plan.strategy}: a lie would stay in what each site remembers,"
            " and no bound holds for the counts beside the update"
        )
    if problems:
        raise InputError("\n".join(problems))
    if schema and schema.label and plan.model != CUSTOM and not plan.start_from:
        require_bounds(schema, "with liars, inputs are scaled")


def what_liars_can_do(liars: int, weights: Sequence[float]) -> list[str]:
    """Return the sentences that say what the setting buys, and what it does not."""
    part = math.fsum(sorted(weights)[-liars:]) / math.fsum(weights)
    sites = "1 site that lies" if liars == 1 else f"{liars} sites that lie"
    sentences = [
        f"It allows for {sites}. Each site proves that the norm of its update is within a public"
        " bound. One that fails is left out and named. Any other lie in that sum stops the run.",
        "A liar can still send any update within the bound, or stop the run. By the weights in"
        f" federation.toml, liars can make up {part:.0%} of an average of all sites.",
        "Statistics, metrics and exact sums take each site at its word.",
    ]
    if 2 * part >= 1:
        sentences.insert(2, "That is enough to undo all that the honest sites learn.")
    return sentences
