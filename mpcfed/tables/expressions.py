"""The grammar of filters and derived columns. Texts are parsed into data, and never evaluated.

An expression looks at one row, and at two columns at most. A richer one could pack one person's
record into a mean.
"""

import math
import re
from dataclasses import dataclass

from mpcfed.errors import InputError
from mpcfed.tables.names import quoted

MOST_CHARACTERS, MOST_CONDITIONS, MOST_CUTS = 2000, 16, 100
COMPARISONS = "<", "<=", ">", ">=", "==", "!="
FUNCTIONS = "log", "log10", "sqrt", "abs"

_TOKEN = re.compile(
    r"""\s*(?:(?P<date>\d{4}-\d\d-\d\d)(?![\w.])
    |(?P<number>(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?)(?![\w.])
    |(?P<word>\w[\w.]*)|`(?P<name>[^`]+)`|(?P<text>"[^"]*"|'[^']*')
    |(?P<sign><=|>=|==|!=|\*\*|&&|\S))""",
    re.VERBOSE,
)
_SPELLINGS = {"=": "==", "**": "^", "&": "and", "&&": "and"}
_FILTER_FORM = (
    "A filter compares columns with values, and joins the comparisons with `and`, as in"
    " age >= 18 and sex == 'F'. A name with spaces goes between backticks"
)
_DERIVED_FORM = (
    f"A derived column is {', '.join(FUNCTIONS)} of a column, a difference or a ratio of two, a"
    " comparison such as age >= 65, or groups such as cut(age, 40, 65). One number may follow, as"
    " in age / 10, age^2 or (stop - start) / 365.25. A name with spaces goes between backticks"
)


@dataclass(frozen=True)
class Condition:
    column: str
    comparison: str
    value: str


@dataclass(frozen=True)
class Quantity:
    """A function of one column, or `-` or `/` of two, and then one operation with a number."""

    columns: tuple[str, ...]
    function: str = ""
    operation: str = "*"
    number: float = 1


@dataclass(frozen=True)
class Cut:
    """Groups of a column's values. Each edge is the least value of the group above it."""

    column: str
    edges: tuple[float, ...]


Derivation = Condition | Quantity | Cut


def sources_of(derivation: Derivation) -> tuple[str, ...]:
    """Return the columns that a derived one is made of, as they were typed."""
    return derivation.columns if isinstance(derivation, Quantity) else (derivation.column,)


class Tokens:
    """A text that is read from left to right. `form` says what it should look like."""

    def __init__(self, text: str, form: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"an expression has at most {MOST_CHARACTERS:,} characters")
        self._text, self._form, self._place = text, form, 0
        self._tokens = [
            (str(found.lastgroup), found[str(found.lastgroup)])
            for found in _TOKEN.finditer(text.rstrip())
        ]

    def peek(self, ahead: int = 0) -> tuple[str, str]:
        """Return the kind and the text of a coming token."""
        place = self._place + ahead
        kind, text = self._tokens[place] if place < len(self._tokens) else ("end", "")
        return kind, _SPELLINGS.get(text, text) if kind == "sign" else text

    def accept(self, *signs: str) -> str:
        """Read the next token if it is one of these signs or words, and return it or ''."""
        kind, text = self.peek()
        is_found = kind in ("sign", "word") and text.lower() in signs
        self._place += is_found
        return text.lower() if is_found else ""

    def expect(self, *signs: str) -> str:
        if not (found := self.accept(*signs)):
            raise self.error()
        return found

    def take(self, *kinds: str) -> str:
        kind, text = self.peek()
        if kind not in kinds:
            raise self.error()
        self._place += 1
        return text[1:-1] if kind == "text" else text

    def column(self) -> str:
        return self.take("word", "name")

    def number(self) -> float:
        number = float(self.accept("-", "+") + self.take("number"))
        if not math.isfinite(number):
            raise InputError(f"{quoted(self._text)} has a number that is too large")
        return number

    def error(self) -> InputError:
        kind, text = self.peek()
        where = "ends too early" if kind == "end" else f"cannot be read from {quoted(text)} on"
        return InputError(f"{quoted(self._text)} {where}. {self._form}")


def parse_filter(text: str) -> list[Condition]:
    """Return the conditions that a row must all meet. An empty text has none."""
    if not text.strip():
        return []
    tokens = Tokens(text, _FILTER_FORM)
    conditions = [_condition(tokens)]
    while tokens.accept("and"):
        conditions.append(_condition(tokens))
    tokens.take("end")
    if len(conditions) > MOST_CONDITIONS:
        raise InputError(f"a filter has at most {MOST_CONDITIONS} conditions")
    return conditions


def parse_derivation(text: str) -> Derivation:
    tokens = Tokens(text, _DERIVED_FORM)
    derivation: Derivation
    if tokens.peek(1)[1] in COMPARISONS:
        derivation = _condition(tokens)
    elif tokens.peek(1) == ("sign", "(") and tokens.accept("cut"):
        derivation = _cut(tokens)
    else:
        derivation = _quantity(tokens)
    tokens.take("end")
    return derivation


def _condition(tokens: Tokens) -> Condition:
    column, comparison = tokens.column(), tokens.expect(*COMPARISONS)
    if sign := tokens.accept("-", "+"):
        return Condition(column, comparison, sign + tokens.take("number"))
    return Condition(column, comparison, tokens.take("number", "date", "text", "word"))


def _cut(tokens: Tokens) -> Cut:
    tokens.expect("(")
    column, edges = tokens.column(), []
    while tokens.accept(","):
        edges.append(tokens.number())
    tokens.expect(")")
    if not 1 <= len(edges) <= MOST_CUTS or edges != sorted(set(edges)):
        raise InputError(f"cut takes a column, and 1 to {MOST_CUTS} edges in rising order")
    return Cut(column, tuple(edges))


def _quantity(tokens: Tokens) -> Quantity:
    function = tokens.expect(*FUNCTIONS) if tokens.peek(1) == ("sign", "(") else ""
    is_enclosed = bool(tokens.accept("("))
    columns = [tokens.column()]
    if not function and tokens.peek(1)[0] in ("word", "name"):
        function = tokens.expect("-", "/")
        columns.append(tokens.column())
    if is_enclosed:
        tokens.expect(")")
    elif function == "-":  # in a - b / 2, the number would seem to apply to b alone
        return Quantity(tuple(columns), function)
    is_plain_ratio = function == "/" and not is_enclosed
    if not (operation := tokens.accept("+", "-", "*", "/", "" if is_plain_ratio else "^")):
        return Quantity(tuple(columns), function)
    number = tokens.number()
    if operation == "^" and number not in (2, 3):
        raise InputError("a derived column can be raised only to the power of 2 or 3")
    if operation in "*/" and not number:
        raise InputError("a derived column cannot be multiplied or divided by 0")
    return Quantity(tuple(columns), function, operation, number)
