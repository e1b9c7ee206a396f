"""Training as a job, with its own label, columns and plan. Only running it imports torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from mpcfed.errors import InputError
from mpcfed.federation.configuration import Agreement, Name
from mpcfed.federation.files import Settings, validate
from mpcfed.federation.models import file_digest, is_from_elsewhere
from mpcfed.jobs.statement import Statement
from mpcfed.learning.plans.liars import require_checkable
from mpcfed.learning.plans.new_plan import plan_settings
from mpcfed.learning.plans.plan import CUSTOM, Plan, layer_sizes, require_bounds
from mpcfed.learning.plans.statement import training_statement
from mpcfed.service.documents import JobId
from mpcfed.service.run_links import JobFolder
from mpcfed.tables.schema import Schema, agreed_schema
lazy from mpcfed.learning import site_run
lazy from mpcfed.learning.models import continuation, model_file

_OUTSIDE_MODEL = (
    "It starts from a model that this site did not help to train. A model can be made so that its"
    " updates show single people, so approve it only if you know where it comes from."
)


class TrainingOrder(Settings):
    """What a site asks to have trained. The proposer fills in the whole plan."""

    kind: Literal["train"] = "train"
    name: Name = Field("model", max_length=50)  # the model's file is named after it and the job
    label: str | None = None
    positive: str | None = Field(None, coerce_numbers_to_str=True)
    columns: list[str] | None = None
    plan: Plan
    model: JobId | None = None  # the digest of the file that it starts from

    def chosen_schema(self, agreement: Agreement) -> Schema | None:
        if self.plan.model == CUSTOM:
            return None
        return agreed_schema(agreement).for_job(self.label, self.positive, self.columns)

    def statement(
        self, agreement: Agreement, sites: Sequence[str], start: Path | None
    ) -> Statement:
        """Return what the training opens, or raise InputError if the sites could not run it."""
        plan, schema = self.plan, self.chosen_schema(agreement)
        if bool(plan.start_from) != bool(start):
            raise InputError("a plan with start_from needs that model, and no other plan has one")
        if schema:
            layer_sizes(plan, schema)
        if agreement.liars:
            require_checkable(plan, schema)
        if plan.privacy:
            if plan.privacy.epsilon is None:
                raise InputError("a private job names the epsilon that the sites are to approve")
            if missing := set(sites) - plan.privacy.rows.keys():
                raise InputError(f"plan.privacy.rows lacks {', '.join(sorted(missing))}")
            if schema and not start:
                require_bounds(schema)
        statement = training_statement(
            plan, schema, agreement.smallest_cell, agreement.liars, agreement.agreed_weights
        )
        if start and not plan.privacy and is_from_elsewhere(start):
            return replace(statement, cautions=[*statement.cautions, _OUTSIDE_MODEL])
        return statement

    def run(self, folder: JobFolder, deliver: Callable[[dict[str, Any]], None]) -> None:
        agreement, plan = folder.agreement, self.plan.model_dump(exclude_none=True)
        if privacy := plan.get("privacy"):
            privacy["rows"] = {n: privacy["rows"][n] for n in agreement.parameters.dealer_names}
        schema = self.chosen_schema(agreement)
        own = {
            "run": f"{self.name}-{agreement.run}",
            "plan": plan,
            "table_schema": schema and schema.model_dump(mode="json", exclude_defaults=True),
        }
        folder = replace(folder, agreement=agreement.model_copy(update=own))
        site_run.train_site(folder, lambda _: None, deliver)


def complete_order(
    given: Mapping[str, Any], agreement: Agreement, start: Path | None, rows: int | None = None
) -> tuple[TrainingOrder, bytes]:
    """Fill in what the proposer left out, and return the order and the model that it starts from.

    `rows` is each site's public number of rows, for a private plan that does not list them.
    """
    settings, content = dict(given), b""
    if not isinstance(asked := settings.get("plan", {}), dict):
        raise InputError("`plan` is a table of settings, as in federation.toml")
    plan = dict(asked)
    file = None
    if start:
        file, content = model_file.ModelFile.read(start), start.read_bytes()
        plan, earlier = continuation.continued_plan(file, plan), file.description.table_schema
        settings = _choices_of(earlier, agreement) | settings | {"model": file_digest(content)}
    if "score_every" not in asked and not plan.get("patience"):
        plan["score_every"] = 0  # each scoring helps a site to single out others' rows
    draft = validate(
        TrainingOrder, settings | {"plan": {"model": plan.get("model", "logistic")}}, ""
    )
    if file:
        continuation.require_same_columns(file, draft.chosen_schema(agreement))
    counts = dict.fromkeys(agreement.parameters.dealer_names, rows)
    schema = draft.chosen_schema(agreement)
    plan = plan_settings(plan, schema, counts, has_liars=bool(agreement.liars))["plan"]
    return validate(TrainingOrder, settings | {"plan": plan}, ""), content


def _choices_of(earlier: Schema | None, agreement: Agreement) -> dict[str, Any]:
    """Return the label and the columns of an earlier model."""
    if earlier is None or (label := earlier.label) is None:
        return {}
    choices = {"label": label.name, "columns": [n for n in earlier.column_names if n != label.name]}
    if label.kind == "binary" and agreed_schema(agreement).for_job(label.name).label != label:
        choices["positive"] = label.classes[1]
    return choices
