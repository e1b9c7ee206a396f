"""Builds the record of a run from its turns, for a real peer or for all sites in one process."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from mpcfed.analysis.scores import Scores
from mpcfed.errors import LocalError
from mpcfed.learning.federated.training import Training, TrainingTurn
from mpcfed.learning.plans.statement import training_statement
from mpcfed.learning.record import Record, RoundRecord, SiteRecord, greatest_epsilon


class Recorder:
    """Collects the figures of each round. Call `note` with every turn, and `record` with the last.

    `jobs` are those of the sites that this process holds. With a `history` file, the rounds outlive
    the process. They are not in the shared state, which is stored every round.
    """

    def __init__(
        self, jobs: Sequence[Training], protocol: str, history: Path | None = None
    ) -> None:
        self._jobs = {job.parameters.names[job.site]: job for job in jobs}
        self._first, self._protocol, self._history = jobs[0], protocol, history
        self._rounds = _read_history(history) if history else []
        self._time, self._sent_bytes = time.monotonic(), 0

    def note(self, turn: TrainingTurn, sent_bytes: int | None = None) -> RoundRecord | None:
        """Record and return the round that this turn completes, if it completes one.

        `sent_bytes` is all that the site has sent so far.
        """
        number, last = turn.state.rounds, self._rounds[-1].round if self._rounds else 0
        if number <= last or self._first.awaits_metrics(turn):
            return None
        entry = RoundRecord(
            round=number,
            bound=turn.state.bound,
            excluded=list(self._first.by_site(turn.state.excluded)),
            epsilon=self._epsilon(turn),
            sent_bytes=None if sent_bytes is None else sent_bytes - self._sent_bytes,
        )
        is_scored = self._first.is_scored(turn.state) and not self._first.unscored
        if is_scored and turn.state.model_round == number:
            scores = self._first.answer(turn)
            entry.metrics = scores.metrics if scores else None
            entry.site_metrics = {
                name: job.own_scores(turn).metrics
                for name, job in self._jobs.items()
                if job.releases_metrics
            }
        now = time.monotonic()
        entry.seconds, self._time, self._sent_bytes = now - self._time, now, sent_bytes or 0
        self._rounds.append(entry)
        if self._history:
            _append(self._history, entry)
        return entry

    def record(
        self,
        turn: TrainingTurn,
        *,
        simulated: bool = False,
        fine_tuned: Mapping[str, Scores] | None = None,
    ) -> Record:
        """Return the record of the whole run.

        `fine_tuned` holds what `Training.fine_tune` returned, by the site's name.
        """
        job, schema = self._first, self._first.workload.schema
        sites = [self._site(name, turn, fine_tuned or {}) for name in job.parameters.dealer_names]
        liars = job.parameters.liars
        statement = training_statement(job.plan, schema, job.rule.smallest, liars, turn.weights)
        return Record(
            plan=job.plan,
            protocol=self._protocol,
            simulated=simulated,
            label=schema.label.name if schema and schema.label else None,
            classes=list(schema.classes if schema else map(str, range(job.workload.classes or 0))),
            sites=sites,
            statement=statement.sentences(),
            left_out=job.left_out,
            liars=liars,
            exclusions=job.by_site(turn.state.exclusions),
            rounds=self._rounds,
            model_round=turn.state.model_round,
            scores=job.answer(turn),
            epsilon=self._epsilon(turn),
        )

    def _site(self, name: str, turn: TrainingTurn, fine_tuned: Mapping[str, Scores]) -> SiteRecord:
        """Return one site's part of the record, which is only a name if the site is elsewhere."""
        site = SiteRecord(name=name, fine_tuned=fine_tuned.get(name))
        if job := self._jobs.get(name):
            site.rows, site.class_counts = (
                job.workload.rows,
                job.workload.class_counts(job.rule.smallest),
            )
            if job.releases_metrics and not job.unscored:
                site.scores = job.own_scores(turn)
        return site

    def _epsilon(self, turn: TrainingTurn) -> float | None:
        return greatest_epsilon(job.epsilon(turn) for job in self._jobs.values())


def _read_history(path: Path) -> list[RoundRecord]:
    rounds = []
    with suppress(FileNotFoundError):
        for line in path.read_bytes().splitlines():
            with suppress(ValidationError):  # a line that a crash has cut short
                rounds.append(RoundRecord.model_validate_json(line))
    return rounds


def _append(path: Path, entry: RoundRecord) -> None:
    try:
        path.parent.mkdir(exist_ok=True)
        with path.open("ab") as file:
            file.write(b"\n" + entry.model_dump_json().encode())  # which ends any line cut short
    except OSError as error:
        raise LocalError(f"cannot write {path}: {error.strerror}") from None
