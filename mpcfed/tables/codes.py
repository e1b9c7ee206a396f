"""Tells a column of codes, such as diagnoses or postcodes, from one of measurements."""

from mpcfed.tables.profile import FEW_STRAYS, FEW_VALUES, Profile
from mpcfed.tables.spellings import COMPACT_DATE

_DIGITS = r"\d+(\.\d+)?"
_WHOLE = r"\d+(\.0)?"
_LETTERED = r"[A-Za-z]+\d[\w.]*|\d+[A-Z]\d*"
_ICD_9 = r"\d{3}(\.\d\d?)?"
_SHORT = r"(0|[1-9]\d?)(\.0)?"
_UNIX_TIME = r"1\d{9}(\d{3})?(\.0)?"


def holds_codes(profile: Profile) -> bool:
    """Whether values that look like numbers are codes, to be compared as they are written."""
    named, digits = profile.named, profile.matches(_DIGITS)
    if not profile.cells(digits) or profile.column.holds_times:
        return False
    if named.of_a_code_system and not profile.all(profile.numeric):
        return True
    lettered = profile.matches(_LETTERED)
    if not profile.all(digits | lettered):
        return False
    if profile.cells(lettered & ~profile.numeric) > FEW_STRAYS:
        return True
    if named.of_a_quantity:
        return False
    whole = profile.all(profile.matches(_WHOLE) | lettered)
    return _named_as_codes(profile, whole) or _shaped_as_codes(profile, whole)


def _named_as_codes(profile: Profile, whole: bool) -> bool:
    named = profile.named
    # Short numbers are ordinary categories, in which `1.0` is `1`.
    if profile.all(profile.matches(_SHORT if named.of_a_code_system else r"\d\d?(\.0)?")):
        return False
    if whole:
        return named.of_a_code or (named.of_a_place and profile.repeats)
    dotted = profile.all(profile.matches(rf"\d{{1,5}}(\.\d\d?)?|{_LETTERED}"))
    return dotted and (named.of_a_diagnosis or (named.of_a_code and profile.repeats))


def _shaped_as_codes(profile: Profile, whole: bool) -> bool:
    if profile.all(profile.matches(COMPACT_DATE)):
        return False
    if profile.cells(profile.matches(r"0\d.*")) and not profile.cells(
        profile.matches(r"\d(\..*)?")
    ):
        # Measurements are padded too, but they are short and seldom recur.
        if whole:
            return profile.repeats or profile.mostly(profile.matches(r"\d{4,}"))
        return profile.repeats and profile.all(profile.matches(f"{_ICD_9}|{_LETTERED}"))
    if profile.repeats and profile.all(profile.matches(rf"{_ICD_9}|[EV]\d{{2,3}}(\.\d\d?)?")):
        twins = not whole and FEW_VALUES >= len(profile.codes()) > profile.distinct
        return twins or not profile.all(profile.numeric)
    return profile.repeats and are_long_whole_numbers(profile)


def are_long_whole_numbers(profile: Profile) -> bool:
    """Whether all values are longer than counts are, and neither round sums nor moments."""
    # Times recur only if they are rounded.
    times = profile.all(profile.matches(_UNIX_TIME)) and (
        not profile.repeats or profile.all(profile.matches(r"\d+0(\.0)?"))
    )
    return (
        not profile.named.of_a_quantity
        and profile.all(profile.matches(r"\d{6,}(\.0)?"))
        and profile.mostly(profile.matches(r"\d{8,}(\.0)?"))
        and not profile.mostly(profile.matches(r"\d+000(\.0)?"))
        and not profile.all(profile.matches(rf"(?:{COMPACT_DATE})(\d{{4}}|\d{{6}})?"))
        and not times
    )
