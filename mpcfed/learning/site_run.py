"""What `mpcfed peer` does: load the site's own data, train with the others, and save the model."""

import logging
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from mpcfed.errors import InputError, LocalError, RunError
from mpcfed.federation.folder import HISTORY_FOLDER, SITE_FILE, Folder
from mpcfed.federation.stored_run import StoredRun
from mpcfed.jobs.peer import Peer
from mpcfed.learning.federated.recorder import Recorder
from mpcfed.learning.federated.table_binding import TableBinding
from mpcfed.learning.federated.training import Job, model_round, trained_rounds
from mpcfed.learning.local.custom import Context, CustomWorkload
from mpcfed.learning.local.own_memory import OwnMemory
from mpcfed.learning.local.workload import TableWorkload, Workload
from mpcfed.learning.models.continuation import (
    require_accounted_for,
    require_in_ledger,
    unseen_rows,
)
from mpcfed.learning.models.first_weights import portable_draws
from mpcfed.learning.models.model_file import Description, HeldOut, ModelFile, Origin, save_model
from mpcfed.learning.models.weights import model_digest
from mpcfed.learning.plans.plan import CUSTOM, Design
from mpcfed.learning.record import Record, Scores, record_path
from mpcfed.privacy.ledger import Ledger, run_tag
from mpcfed.protocol.state import State
from mpcfed.tables.identity import table_digest
from mpcfed.tables.partitions import hold_out
from mpcfed.tables.site_table import read_site_rows

log = logging.getLogger("mpcfed")

START_FILE, MEMORY_FILE = "start.safetensors", "memory.safetensors"
Emit = Callable[[dict[str, Any]], None]


