"""The `changes` command, with which an operator decides about a table that has changed a little."""

from typing import Annotated

from typer import Option

from mpcfed.cli import options as o
from mpcfed.errors import InputError
lazy from mpcfed.federation.folder import Folder
lazy from mpcfed.tables.source import read_changes


def changes(
    folder: o.FolderPath,
    leave_out: Annotated[
        bool, Option("--leave-out", help="Leave out a few more people, drawn at random.")
    ] = False,
    consent: Annotated[
        bool, Option("--consent", help="Answer on the table as it is, which can show the change.")
    ] = False,
) -> None:
    """See or settle whether too few people have changed since the site's last exact answer."""
    if leave_out and consent:
        raise InputError("give either --leave-out or --consent")
    _, table = read_changes(Folder.load(folder))
    if table.changed and leave_out:
        table.leave_out_more()
        table.remember()
    elif consent and (table.changed or table.left_out):
        table.used[:] = True
        table.remember()
    table.require_safe()
    print("This site can give exact answers on its table.")
    if count := table.left_out:
        print(f"It leaves out {count} of its people, until enough others have changed.")
