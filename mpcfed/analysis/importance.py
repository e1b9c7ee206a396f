"""Pools the mean size of each column's effect on a model, under the disclosure rule."""

from dataclasses import dataclass, field, replace

import numpy as np

from mpcfed.analysis.procedures import Release
from mpcfed.analysis.screening import NUMBERS_A_STAGE
from mpcfed.jobs.job import Job, Turn
from mpcfed.jobs.state import JobState
from mpcfed.jobs.statement import Statement
from mpcfed.jobs.step import Step
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.state import Arrays

_VERDICTS, _SUMS = "screening of effects", "importance"


@dataclass(frozen=True, repr=False, eq=False)
class ImportanceState(JobState):
    passed: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))  # the columns so far
    sums: Arrays = field(default_factory=dict)


@dataclass(repr=False)
class PooledImportance(Job[ImportanceState, tuple[int, list[float | None]]]):
    """The answer is the number of rows, and each column's mean size or None if it is hidden."""

    sizes: np.ndarray  # by row and column, for all the site's rows or a sample of them
    persons: np.ndarray | None
    rows: int  # all the site's rows
    weight: float  # how many rows each one in the sample stands for
    rule: Rule
    state_type = ImportanceState

    def next_step(self, turn: Turn[ImportanceState]) -> Step | None:
        state, rule = turn.state, self.rule
        if (block := self.sizes[:, len(state.passed) :][:, :NUMBERS_A_STAGE]).shape[1]:
            return Release(
                _VERDICTS,
                {"spread": rule.tally_spread(block, self.persons)},
                lambda totals: {"passed": rule.no_dominant_person(totals["spread"])},
            ).step(turn, lambda new: replace(state, passed=np.append(state.passed, new["passed"])))
        if state.sums or not state.passed.any():
            return None
        sizes = self.sizes.sum(axis=0) * self.weight * state.passed
        own = {"rows": np.array(self.rows), "sizes": sizes}
        return turn.exact_sum(_SUMS, own, lambda sums: replace(state, sums=sums))

    def answer(self, turn: Turn[ImportanceState]) -> tuple[int, list[float | None]]:
        passed, sums = turn.state.passed, turn.state.sums
        rows = int(sums.get("rows", 0))
        means = sums["sizes"] / rows if rows else np.zeros(len(passed))
        return rows, [
            float(mean) if shown else None for mean, shown in zip(means, passed, strict=True)
        ]


def importance_statement(smallest_cell: int) -> Statement:
    return Statement(
        "The sites find out which columns their model relies on.",
        [],
        ["Every site gets the number of rows, and the mean size of each column's effect."],
        {
            _VERDICTS: f"The sites learn in which columns the effects vary among {smallest_cell}"
            " people outside any one site, with no one far beyond the rest. The others are hidden.",
            "sizes": "Each mean opens as its total over the rows.",
        },
    )
