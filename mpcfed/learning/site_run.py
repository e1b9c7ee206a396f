"""What `mpcfed peer` does: load the site's own data, train with the others, and save the model."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from mpcfed.errors import InputError, LocalError, RunError
from mpcfed.federation.folder import SITE_FILE, Folder
from mpcfed.federation.peer import Peer
from mpcfed.learning.custom import Context, CustomWorkload
from mpcfed.learning.job import Job, model_round, pooled_metrics, trained_rounds
from mpcfed.learning.model_file import Description, ModelFile, save_model
from mpcfed.learning.own_memory import OwnMemory
from mpcfed.learning.plan import CUSTOM, Design
from mpcfed.learning.record import Scores, record_path
from mpcfed.learning.recorder import Recorder
from mpcfed.learning.weights import model_digest
from mpcfed.learning.workload import TableWorkload, Workload
from mpcfed.protocol.state import State
from mpcfed.tables.partitions import hold_out
from mpcfed.tables.site_table import read_site_rows

log = logging.getLogger("mpcfed")

START_FILE, MEMORY_FILE = "start.safetensors", "memory.safetensors"
Emit = Callable[[dict[str, Any]], None]


class SiteRun:
    """Making one reads and checks everything local, and opens no link."""

    def __init__(self, folder: Folder, *, simulated: bool = False) -> None:
        """A simulation holds the whole table, so it scores exactly even under a private plan.

        Nor is it ever resumed, so it stores no shares and keeps no journal.
        """
        folder.require_role(coordinator=False)
        self._folder, self._design = folder, Design.of(folder.agreement)
        plan = self._design.plan
        scores = simulated or not plan.privacy
        self.table_rows: int | None = None
        workload = self._load_workload(plan.held_out if scores else 0)
        self._earlier_rosters = []
        if plan.start_from:
            start = ModelFile.read(folder.path / START_FILE)
            if start.digest != plan.start_from:
                raise InputError(f"{start.path} is not the model that the plan's start_from names")
            start.require_fit_for(private=bool(plan.privacy))
            workload.start_from(start)
            self._earlier_rosters.append(start.description.sites)
        self.job, self._weight = self._make_job(workload)
        self.job.releases_metrics, self._simulated = scores, simulated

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
            recorder = self._resume(peer.start())
            try:
                state = self._train(peer, recorder, emit)
                peer.agree()
            except (RunError, KeyboardInterrupt):
                self._save_unfinished(peer.machine.state, recorder)
                raise
            emit(self._finish(state, recorder))
            peer.linger()

    def _has_small_steps(self) -> bool:
        """Threads then spend longer waiting for each other than they do working."""
        weights = sum(parameter.numel() for parameter in self.job.workload.model.parameters())
        return self.job.plan.model != CUSTOM and weights * self.job.plan.batch_size < 2e7

    def _resume(self, state: State) -> Recorder:
        """Take up what this site has kept of the run, beside the shared state."""
        folder = self._folder
        self.job.own_memory = OwnMemory(folder.path / MEMORY_FILE)
        history = folder.path / "history" / f"{folder.agreement.run}-{_tag(state)}.jsonl"
        return Recorder([self.job], folder.agreement.protocol, history)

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

    def _finish(self, state: State, recorder: Recorder) -> dict[str, Any]:
        """Save the models and the record, and return the summary."""
        job, run, name = self.job, self._folder.agreement.run, self._folder.settings.name
        job.load(state)
        path = self._save(state, run)
        summary: dict[str, Any] = {
            "rounds": trained_rounds(state),
            "sites": job.parameters.sites,
            "metrics": pooled_metrics(state),
            "epsilon": job.epsilon(state),
            "protects": job.plan.privacy and job.plan.privacy.unit,
            "model": str(path),
            "model_digest": model_digest(job.workload.model.state_dict()),
            "model_round": model_round(state),
            "record": str(record_path(path)),
        }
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
        from mpcfed.learning.privacy.budget import Budget
        from mpcfed.learning.privacy.job import PrivateJob

        budget = Budget(plan, plan.privacy, folder.path, folder.settings, folder.agreement.run)
        job = PrivateJob(plan, plan.privacy, budget, workload, *place)
        return job, plan.privacy.rows[folder.settings.name]

    def _load_workload(self, held_out: float) -> Workload:
        folder, plan = self._folder, self._design.plan
        settings, device = folder.settings, _device(folder.settings.device)
        if (plan.model == CUSTOM) != bool(settings.factory):
            raise InputError(f'`factory` in {SITE_FILE} goes with model = "{CUSTOM}" in the plan')
        if settings.factory:
            data = settings.data_path(folder.path)
            sites = len(folder.agreement.sites)
            context = Context(settings.name, folder.index, sites, folder.path, data)
            return CustomWorkload(settings.factory, context, plan, device)
        schema = self._design.require_schema()
        rows = read_site_rows(folder.path, settings, schema)
        self.table_rows = len(rows)
        return TableWorkload(plan, schema, *hold_out(rows, schema, held_out, plan.seed), device)

    def _save(self, state: State, name: str, fine_tuned_at: str | None = None) -> Path:
        """The workload's model as it is."""
        path, workload = self._folder.path / "models" / f"{name}.safetensors", self.job.workload
        description = Description(
            sites=list(self._folder.agreement.parameters.names),
            rounds=model_round(state),
            plan=self.job.plan,
            fine_tuned_at=fine_tuned_at,
            schema=workload.schema,
            preprocessing=workload.preprocessing,
        )
        save_model(path, workload.model, description)
        return path.absolute()

    def _save_unfinished(self, state: State, recorder: Recorder) -> None:
        if trained_rounds(state):
            with suppress(LocalError):  # it is in the store too, and the first error matters more
                self.job.load(state)
                path = self._save(state, f"{self._folder.agreement.run}-unfinished")
                log.info("the model after round %d is in %s", trained_rounds(state), path)
                recorder.record(state, simulated=self._simulated).save(record_path(path))


def _tag(state: State) -> str:
    """Tells apart runs of one name, without showing the run id."""
    return hashlib.sha256(b"history " + state.run).hexdigest()[:8]


def _device(name: str) -> torch.device:
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError):  # which one depends on the device
        raise InputError(f"this machine's torch cannot use the device {name!r}") from None
