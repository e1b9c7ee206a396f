"""Finds the column that says whose rows are whose, where the user has named none.

Without it, one visit of a person is trained on and the next held out, which flatters every score.
"""

from collections.abc import Sequence

from mpcfed.tables.limits import file_error
from mpcfed.tables.names import listed
from mpcfed.tables.profile import FEW_VALUES, Profile


def find_person(identifiers: Sequence[Profile]) -> tuple[str | None, list[str]]:
    """Return the person column among a table's identifiers, if there is one, and notes on it."""
    recurring = [
        profile
        for profile in identifiers
        if profile.distinct < profile.filled and not profile.suggested.no_subject
    ]
    named = [profile for profile in recurring if profile.suggested.subject]
    candidates = named or recurring
    if not candidates:
        return None, []
    first, names = candidates[0], listed(profile.name for profile in candidates)
    has_gaps = first.filled < len(first.table)
    if len(candidates) == 1 and not has_gaps and (named or _could_number_people(first)):
        return first.name, [
            f"Took the identifier {names} as the person, since its values recur: one person's rows"
            " are all trained on or all held out. If it stands for no person, use --ignore."
        ]
    if len(candidates) > 1:
        remedy = "Name the one that stands for the person with --person"
    elif has_gaps:
        remedy = "Fill its gaps and name it with --person"
    else:
        remedy = "Name it with --person"
    advice = (
        f"values recur in {names}, so a person may have several rows, and scores would be too good"
        f" if some were trained on and others held out. {remedy}, or use --ignore if no person has"
        " several rows"
    )
    if named:
        raise file_error(first.table.path, advice)
    return None, [f"{advice[0].upper()}{advice[1:]}."]


def _could_number_people(profile: Profile) -> bool:
    """Return whether the values are many serials, and not names or addresses that people share."""
    serials = profile.most_match(r"\S*\d\S*") and not profile.suggested.identifier_or_fact
    return serials and profile.distinct > FEW_VALUES
