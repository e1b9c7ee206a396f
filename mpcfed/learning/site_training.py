"""What `mpcfed peer` does: make a site's training job from its folder, run it, and save it."""

import logging
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from threadpoolctl import threadpool_limits

from mpcfed.errors import InputError, LocalError, RunError
from mpcfed.federation.files import replace_file
from mpcfed.federation.folder import HISTORY_FOLDER, SITE_FILE, Folder
from mpcfed.jobs.job import RunSetup
from mpcfed.jobs.runner import SECURE_SUM, Runner, SumMethod
from mpcfed.learning.federated.recorder import Recorder
from mpcfed.learning.federated.state import OwnMemory, TrainingState
from mpcfed.learning.federated.training import Training, TrainingTurn
from mpcfed.learning.local.custom import Context, CustomWorkload, portable_draws
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.local.workload import Workload
from mpcfed.learning.models import continuation
from mpcfed.learning.models.model_file import Description, HeldOut, ModelFile, Origin, save_model
from mpcfed.learning.models.weights import model_digest
from mpcfed.learning.plans.plan import CUSTOM, Design, Plan
from mpcfed.learning.record import Record, record_path
from mpcfed.privacy.ledger import Ledger, run_tag
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.start import stored_terms
from mpcfed.protocol.state import State
from mpcfed.runtime.store import Contents
from mpcfed.tables.identity import hold_out, table_digest
from mpcfed.tables.schema import agreed_schema
from mpcfed.tables.source import read_site_rows

log = logging.getLogger("mpcfed")

START_FILE = "start.safetensors"


MEMORY_FILE = "memory.safetensors"
Figures = dict[str, Any]


class TableBinding(BaseModel):
    """A record of the rows that a run began with. It never leaves the site.

    A run's weights, scaling and scores all describe one set of rows, so it cannot go on with
    another.
    """

    rows: int
    digest: str  # it does not depend on the order of the rows

    def change_since(self, path: Path) -> str | None:
        """Return how the rows differ from those that the file records, if it does and they do."""
        try:
            first = TableBinding.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):  # no row can change sides even so
            return None
        if first == self:
            return None
        if first.rows == self.rows:
            return f"it still has {self.rows:,} rows, but some of their values have changed"
        return f"it had {first.rows:,} rows, and now has {self.rows:,}"


