"""The evidence on which a column is drafted: what its name suggests, and which values it holds."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
import polars as pl

from mpcfed.tables.encoding import quantities
from mpcfed.tables.names import MISSING, MISSING_QUANTITY, code_key, name_key, value_key
from mpcfed.tables.spellings import BOUND, NAMED_ZONE, SHORT_YEAR, SUPPRESSED, is_missing
from mpcfed.tables.table import Table

_ID = r"(id|nbr|nr|no|num|number|nummer|key)"
_SUBJECT = (
    r"(patient|pat|pt|person|citizen|borger|subject|participant|client|customer|user"
    r"|member|resident|respondent)"
)
_STAFF = r"doctor|physician|surgeon|nurse|læge"
_PERSON = rf"({_SUBJECT}|record|{_STAFF})"
_IDENTIFIER = (
    rf"{_PERSON} ?({_ID}|name|navn)|(cpr|ssn|mrn|nhs|phone|telefon) ?{_ID}|id|uuid"
    rf"|.* {_SUBJECT} ?id"
    r"|(first|last|full|sur|for|efter) ?(name|navn)|unnamed 0|index level 0"
)
# These can also say whether someone has one, or was given it.
_IDENTIFIER_OR_FACT = (
    r"cpr|ssn|mrn|nhs|phone|telefon|e ?mail|address|adresse|street|login|name|navn"
)
_PLACE = (
    r"region|district|parish|sogn|town|city|state|hospital|sygehus|shak|clinic|site|centre"
    r"|center|department|afdeling|ward|school|facility"
)
_NO_SUBJECT = re.compile(
    rf"\b({_STAFF}|{_PLACE}|provider|staff|npi|visit|enc|encounter|h?adm|admission|stay|episode"
    rf"|contact|kontakt|fall|row|sample|order|claim|item) ?{_ID}?\b"
)
_WORDS_THAT_END_IN_ID = r".*(acid|lipid|fluid|liquid|solid|aid|oid| tid)"
_QUANTITY = re.compile(
    r"\b(age|alder|years?|år|months?|weeks?|days?|dage|hours?|minutes?|seconds?|time|timestamp"
    r"|date|dato|duration|length|height|højde|weight|vægt|bmi|dose|level|score|rate|ratio|share"
    r"|percent|pct|mean|average|avg|median|total|sum|count|antal|amount|beløb|costs?|price|pris"
    r"|charges?|paid|income|indkomst|salary|budget|revenue|population|people|inhabitants"
    r"|indbyggere|size|area|distance|volume|density|pressure|temperature|temp|glucose|pulse|load"
    r"|cop(y|ies)|cells?|platelets?|steps|kg|mg|cm|mm|ml|km|mmhg|dkk|usd|eur)\b|^(n|num|number) "
    r"|^(19|20)\d\d([a-z]\d+)?$"  # a figure for each year or quarter
)
_DIAGNOSIS = re.compile(r"\b(icd\w*|diag(nos[ie]s?)?\d*|dx\d*)\b")
_CODE_SYSTEM = re.compile(
    r"\b(zip\d?|postal|post ?(nr|nummer)|plz|fips|atc|snomed|sctid|loinc|cpt\d?|hcpcs|drg|ndc"
    r"|rxnorm|rxcui|icpc\d?|sks|nace|naics|isco|kommune ?(nr|nummer)?|municipality|county"
    r"|proc(edure)?\d*|\w*[ck]ode\d*)\b"
)


FEW_VALUES = 20  # whole numbers with no more values than this can be classes or codes
FEW_STRAYS = 3  # no more cells of text than this among numbers are always mistakes


class ColumnName:
    """What a column's name suggests that it holds. A draft weighs that against its values."""

    def __init__(self, name: str) -> None:
        words = " ".join(re.findall(r"[^\W_]+", name_key(name)))

        def reads(pattern: str) -> bool:
            return bool(re.fullmatch(pattern, words))

        # `zip_population` and `number_diagnoses` are quantities, but `age_code` is not.
        self.quantity = bool(_QUANTITY.search(words)) and not reads(r"(.* )?id|.*[ck]ode")
        self.diagnosis = bool(_DIAGNOSIS.search(words)) and not self.quantity
        system = bool(_CODE_SYSTEM.search(words)) and not reads(r".*(electrode|cathode)")
        self.code_system = self.diagnosis or (system and not self.quantity)
        self.code = self.code_system or reads(r"(.* )?id")
        self.place = reads(_PLACE)
        self.person = reads(_PERSON)
        self.identifier = reads(_IDENTIFIER)
        self.identifier_or_fact = reads(_IDENTIFIER_OR_FACT)
        self.subject = reads(rf"{_SUBJECT}|(.* )?{_SUBJECT} ?{_ID}|(cpr|ssn|mrn|nhs)( ?{_ID})?")
        self.no_subject = bool(_NO_SUBJECT.search(words)) and not self.subject
        numbering = reads(rf"(.* )?{_ID}|.*(nr|nummer)|index|account|encounter|npi")
        self.numbering = numbering and not self.quantity and not reads(r"(.* )?(inr|snr|cnr)")
        self.ends_in_id = reads(r".*id") and not reads(_WORDS_THAT_END_IN_ID)
        self.key = self.code or self.numbering or self.ends_in_id
        personal = self.person or self.identifier or self.identifier_or_fact
        self.more_than_a_number = personal or self.key or self.place


