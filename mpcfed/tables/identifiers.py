"""Tells columns of codes and of identifiers from measurements, by their values and their names.

A code, such as a diagnosis or a postcode, is a category that only looks like a number. An
identifier stands for one person or one row, so a draft leaves it out.
"""

import numpy as np
import polars as pl

from mpcfed.tables.profile import FEW_STRAYS, FEW_VALUES, Profile
from mpcfed.tables.spellings import COMPACT_DATE, SHORT_YEAR

_DIGITS = r"\d+(\.\d+)?"
_WHOLE = r"\d+(\.0)?"
_LETTERED = r"[A-Za-z]+\d[\w.]*|\d+[A-Z]\d*"
_ICD_9 = r"\d{3}(\.\d\d?)?"
_ICD_9_PROCEDURE = r"\d\d\.\d\d?"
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
_ADDRESS = (
    r"(?i:\d+\w?,? (.+ (street|st|road|rd|avenue|ave|lane|ln|drive|dr|way|court|place|boulevard)"
    r"|rue|avenue)\b.*|\D*(vej|gade|all[ée]e?|gat[ae]n?|vägen|veien|stra(ss|ß)e|str\.|weg|straat)"
    r" \d.*)"
)
_LOGIN = r"[a-z]{2,}\.[a-z]{2,}\d*|\w+\\[\w.]+"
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
    if suggested.quantity or is_a_misnamed_quantity(profile):
        return False
    whole = profile.all(profile.matches(_WHOLE) | lettered)
    return _named_as_codes(profile, whole) or _shaped_as_codes(profile, whole)


def is_a_misnamed_quantity(profile: Profile) -> bool:
    """Return whether a column named like a diagnosis fills a range, as blood pressures do."""
    if not profile.suggested.diagnosis or not profile.all_match(r"[1-9]\d\d?(\.[05])?"):
        return False
    numbers = profile.distinct_numbers
    dense = len(numbers) > FEW_VALUES and np.median(np.diff(numbers)) <= 2
    return bool(dense and np.median(numbers) < 150 and numbers[0] < 100)


def _named_as_codes(profile: Profile, whole: bool) -> bool:
    """Return whether the name suggests codes, and the values fit that."""
    suggested = profile.suggested
    # Short numbers are ordinary categories, in which `1.0` is `1`.
    if profile.all_match(_SHORT if suggested.code_system else r"\d\d?(\.0)?"):
        return False
    if whole:
        item = suggested.ends_in_id and profile.all_match(r"\d{4,}(\.0)?")
        return suggested.code or ((suggested.place or item) and profile.repeats)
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
    diagnoses = profile.all_match(rf"{_ICD_9}|[EV]\d{{2,3}}(\.\d\d?)?")
    if profile.repeats and (diagnoses or profile.all_match(_ICD_9_PROCEDURE)):
        twins = not whole and FEW_VALUES >= len(profile.codes()) > profile.distinct
        return twins or not profile.all(profile.numeric)
    if _rows_per_value(profile) >= _FEW_ROWS and _are_scattered(profile):
        numbers = profile.distinct_numbers
        return len(str(int(numbers[0]))) == len(str(int(numbers[-1])))
    return profile.repeats and _are_long_whole_numbers(profile)


def _are_scattered(profile: Profile) -> bool:
    """Return whether large whole numbers recur although most numbers between them never occur.

    Measurements recur only where they lie densely, or are rounded. Years are let pass.
    """
    if not profile.repeats or not profile.all_match(r"[1-9]\d{3,6}(\.0)?"):
        return False
    numbers = profile.distinct_numbers.astype(np.int64)
    if len(numbers) < 3 or numbers[-1] <= _YEARS_END or np.mean(numbers % 50 == 0) > 0.5:
        return False
    return bool(np.median(np.diff(numbers)) > 2 * np.gcd.reduce(numbers))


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


def may_be_personal(profile: Profile) -> bool:
    """Return whether recurring text could be people's addresses, logins or the like.

    Whatever its form, a long list in which a value seldom has many rows is no list of categories.
    """
    if profile.most_match(_ADDRESS):
        return True
    if profile.suggested.code_system or profile.suggested.place:
        return False
    if profile.distinct > _FEW_ANSWERS and profile.most_match(_LOGIN):
        return True
    words = profile.matches(r".*\p{L}.*") & ~profile.matches(f"{_NOT_OPAQUE}|[A-Z]{{2}}")
    seldom = words & pl.Series(profile.counts < _FEW_ROWS)
    return profile.distinct > FEW_VALUES and profile.mostly(seldom)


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
    least, span = profile.distinct_numbers[0], np.ptp(profile.distinct_numbers)
    running = span < 1.1 * profile.distinct
    if profile.distinct == len(profile.table) and (running or suggested.ends_in_id):
        return True
    few_rows = _rows_per_value(profile) < _FEW_ROWS
    many = profile.distinct > 10 * FEW_VALUES
    large = least >= 1000 or (not suggested.code and least + span >= 1000)
    # Unlike a `ward_id`, a `pid` has no common values. Unlike a `chlorid`, it starts near 1.
    seldom = profile.repeats and profile.mostly(pl.Series(profile.counts < _FEW_ROWS))
    from_one = suggested.ends_in_id and seldom and 20 * least < span
    return bool(
        (suggested.key and (many or (few_rows and (large or from_one))))
        or (few_rows and least > max(10_000, 5 * span) and _are_scattered(profile))
        or (running and least > _YEARS_END and not suggested.place)
    )
