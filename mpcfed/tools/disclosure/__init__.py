"""Evidence for the disclosure rule: what a curious site can work out from all that it opens.

Each module whose name begins with `against_` lists its `ATTEMPTS` on one kind of job.
"""

import importlib
import pkgutil

from mpcfed.tools.disclosure.trial import Attempt


def all_attempts() -> list[Attempt]:
    names = [each.name for each in pkgutil.iter_modules(__path__)]
    modules = [
        importlib.import_module(f"{__name__}.{n}") for n in names if n.startswith("against_")
    ]
    return [attempt for module in modules for attempt in module.ATTEMPTS]
