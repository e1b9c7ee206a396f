"""What the commands of analysis have in common: their source, their options and their output."""

import atexit
import functools
import gc
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.output import print_json, print_list, print_table
from mpcfed.errors import InputError
lazy from mpcfed.analysis.asking import ask_cohorts, ask_federation, cohorts_of_table
lazy from mpcfed.analysis.presentation import Presentation
lazy from mpcfed.analysis.question import Findings, Question
lazy from mpcfed.federation.files import validate
lazy from mpcfed.federation.folder import Folder
lazy from mpcfed.federation.lock import is_served
lazy from mpcfed.jobs.statement import Statement
lazy from mpcfed.learning.plans.new_plan import with_bounds
lazy from mpcfed.report import answer_files
lazy from mpcfed.service import client
lazy from mpcfed.tables.division import Division
lazy from mpcfed.tables.names import printable

# A command's own part returns the class of its question, and the settings that it was given.
type Asked = tuple[type[Question], dict[str, Any]]
_TABLE_OPTIONS = "sites", "site_column", "ignore", "person", "schema", "read"


def _shared_options(
    source: Annotated[Path, Argument(metavar="FOLDER|TABLE", help="A site's folder, or a table.")],
    where: Annotated[
        str, Option(metavar="EXPR", help="Use only these rows, as in 'age >= 18 and sex == F'.")
    ] = "",
    derive: Annotated[
        list[str] | None, Option(metavar="NAME=EXPR", help="Add a column, as in 'decades=age/10'.")
    ] = None,
    smallest_cell: Annotated[
        int | None, Option(min=0, metavar="N", help="Hide figures that rest on fewer people.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the answer: .csv, .xlsx, .html or .json.")
    ] = None,
    sites: o.Sites = None,
    site_column: o.SiteColumn = None,
    ignore: o.Ignore = "",
    person: o.Person = None,
    schema: o.SchemaFile = None,
    read: o.Read = None,
    json: o.Json = False,
) -> None:
    """Declares the options that every analysis has. It is never called."""


def analysis_command(own: Callable[..., Asked]) -> Callable[..., None]:
    """Make a command of a function that takes an analysis's own options."""
    source, *shared = inspect.signature(_shared_options).parameters.values()
    parameters = [source, *inspect.signature(own).parameters.values(), *shared]

    @functools.wraps(own)
    def command(**arguments: Any) -> None:
        given = {each.name: arguments.pop(each.name) for each in (source, *shared)}
        _collect_garbage_seldom()
        _ask(*own(**arguments), given)

    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def _collect_garbage_seldom() -> None:
    """Libraries and circuits make very many lasting objects, and an analysis soon ends.

    Searching those for garbage, on the way and at the exit, would take a sixth of a short one.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _ask(kind: type[Question], settings: dict[str, Any], given: dict[str, Any]) -> None:
    settings = settings | {name: given[name] for name in ("where", "smallest_cell")}
    settings["derive"] = _derivations(given["derive"] or [])
    chosen = {name: value for name, value in settings.items() if value is not None}
    question = validate(kind, chosen, "the options")
    if out := given["out"]:
        answer_files.require_writable(out)
    show_answer(question, *_answer(question, given), out, json=given["json"])


def show_answer(
    question: Question,
    findings: Findings,
    statement: Statement,
    out: Path | None,
    *,
    json: bool,
    is_stated: bool = False,
) -> None:
    """Print and save an answer. `is_stated` says that its statement has just been printed."""
    # The answer is printed first, so that it is not lost if the disk has filled up meanwhile.
    if json:
        print_json(findings)
    else:
        if not is_stated:
            print_opened(statement)
        print_presentation(question.present(findings))
        sys.stdout.flush()
    if out:
        if out.suffix.lower() == answer_files.FINDINGS:
            answer_files.save_findings(findings, out)
        else:
            answer_files.save(question.present(findings), statement, out)
        print(f"Saved {out}", file=sys.stderr)


def _answer(question: Question, given: dict[str, Any]) -> tuple[Findings, Statement]:
    source = given["source"]
    if not source.is_dir():
        division = Division(given["sites"], column=given["site_column"])
        table, complete = o.source_from(source, given), None if question.is_exact else with_bounds
        return ask_cohorts(question, cohorts_of_table(table, division, complete))
    if any(given[name] for name in _TABLE_OPTIONS):
        raise InputError("a folder's own files say who takes part and how its table is read")
    if is_served(source):
        return client.ask(question.at_site(source), Folder.load(source))
    return ask_federation(question, Folder.load(source))


def _derivations(pairs: list[str]) -> dict[str, str]:
    derivations: dict[str, str] = {}
    for pair in pairs:
        name, sign, text = (part.strip() for part in pair.partition("="))
        if not sign or name in derivations:
            raise InputError("--derive takes a new NAME=EXPR, as in --derive 'decades=age/10'")
        derivations[name] = text
    return derivations


def print_presentation(presentation: Presentation) -> None:
    def safe(entries: Any) -> list[Any]:
        return [printable(entry) if isinstance(entry, str) else entry for entry in entries]

    print(*safe(presentation.summary), sep="\n")
    for table in presentation.tables:
        if table.is_printed:
            print(f"\n{printable(table.title)}")
            print_table(safe(table.heading), map(safe, table.rows))
            if table.note:
                print(printable(table.note))


def print_opened(statement: Statement) -> None:
    """List what the sites have learnt besides the answer.

    The list can be longer than the answer, so it goes first, and the answer stays on the screen.
    """
    sentences = ["The sites opened the figures of the answer below, and no hidden one."]
    sentences += dict.fromkeys(statement.besides.values())
    if statement.epsilon is not None:
        sentences.append(f"Each site has spent epsilon {statement.epsilon:g}.")
    print_list("What the job opened", sentences, faint=True)
    print()