def make_training(
    plan: Plan, ledger: Ledger, workload: Workload, parameters: Parameters, site: int
) -> Training:
    """Return the job for the plan, which is a private one if the plan has privacy."""
    if plan.privacy is None:
        return Training(plan, workload, parameters, site)
    from mpcfed.learning.private.training import PrivateTraining  # Opacus takes seconds to import

    return PrivateTraining(plan, plan.privacy, ledger, workload, parameters, site)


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
        self._design = Design.of(folder.agreement)
        plan, earlier_terms = self._design.plan, stored_terms(stored.records) or {}
        # The first release shuffled the rows, so nobody can tell which of them it trained on.
        self._has_old_split = bool(earlier_terms) and "split" not in earlier_terms
        start = self._read_start(ledger) if plan.start_from else None
        scores = simulated or not plan.privacy
        self.held_out = HeldOut(fraction=plan.held_out if scores else 0, seed=plan.seed)
        if self._has_old_split:
            self.held_out.fraction = 0
        elif start and plan.model != CUSTOM:
            self.held_out = continuation.unseen_rows(start, self.held_out.fraction)
        self.binding: TableBinding | None = None
        workload = self._load_workload()
        if start:
            workload.start_from(start)
        parameters = folder.agreement.parameters
        self.job = job = make_training(plan, ledger, workload, parameters, folder.index)
        job.releases_metrics = scores
        if not self._has_old_split:
            job.terms["split"] = f"{self.held_out.fraction:g} by seed {self.held_out.seed}"
        elif scores and plan.model != CUSTOM:
            job.unscored = "the run began under mpcfed 0.1, and may have trained on any row"
        # A strategy may have gained a setting since the run began, and the plan names the rest.
        job.terms["strategy"] = earlier_terms.get("strategy", job.terms["strategy"])
        own_weight = folder.settings.weight or workload.rows
        job.setup = RunSetup(
            self._design.terms | job.terms,
            plan.privacy.rows[folder.settings.name] if plan.privacy else own_weight,
            is_stored=True,
            defaults=self._design.default_terms,
            adjustable={"plan.rounds"},
            earlier_rosters=[start.description.sites] if start else [],
        )
        if stored.state:
            self._require_same_rows(stored.state)

    def history_path(self, state: State, suffix: str) -> Path:
        """Return where the site keeps something of its own about the run."""
        name = f"{self.folder.agreement.run}-{run_tag(state.run)}.{suffix}"
        return self.folder.path / HISTORY_FOLDER / name

    def bind_table(self, state: State) -> None:
        """Record the rows of a run that has started, unless a sum already rests on others."""
        path = self.history_path(state, "rows.json")
        if self.binding and not (state.step and path.exists()):
            replace_file(path, self.binding.model_dump_json().encode())

    def _require_same_rows(self, state: State) -> None:
        """Refuse to go on training if the table has changed since the run began.

        A finished run only warns, since it may still have to hand its model to the others.
        """
        change = self.binding and self.binding.change_since(self.history_path(state, "rows.json"))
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
        start = ModelFile.read(folder.path / START_FILE)
        if start.digest != plan.start_from:
            raise InputError(f"{start.path} is not the model that the plan's start_from names")
        if plan.privacy:
            continuation.require_accounted_for(
                start, folder.agreement.parameters.names, plan.privacy.mode
            )
            continuation.require_in_ledger(start, folder.settings.name, ledger)
        return start

    def _load_workload(self) -> Workload:
        folder, plan = self.folder, self._design.plan
        settings, device = folder.settings, _device(folder.settings.device)
        if (plan.model == CUSTOM) != bool(settings.factory):
            raise InputError(f'`factory` in {SITE_FILE} goes with model = "{CUSTOM}" in the plan')
        if settings.factory:
            data, sites = settings.data_path(folder.path), len(folder.agreement.sites)
            context = Context(settings.name, folder.index, sites, folder.path, data)
            # A run from the first release must find the first weights that it began with.
            with nullcontext() if self._has_old_split else portable_draws():
                return CustomWorkload(settings.factory, context, plan, device)
        schema = agreed_schema(folder.agreement)
        rows = read_site_rows(folder.path, settings, schema)
        if not self.is_simulated:
            self.binding = TableBinding(rows=len(rows), digest=table_digest(rows, schema))
        sides = hold_out(rows, schema, self.held_out.fraction, self.held_out.seed)
        return TableWorkload(plan, schema, *sides, device)


def _device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):  # which one depends on the device
        raise InputError(f"this machine's torch cannot use the device {name!r}") from None


def train_site(
    folder: Folder,
    on_round: Callable[[Figures], None],
    on_finish: Callable[[Figures], None],
    *,
    simulated_with: SumMethod | None = None,
) -> None:
    """Take part in the folder's run. `on_finish` gets its summary before the site lingers."""
    simulated = simulated_with is not None
    with Runner(folder, private="privacy" in folder.agreement.plan, simulated=simulated) as runner:
        stored = runner.store.load(None if simulated else folder.agreement.run)
        site = SiteTraining(folder, runner.gate.ledger, stored, simulated=simulated)
        del stored  # it holds shares, which must not outlive their round
        job, plan = site.job, site.job.plan
        weights = sum(parameter.numel() for parameter in job.workload.model.parameters())
        if plan.model != CUSTOM and weights * plan.batch_size < 2e7:
            # With such small steps, threads spend longer waiting for each other than working.
            torch.set_num_threads(1)
            threadpool_limits(1)
        job.own_memory = OwnMemory(folder.path / MEMORY_FILE)
        with runner.join(job.setup, simulated_with or SECURE_SUM) as (run, peer):
            site.bind_table(peer.state)
            first_round, history = peer.state.round, site.history_path(peer.state, "jsonl")
            recorder = Recorder([job], folder.agreement.protocol, history)
            try:
                for turn in run.turns(job):
                    progress = {"round": turn.state.rounds, "of": plan.rounds}
                    peer.driver.status.progress = progress
                    if entry := recorder.note(turn, peer.driver.links.sent_bytes):
                        on_round(progress | entry.model_dump())
                peer.agree()
            except (RunError, KeyboardInterrupt):
                _save_unfinished(site, job.turn_at(peer.state, peer.weights), recorder)
                raise
            summary = _finish(site, turn, recorder, is_new=turn.shared.round > first_round)
            if plan.privacy and plan.start_from:  # the earlier model's cost counts too
                summary["spent"] = runner.gate.spent()
            on_finish(summary)


