"""What training keeps between rounds: the state that all sites share, and each site's memory."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.numpy

from mpcfed.errors import LocalError
from mpcfed.federation.files import replace_file
from mpcfed.jobs.bound import BoundSearch
from mpcfed.jobs.state import JobState, as_part, part_of
from mpcfed.protocol.state import Arrays

NEVER = -1


@dataclass(frozen=True, repr=False, eq=False)
class BestModel(JobState):
    """The model with the least pooled loss so far, which early stopping keeps."""

    model: Arrays
    loss: float
    round: int
    failures: int  # how many scorings in a row have not beaten it


@dataclass(frozen=True, repr=False, eq=False)
class TrainingState(JobState):
    """What all sites know alike. The names of the fields are part of the stored format."""

    statistics: Arrays = field(default_factory=dict)  # verdicts and sums, for the preprocessing
    model: Arrays = field(default_factory=dict)  # empty until the first round has ended
    memory: Arrays = field(default_factory=dict)  # the strategy's shared memory
    rounds: int = 0  # the number of rounds of training so far
    missed: bool = False  # a site that was to train in the last round is not in its sum
    member_in: np.ndarray | None = None  # the last round whose sum held each site's update
    scored: bool = False  # the model's scoring has been made or given up
    cut_short: bool = False  # a site was away for a later stage of that scoring
    figures: Arrays = field(default_factory=dict)  # what that scoring has opened
    census: Arrays = field(default_factory=dict)  # what every scoring knows of the held-out rows
    best: BestModel | None = None
    kept_round: int | None = None  # the round whose model early stopping has gone back to
    # If there may be liars:
    search: BoundSearch | None = None  # for the first bound, while that is under way
    bound: float | None = None  # on the norm of each update in the next round
    excluded: np.ndarray | None = None  # which sites failed the last check
    exclusions: np.ndarray | None = None  # how many checks each site has failed

    @property
    def model_round(self) -> int:
        """Return the round that made the model: the last, unless early stopping went back."""
        return self.rounds if self.kept_round is None else self.kept_round

    @property
    def failures(self) -> int:
        return self.best.failures if self.best else 0

    @property
    def lacks_figures(self) -> bool:
        """Return whether an earlier version made the model's scoring, whose sums are not read."""
        return self.scored and not (self.figures or self.cut_short)

    def with_best_noted(self, loss: float | None) -> Self:
        """Return the state once its model's loss has been compared with the best so far."""
        if self.kept_round is not None:
            return self
        if loss is None:  # with nothing to compare, the latest model is the one to keep
            return replace(self, best=None)
        if self.best and loss >= self.best.loss:
            return replace(self, best=replace(self.best, failures=self.failures + 1))
        return replace(self, best=BestModel(self.model, loss, self.rounds, 0))

    def back_to_best(self) -> Self | None:
        """Return the state with the best model and no metrics, or None if it has that already."""
        if not (self.best and self.failures) or self.kept_round is not None:
            return None
        best = self.best
        return replace(
            self, model=best.model, figures={}, scored=False, cut_short=False, kept_round=best.round
        )


class OwnMemory:
    """What a strategy keeps at one site from round to round. It never leaves the site.

    A site cannot tell, when it deals, whether its update will be in the sum, and it may be away
    when that is settled. So it keeps both the old memory and the new, each under the round that
    made it, and the shared state says in which round the site was last a member.

    With no path, the memory lasts only as long as the process.
    """

    def __init__(self, path: Path | None = None) -> None:
        self._path = path
        self._kept: Arrays = {}

    def read(self, run: bytes, number: int) -> Arrays:
        """Return the memory that the round with this number made."""
        if number == NEVER:
            return {}
        if self._path and not self._kept:
            with suppress(OSError, safetensors.SafetensorError):
                self._kept = safetensors.numpy.load(self._path.read_bytes())
        if memory := part_of(self._kept, _key(run, number)):
            return memory
        raise LocalError(
            f"{self._path} is missing, damaged or out of date, and the strategy cannot go on"
            " without it: start a new run from the last model"
        )

    def write(self, run: bytes, memories: dict[int, Arrays]) -> None:
        """Store these memories by their rounds, and forget all others.

        They are durable on return, so call this before dealing.
        """
        kept: dict[str, np.ndarray] = {}
        for number, memory in memories.items():
            kept |= as_part(_key(run, number), memory)
        if self._path:
            replace_file(self._path, safetensors.numpy.save(kept))
        self._kept = kept


def _key(run: bytes, number: int) -> str:
    return f"{run.hex()} {number}"
