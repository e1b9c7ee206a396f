"""Federated learning among peers that open only the sum of their updates."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mpcfed.errors import Error, InputError, LocalError, OutOfStepError, RangeError, RunError

if TYPE_CHECKING:
    from mpcfed.arithmetic.field import Field
    from mpcfed.arithmetic.fixed_point import FixedPoint
    from mpcfed.jobs.library import Federation, connect
    from mpcfed.jobs.one_program import secure_compute
    from mpcfed.jobs.one_sum import secure_average, secure_sum
    from mpcfed.jobs.private_average import SitePrivacy
    from mpcfed.learning.local.custom import Context, Custom
    from mpcfed.sharing.additive import Additive
    from mpcfed.sharing.shamir import Shamir

# Imported on first use, so that the command line starts at once.
_MODULES = {
    "Additive": "sharing.additive",
    "Context": "learning.local.custom",
    "Custom": "learning.local.custom",
    "Federation": "jobs.library",
    "Field": "arithmetic.field",
    "FixedPoint": "arithmetic.fixed_point",
    "Shamir": "sharing.shamir",
    "SitePrivacy": "jobs.private_average",
    "connect": "jobs.library",
    "secure_average": "jobs.one_sum",
    "secure_compute": "jobs.one_program",
    "secure_sum": "jobs.one_sum",
}

__all__ = [
    "Additive",
    "Context",
    "Custom",
    "Error",
    "Federation",
    "Field",
    "FixedPoint",
    "InputError",
    "LocalError",
    "OutOfStepError",
    "RangeError",
    "RunError",
    "Shamir",
    "SitePrivacy",
    "connect",
    "secure_average",
    "secure_compute",
    "secure_sum",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'mpcfed' has no attribute {name!r}")
    return getattr(import_module(f"mpcfed.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
