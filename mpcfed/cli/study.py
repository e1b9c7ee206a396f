"""The `study` command, which runs a grid of plans with their baselines."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mpcfed.cli import options as o
from mpcfed.cli.output import Event, print_json, print_table, progress_bar
from mpcfed.errors import InputError, RunError
lazy from mpcfed.study.planning import plan_study
lazy from mpcfed.study.results import Experiment, Method, Spread, Study, StudyCase, summary_lines
lazy from mpcfed.study.running import run_study
lazy from mpcfed.tables.names import printable

_SHOWN = "accuracy", "auc", "f1", "mae", "rmse", "own_accuracy", "epsilon", "cpu_s"


def study(
    file: Annotated[Path, Argument(help="A TOML file with a table, settings, grids and sweeps.")],
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="For the results; by default the file's name with -results."),
    ] = None,
    data: Annotated[
        Path | None,
        Option(metavar="DIR", envvar="MPCFED_DATA", help="Holds a table that is not beside FILE."),
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Runs at a time; by default one for each core.")
    ] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on the workers of this Dask scheduler.")
    ] = None,
    json: o.Json = False,
) -> None:
    """Compare plans with each other, with one central model and with each site alone.

    Run it again to go on after a stop, or after adding to the file: finished runs are kept.
    """
    if jobs and scheduler:
        raise InputError("--jobs is for this machine: on Dask, each worker takes one run at a time")
    planned, out = plan_study(file, data), out or Path(f"{file.stem}-results")
    with progress_bar() as show:
        on_run = print_json if json else partial(_show_run, show)
        done = run_study(planned, out, on_run, jobs=jobs, scheduler=scheduler)
    failed = [key for key, result in done.found.items() if result.error]
    if json:
        table, folder = done.index.table.model_dump(), str(out.absolute())
        totals = {"runs": len(done.found), "failed": len(failed), "out": folder, "table": table}
        print_json(totals | {"summary": list(summary_lines(done))})
    else:
        _print_study(done)
    if failed:
        first = next(key for key in planned.tasks if key in failed)
        raise RunError(
            f"{len(failed)} of {len(done.found)} runs failed; results.csv has the causes.\n"
            f"{planned.places[first]}: {done.found[first].error}"
        )


def _show_run(show: Callable[..., None], event: Event) -> None:
    line = f"[{event['run']}/{event['of']}] {event['case']}"
    if failed := "error" in event:  # it stays on the screen, above any bar
        print(f"{line}: failed: {printable(event['error'])}", file=sys.stderr, flush=True)
    show(event["run"], event["of"], line if failed else f"{line}: done", minor=failed)


def _print_study(study: Study) -> None:
    table = study.index.table
    print(printable(f"{study.index.title}: {table.name}, {table.rows:,} rows. {table.note}"))
    for experiment in study.index.experiments:
        print(f"\n{printable(experiment.name)}")
        _print_experiment(study, experiment)
    if any(result.epsilon for result in study.found.values()):
        print("\nThe metrics of private cases are exact, so a real run would not release them.")
    print(f"\nMeans and standard deviations over the repeats. All figures: {study.runs.folder}")


def _print_experiment(study: Study, experiment: Experiment) -> None:
    """Print a line for each case and method. A baseline that cases share is shown only once."""
    sharing: dict[tuple[Method, tuple[str, ...]], list[StudyCase]] = {}
    for case in experiment.cases:
        for method, keys in case.runs.items():
            sharing.setdefault((method, tuple(keys)), []).append(case)
    lines = []
    for (method, _), cases in sharing.items():
        values = [{str(case.settings.get(n, "-")) for case in cases} for n in experiment.varied]
        labels = [printable(min(each)) if len(each) == 1 else "" for each in values]
        lines.append(([method, *labels], study.summary(cases[0], method)))
    shown = [name for name in _SHOWN if any(name in summary for _, summary in lines)]
    print_table(
        ["method", *experiment.varied, *("spent" if n == "epsilon" else n for n in shown)],
        ([*labels, *(_text(summary.get(name)) for name in shown)] for labels, summary in lines),
    )


def _text(spread: Spread | None) -> str:
    if spread is None:
        return "-"
    mean, deviation = spread
    digits = 3 if abs(mean) < 1 else 2
    return f"{mean:.{digits}f}" + (f" ± {deviation:.{digits}f}" if deviation else "")
