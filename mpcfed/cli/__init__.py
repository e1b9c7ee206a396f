"""The command line. Commands import their work lazily, so that --help is instant."""

import atexit
import gc
import signal
import sys
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Annotated, Any
lazy from importlib.metadata import version

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from mpcfed.cli import (
    audit,
    backup,
    bench,
    changes,
    demo,
    evaluate,
    operate,
    prepare,
    regression,
    results,
    schemas,
    serve,
    simulate,
    stats,
    study,
    survival,
)
from mpcfed.cli.output import fail, start_logging
from mpcfed.errors import Error
from mpcfed.federation.resources import in_words, require_open_files, shortage

_FILES_FOR_LIBRARIES = 16  # with fewer, they fail in ways that look like damaged input


class StrictCommand(TyperCommand):
    """A command that refuses a repeated option, where typer would silently keep the last value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(given).items():
            takes_one = isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
            if times > 1 and takes_one:
                message = f"{option.opts[0]} is given {times} times, but takes only one value."
                is_list = "," in (option.metavar or "")
                ctx.fail(message + " Put commas between its items." * is_list)
        return super().parse_args(ctx, args)


_COMMANDS: dict[str, list[Callable[..., None]]] = {
    "To begin": [demo.demo],
    "For analysts, on a site's folder or on one table": [
        *(stats.stats, regression.regress, regression.compare, survival.survival),
        evaluate.evaluate,
    ],
    "For those who use a saved model or run": [
        *(operate.predict, results.explain, evaluate.coefficients, results.report),
    ],
    "For site operators, to set up": [
        *(prepare.keygen, schemas.describe, schemas.merge, prepare.init, prepare.check),
    ],
    "For site operators, to keep a federation up": [
        *(serve.serve, operate.status, serve.jobs, serve.propose, serve.train, serve.approve),
        *(serve.decline, serve.cancel, changes.changes, serve.rekey, backup.backup, backup.restore),
    ],
    "For site operators, to train once without serving": [
        *(operate.peer, operate.coordinator, operate.withdraw),
    ],
    "For researchers": [simulate.simulate, study.study, bench.bench, bench.estimate],
    "For security engineers": [audit.audit],
}


class CommandsByUser(TyperGroup):
    """Lists the commands under those who use them, which typer does only in its coloured boxes."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, functions in _COMMANDS.items():
            names = [function.__name__ for function in functions]
            with formatter.section(heading):
                formatter.write_dl(
                    [(n.ljust(width), self.commands[n].get_short_help_str(200)) for n in names]
                )


app = typer.Typer(
    cls=CommandsByUser,
    help="Answer questions and train models across sites that may not pool their data.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,  # they would print local variables
    rich_markup_mode=None,
)
for command in chain.from_iterable(_COMMANDS.values()):
    app.command(cls=StrictCommand)(command)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"mpcfed {version('mpcfed')}")
        raise typer.Exit


@app.callback()
def _common(
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Typer takes the options that precede a command from this signature."""


def _end_quickly() -> None:
    """Keep Python from searching all of torch for garbage as it ends, which takes a second."""
    if "triton" not in sys.modules:  # which would report all that is left as a leak
        gc.freeze()


def main() -> None:
    """Run the command line, and turn every foreseen error into a message and exit status 1."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # stop as on Ctrl-C
    atexit.register(_end_quickly)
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
