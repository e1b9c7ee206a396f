"""Commands for a federation that stays up: serving a folder, and proposing and deciding on jobs."""

import textwrap
import time
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.asking import show_answer
from mpcfed.cli.operate import RetryStatus, exit_if_passing
from mpcfed.cli.output import print_json, print_summary, print_table, start_logging
from mpcfed.errors import InputError
lazy from mpcfed.federation.folder import Folder, require_folder
lazy from mpcfed.jobs.statement import Statement
lazy from mpcfed.report import answer_files, officer
lazy from mpcfed.service import amendments, client, kinds, roles
lazy from mpcfed.service.accounts import account_of, state_of
lazy from mpcfed.service.book import Book, Instruction
lazy from mpcfed.service.differences import DIFFERENCE
lazy from mpcfed.service.documents import short_id
lazy from mpcfed.service.overview import read_overview
lazy from mpcfed.service.records import JobOutcome, JobRecord
lazy from mpcfed.tables.names import printable

JobName = Annotated[str, Argument(metavar="JOB", help="The first digits of the job's id.")]
Note = Annotated[str, Option(metavar="TEXT", help="Tell the other operators what it is for.")]


def serve(folder: o.FolderPath, retry_status: RetryStatus = 1) -> None:
    """Keep a site or the coordinator up, and run the jobs that are approved."""
    start_logging(timed=True)
    with exit_if_passing(retry_status):
        roles.serve_folder(folder)
    print("This site has left the federation. Its models, results and records stay in its folder.")


def propose(
    folder: o.FolderPath,
    job: Annotated[Path | None, Argument(metavar="[JOB.toml]", help="The job.")] = None,
    join: Annotated[Path | None, Option(metavar="CARD", help="That this site joins.")] = None,
    leave: Annotated[str | None, Option(metavar="SITE", help="That this site leaves.")] = None,
    key: Annotated[Path | None, Option(metavar="CARD", help="That a party gets this key.")] = None,
    schema: Annotated[Path | None, Option(metavar="FILE", help="That this is the schema.")] = None,
    note: Note = "",
    wait: Annotated[bool, Option("--wait", help="Wait for the result, and print it.")] = False,
    json: o.Json = False,
) -> None:
    """Propose a job, or a change of the federation, to the other sites."""
    own = Folder.load(folder)
    options = ("join", "card", join), ("leave", "site", leave), ("key", "card", key)
    changes = [
        {"kind": kind, name: str(value)}
        for kind, name, value in (*options, ("schema", "schema", schema))
        if value
    ]
    if len(changes) + bool(job) != 1:
        raise InputError("give a job's file, or one of --join, --leave, --key and --schema")
    draft = client.read_job_file(job, own) if job else client.draft_job(changes[0], own, Path())
    proposed = client.propose(own, draft.with_note(note))
    if wait:
        _print_result(folder, proposed, json=json)
    elif json:
        print_json({"job": proposed})
    else:
        name = short_id(proposed)
        print(f"Proposed job {name}. `mpcfed jobs {folder} {name}` follows it.")


@o.with_plan_options
def train(
    folder: o.FolderPath,
    label: o.Label = None,
    positive: o.Positive = None,
    columns: Annotated[str, Option(metavar="COL,COL", help="Learn from these alone.")] = "",
    start_from: Annotated[
        Path | None, Option(metavar="MODEL", help="Go on from this model, with its settings.")
    ] = None,
    name: Annotated[str | None, Option(help="What the model's file is to be called.")] = None,
    note: Note = "",
    json: o.Json = False,
    *,
    given: o.GivenPlan,
) -> None:
    """Propose a model on a served folder, and wait until the sites have trained it."""
    own = Folder.load(folder)
    settings = {"kind": kinds.TRAINING, "label": label, "positive": positive, "name": name}
    more: dict[str, Any] = {"columns": o.listed(columns), "plan": given.plan, "rows": given.rows}
    more |= {"note": note, "start_from": start_from and str(start_from)}
    chosen = {key: value for key, value in (settings | more).items() if value}
    _print_result(folder, client.propose(own, client.draft_job(chosen, own, Path())), json=json)


