"""Tells columns of codes and of identifiers from measurements, by their values and their names.

A code, such as a diagnosis or a postcode, is a category that only looks like a number. An
identifier stands for one person or one row, so a draft leaves it out.
"""

import numpy as np

from mpcfed.tables.profile import FEW_STRAYS, FEW_VALUES, Profile
from mpcfed.tables.spellings import COMPACT_DATE, SHORT_YEAR

_DIGITS = r"\d+(\.\d+)?"
_WHOLE = r"\d+(\.0)?"
_LETTERED = r"[A-Za-z]+\d[\w.]*|\d+[A-Z]\d*"
_ICD_9 = r"\d{3}(\.\d\d?)?"
_SHORT = r"(0|[1-9]\d?)(\.0)?"
_UNIX_TIME = r"1\d{9}(\d{3})?(\.0)?"


_SHAPES = "|".join(
    [
        r"(?i:.*[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\}?)",  # UUID
        r"[^@\s]+@[^@\s]+\.\w+",
        r"\d{6}(\d\d)?[- ]\d{4}|\d{3}-\d\d-\d{4}",  # national numbers
        r"\+\d\d? ?\d{8,10}|\+\d\d?([- ]\(?\d{2,4}\)?){2,5}",  # phone numbers
        r"\(?\d{3}\)?[- ]\d{3}[- ]\d{4}|\d\d( \d\d){3}",
    ]
)
_DIGEST = r"[A-Za-z0-9+/=]{12,}"  # a hash or a bank account, if it mixes letters and digits
_SERIAL = r"[^\W\d]+[-_ /#]?\d[\d-]*"
_OPAQUE = r"[\w.#/-]{7,}"
# ICD-10, ATC, LOINC and NDC codes, and months or quarters.
_NOT_OPAQUE = r"[A-Z]{1,2}\d\d\.?\w{0,4}|\d+-\d|\d{4,5}-\d{3,4}-\d\d?|\d{4}-?[A-Z]?\d\d?"
_FULL_NAME = r"\p{Lu}[\p{L}'-]+,?( \p{Lu}[\p{L}'.-]*){1,3}"
_FEW_ROWS = 10  # one person seldom has more rows than this
_FEW_ANSWERS = 5
_LONGEST_SCALE = 10
_YEARS_END = 2200


def holds_codes(profile: Profile) -> bool:
    """Return whether values that look like numbers are codes, to be compared as written."""
    suggested, digits = profile.suggested, profile.matches(_DIGITS)
    if not profile.count_cells(digits) or profile.column.holds_times:
        return False
    if suggested.code_system and not profile.all(profile.numeric):
        return True
    lettered = profile.matches(_LETTERED)
    if not profile.all(digits | lettered):
        return False
    if profile.count_cells(lettered & ~profile.numeric) > FEW_STRAYS:
        return True
    if suggested.quantity:
        return False
    whole = profile.all(profile.matches(_WHOLE) | lettered)
    return _named_as_codes(profile, whole) or _shaped_as_codes(profile, whole)


def _named_as_codes(profile: Profile, whole: bool) -> bool:
    """Return whether the name suggests codes, and the values fit that."""
    suggested = profile.suggested
    # Short numbers are ordinary categories, in which `1.0` is `1`.
    if profile.all_match(_SHORT if suggested.code_system else r"\d\d?(\.0)?"):
        return False
    if whole:
        return suggested.code or (suggested.place and profile.repeats)
    dotted = profile.all_match(rf"\d{{1,5}}(\.\d\d?)?|{_LETTERED}")
    return dotted and (suggested.diagnosis or (suggested.code and profile.repeats))


def _shaped_as_codes(profile: Profile, whole: bool) -> bool:
    """Return whether the values alone show codes, by leading zeros, ICD-9's form or length."""
    if profile.all_match(COMPACT_DATE):
        return False
    has_leading_zeros = profile.count_cells(profile.matches(r"0\d.*"))
    if has_leading_zeros and not profile.count_cells(profile.matches(r"\d(\..*)?")):
        # Measurements are padded too, but they are short and seldom recur.
        if whole:
            return profile.repeats or profile.most_match(r"\d{4,}")
        return profile.repeats and profile.all_match(f"{_ICD_9}|{_LETTERED}")
    if profile.repeats and profile.all_match(rf"{_ICD_9}|[EV]\d{{2,3}}(\.\d\d?)?"):
        twins = not whole and FEW_VALUES >= len(profile.codes()) > profile.distinct
        return twins or not profile.all(profile.numeric)
    return profile.repeats and _are_long_whole_numbers(profile)


