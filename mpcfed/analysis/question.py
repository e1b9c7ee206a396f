"""A question to the sites' tables: a small document of data, from which each site makes its job."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field

from mpcfed.analysis.presentation import Presentation
from mpcfed.errors import InputError
from mpcfed.federation.configuration import LARGEST_SMALLEST_CELL, as_terms
from mpcfed.federation.files import Settings
from mpcfed.jobs.job import Job, Turn
from mpcfed.jobs.statement import Statement
from mpcfed.jobs.step import Step
from mpcfed.privacy.disclosure import Rule
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.expressions import Condition, parse_derivation, parse_filter, sources_of
from mpcfed.tables.names import printable

Findings = dict[str, Any]  # an answer in JSON's types, where a hidden figure is None
MOST_DERIVED = 50
_DerivedName = Annotated[str, Field(pattern=r"^\w([\w .-]{0,62}\w)?$")]
_FILTER_VERDICT = "filter"
CRAFTED = (
    "It {}. Two such jobs can be made to differ in one person, which the rule cannot see, so"
    " approve it only if it makes sense beside the earlier ones."
)
GROUPED = CRAFTED.format("has groups")
# What every analysis takes on trust that fits a model to the complete rows, or compares times.
FITTED = (
    "A site that invents many rows can steer its figures until they show single people, and their"
    " digits can give the sizes of small cells. The rule cannot stop that, so approve it only if"
    " you trust the other sites with this question.",
    "It leaves out rows with a gap in one of its columns. If only a few people have such a gap,"
    " another answer less this one shows their other values, so first look at your table's gaps.",
)


class Question(Settings, ABC):
    """Each kind of analysis derives a class from this one, with its own settings.

    The methods that it fills in get a cohort whose columns are derived and whose rows are filtered.
    """

    kind: str
    where: str = ""
    derive: dict[_DerivedName, str] = Field(default={}, max_length=MOST_DERIVED)
    # On real sites it can only raise the federation's own figure.
    smallest_cell: int | None = Field(default=None, ge=0, le=LARGEST_SMALLEST_CELL)

    @property
    def is_exact(self) -> bool:
        """False if all that the job opens has noise, which the sites' ledgers pay for."""
        return True

    def at_site(self, folder: Path) -> Self:
        """Return the question with what it needs of a site's folder, such as a model's file."""
        return self

    @abstractmethod
    def analyse(self, cohort: Cohort, rule: Rule) -> Job[Any, Findings]:
        """Return one site's job. What raises here must not depend on the cohort's rows."""

    @abstractmethod
    def describe(self, cohort: Cohort, rule: Rule) -> Statement:
        """Return what the analysis itself opens. The cohort has no rows."""

    @abstractmethod
    def present(self, findings: Findings) -> Presentation:
        """Return the answer as people read it."""

    def analyse_kept(
        self, cohort: Cohort, kept: np.ndarray | None, rule: Rule
    ) -> Job[Any, Findings]:
        """Return one site's job, given all its rows and which of them any filter keeps.

        An analysis overrides this if it must also know whom the filter removes.
        """
        return self.analyse(cohort if kept is None else cohort.take(kept), rule)

    def of_all_sites(self, answers: Iterable[Findings]) -> Findings:
        """Return what a table in one process shows, given each site's answer."""
        return next(iter(answers))

    def job(self, whole: Cohort, rule: Rule) -> Job[Any, Findings]:
        """Return a site's job, given all its rows."""
        cohort = self._with_derived(whole)
        met = [cohort.meets(condition) for condition in parse_filter(self.where)]
        job = self.analyse_kept(cohort, np.all(met, axis=0) if met else None, rule)
        terms = as_terms("schema", whole.schema.model_dump(mode="json"))
        terms |= as_terms("job", self.model_dump(mode="json"))
        terms |= {"use": self.kind, "job.smallest_cell": str(rule.smallest)}
        job.setup = replace(job.setup, terms={**job.setup.terms, **terms})
        return Filtered(job, _tally_removed(met, cohort, rule), rule) if self._screens else job

    def statement(self, empty: Cohort, rule: Rule) -> Statement:
        """Return all that the job opens, or raise InputError if it does not fit the schema."""
        self.job(empty, rule)
        cohort, conditions = self._with_derived(empty), parse_filter(self.where)
        own = self.describe(cohort, rule)
        columns = [*own.columns, *(cohort.name(condition.column) for condition in conditions)]
        for text in self.derive.values():
            columns += map(empty.name, sources_of(parse_derivation(text)))
        rows = f"It uses the rows where {_in_words(conditions)}." if conditions else own.rows
        for name, text in self.derive.items():
            rows += f" It derives {name} as {printable(text)}."
        besides, cautions = dict(own.besides), list(own.cautions)
        if self._screens:
            besides[_FILTER_VERDICT] = (
                "The sites learn whether each condition removes either nobody or enough people,"
                " as one verdict for the whole filter."
            )
            cautions.append(CRAFTED.format("has a filter"))
        if self.derive and self.is_exact:
            cautions.append(CRAFTED.format("has a derived column"))
        read = [printable(name) for name in dict.fromkeys(columns) if name not in self.derive]
        return replace(own, columns=read, rows=rows, besides=besides, cautions=cautions)

    @property
    def _screens(self) -> bool:
        return self.is_exact and bool(self.where.strip())

    def _with_derived(self, cohort: Cohort) -> Cohort:
        return cohort.with_derived({n: parse_derivation(text) for n, text in self.derive.items()})


class Filtered(Job[Any, Findings]):
    """Runs a job only if its filter removes nobody or enough people.

    Otherwise its answer, subtracted from the answer without the filter, would show those removed.
    """

    def __init__(self, job: Job[Any, Findings], removed: np.ndarray, rule: Rule) -> None:
        self._job, self._removed, self._rule = job, removed, rule
        self.state_type, self.setup = job.state_type, job.setup

    def next_step(self, turn: Turn[Any]) -> Step | None:
        if turn.shared.step:
            return self._job.next_step(self._after_filter(turn))

        def go_on(passes: bool) -> Any:
            if not passes:
                raise InputError(
                    "a condition of the filter removes some people, but fewer than"
                    f" {self._rule.smallest} outside any one site. The answer would show them when"
                    " it is compared with the answer for all rows, so change or drop that condition"
                )
            return turn.state

        def verdict(removed: Any) -> Any:
            return self._rule.empty_or_enough(removed).all()

        return turn.compute(_FILTER_VERDICT, verdict, self._removed, go_on)

    def answer(self, turn: Turn[Any]) -> Findings:
        return self._job.answer(self._after_filter(turn))

    @staticmethod
    def _after_filter(turn: Turn[Any]) -> Turn[Any]:
        return replace(turn, shared=replace(turn.shared, step=turn.shared.step - 1))


def _tally_removed(met: Sequence[np.ndarray], cohort: Cohort, rule: Rule) -> np.ndarray:
    """Tally whom each condition removes: from all rows, and from those that the others leave."""
    failed = ~np.column_stack(met)
    alone = failed & (failed.sum(axis=1, keepdims=True) == 1)
    return rule.tally_rows(np.hstack([failed, alone]), cohort.persons)


def _in_words(conditions: Sequence[Condition]) -> str:
    return printable(" and ".join(f"{c.column} {c.comparison} {c.value}" for c in conditions))
