"""A first schema from one table, for its owner to read and edit before other sites see it."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from mpcfed.errors import InputError
from mpcfed.tables.encoding import group_codes, quantities
from mpcfed.tables.limits import file_error
from mpcfed.tables.names import MISSING, MISSING_QUANTITY, listed, name_key, quoted, value_key
from mpcfed.tables.schema import Label, Schema
from mpcfed.tables.spellings import SHORT_YEAR, is_missing
from mpcfed.tables.table import Table, raise_problems

MOST_CATEGORIES = 200  # a longer list is published only if someone writes it into the schema
MOST_CLASSES = 1000
FEW_VALUES = 20  # whole numbers with no more values than this can be classes or codes
FEW_STRAYS = 3  # no more cells of text than this among numbers are always mistakes
RARE = 5
FREE_TEXT_LENGTH = 60

_ID = r"(id|nbr|nr|no|num|number|nummer|key)"
_PERSON = r"(patient|person|citizen|borger|subject|participant|client|customer|user|record)"
_PERSONAL_NAME = re.compile(
    rf"{_PERSON} ?({_ID}|name|navn)|(cpr|ssn|mrn|nhs|phone|telefon) ?{_ID}?|id|uuid|index"
    r"|(first|last|full|sur|for|efter)? ?(name|navn)|e ?mail|address|adresse"
    r"|unnamed 0|index level 0"
)
_ID_NAME = re.compile(rf"(.* )?{_ID}")
_CODE_NAME = re.compile(r"(.* )?(id|code)|.*kode")
_POSITIVE = {"yes", "y", "true", "ja", "sand", "positive", "+"}


@dataclass(frozen=True)
class Draft:
    schema: Schema
    notes: list[str] = field(default_factory=list)
    """What was left out or decided, and why."""


class _LeftOutError(Exception):
    """Why a column is no feature."""


def draft_schema(
    table: Table,
    label: str | None,
    *,
    positive: str | None = None,
    ignore: Sequence[str] = (),
    person: str | None = None,
) -> Draft:
    label = table.column(label).name if label else None
    person = table.column(person).name if person else None
    if label and label == person:
        raise InputError(f"{quoted(label)} cannot be both the label and the person column")
    skipped = {label, person, *(table.column(name).name for name in ignore)}
    persons = group_codes(table, person) if person else None
    drafted_label, notes = _label(_Profile(table, label), positive) if label else (None, [])

    kinds: dict[str, list[str]] = {"numbers": [], "dates": []}
    categories, rare, problems = {}, [], []
    for name in (name for name in table.names if name not in skipped):
        if _is_plain_quantity(table, name):
            kinds["numbers"].append(name)
            continue
        try:
            profile = _Profile(table, name)
            kind = _feature_kind(profile, persons)
        except _LeftOutError as reason:
            notes.append(f"Left out {quoted(name)}: {reason}.")
        except InputError as problem:
            problems.append(problem)
        else:
            if kind in kinds:
                kinds[kind].append(name)
                continue
            counts = profile.categories()
            categories[name] = tuple(counts)
            if min(counts.values()) < RARE:
                rare.append(name)
            if profile.mostly(profile.numeric) and not profile.all(profile.numeric):
                notes.append(f"Took {quoted(name)} as categories: it mixes numbers and text.")
    raise_problems(problems)
    if rare:
        notes.append(
            f"Every site sees the category lists. Values that fewer than {RARE} rows hold "
            f"are listed for {listed(rare)}."
        )
    if table.unnamed_columns:
        notes.append(f"Left out {table.unnamed_columns} column(s) with no name in the header.")
    schema = {**kinds, "categories": categories, "label": drafted_label, "person": person}
    return Draft(Schema.model_validate(schema), notes)


class _Profile:
    """How often each distinct value of a column occurs in the table."""

    def __init__(self, table: Table, name: str) -> None:
        self.table, self.name, self.column = table, name, table.column(name)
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

    def cells(self, chosen: pl.Series) -> int:
        return int(self.counts[(chosen & self._quantity).fill_null(False).to_numpy()].sum())

    def all(self, chosen: pl.Series) -> bool:
        return self.cells(chosen) > 0 and self.cells(~chosen) == 0

    def mostly(self, chosen: pl.Series) -> bool:
        return self.cells(chosen) > self.cells(~chosen)

    @property
    def repeats(self) -> bool:
        """Whether values recur as categories do."""
        return 2 * self.distinct <= self.filled or self.distinct <= min(5, max(2, self.filled - 1))

    def categories(self) -> dict[str, int]:
        """The sorted values, each in its most common spelling, with their counts."""
        spellings: defaultdict[tuple[float, str], Counter[str]] = defaultdict(Counter)
        for text, count in zip(self.column.canonical, self.counts.tolist(), strict=True):
            if count:
                spellings[value_key(text)][text] += count
        return {
            max(sorted(counts), key=counts.__getitem__): counts.total()
            for _, counts in sorted(spellings.items())
        }

    def numbers(self) -> np.ndarray | None:
        """The filled cells, if the column is meant as numbers. A stray cell raises."""
        strays = self.cells(~self.numeric)
        if not self.mostly(self.numeric):
            return None
        if strays > FEW_STRAYS:
            code = self.column.values.str.contains(r"^[A-Za-z]+\d[\w.]*$|^\d+[A-Z]\d*$")
            scale = self.distinct <= FEW_VALUES and 100 * strays > self.filled  # 0, 1, 2, 3+
            if scale or self.all(self.numeric | code):
                return None
        return quantities(self.table, self.name, "decimal").drop_nulls().drop_nans().to_numpy()

    def holds_dates(self) -> bool:
        """Whether the column is meant as dates. A stray cell raises."""
        short = self.column.values.str.to_lowercase().str.contains(SHORT_YEAR)
        if not self.mostly(self.column.readable("date_order") | short):
            return False
        quantities(self.table, self.name, "date_order")
        return True


def _words(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", name_key(name)))


def _is_plain_quantity(table: Table, name: str) -> bool:
    """A short cut past the profile, for numbers with no sign of being codes or identifiers."""
    column, words = table.column(name), _words(name)
    named = any(pattern.fullmatch(words) for pattern in (_PERSONAL_NAME, _ID_NAME, _CODE_NAME))
    if named or not column.holds_numbers:
        return False
    numbers = table.own(column.cells).to_numpy()
    first = numbers[~np.isnan(numbers)][:1000]
    return len(np.unique(first)) < len(first) and not np.isinf(numbers).any()


def _feature_kind(profile: _Profile, persons: np.ndarray | None) -> str:
    words = _words(profile.name)
    if not profile.filled:
        raise _LeftOutError("it is empty")
    if _PERSONAL_NAME.fullmatch(words):
        raise _LeftOutError("by its name, it identifies a person or a row")
    if (numbers := profile.numbers()) is not None:
        return _number_kind(profile, numbers, words)
    if profile.holds_dates():
        return "dates"
    if profile.mostly(profile.column.values.str.len_chars() > FREE_TEXT_LENGTH):
        raise _LeftOutError("it looks like free text")
    if not profile.repeats:
        raise _LeftOutError("few of its values recur, as with identifiers or free text")
    if persons is not None and profile.distinct > max(FEW_VALUES, persons.max() // 2):
        raise _LeftOutError("it has nearly a value for each person")
    if profile.distinct > MOST_CATEGORIES:
        raise _LeftOutError(
            f"it has {profile.distinct:,} different values, and a draft lists at most "
            f"{MOST_CATEGORIES}; group them, or list them in the schema"
        )
    return "categories"


def _number_kind(profile: _Profile, numbers: np.ndarray, words: str) -> str:
    if np.any(numbers % 1):
        return "numbers"
    few = profile.repeats and profile.distinct <= MOST_CATEGORIES
    if few:
        return "categories" if _CODE_NAME.fullmatch(words) else "numbers"
    unique = profile.distinct == len(profile.table) > FEW_VALUES
    serial = unique and np.ptp(numbers) < 1.1 * len(numbers)
    named = _ID_NAME.fullmatch(words) or _CODE_NAME.fullmatch(words)
    if serial or named or (unique and words.endswith("id")):
        raise _LeftOutError("it looks like an identifier")
    return "numbers"


def _label(profile: _Profile, positive: str | None) -> tuple[Label, list[str]]:
    name, path = profile.name, profile.table.path
    about = f"the label {quoted(name)}"
    numbers = profile.numbers()
    if numbers is not None and positive is None and profile.distinct > 2:
        few = profile.distinct <= FEW_VALUES and profile.repeats
        if np.any(numbers % 1) or not few:
            return Label(name=name, kind="regression"), [f"Took {about} as a quantity to predict."]
    if profile.distinct > MOST_CLASSES or not profile.repeats:
        raise file_error(path, f"{about} has too many different values to be classes")
    values = tuple(profile.categories())
    if len(values) < 2:
        raise file_error(path, f"{about} has fewer than two different values")
    if positive is None and len(values) > 2:
        note = f"Took {about} as {len(values)} classes."
        return Label(name=name, kind="multiclass", classes=values), [note]

    notes = []
    if positive is None:
        positive = next((value for value in values if value.lower() in _POSITIVE), values[1])
        if positive.lower() not in {"1", *_POSITIVE}:
            notes.append(f"Took {quoted(positive)} as the positive class of {about}.")
    others = tuple(value for value in values if value_key(value) != value_key(positive))
    if others == values:
        raise file_error(path, f"{about} is never {quoted(positive)}; it holds {listed(values)}")
    (positive,) = set(values) - set(others)
    if len(others) == 1:
        return Label(name=name, kind="binary", classes=(others[0], positive)), notes
    classes = (f"not {positive}", positive)
    return Label(name=name, kind="binary", classes=classes, negative=others), notes
