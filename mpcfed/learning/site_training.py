"""Makes a site's training job from its folder."""

import logging
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch

from mpcfed.errors import InputError, LocalError
from mpcfed.federation.folder import HISTORY_FOLDER, SITE_FILE, Folder
from mpcfed.jobs.job import RunSetup
from mpcfed.learning.federated import table_record
from mpcfed.learning.federated.checked_training import CheckedTraining
from mpcfed.learning.federated.retired import RETIRED
from mpcfed.learning.federated.state import TrainingState
from mpcfed.learning.federated.table_record import TableRecord
from mpcfed.learning.federated.training import Training
from mpcfed.learning.local.custom import Context, CustomWorkload, portable_draws
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.local.workload import Workload
from mpcfed.learning.models import continuation
from mpcfed.learning.models.model_file import HeldOut, ModelFile
from mpcfed.learning.plans.plan import CUSTOM, ModelDesign, Plan
from mpcfed.privacy.disclosure import Rule
from mpcfed.privacy.ledger import Ledger, run_tag
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.start import stored_terms
from mpcfed.protocol.state import State
from mpcfed.runtime.store import Contents
from mpcfed.tables.changes import TableChanges
from mpcfed.tables.identity import identities, is_held_out, table_digest, two_sides
from mpcfed.tables.schema import Rows, agreed_schema
from mpcfed.tables.source import read_rows_to_answer, read_site_rows

log = logging.getLogger("mpcfed")


def make_training(
    plan: Plan,
    ledger: Ledger,
    workload: Workload,
    parameters: Parameters,
    site: int,
    began_with: float | None = None,
) -> Training:
    """Return the job for the plan, which is a private one if the plan has privacy.

    `began_with` is the noise of a private run that is under way.
    """
    if parameters.liars:
        return CheckedTraining(plan, workload, parameters, site)
    if plan.privacy is None:
        return Training(plan, workload, parameters, site)
    from mpcfed.learning.private.training import PrivateTraining  # Opacus takes seconds to import

    return PrivateTraining(plan, plan.privacy, ledger, workload, parameters, site, began_with)


