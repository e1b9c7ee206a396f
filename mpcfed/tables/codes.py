"""Tells a column of codes, such as diagnoses or postcodes, from one of measurements."""

from mpcfed.tables.profile import FEW_STRAYS, FEW_VALUES, Profile

_DIGITS = r"\d+(\.\d+)?"
_WHOLE = r"\d+(\.0)?"
_LETTERED = r"[A-Za-z]+\d[\w.]*|\d+[A-Z]\d*"
_ICD_9 = r"\d{3}(\.\d\d?)?"
# Dates and Unix times are long whole numbers too.
_MOMENT = r"((19|20)\d\d[01]\d[0-3]\d(\d{4}|\d{6})?|99991231|1\d{9}(\d{3})?)(\.0)?"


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
    whole, icd_9 = profile.all(profile.matches(_WHOLE) | lettered), profile.matches(_ICD_9)
    if named.of_a_code and (whole or profile.all(profile.matches(r"\d{1,5}(\.\d\d?)?") | lettered)):
        short = r"(0|[1-9]\d?)(\.0)?" if named.of_a_code_system else r"\d\d?(\.0)?"
        if profile.all(profile.matches(short)):
            return False  # short numbers are categories in which `1.0` is `1`
        if whole or profile.repeats or named.of_a_diagnosis:
            return True
    if profile.cells(profile.matches(r"0\d.*")) and not profile.cells(
        profile.matches(r"\d(\..*)?")
    ):
        # Padded measurements fill their range, and the same diagnoses recur.
        return whole or (profile.all(icd_9 | lettered) and profile.repeats)
    if profile.all(icd_9 | profile.matches(r"[EV]\d{2,3}(\.\d\d?)?")) and profile.repeats:
        twins = len(profile.codes()) > profile.distinct and profile.distinct <= FEW_VALUES
        return bool(profile.cells(lettered)) or (twins and not whole)
    return are_long_whole_numbers(profile) and profile.repeats


def are_long_whole_numbers(profile: Profile) -> bool:
    """Whether all values are longer than counts are, and neither round sums nor moments."""
    return (
        not profile.named.of_a_quantity
        and profile.all(profile.matches(r"\d{6,}(\.0)?"))
        and profile.mostly(profile.matches(r"\d{8,}(\.0)?"))
        and not profile.mostly(profile.matches(r"\d+000(\.0)?"))
        and not profile.all(profile.matches(_MOMENT))
    )
