"""The `backup` and `restore` commands."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from mpcfed.cli import options as o
lazy from mpcfed.backup import back_up_folder, restore_folder


def backup(
    folder: o.FolderPath,
    file: Annotated[Path, Argument(help="A new zip file. It will hold the secret key.")],
) -> None:
    """Save a party's key, settings, ledger, records and models, but no share."""
    names = back_up_folder(folder, file)
    print(f"Saved {len(names):,} files in {file}. It holds the secret key, so keep it as safe.")
    print("The site's table is not in it.")


def restore(
    file: Annotated[Path, Argument(help="A file from `mpcfed backup`.")],
    folder: o.FolderPath,
    spent_since: Annotated[
        float | None,
        Option(min=0, metavar="EPSILON", help="The privacy spent after the backup was made."),
    ] = None,
) -> None:
    """Put back what a party's folder has lost. No file that it still has is replaced."""
    done = restore_folder(file, folder, spent_since)
    print(f"Put back {len(done.written):,} files from the backup of {done.manifest.made}.")
    for name in done.differing:
        print(f"Kept the folder's own {name}, which differs from the backup's.")
    print(f"Run `mpcfed check {folder}`, and compare its fingerprint with the other sites.")
