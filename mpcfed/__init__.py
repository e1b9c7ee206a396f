"""Federated learning among peers that open only the sum of their updates."""

from mpcfed.errors import Error, InputError, LocalError, OutOfStepError, RangeError, RunError
lazy from mpcfed.arithmetic.field import Field
lazy from mpcfed.arithmetic.fixed_point import FixedPoint
lazy from mpcfed.jobs.library import Federation, connect
lazy from mpcfed.jobs.one_program import secure_compute
lazy from mpcfed.jobs.one_sum import secure_average, secure_sum
lazy from mpcfed.jobs.private_average import SitePrivacy
lazy from mpcfed.learning.local.custom import Context, Custom
lazy from mpcfed.sharing.additive import Additive
lazy from mpcfed.sharing.shamir import Shamir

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
