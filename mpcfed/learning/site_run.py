"""What `mpcfed peer` does: train with the other sites, and save the model and its record."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from threadpoolctl import threadpool_limits

from mpcfed.errors import InputError, LocalError, RunError
from mpcfed.federation.folder import Folder
from mpcfed.jobs.runner import SECURE_SUM, Runner, SumMethod
from mpcfed.learning.federated.recorder import Recorder
from mpcfed.learning.federated.state import OwnMemory
from mpcfed.learning.federated.training import TrainingTurn
from mpcfed.learning.models.model_file import Description, ModelFile, Origin, save_model
from mpcfed.learning.models.weights import model_digest
from mpcfed.learning.plans.plan import CUSTOM
from mpcfed.learning.record import Record, record_path
from mpcfed.learning.site_training import SiteTraining
from mpcfed.privacy.ledger import run_tag

log = logging.getLogger("mpcfed")

MEMORY_FILE = "memory.safetensors"
Figures = dict[str, Any]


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
            job.is_saved = _is_finished(site, job.turn_at(peer.state, run.weights))
            try:
                for turn in run.turns(job):
                    progress = {"round": turn.state.rounds, "of": plan.rounds}
                    peer.driver.status.progress = progress
                    if entry := recorder.note(turn, peer.driver.links.sent_bytes):
                        on_round(progress | entry.model_dump())
                peer.agree()
            except RunError, KeyboardInterrupt:
                _save_unfinished(site, job.turn_at(peer.state, run.weights), recorder)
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
        "sites": job.parameters.dealers,
        "metrics": scores and scores.metrics,
        "unscored": job.unscored,
        "noised": bool(scores and scores.is_noised),
        "left_out": job.left_out,
        "epsilon": job.epsilon(turn),
        "protects": job.plan.privacy and job.plan.privacy.unit,
        "model": str(path),
        "model_digest": digest,
        "model_round": turn.state.model_round,
        "record": str(record_path(path)),
        "trained": is_new or not _is_saved(path, digest, turn.state.rounds),
    }
    if job.parameters.liars:
        summary["exclusions"] = job.by_site(turn.state.exclusions)
    if summary["trained"]:
        _save(site, turn, run)
        tuned = {name: job.fine_tune(turn)} if job.plan.fine_tune and site.folder.has_data else {}
        if tuned:
            own = _save(site, turn, f"{run}.fine-tuned", fine_tuned_at=name)
            summary["fine_tuned"] = {name: {"model": str(own), "metrics": tuned[name].metrics}}
        recorder.record(turn, simulated=site.is_simulated, fine_tuned=tuned).save(record_path(path))
    return summary


def _save_unfinished(site: SiteTraining, turn: TrainingTurn, recorder: Recorder) -> None:
    is_saved = _model_path(site, site.folder.agreement.run).exists()
    if turn.state.rounds and not (is_saved and site.job.has_ended(turn.state)):
        with suppress(LocalError, RunError):  # the store has it, and the first error matters more
            if not site.job.is_screened(turn):
                return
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
        liars=parameters.liars,
    )
    if parameters.named_holders:
        origin.holders = parameters.named(parameters.holders)
        origin.corrupt_dealers, origin.least = parameters.corrupt_dealers, parameters.least
    description = Description(
        sites=list(parameters.dealer_names),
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


def _is_finished(site: SiteTraining, turn: TrainingTurn) -> bool:
    """Return whether the run has ended and its model is saved, so that both stay as they are."""
    job, path = site.job, _model_path(site, site.folder.agreement.run)
    if not (job.has_ended(turn.state) and turn.state.scored and path.exists()):
        return False
    job.load(turn)
    return _is_saved(path, model_digest(job.workload.model.state_dict()), turn.state.rounds)


def _is_saved(model: Path, digest: str, rounds: int) -> bool:
    """Return whether this model is there already, with a record of all its rounds."""
    try:
        is_whole = all(last.round == rounds for last in Record.read(record_path(model)).rounds[-1:])
        return is_whole and ModelFile.read(model).digest == digest
    except InputError:
        return False
