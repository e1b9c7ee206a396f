"""Finds a function of the user's own by its name. No such name ever comes over the network."""

import importlib
import sys
from pathlib import Path
from typing import Any

from mpcfed.errors import InputError


def import_factory(factory: str, folder: Path) -> Any:
    """Import a factory that is named as `module:function` or as `path/to/file.py:function`.

    The module may be installed, or lie in the given folder.
    """
    module, _, function = factory.rpartition(":")
    if not module or not function:
        raise InputError(f"{factory!r} is not a factory: write module:function")
    if module.endswith(".py"):
        folder, module = (folder / module).parent, Path(module).stem
    sys.path.insert(0, str(folder.resolve()))
    try:
        make = getattr(importlib.import_module(module), function, None)
    except ModuleNotFoundError as error:
        raise InputError(f"cannot import {factory} from {folder.resolve()}: {error}") from None
    if not callable(make):
        raise InputError(f"the module {module} has no function {function}")
    return make
