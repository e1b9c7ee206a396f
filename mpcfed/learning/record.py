"""The record of a run, which is saved as JSON beside its model. It needs no torch."""

from collections.abc import Iterable, Sequence
from operator import not_
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, ValidationError

from mpcfed.analysis.scores import Metrics, Scores
from mpcfed.errors import InputError
from mpcfed.federation.files import replace_file
from mpcfed.learning.plans.plan import Plan

MAX_RECORD_BYTES = 1 << 30


class SiteRecord(BaseModel):
    """What a record says of one site. A real peer knows only the name of another site."""

    name: str
    rows: int | None = None  # the number of training rows
    class_counts: list[int] | None = None  # how many of those rows each class has
    scores: Scores | None = None  # the final model's, on this site's held-out rows
    fine_tuned: Scores | None = None  # the fine-tuned model's, on the same rows
    alone: Scores | None = None  # those of a baseline that knows only this site's rows


class RoundRecord(BaseModel):
    """The shared model after a round of training."""

    round: int
    metrics: Metrics | None = None  # pooled; None if it was not scored, or a site was away
    site_metrics: dict[str, Metrics] = {}
    epsilon: float | None = None  # spent by the run so far
    seconds: float = 0  # the time since the round before, scoring included
    sent_bytes: int | None = None  # what a site sent in that time, as a mean over sites
    # If there may be liars: the bound of the next round, and the sites that failed this one's.
    bound: float | None = Field(default=None, exclude_if=not_)
    excluded: list[str] = Field(default=[], exclude_if=not_)


class Record(BaseModel):
    """The plan, the rounds and the final scores of one run, from which its report is made."""

    format: Literal[1] = 1
    plan: Plan
    protocol: str
    simulated: bool = False  # a real private run would release none of its metrics
    label: str | None = None
    classes: list[str] = []
    sites: list[SiteRecord]
    statement: list[str] = []  # what a real run of the plan opens
    left_out: list[str] = []  # the columns that fail the disclosure rule, or are constant
    liars: int = Field(default=0, exclude_if=not_)
    attack: str | None = Field(default=None, exclude_if=not_)  # in words, if one was simulated
    # In how many rounds each site's update failed its check, and was left out.
    exclusions: dict[str, int] = Field(default={}, exclude_if=not_)
    rounds: list[RoundRecord]  # a peer lacks those that it was away for
    model_round: int  # the round whose model was kept: the last, or the best if it stopped early
    scores: Scores | None = None  # that model's, on all sites' held-out rows
    epsilon: float | None = None
    # The baselines, on the same pooled held-out rows:
    central: Scores | None = None  # trained on all sites' rows in one place
    alone: dict[str, Scores] = {}  # trained on one site's rows

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            if path.stat().st_size > MAX_RECORD_BYTES:
                raise InputError(f"{path} is larger than {MAX_RECORD_BYTES >> 30} GiB")
            return cls.model_validate_json(path.read_bytes())
        except OSError as error:
            raise InputError(f"cannot read the record {path}: {error.strerror}") from None
        except ValidationError:
            raise InputError(f"{path} is not a record from this or an earlier mpcfed") from None

    def save(self, path: Path) -> None:
        replace_file(path, self.model_dump_json().encode())


def record_path(model: Path) -> Path:
    """Return where the record of this model is kept."""
    return model.with_suffix(".json")


def merge(records: Sequence[Record]) -> Record:
    """Merge the records of all a simulation's sites, which are in the sites' order, into one."""
    views: dict[int, list[RoundRecord]] = {}
    for record in records:
        for entry in record.rounds:
            views.setdefault(entry.round, []).append(entry)
    merged = {
        "sites": [record.sites[index] for index, record in enumerate(records)],
        "rounds": [_merge_round(views[number]) for number in sorted(views)],
        "epsilon": greatest_epsilon(record.epsilon for record in records),
    }
    return records[0].model_copy(update=merged)


def _merge_round(views: list[RoundRecord]) -> RoundRecord:
    return RoundRecord(
        round=views[0].round,
        bound=views[0].bound,
        excluded=views[0].excluded,
        metrics=next((view.metrics for view in views if view.metrics), None),
        site_metrics={name: own for view in views for name, own in view.site_metrics.items()},
        epsilon=greatest_epsilon(view.epsilon for view in views),
        seconds=sum(view.seconds for view in views) / len(views),
        sent_bytes=sum(view.sent_bytes or 0 for view in views) // len(views),
    )


def greatest_epsilon(epsilons: Iterable[float | None]) -> float | None:
    return max((epsilon for epsilon in epsilons if epsilon is not None), default=None)
