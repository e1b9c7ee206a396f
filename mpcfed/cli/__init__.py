"""The command line. Commands import what they need when run, so that --help is instant."""

import signal
import sys
from typing import Annotated

import typer

from mpcfed.cli import audit, bench, demo, operate, prepare, results, simulate, stats, study
from mpcfed.cli.output import fail, start_logging
from mpcfed.cli.strict import StrictCommand
from mpcfed.errors import Error
from mpcfed.federation.resources import in_words, require_open_files, shortage

_FILES_FOR_LIBRARIES = 16  # with fewer, they fail in ways that look like damaged input

app = typer.Typer(
    help="Train one model across sites that open only the sum of their updates.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would print local variables
    rich_markup_mode=None,
)
for module in demo, simulate, prepare, operate, stats, results, study, audit, bench:
    for command in module.COMMANDS:
        app.command(cls=StrictCommand)(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mpcfed {version('mpcfed')}")
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Typer takes the options that precede a command from this signature."""


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as on Ctrl-C
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    start_logging()
    try:
        require_open_files(_FILES_FOR_LIBRARIES)
        app(prog_name="mpcfed")
    except Error as error:
        fail(str(error))
    except Exception as error:
        if cause := shortage(error):
            fail(cause)
        if isinstance(error, OSError):
            fail(f"{error.filename}: {in_words(error)}" if error.filename else in_words(error))
        raise
