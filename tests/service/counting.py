"""The cheapest of questions, so that tests of the node spend their time on the node."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from mpcfed.analysis.presentation import Presentation, ResultTable
from mpcfed.analysis.question import Question
from mpcfed.jobs.job import Job
from mpcfed.jobs.state import JobState
from mpcfed.jobs.statement import Statement


@dataclass(frozen=True)
class Counted(JobState):
    rows: int | None = None


class Counting(Job):
    state_type = Counted

    def __init__(self, rows):
        self._own = {"rows": np.array(rows)}

    def next_step(self, turn):
        if turn.state.rows is None:
            return turn.exact_sum("count", self._own, lambda total: Counted(int(total["rows"])))
        return None

    def answer(self, turn):
        return {"rows": turn.state.rows}


class CountQuestion(Question):
    kind: Literal["count"] = "count"

    def analyse(self, cohort, rule):
        return Counting(len(cohort))

    def describe(self, cohort, rule):
        return Statement("It counts rows.", ["age"], ["It opens their number."])

    def present(self, findings):
        return Presentation("Rows", [], [ResultTable("Rows", ["all"], [[findings["rows"]]])], "")