def _are_long_whole_numbers(profile: Profile) -> bool:
    """Return whether all values are too long to be counts, and are no round sums or times."""
    # Times recur only if they are rounded.
    times = profile.all_match(_UNIX_TIME) and (
        not profile.repeats or profile.all_match(r"\d+0(\.0)?")
    )
    return (
        profile.all_match(r"\d{6,}(\.0)?")
        and profile.most_match(r"\d{8,}(\.0)?")
        and not profile.most_match(r"\d+000(\.0)?")
        and not profile.all_match(rf"(?:{COMPACT_DATE})(\d{{4}}|\d{{6}})?")
        and not times
    )


def why_it_identifies(profile: Profile) -> str | None:
    """Return the reason to take the column for an identifier, or None if there is none."""
    if _is_named_as_identifier(profile):
        return "by its name, it identifies a person or a row"
    # Text that does not recur is left out in any case.
    if profile.repeats and (profile.most_match(_SHAPES) or _is_text_identifier(profile)):
        return "its values look like identifiers"
    if profile.all_match(r"\d+(\.0)?") and _is_numbering(profile):
        return "it looks like an identifier"
    return None


def _is_named_as_identifier(profile: Profile) -> bool:
    suggested, numeric = profile.suggested, profile.all(profile.numeric)
    if numeric and profile.most_match(r"-?\d+[.,]\d*[1-9]\d*"):
        return False
    if suggested.identifier_or_fact:
        answers = profile.all_match(r"\d(\.0)?|\p{L}+")
        return not (answers and profile.distinct <= _FEW_ANSWERS and _rows_per_value(profile) >= 5)
    if suggested.person and numeric:
        return profile.distinct > _LONGEST_SCALE or profile.all_match(r"\d{3,}")
    if suggested.person:
        names_or_numbers = profile.distinct > 2 and profile.most_match(rf".*\d.*|{_FULL_NAME}")
        return profile.distinct > FEW_VALUES or names_or_numbers
    return suggested.identifier


def _rows_per_value(profile: Profile) -> float:
    return profile.filled / profile.distinct


def _is_text_identifier(profile: Profile) -> bool:
    if profile.suggested.code_system or profile.suggested.place or profile.mostly(profile.numeric):
        return False
    if profile.mostly(profile.matches(_DIGEST) & profile.matches(r"(.*\d\D+\d){2}.*")):
        return True
    many = profile.distinct > FEW_VALUES and _rows_per_value(profile) < _FEW_ROWS
    serial = profile.matches(_SERIAL)
    if profile.all(serial) and profile.values(serial).str.extract(r"^(\D+)").n_unique() == 1:
        long = profile.all_match(r"\D+[\d-]{5,}") and profile.distinct > _FEW_ANSWERS
        padded = profile.most_match(r"\D+0\d\d+") and profile.distinct > FEW_VALUES
        return many or long or padded
    opaque = profile.matches(_OPAQUE) & profile.matches(r".*\d.*") & ~profile.matches(_NOT_OPAQUE)
    dates = profile.column.readable("date_order") | profile.matches(SHORT_YEAR)
    return many and (profile.mostly(opaque & ~dates) or profile.all_match(_FULL_NAME))


def _is_numbering(profile: Profile) -> bool:
    """Return whether a column of whole numbers numbers people or rows, and measures nothing."""
    suggested = profile.suggested
    if suggested.quantity or suggested.code_system or profile.all_match(COMPACT_DATE):
        return False
    if (suggested.numbering or suggested.code) and not profile.repeats:
        return True
    if profile.distinct > _FEW_ANSWERS and _are_long_whole_numbers(profile):
        widths = profile.values(profile.numeric).str.strip_suffix(".0").str.len_chars().to_numpy()
        # Codes differ in length. Identifiers do so only where a leading zero was dropped.
        return bool(np.ptp(widths) <= (profile.distinct > FEW_VALUES))
    if profile.distinct <= FEW_VALUES:
        return False
    numbers = profile.column.numbers.to_numpy()[profile.counts > 0]
    least, span = np.nanmin(numbers), np.nanmax(numbers) - np.nanmin(numbers)
    running = span < 1.1 * profile.distinct
    if profile.distinct == len(profile.table) and (running or suggested.ends_in_id):
        return True
    few_rows = _rows_per_value(profile) < _FEW_ROWS
    many = profile.distinct > 10 * FEW_VALUES
    return bool(
        (suggested.key and (many or (few_rows and least >= 1000)))
        or (running and least > _YEARS_END and not suggested.place)
    )