class SiteRun:
    """Making one reads and checks everything local, and opens no link."""

    def __init__(
        self, folder: Folder, stored: StoredRun | None = None, *, simulated: bool = False
    ) -> None:
        """A simulation holds the whole table, so it scores exactly even under a private plan.

        Nor is it ever resumed, so it stores no shares and keeps no journal.
        """
        folder.require_role(coordinator=False)
        self._folder, self._design, self._simulated = folder, Design.of(folder.agreement), simulated
        plan = self._design.plan
        self._ledger = Ledger(None if simulated else folder.path)
        # The first release shuffled the rows, so nobody can tell which of them it trained on.
        self._has_old_split = stored is not None and "split" not in stored.terms
        scores = simulated or not plan.privacy
        self._held_out = HeldOut(fraction=plan.held_out if scores else 0, seed=plan.seed)
        self._binding: TableBinding | None = None
        self.table_rows: int | None = None
        start = self._read_start() if plan.start_from else None
        if start and plan.model != CUSTOM:
            self._held_out = unseen_rows(start, self._held_out.fraction)
        if self._has_old_split and plan.model != CUSTOM:
            self._held_out = HeldOut(fraction=0, seed=plan.seed)
        workload = self._load_workload()
        if start:
            workload.start_from(start)
        self._earlier_rosters = [start.description.sites] if start else []
        self.job, self._weight = self._make_job(workload)
        self.job.releases_metrics = scores
        if self._has_old_split and plan.model != CUSTOM and scores:
            self.job.unscored = "the run began under mpcfed 0.1, and may have trained on any row"
        if not self._has_old_split:
            self.job.terms["split"] = f"{self._held_out.fraction:g} by seed {self._held_out.seed}"
        if stored and stored.state:
            self._require_same_rows(stored.state)

    def run(self, emit: Emit, peer_type: type[Peer] = Peer) -> None:
        terms = self._design.terms | self.job.terms
        if self._has_small_steps():
            torch.set_num_threads(1)
            threadpool_limits(1)
        with peer_type(
            self._folder,
            terms,
            self._weight,
            known_rosters=self._earlier_rosters,
            durable=not self._simulated,
        ) as peer:
            first = peer.start()
            recorder = self._resume(first)
            try:
                state = self._train(peer, recorder, emit)
                peer.agree()
            except (RunError, KeyboardInterrupt):
                self._save_unfinished(peer.machine.state, recorder)
                raise
            emit(self._finish(state, recorder, is_new=state.round > first.round))
            peer.linger()

    def _read_start(self) -> ModelFile:
        folder, plan = self._folder, self._design.plan
        start = ModelFile.read(folder.path / START_FILE)
        if start.digest != plan.start_from:
            raise InputError(f"{start.path} is not the model that the plan's start_from names")
        if plan.privacy:
            require_accounted_for(start, folder.agreement.parameters.names)
            require_in_ledger(start, folder.settings.name, self._ledger)
        return start

    def _require_same_rows(self, state: State) -> None:
        """A finished run may still hand its model to the others, whatever the table holds now."""
        change = self._binding and self._binding.change_since(self._history(state, "rows.json"))
        if not (change and state.step):
            return
        run = self._folder.agreement.run
        message = (
            f"the table is not the one that {run} began with: {change}, so nothing was trained."
            " To learn from these rows, begin a new run, perhaps with `mpcfed init --start-from`"
        )
        if not self.job.is_finished(state):
            raise InputError(f"{message}. To go on with {run}, put the earlier table back")
        log.warning("%s", message)

    def _history(self, state: State, suffix: str) -> Path:
        folder = self._folder
        return (
            folder.path / HISTORY_FOLDER / f"{folder.agreement.run}-{run_tag(state.run)}.{suffix}"
        )

    def _has_small_steps(self) -> bool:
        """Threads then spend longer waiting for each other than they do working."""
        weights = sum(parameter.numel() for parameter in self.job.workload.model.parameters())
        return self.job.plan.model != CUSTOM and weights * self.job.plan.batch_size < 2e7

    def _resume(self, state: State) -> Recorder:
        """Take up what this site has kept of the run, beside the shared state."""
        folder = self._folder
        self.job.own_memory = OwnMemory(folder.path / MEMORY_FILE)
        binding = self._history(state, "rows.json")
        if self._binding and not (state.step and binding.exists()):
            self._binding.save(binding)
        return Recorder([self.job], folder.agreement.protocol, self._history(state, "jsonl"))

    def _train(self, peer: Peer, recorder: Recorder, emit: Emit) -> State:
        state, total = peer.machine.state, self.job.plan.rounds
        while True:
            progress = {"round": trained_rounds(state), "of": total}
            peer.driver.status.progress = progress
            if entry := recorder.note(state, peer.driver.links.sent_bytes):
                emit(progress | entry.model_dump())
            step = self.job.next_step(state, peer.machine.weights)
            if step is None:
                return state
            state = peer.round(state, step)

    def _finish(self, state: State, recorder: Recorder, *, is_new: bool) -> dict[str, Any]:
        """Save the models and the record, and return the summary."""
        job, run, name = self.job, self._folder.agreement.run, self._folder.settings.name
        job.require_no_divergence(state)
        path, digest = self._model_path(run), model_digest(job.workload.model.state_dict())
        summary: dict[str, Any] = {
            "rounds": trained_rounds(state),
            "sites": job.parameters.sites,
            "metrics": job.pooled_metrics(state),
            "unscored": job.unscored,
            "epsilon": job.epsilon(state),
            "protects": job.plan.privacy and job.plan.privacy.unit,
            "model": str(path),
            "model_digest": digest,
            "model_round": model_round(state),
            "record": str(record_path(path)),
            "trained": is_new or not _is_saved(path, digest, trained_rounds(state)),
        }
        if job.plan.privacy and job.plan.start_from:  # whose cost is in the model too
            summary["spent"] = job.budget.spent()  # type: ignore[attr-defined]
        if not summary["trained"]:
            return summary
        self._save(state, run)
        tuned: dict[str, Scores] = {}
        if job.plan.fine_tune:
            tuned[name] = job.fine_tune(state)
            own = self._save(state, f"{run}.fine-tuned", fine_tuned_at=name)
            summary["fine_tuned"] = {name: {"model": str(own), "metrics": tuned[name].metrics}}
        recorder.record(state, simulated=self._simulated, fine_tuned=tuned).save(record_path(path))
        return summary

    def _make_job(self, workload: Workload) -> tuple[Job, float]:
        """The job, and the site's public weight."""
        folder, plan = self._folder, self._design.plan
        place = folder.agreement.parameters, folder.index
        if plan.privacy is None:
            folder.allow_exact_release()
            return Job(plan, workload, *place), folder.settings.weight or workload.rows
        # Opacus takes seconds to import.
        from mpcfed.learning.private.budget import Budget
        from mpcfed.learning.private.training import PrivateJob

        budget = Budget(plan, plan.privacy, self._ledger, folder.settings, folder.agreement.run)
        job = PrivateJob(plan, plan.privacy, budget, workload, *place)
        return job, plan.privacy.rows[folder.settings.name]

    def _load_workload(self) -> Workload:
        folder, plan = self._folder, self._design.plan
        settings, device = folder.settings, _device(folder.settings.device)
        if (plan.model == CUSTOM) != bool(settings.factory):
            raise InputError(f'`factory` in {SITE_FILE} goes with model = "{CUSTOM}" in the plan')
        if settings.factory:
            data = settings.data_path(folder.path)
            sites = len(folder.agreement.sites)
            context = Context(settings.name, folder.index, sites, folder.path, data)
            # A run from the first release must find the first weights that it began with.
            with nullcontext() if self._has_old_split else portable_draws():
                return CustomWorkload(settings.factory, context, plan, device)
        schema = self._design.require_schema()
        rows = read_site_rows(folder.path, settings, schema)
        self.table_rows = len(rows)
        if not self._simulated:
            self._binding = TableBinding(rows=len(rows), digest=table_digest(rows, schema))
        sides = hold_out(rows, schema, self._held_out.fraction, self._held_out.seed)
        return TableWorkload(plan, schema, *sides, device)

    def _model_path(self, name: str) -> Path:
        return (self._folder.path / "models" / f"{name}.safetensors").absolute()

    def _save(self, state: State, name: str, fine_tuned_at: str | None = None) -> Path:
        """The workload's model as it is."""
        path, workload, parameters = self._model_path(name), self.job.workload, self.job.parameters
        origin = Origin(
            run=run_tag(state.run),
            protocol=parameters.protocol,
            colluders=parameters.colluders,
            dropouts=parameters.dropouts,
        )
        description = Description(
            sites=list(self._folder.agreement.parameters.names),
            rounds=model_round(state),
            plan=self.job.plan,
            fine_tuned_at=fine_tuned_at,
            schema=workload.schema,
            preprocessing=workload.preprocessing,
            held_out=self._held_out if workload.schema else None,
            origin=None if self._simulated else origin,
        )
        save_model(path, workload.model, description)
        return path

    def _save_unfinished(self, state: State, recorder: Recorder) -> None:
        if trained_rounds(state):
            with suppress(LocalError):  # it is in the store too, and the first error matters more
                self.job.load(state)
                path = self._save(state, f"{self._folder.agreement.run}-unfinished")
                log.info("the model after round %d is in %s", trained_rounds(state), path)
                recorder.record(state, simulated=self._simulated).save(record_path(path))


def _is_saved(model: Path, digest: str, rounds: int) -> bool:
    """Returns whether this model is there already, with a record of all its rounds."""
    try:
        recorded = Record.read(record_path(model)).rounds
        return ModelFile.read(model).digest == digest and all(
            r.round == rounds for r in recorded[-1:]
        )
    except InputError:
        return False


def _device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):  # which one depends on the device
        raise InputError(f"this machine's torch cannot use the device {name!r}") from None