class SiteTraining:
    """A site's job, with what the site alone knows about it: its table, and its split.

    Making one checks everything local, and opens no link.

    `stored` is what the folder's store has of the run. A simulation holds the whole table, so it
    scores exactly even under a private plan.
    """

    def __init__(
        self, folder: Folder, ledger: Ledger, stored: Contents, *, simulated: bool = False
    ) -> None:
        self.folder, self.is_simulated = folder, simulated
        self._design = ModelDesign.of(folder.agreement)
        plan, earlier_terms = self._design.plan, stored_terms(stored.records) or {}
        # The first release shuffled the rows, so nobody can tell which of them it trained on.
        self._has_old_split = bool(earlier_terms) and "split" not in earlier_terms
        start = self._read_start(ledger) if plan.start_from else None
        scores = simulated or not plan.privacy
        holds_out = scores or (plan.privacy and plan.privacy.metrics_noise)
        self.held_out = HeldOut(fraction=plan.held_out if holds_out else 0, seed=plan.seed)
        if self._has_old_split:
            self.held_out.fraction = 0
        elif start and plan.model != CUSTOM:
            self.held_out = continuation.unseen_rows(start, self.held_out.fraction)
        self.binding: TableRecord | None = None
        self._changes: TableChanges | None = None
        workload = self._load_workload(start)
        if start:
            workload.start_from(start)
        parameters = folder.agreement.parameters
        # With other rounds the noise is worked out anew, and the terms then show that it differs.
        is_as_begun = earlier_terms.get("plan.rounds") == self._design.terms["plan.rounds"]
        noise = float(earlier_terms.get("noise", 0)) if is_as_begun else None
        self.job = job = make_training(plan, ledger, workload, parameters, folder.index, noise)
        job.releases_metrics, job.rule = scores, Rule(folder.agreement.smallest_cell)
        if not self._has_old_split:
            job.terms["split"] = f"{self.held_out.fraction:g} by seed {self.held_out.seed}"
        elif scores and plan.model != CUSTOM:
            job.unscored = "the run began under mpcfed 0.1, and may have trained on any row"
        # A strategy may have gained a setting since the run began, and the plan names the rest.
        job.terms["strategy"] = earlier_terms.get("strategy", job.terms["strategy"])
        weight = folder.settings.weight or workload.rows
        if not folder.has_data:
            weight = 1  # which counts in no average
        elif plan.privacy:
            weight = plan.privacy.rows[folder.settings.name]
        job.setup = RunSetup(
            self._design.terms | job.terms,
            weight,
            is_stored=True,
            defaults=self._design.default_terms,
            adjustable={"plan.rounds"},
            earlier_rosters=[start.description.sites] if start else [],
            before_exact=self._changes.before_answer if self._changes else lambda: None,
            retired=RETIRED,
        )
        if stored.state:
            self._require_same_rows(stored.state)
            # Without sampling, a run that has made a sum has cost this site something.
            has_paid = plan.privacy and plan.sampling == 1 and stored.state.step and folder.has_data
            if has_paid and not ledger.knows(run_tag(stored.state.run)):
                raise LocalError(
                    f"{ledger.path} does not know what {folder.agreement.run} has cost so far, so"
                    " the run cannot go on here. Put that ledger back, or begin a new run"
                )
        elif self._changes:
            self._changes.require_safe()

    def history_path(self, state: State, suffix: str) -> Path:
        """Return where the site keeps something of its own about the run."""
        name = f"{self.folder.agreement.run}-{run_tag(state.run)}.{suffix}"
        return self.folder.path / HISTORY_FOLDER / name

    def bind_table(self, state: State) -> None:
        """Record the rows of a run that has started, unless a sum already rests on others."""
        path = self.history_path(state, table_record.SUFFIX)
        if self.binding and not (state.step and path.exists()):
            self.binding.save(path)

    def _require_same_rows(self, state: State) -> None:
        """Refuse to go on training if the table has changed since the run began.

        A finished run only warns, since it may still have to hand its model to the others.
        """
        first = TableRecord.read(self.history_path(state, table_record.SUFFIX))
        change = self.binding and self.binding.change_since(first)
        if not (change and state.step):
            return
        run = self.folder.agreement.run
        message = (
            f"the table is not the one that {run} began with: {change}, so nothing was trained."
            " To learn from these rows, begin a new run, perhaps with `mpcfed init --start-from`"
        )
        if not self.job.has_ended(TrainingState.from_arrays(state.arrays)):
            raise InputError(f"{message}. To go on with {run}, put the earlier table back")
        log.warning("%s", message)

    def _read_start(self, ledger: Ledger) -> ModelFile:
        folder, plan = self.folder, self._design.plan
        start = ModelFile.read(folder.start_model)
        if start.digest != plan.start_from:
            raise InputError(f"{start.path} is not the model that the plan's start_from names")
        if plan.privacy:
            continuation.require_accounted_for(
                start, folder.agreement.parameters.dealer_names, plan.privacy.mode
            )
            continuation.require_in_ledger(start, folder.settings.name, ledger)
        return start

    def _load_workload(self, start: ModelFile | None) -> Workload:
        folder, plan = self.folder, self._design.plan
        settings, device = folder.settings, _device(folder.settings.device)
        if (plan.model == CUSTOM) != bool(settings.factory):
            raise InputError(f'`factory` in {SITE_FILE} goes with model = "{CUSTOM}" in the plan')
        if settings.factory:
            data, sites = settings.data_path(folder.path), folder.agreement.parameters.dealers
            context = Context(settings.name, folder.index, sites, folder.path, data)
            # A run from the first release must find the first weights that it began with.
            with nullcontext() if self._has_old_split else portable_draws():
                return CustomWorkload(settings.factory, context, plan, device)
        schema = agreed_schema(folder.agreement)
        if not folder.has_data:
            return TableWorkload(plan, schema, Rows.none(schema), Rows.none(schema), device)
        if self.is_simulated or plan.privacy:
            rows = read_site_rows(folder.path, settings, schema)
        else:
            rows, self._changes = read_rows_to_answer(folder, schema)
        found = identities(rows, schema)
        held, keys = (
            is_held_out(found, self.held_out.fraction, self.held_out.seed),
            found.sum(axis=1),
        )
        if start and held.any():
            held &= self._is_unseen_by(start, keys)
        if not self.is_simulated:
            self.binding = TableRecord(table_digest(rows, schema), keys[~held], keys[held])
        workload = TableWorkload(plan, schema, *two_sides(rows, held), device)
        workload.has_unlabelled = bool(self._changes and self._changes.used.sum() > len(rows))
        return workload

    def _is_unseen_by(self, start: ModelFile, keys: np.ndarray) -> np.ndarray:
        """Return which rows the model cannot have been trained on here, even with other values."""
        origin, history = start.description.origin, self.folder.path / HISTORY_FOLDER
        if origin is None or self.folder.settings.name not in start.description.sites:
            return np.ones(len(keys), bool)
        for path in history.glob(f"*-{origin.run}.{table_record.SUFFIX}"):
            if record := TableRecord.read(path):
                return record.is_unseen(keys)
        log.warning(
            "%s does not show which rows %s has seen, so none is scored", history, start.path
        )
        return np.zeros(len(keys), bool)


def _device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except RuntimeError, AssertionError, ImportError:  # which one depends on the device
        raise InputError(f"this machine's torch cannot use the device {name!r}") from None
