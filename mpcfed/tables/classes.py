"""Tells from a binary label's two values which of them is the positive class."""

import re

_YES = {"1", "yes", "y", "true", "t", "ja", "sand", "positive", "pos", "positiv", "+"}
_EVENTS = {"case", "dead", "died", "deceased", "malignant", "abnormal", "present"}
_NO = {"0", "-1", "no", "n", "false", "nej", "falsk", "negative", "neg", "negativ", "-"}
_NO |= {"control", "absent", "none", "normal", "healthy"}
_NEGATION = r"(no|not|non|ikke|ingen)[- _]?"


def says_yes(value: str) -> bool:
    return value.lower() in _YES


def says_yes_or_no(value: str) -> bool:
    """Return whether the value is a plain answer, which names no diagnosis or the like."""
    return value.lower() in _YES | _NO | _EVENTS


def evident_positive(first: str, second: str) -> str | None:
    """Return the value that says yes, or whose partner says no, if just one of the two does."""
    evident = [
        value
        for value, other in [(first, second), (second, first)]
        if value.lower() in (_YES | _EVENTS) - {"1"}  # beside 2, a 1 can mean either
        or other.lower() in _NO
        or (
            value.lower() not in _NO
            and re.fullmatch(_NEGATION + re.escape(value), other, re.IGNORECASE)
        )
    ]
    return evident[0] if len(evident) == 1 else None
