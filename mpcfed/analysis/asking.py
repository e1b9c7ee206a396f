"""Puts a question to a federation: as one of its real sites, or to a table in this process."""

import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mpcfed.analysis.question import Findings, Question
from mpcfed.federation.configuration import SMALLEST_CELL, Agreement
from mpcfed.federation.folder import FEDERATION_FILE, Folder
from mpcfed.jobs.job import Job
from mpcfed.jobs.runner import Run, Runner
from mpcfed.jobs.statement import Statement
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.parameters import Parameters
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.division import Division, by_column
from mpcfed.tables.encoding import encode
from mpcfed.tables.publishing import with_levels
from mpcfed.tables.schema import Rows, Schema, agreed_schema
from mpcfed.tables.source import Source, read_rows_to_answer, read_site_rows
from mpcfed.tables.statistics import require_summable

log = logging.getLogger("mpcfed")


class Answered(NamedTuple):
    findings: Findings
    statement: Statement


def statement_for(question: Question, agreement: Agreement) -> Statement:
    """Return what the question would open in this federation. No table is read."""
    return question.statement(_no_rows(agreement), _rule(question, agreement))


def site_job(question: Question, folder: Folder) -> Job[Any, Findings]:
    """Read the site's table, and return its job. A holder without data has the job of no rows."""
    agreement = folder.agreement
    if not folder.has_data:
        return question.job(_no_rows(agreement), _rule(question, agreement))
    schema = agreed_schema(agreement).with_columns()
    changes = None
    if question.is_exact:
        rows, changes = read_rows_to_answer(folder, schema)
        changes.require_safe()
    else:
        rows = read_site_rows(folder.path, folder.settings, schema)
    cohort = replace(_no_rows(agreement), rows=rows, site=folder.index)
    job = question.job(cohort, _rule(question, agreement))
    if changes:
        job.setup = replace(job.setup, before_exact=changes.before_answer)
    return job


def ask_federation(question: Question, folder: Folder) -> Answered:
    """Answer as one of the sites, which all ask alike. A stored run stays as it is."""
    least = folder.agreement.smallest_cell
    if question.smallest_cell is not None and question.smallest_cell < least:
        log.warning("The smallest cell stays %d, as %s sets it.", least, FEDERATION_FILE)
    with Runner(folder, private=not question.is_exact) as runner:
        question = question.at_site(folder.path)
        statement = statement_for(question, folder.agreement)
        return Answered(runner.run(site_job(question, folder)), statement)


def cohorts_of_table(
    source: Source, division: Division, complete: Callable[[Schema, Rows], Schema] | None = None
) -> list[Cohort]:
    """Return each site's part of one table. `complete` may add to the schema from all rows."""
    table, labelled = source.read_all([division.column] if division.column else [])
    schema = labelled.with_columns()
    schema = schema if source.schema else with_levels(table, schema)
    rows = encode(table, schema)
    require_summable(rows, schema)
    schema = complete(schema, rows) if complete else schema
    parts = division.divide(table, rows, seed=0)
    # No folders are made here, so the sites keep the names that the table gives them.
    sites = list(by_column(table, division.column) if division.column else parts)
    colluders = Parameters.choose(sites).corrupt_dealers
    return [Cohort(schema, rows.take(p), sites, i, colluders) for i, p in enumerate(parts.values())]


def ask_cohorts(question: Question, cohorts: Sequence[Cohort]) -> Answered:
    """Answer by the same protocol in this process."""
    rule = Rule(SMALLEST_CELL if question.smallest_cell is None else question.smallest_cell)
    first = cohorts[0]
    statement = question.statement(Cohort.empty(first.schema, first.sites), rule)
    jobs = [question.job(cohort, rule) for cohort in cohorts]
    (last,) = deque(Run.in_process(Parameters.choose(first.sites)).turns(*jobs), maxlen=1)
    return Answered(question.of_all_sites(job.answer(last) for job in jobs), statement)


def _no_rows(agreement: Agreement) -> Cohort:
    schema = agreed_schema(agreement).with_columns()
    empty = Cohort.empty(schema, agreement.parameters.dealer_names)
    return replace(empty, colluders=agreement.parameters.corrupt_dealers)


def _rule(question: Question, agreement: Agreement) -> Rule:
    return Rule(max(agreement.smallest_cell, question.smallest_cell or 0))
