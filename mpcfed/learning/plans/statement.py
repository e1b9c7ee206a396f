"""What training by a plan opens. It needs no table and no torch."""

from collections.abc import Sequence

from mpcfed.analysis import metrics, screening
from mpcfed.jobs.statement import Statement
from mpcfed.learning.plans.liars import what_liars_can_do
from mpcfed.learning.plans.plan import CUSTOM, Plan, Privacy
from mpcfed.tables.names import printable, quoted
from mpcfed.tables.schema import Schema
lazy from mpcfed.learning.plans.budget import Budget

TRAINING, NOISED_STATISTICS, NOISED_METRICS = "training", "noised statistics", "noised metrics"
BOUND_SEARCH = "search for the bound"
_WEIGHTS = "each site's weight, which by default is its number of training rows"
_OWN_SHARE = (
    "It holds out another share than the usual one. Two shares can differ in one person, whom the"
    " two runs would show, so approve it only if it makes sense beside the earlier ones."
)


def training_statement(
    plan: Plan,
    schema: Schema | None,
    smallest_cell: int,
    liars: int = 0,
    weights: Sequence[float] | None = None,
) -> Statement:
    """Return what the sites learn from a run of this plan. With liars, it needs their weights."""
    if schema and schema.label and plan.model != CUSTOM:
        subject = f"a {plan.model} model that predicts {quoted(schema.label.name)}"
        columns = list(map(printable, schema.column_names))
    else:
        subject, columns, schema = "their own copies of a custom model", [], None
    purpose = (
        f"The sites train {subject} for {plan.rounds:,} round{'s' * (plan.rounds != 1)}, by"
        f" {plan.strategy} with {plan.optimizer} at the sites."
    )
    if plan.privacy:
        return _private(plan, plan.privacy, purpose, columns)
    people = f"{smallest_cell} people outside any one site"
    besides = _before_training(plan, schema, people, liars) if schema else {}
    besides[TRAINING] = (
        f"The sites learn {f'{_WEIGHTS}, and ' * (not liars)}the average of the updates in each"
        " round. Like the model itself, those can reveal something of the rows behind them,"
        " and a site that invents many rows can steer the model so that they show single people."
    )
    answer, rows = ["Every site gets the model."], "It trains on all rows."
    if plan.held_out or not schema:
        rows = f"It holds out {plan.held_out:.0%} of the rows to score on." if schema else rows
        answer.append(
            f"Every site gets its pooled metrics {_when_scored(plan)}, to four decimals, if each"
            f" class has {people}. At the end it gets those cells of the confusion matrix and"
            " those points of the curves that rest on as many."
        )
        besides |= metrics.besides(schema is None or not schema.classes)
    if liars:
        answer += what_liars_can_do(liars, weights or [1])
        besides[BOUND_SEARCH] = (
            "They learn how many sites' updates are beyond the bound in each round, and beyond each"
            " of some guesses at the first bound. That shows the median norm of the updates."
        )
    is_usual = not schema or plan.held_out in (0, Plan.model_fields["held_out"].default)
    on_trust = [] if is_usual else [_OWN_SHARE]
    return Statement(purpose, columns, answer, besides, rows, on_trust=on_trust)


def _before_training(plan: Plan, schema: Schema, people: str, liars: int) -> dict[str, str]:
    rest = "Other columns and categories are left out before the first round."
    if liars:
        rest = "A site trains on the others only where it has as many people behind them by itself."
    verdicts = (
        f"The sites learn which classes, columns and categories rest on {people}, with no one"
        f" far beyond the rest. {rest}"
    )
    besides = dict.fromkeys([screening.CLASS_VERDICTS, screening.COLUMN_VERDICTS], verdicts)
    if not (plan.start_from or liars):
        classes = " and class" if plan.class_weights and schema.classes else ""
        besides[screening.SUMS] = (
            "Of those that pass, they learn each column's count, mean, deviation and mean distance"
            f" from the mean, and the count of each category{classes}."
        )
    return besides


def _private(plan: Plan, privacy: Privacy, purpose: str, columns: list[str]) -> Statement:
    unit = "one row (a person with several has less)" if privacy.unit == "row" else "a whole site"
    promise = (
        f"Differential privacy ({privacy.mode} mode, delta = {privacy.delta:g}) protects {unit}."
        " The schema and the plan's numbers of rows are public."
    )
    answer = ["Every site gets the model, but no metrics.", promise]
    besides = {TRAINING: "The sites learn a noised sum in each round."}
    rows = "It trains on all rows."
    if privacy.statistics_noise and not plan.start_from:
        besides[NOISED_STATISTICS] = "They learn noised counts and means, which scale the columns."
    if privacy.metrics_noise:
        answer[0] = "Every site gets the model, and at the end its pooled metrics with noise."
        besides[NOISED_METRICS] = "They learn the noised counts that those metrics are made of."
        rows = f"It holds out {plan.held_out:.0%} of the rows to score on."
    cautions = []
    if plan.model == CUSTOM and privacy.unit == "row":
        cautions.append("That holds only if the factory makes each example from its own row alone.")
    return Statement(purpose, columns, answer, besides, rows, _epsilon(plan, privacy), cautions)


def _epsilon(plan: Plan, privacy: Privacy) -> float:
    """Return the plan's target, or else what its noise costs the site that pays the most."""
    return privacy.epsilon or max(Budget(plan, privacy, site).plan_cost for site in privacy.rows)


def _when_scored(plan: Plan) -> str:
    every = {0: "at the end", 1: "after every round"}
    return every.get(plan.score_every, f"every {plan.score_every} rounds")