def _finish(site: SiteTraining, turn: TrainingTurn, recorder: Recorder, *, is_new: bool) -> Figures:
    """Save the models and the record, unless they are there already, and return the summary."""
    job, run, name = site.job, site.folder.agreement.run, site.folder.settings.name
    job.require_no_divergence(turn)
    path, digest = _model_path(site, run), model_digest(job.workload.model.state_dict())
    scores = job.answer(turn)
    summary: Figures = {
        "rounds": turn.state.rounds,
        "sites": job.parameters.sites,
        "metrics": scores and scores.metrics,
        "unscored": job.unscored,
        "epsilon": job.epsilon(turn),
        "protects": job.plan.privacy and job.plan.privacy.unit,
        "model": str(path),
        "model_digest": digest,
        "model_round": turn.state.model_round,
        "record": str(record_path(path)),
        "trained": is_new or not _is_saved(path, digest, turn.state.rounds),
    }
    if summary["trained"]:
        _save(site, turn, run)
        tuned = {name: job.fine_tune(turn)} if job.plan.fine_tune else {}
        if tuned:
            own = _save(site, turn, f"{run}.fine-tuned", fine_tuned_at=name)
            summary["fine_tuned"] = {name: {"model": str(own), "metrics": tuned[name].metrics}}
        recorder.record(turn, simulated=site.is_simulated, fine_tuned=tuned).save(record_path(path))
    return summary


def _save_unfinished(site: SiteTraining, turn: TrainingTurn, recorder: Recorder) -> None:
    if turn.state.rounds:
        with suppress(LocalError):  # it is in the store too, and the first error matters more
            site.job.load(turn)
            path = _save(site, turn, f"{site.folder.agreement.run}-unfinished")
            log.info("the model after round %d is in %s", turn.state.rounds, path)
            recorder.record(turn, simulated=site.is_simulated).save(record_path(path))


def _save(
    site: SiteTraining, turn: TrainingTurn, name: str, fine_tuned_at: str | None = None
) -> Path:
    """Save the workload's model as it is now."""
    path, workload, parameters = _model_path(site, name), site.job.workload, site.job.parameters
    origin = Origin(
        run=run_tag(turn.shared.run),
        protocol=parameters.protocol,
        colluders=parameters.colluders,
        dropouts=parameters.dropouts,
    )
    description = Description(
        sites=list(parameters.names),
        rounds=turn.state.model_round,
        plan=site.job.plan,
        fine_tuned_at=fine_tuned_at,
        schema=workload.schema,
        preprocessing=workload.preprocessing,
        held_out=site.held_out if workload.schema else None,
        origin=None if site.is_simulated else origin,
    )
    save_model(path, workload.model, description)
    return path


def _model_path(site: SiteTraining, name: str) -> Path:
    return (site.folder.path / "models" / f"{name}.safetensors").absolute()


def _is_saved(model: Path, digest: str, rounds: int) -> bool:
    """Return whether this model is there already, with a record of all its rounds."""
    try:
        is_whole = all(last.round == rounds for last in Record.read(record_path(model)).rounds[-1:])
        return is_whole and ModelFile.read(model).digest == digest
    except InputError:
        return False
