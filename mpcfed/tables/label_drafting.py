"""Drafts the label: its kind, its classes, and which of two is the positive one."""

import re

import numpy as np

from mpcfed.tables.encoding import measurements
from mpcfed.tables.limits import file_error
from mpcfed.tables.names import code_key, listed, quoted, value_key
from mpcfed.tables.profile import FEW_VALUES, Profile
from mpcfed.tables.schema import Label

MOST_CLASSES = 1000
_YES = {"yes", "y", "true", "t", "ja", "sand", "positive", "pos", "positiv", "+"}
_EVENTS = {"case", "dead", "died", "deceased", "malignant", "abnormal", "present"}
_NO = {"0", "-1", "no", "n", "false", "nej", "falsk", "negative", "neg", "negativ", "-"}
_NO |= {"control", "absent", "none"}
_NEGATION = r"(no|not|non|ikke|ingen)[- _]?"


def draft_label(profile: Profile, positive: str | None, *, codes: bool) -> tuple[Label, list[str]]:
    """The label, and notes on what was decided."""
    name, path = profile.name, profile.table.path
    about = f"the label {quoted(name)}"
    numbers = None if codes else profile.numbers()
    if numbers is not None and positive is None and profile.distinct > 2:
        measurements(profile.table, name, "decimal")  # a placeholder is not a class either
        few = profile.distinct <= FEW_VALUES and profile.repeats
        if np.any(numbers % 1) or not few:
            return Label(name=name, kind="regression"), [f"Took {about} as a quantity to predict."]
    if profile.distinct > MOST_CLASSES or not profile.repeats:
        raise file_error(path, f"{about} has too many different values to be classes")
    values = tuple(profile.codes() if codes else profile.categories())
    if len(values) < 2:
        raise file_error(path, f"{about} has fewer than two different values")
    if positive is None and len(values) > 2:
        note = f"Took {about} as {len(values)} classes."
        return Label(name=name, kind="multiclass", classes=values), [note]

    notes = []
    if positive is None:
        if (positive := _evident_positive(*values)) is None:
            raise file_error(
                path,
                f"{about} holds {listed(values)}, and nothing shows which is the positive class;"
                " name the one to detect with --positive",
            )
        if positive.lower() not in {"1", *_YES}:
            notes.append(f"Took {quoted(positive)} as the positive class of {about}.")
    key = code_key if codes else value_key
    others = tuple(value for value in values if key(value) != key(positive))
    if others == values:
        raise file_error(path, f"{about} is never {quoted(positive)}; it holds {listed(values)}")
    (positive,) = set(values) - set(others)
    if len(others) == 1:
        return Label(name=name, kind="binary", classes=(others[0], positive)), notes
    classes = (f"not {positive}", positive)
    return Label(name=name, kind="binary", classes=classes, negative=others), notes


def _evident_positive(first: str, second: str) -> str | None:
    """The value that says yes, or whose partner says no, if that holds for just one of the two."""
    evident = [
        value
        for value, other in [(first, second), (second, first)]
        if value.lower() in _YES | _EVENTS
        or other.lower() in _NO
        or re.fullmatch(_NEGATION + re.escape(value), other, re.IGNORECASE)
    ]
    return evident[0] if len(evident) == 1 else None