def jobs(
    folder: o.FolderPath,
    job: Annotated[str | None, Argument(metavar="[JOB]", help="Show this one in full.")] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the data-protection officer's page, or with JOB save that job's answer.",
        ),
    ] = None,
    json: o.Json = False,
) -> None:
    """List the jobs, oldest first, or say what one would open and what came of it."""
    require_folder(folder)
    if job:
        _show_job(folder, Book(folder).find(job), out, json=json)
        return
    records = sorted(Book(folder).records(), key=lambda record: record.received)
    overview = read_overview(folder)
    if out:
        officer.write_page(folder, records, out)
        print_json({"page": str(out.absolute())}) if json else print(f"Saved {out}")
    elif json:
        for each in records:
            print_json({"job": each.id, "kind": each.kind, "state": state_of(each, overview)})
    elif records:
        lines = [
            (each.short_id, each.kind, each.proposer, _day(each), state_of(each, overview))
            for each in records
        ]
        print_table(["job", "kind", "from", "received", "state"], lines)
    else:
        print("No job has been proposed yet.")


def approve(folder: o.FolderPath, job: JobName) -> None:
    """Let a job run at this site, or try again one that is held."""
    record, overview = _find(folder, job), read_overview(folder)
    seen = overview and overview.jobs.get(record.id)
    _print_account(record, folder)
    _instruct(folder, "approve", record, consents=bool(seen and DIFFERENCE in seen.cautions))


def decline(
    folder: o.FolderPath,
    job: JobName,
    let_others_go_on: Annotated[
        bool,
        Option(
            "--let-others-go-on",
            help="Accept an exact answer without this site, which can show this site's totals.",
        ),
    ] = False,
) -> None:
    """Keep this site out of a job."""
    _instruct(folder, "decline", _find(folder, job), consents=let_others_go_on)


def cancel(folder: o.FolderPath, job: JobName) -> None:
    """Call off a job that this site has proposed, even if it is running."""
    _instruct(folder, "cancel", _find(folder, job))


def rekey(folder: o.FolderPath) -> None:
    """Replace a party's lost or leaked key, and write the card that the others are to approve."""
    require_folder(folder)
    path, card = amendments.renew_key(folder)
    print(f"Send {path} to another site, which runs `mpcfed propose FOLDER --key {path.name}`.")
    print(f"The others will ask you for the key by telephone: {amendments.spoken_key(card.key)}")


def _find(folder: Path, job: str) -> JobRecord:
    require_folder(folder)
    return Book(folder).find(job)


def _instruct(folder: Path, verb: Any, record: JobRecord, *, consents: bool = False) -> None:
    record.require_open()
    user = client.current_user()
    if client.instruct(folder, Instruction(verb=verb, job=record.id, user=user, consents=consents)):
        done = {"approve": "Approved", "decline": "Declined", "cancel": "Cancelled"}[verb]
        print(f"{done} job {record.short_id}.")


def _show_job(folder: Path, record: JobRecord, out: Path | None, *, json: bool) -> None:
    has_result = record.outcome is JobOutcome.DONE and not record.summary.is_change
    if out and not (has_result and record.kind in kinds.QUESTIONS):
        raise InputError(f"job {record.short_id} has no answer to save")
    if out:
        answer_files.require_writable(out)
    if json and not out:
        result = Book(folder).result(record.id) or {}
        state = state_of(record, read_overview(folder))
        line = {"job": record.id, "state": state, "result": result.get("findings")}
        print_json(line | record.model_dump(mode="json", exclude={"id", "format"}))
        return
    if not json:
        _print_account(record, folder)
    if has_result:
        _print_result(folder, record.id, out, json=json, is_stated=True)


def _print_account(record: JobRecord, folder: Path) -> None:
    for paragraph in account_of(record, read_overview(folder)):
        print(textwrap.fill(printable(paragraph), 100, subsequent_indent="  "))
    print()


def _print_result(
    folder: Path, job: str, out: Path | None = None, *, json: bool, is_stated: bool = False
) -> None:
    result, (document, _) = client.await_result(folder, job), Book(folder).document(job)
    if document.kind in kinds.QUESTIONS:
        question = kinds.understand(document.kind, document.settings)
        statement = Statement(**result["statement"])
        show_answer(question, result["findings"], statement, out, json=json, is_stated=is_stated)
    elif json:
        print_json(result.get("findings", {"job": job, "state": "done"}))
    elif document.kind == kinds.TRAINING and result["findings"]:
        print_summary(result["findings"])
    else:
        print(f"Job {short_id(job)} is done.")


def _day(record: JobRecord) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(record.received))
