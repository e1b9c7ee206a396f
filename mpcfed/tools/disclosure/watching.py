"""Runs jobs in this process, and keeps every value that a peer opens."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from mpcfed.analysis.question import Question
from mpcfed.errors import Error
from mpcfed.jobs.job import Job
from mpcfed.jobs.runner import Run, SumMethod
from mpcfed.jobs.statement import Statement
from mpcfed.jobs.step import NextState, Step
from mpcfed.jobs.values import LONE
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays
from mpcfed.tables.cohort import Cohort


class OpenedArray(NamedTuple):
    purpose: str  # of its step
    name: str  # its key in the sum or in the program's result, with / between nested keys
    values: np.ndarray


@dataclass(frozen=True)
class SiteView:
    """All that a site learns from a job, besides its own rows."""

    opened: list[OpenedArray]
    answer: Any  # None if the job was refused
    refusal: str | None = None

    def named(self, name: str) -> list[np.ndarray]:
        return [array.values for array in self.opened if array.name == name]

    def unexplained(self, statement: Statement) -> list[str]:
        """Return the opened arrays that the statement does not name and the answer does not hold.

        A zero stands for a hidden figure. Any other value must be a number of the answer.
        """
        printed = np.sort([0, *(float(v) for _, each in _leaves(self.answer) for v in each.flat)])

        def is_printed(values: np.ndarray) -> bool:
            slack = 1e-9 * np.abs(values := values.astype(np.float64))
            low, high = values - slack, values + slack
            return bool((printed.searchsorted(low) < printed.searchsorted(high, "right")).all())

        return [
            f"{purpose}: {name}"
            for purpose, name, values in self.opened
            if not {purpose, name} & statement.besides.keys()
            and (values.dtype == bool or not is_printed(values))
        ]


def watch(jobs: Sequence[Job[Any, Any]], weights: Sequence[float] | None = None) -> SiteView:
    """Run one job for each site by the real protocol, and return what the first site sees."""
    opened: list[OpenedArray] = []

    def recording(step: Step, _: Sequence[float]) -> Step:
        def apply(aggregate: Arrays, members: frozenset[int]) -> NextState:
            found = _leaves(aggregate.get(LONE, aggregate))
            opened.extend(OpenedArray(step.purpose, name, each.copy()) for name, each in found)
            return step.apply(aggregate, members)

        return replace(step, apply=apply)

    parameters = Parameters.choose([f"site-{number:04}" for number in range(len(jobs))])
    run = Run.in_process(parameters, weights, method=SumMethod(adapt=recording))
    try:
        return SiteView(opened, run.answer(*jobs))
    except Error as error:
        return SiteView(opened, None, str(error))


def watch_question(question: Question, cohorts: Sequence[Cohort], rule: Rule) -> SiteView:
    try:
        jobs = [question.job(cohort, rule) for cohort in cohorts]
    except Error as error:
        return SiteView([], None, str(error))
    return watch(jobs)


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Yield the numbers and arrays in nested mappings and lists, with their keys."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{name}/{key}" if name else str(key))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _leaves(item, name)
    elif value is not None and (array := np.asarray(value)).dtype.kind in "biuf":
        yield name, array