class Profile:
    """How often each distinct value of a column occurs, and what kind of values they are.

    An argument named `chosen` has a truth value for each of the column's distinct values.
    """

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name, self.column = table, name, table.column(name)
        self.suggested = ColumnName(name)
        values = self.column.values
        codes = table.own(self.column.codes)
        # Beside `+` and no numbers, `-` is a test result, not a gap.
        signs = (values == "+").any() and not values.str.contains(r"\d").any()
        missing = is_missing(values, [mark for mark in MISSING if not (signs and mark == "-")])
        self.counts = np.bincount(codes, minlength=len(values)) * ~missing.to_numpy()
        self.filled = int(self.counts.sum())
        self.distinct = self.column.canonical.filter(self.counts > 0).str.to_lowercase().n_unique()
        typed = self.column.holds_numbers
        self.numeric = values.is_not_null() if typed else self.column.readable("decimal")
        self._quantity = ~is_missing(values, MISSING_QUANTITY)

    def matches(self, pattern: str) -> pl.Series:
        """Return whether each distinct value, as it is written, matches the whole pattern."""
        return self.column.written.str.contains(f"^(?:{pattern})$").fill_null(False)

    def count_cells(self, chosen: pl.Series) -> int:
        """Return how many rows hold one of the chosen values. Missing values never count."""
        return int(self.counts[(chosen & self._quantity).fill_null(False).to_numpy()].sum())

    def values(self, chosen: pl.Series) -> pl.Series:
        """Return the chosen values that some row holds, as they are written."""
        return self.column.written.filter(chosen & self._quantity & pl.Series(self.counts > 0))

    def all(self, chosen: pl.Series) -> bool:
        """Return whether some cells are filled, and all of those hold a chosen value."""
        return self.count_cells(chosen) > 0 and self.count_cells(~chosen) == 0

    def mostly(self, chosen: pl.Series) -> bool:
        """Return whether more than half of the filled cells hold a chosen value."""
        return self.count_cells(chosen) > self.count_cells(~chosen)

    def all_match(self, pattern: str) -> bool:
        return self.all(self.matches(pattern))

    def most_match(self, pattern: str) -> bool:
        return self.mostly(self.matches(pattern))

    @property
    def repeats(self) -> bool:
        """Return whether values recur as categories do."""
        return 2 * self.distinct <= self.filled or self.distinct <= min(5, max(2, self.filled - 1))

    @property
    def distinct_numbers(self) -> np.ndarray:
        """Return the different numbers that the rows hold, in rising order."""
        numbers = self.column.numbers.to_numpy()[self.counts > 0]
        return np.unique(numbers[np.isfinite(numbers)])

    def na_as_category(self) -> dict[str, int]:
        """Return `Na` or `NA` with its count, if it is spelled like a value and not like a gap.

        No program writes a gap as `Na`, and `NA` beside `DK` and `US` is Namibia.
        """
        if self.count_cells(self.numeric):
            return {}
        abbreviated = self.all_match("[A-Z]{1,2}") and not self.all_match("[A-Z]")
        rows = self.table.own(self.column.codes)
        for spelling in ["Na", "NA"][: 1 + abbreviated]:
            if count := int(self.matches(spelling).to_numpy()[rows].sum()):
                return {spelling: count}
        return {}

    def categories(self) -> dict[str, int]:
        """Return the sorted values, each in its most common spelling, with their counts."""
        return self._counted(self.column.canonical, value_key)

    def codes(self) -> dict[str, int]:
        """Return what `categories` does, but `0389` is not `389`, and `250.10` is not `250.1`."""
        written = self.column.written
        # pandas writes whole numbers as `2155.0` where their column has a gap.
        has_fractions = self.count_cells(self.matches(r".*\..*") & ~self.matches(r"\d+\.0"))
        if not has_fractions and (not self.suggested.diagnosis or self.all_match(r"\d+\.0")):
            written = written.str.strip_suffix(".0")
        return self._counted(written, code_key)

    def _counted(self, texts: pl.Series, key: Callable[[str], tuple[float, str]]) -> dict[str, int]:
        spellings: defaultdict[tuple[float, str], Counter[str]] = defaultdict(Counter)
        for text, count in zip(texts, self.counts.tolist(), strict=True):
            if count:
                spellings[key(text)][text] += count
        return {
            max(sorted(counts), key=counts.__getitem__): counts.total()
            for _, counts in sorted(spellings.items())
        }

    def numbers(self) -> np.ndarray | None:
        """Return the filled cells, or None if the column is not meant as numbers.

        A cell of stray text among numbers raises an error.
        """
        if not self._is_meant_as_numbers():
            return None
        return quantities(self.table, self.name, "decimal").drop_nulls().drop_nans().to_numpy()

    def _is_meant_as_numbers(self) -> bool:
        strays, numbers = self.count_cells(~self.numeric), self.values(self.numeric)
        if not strays or numbers.is_empty():
            return not numbers.is_empty()
        marks = self.matches(f"{BOUND}|{SUPPRESSED}")
        small = numbers.str.contains(r"^(\d|10)(\.0)?$").all()
        if self.count_cells(marks) > self.count_cells(~(self.numeric | marks)):
            open_ended = small and not self.count_cells(
                marks & ~self.matches(r"[>≥].*|.*\+")
            )  # 0, 1, 2+
            bands = len(numbers) == 1 and len(self.values(marks)) > 1  # <30, 30, >30
            if not (open_ended or bands):
                return True
        if not self.mostly(self.numeric):  # numbers still, if the rest says `not measured`
            return len(numbers) >= 8 and not small and len(self.values(~self.numeric)) <= FEW_STRAYS
        scale = self.distinct <= FEW_VALUES and 100 * strays > self.filled
        return strays <= FEW_STRAYS or not scale

    def holds_dates(self) -> bool:
        """Return whether the column is meant as dates. A stray cell among them raises an error."""
        short = self.column.values.str.to_lowercase().str.contains(SHORT_YEAR)
        zoned = self.column.values.str.contains(NAMED_ZONE)
        if not self.mostly(self.column.readable("date_order") | short | zoned):
            return False
        quantities(self.table, self.name, "date_order")
        return True
