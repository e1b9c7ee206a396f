"""A first schema from one table. It lists rare values too, until `publishing` takes them out."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpcfed.errors import InputError
from mpcfed.tables.classes import says_yes
from mpcfed.tables.encoding import group_codes, measurements
from mpcfed.tables.identifiers import (
    holds_codes,
    is_a_misnamed_quantity,
    may_be_personal,
    why_it_identifies,
)
from mpcfed.tables.limits import file_error
from mpcfed.tables.names import code_key, listed, printable, quoted
from mpcfed.tables.persons import find_person
from mpcfed.tables.profile import FEW_VALUES, ColumnName, Profile
from mpcfed.tables.schema import Label, Schema
from mpcfed.tables.spellings import COMPACT_DATE
from mpcfed.tables.table import Table, raise_problems

MOST_CATEGORIES = 200  # a longer list is published only if someone writes it into the schema
FREE_TEXT_LENGTH = 60
MOST_CLASSES = 1000


class Draft(NamedTuple):
    """A drafted schema, with notes on what was left out or decided, and why."""

    schema: Schema
    notes: list[str]


class _LeftOutError(Exception):
    """Says why a column is left out of the draft."""


def draft_schema(
    table: Table,
    label: str | None,
    *,
    positive: str | None = None,
    ignore: Sequence[str] = (),
    person: str | None = None,
) -> Draft:
    """Decide the kind of each column, and leave out those that are not fit to be features."""
    label = table.column(label).name if label else None
    person = table.column(person).name if person else None
    if label and label == person:
        raise InputError(f"{quoted(label)} cannot be both the label and the person column")
    skipped = {label, person, *map(table.own_name, ignore)}
    features = [name for name in table.names if name not in skipped]
    usable = [name for name in [*features, label] if name and name not in table.faults]
    padded = table.with_leading_zeros(usable)
    plain = {name for name in usable if name not in padded and _is_plain_quantity(table, name)}
    table = table.as_written(name for name in usable if name not in plain)

    kinds: dict[str, list[str]] = {"numbers": [], "dates": [], "codes": []}
    drafted_label = None
    notes: list[str] = []
    if label:
        profile = Profile(table, label)
        kinds["codes"] = [label] if holds_codes(profile) else []
        drafted_label, notes = _draft_label(profile, positive, codes=bool(kinds["codes"]))

    profiles = {n: Profile(table, n) for n in usable if n not in plain and n != label}
    identifies = {name: why_it_identifies(each) for name, each in profiles.items() if each.filled}
    on_person: list[str] = []
    if not person:
        person, on_person = find_person([profiles[name] for name, why in identifies.items() if why])
    persons = group_codes(table, person) if person else None

    categories, problems = {}, []
    for name in features:
        if name == person:
            continue
        if name in plain:
            kinds["numbers"].append(name)
            continue
        try:
            if name in table.doubled:
                raise _LeftOutError("several columns have that name; rename them to use them")
            if reason := identifies.get(name):
                raise _LeftOutError(reason)
            profile = profiles.get(name) or Profile(table, name)  # a faulty column raises
            kind = _feature_kind(profile, persons)
        except _LeftOutError as left_out:
            notes.append(f"Left out {quoted(name)}: {left_out}.")
        except InputError as problem:
            problems.append(problem)
        else:
            kinds.get(kind, []).append(name)
            if kind in ("categories", "codes"):
                counts = profile.codes() if kind == "codes" else profile.categories()
                counts |= profile.na_as_category()
                categories[name] = tuple(sorted(counts, key=code_key))
            notes += _notes_on(profile, kind)
    raise_problems(problems)
    notes += on_person
    if table.unnamed_columns:
        notes.append(f"Left out {table.unnamed_columns} column(s) with no name in the header.")
    schema = {**kinds, "categories": categories, "label": drafted_label, "person": person}
    return Draft(Schema.model_validate(schema), notes)


def _notes_on(profile: Profile, kind: str) -> list[str]:
    took = f"Took {quoted(profile.name)} as"
    if kind == "codes":
        return [f"{took} codes: each spelling is a category of its own."]
    if kind == "numbers" and profile.column.holds_times:
        return [f"{took} a number of hours, in which 1:30 is 1.5."]
    is_mixed = profile.mostly(profile.numeric) and not profile.all(profile.numeric)
    if kind == "categories" and is_mixed:
        return [f"{took} categories: it mixes numbers and text."]
    if kind == "categories" and (na := profile.na_as_category()):
        option = shlex.quote(f"missing_in.{profile.name}=NA")
        return [
            f"Took {listed(na)} as a category of {quoted(profile.name)}. If it means that the"
            f" value is unknown, set --read {printable(option)}."
        ]
    return []


def _is_plain_quantity(table: Table, name: str) -> bool:
    """Return whether the column holds numbers with no sign of being codes or identifiers.

    This is a short cut, which spares such a column the making of a profile.
    """
    column = table.column(name)
    if not column.holds_numbers or ColumnName(name).more_than_a_number:
        return False
    numbers = table.own(column.cells).to_numpy()
    numbers = numbers[~np.isnan(numbers)]
    first = numbers[:1000]
    if not len(first) or np.isinf(numbers).any():
        return False
    # Only a name tells short codes from counts, and a running number does not recur.
    distinct = np.unique(first)
    procedures = len(distinct) <= FEW_VALUES and distinct[0] >= 10 and np.any(distinct % 1)
    short = numbers.min() < 100 and numbers.max() < 19_000_000  # else dates, with 0 for unknown
    return bool(short and not procedures and len(distinct) < len(first))


def _feature_kind(profile: Profile, persons: np.ndarray | None) -> str:
    """Return the part of the schema that the column belongs in, or raise `_LeftOutError`."""
    if not profile.filled:
        raise _LeftOutError("it is empty")
    if is_a_misnamed_quantity(profile):
        return "numbers"
    codes = holds_codes(profile)
    if not codes and profile.all_match(COMPACT_DATE) and profile.holds_dates():
        return "dates"
    if not codes and (numbers := profile.numbers()) is not None:
        coded = profile.suggested.code and profile.repeats and not np.any(numbers % 1)
        if not coded:
            return "numbers"
    elif not codes and profile.holds_dates():
        return "dates"
    if profile.mostly(profile.column.values.str.len_chars() > FREE_TEXT_LENGTH):
        raise _LeftOutError("it looks like free text")
    if not profile.repeats:
        raise _LeftOutError("few of its values recur, as with identifiers or free text")
    if not codes and may_be_personal(profile):
        raise _LeftOutError(
            "its values may identify people; if they are categories, list them in the schema"
        )
    if persons is not None and profile.distinct > max(FEW_VALUES, persons.max() // 2):
        raise _LeftOutError("it has nearly a value for each person")
    if profile.distinct > MOST_CATEGORIES:
        raise _LeftOutError(
            f"it has {profile.distinct:,} different values, and a draft lists at most "
            f"{MOST_CATEGORIES}; group them, or list them in the schema"
        )
    return "codes" if codes else "categories"


def _draft_label(profile: Profile, positive: str | None, *, codes: bool) -> tuple[Label, list[str]]:
    """Decide the label's kind, classes and positive class. Return it with notes on that."""
    name, path = profile.name, profile.table.path
    about = f"the label {quoted(name)}"
    numbers = None if codes else profile.numbers()
    if numbers is not None and profile.distinct > 2:
        measurements(profile.table, name, "decimal")  # a placeholder is not a class either
        few = profile.distinct <= FEW_VALUES and profile.repeats
        if positive is None and (np.any(numbers % 1) or not few):
            return Label(name=name, kind="regression"), [f"Took {about} as a quantity to predict."]
    if profile.distinct > MOST_CLASSES or not profile.repeats:
        raise file_error(path, f"{about} has too many different values to be classes")
    values = tuple(profile.codes() if codes else profile.categories())
    try:
        label = Label.of_classes(name, values, positive, codes=codes)
    except InputError as problem:
        raise file_error(path, str(problem)) from None
    if label.kind == "multiclass":
        return label, [f"Took {about} as {len(values)} classes."]
    if positive is None and not says_yes(label.classes[1]):
        return label, [f"Took {quoted(label.classes[1])} as the positive class of {about}."]
    return label, []
