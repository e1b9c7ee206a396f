"""The grammar of a model's formula. A text is parsed into data, and never evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from mpcfed.errors import InputError
from mpcfed.tables.expressions import Tokens

MOST_TERMS, MOST_FACTORS, MOST_NESTING = 200, 3, 8

_FORM = (
    "A formula names the outcome and adds up terms, as in y ~ age + C(stage) + sex*site, where"
    " C(stage, Treatment(2)) would choose the reference level. It always has an intercept. A name"
    " with spaces goes between backticks, and a function of a column needs --derive"
)
_OFFSET_FORM = "An offset is a column or its logarithm, as in log(population)"


@dataclass(frozen=True)
class Factor:
    column: str
    label: str  # as it stands in the names of terms
    is_categorical: bool = False  # whether it is written in C(), which numbers need
    reference: str | None = None


Term = tuple[Factor, ...]  # their product


@dataclass(frozen=True)
class Formula:
    outcome: str
    terms: Sequence[Term]


@dataclass(frozen=True)
class Offset:
    column: str
    is_logarithm: bool


def parse_formula(text: str) -> Formula:
    tokens = Tokens(text, _FORM)
    outcome = _column(tokens)[0]
    tokens.expect("~")
    return Formula(outcome, _all_terms(tokens))


def parse_terms(text: str) -> list[Term]:
    """Return the terms of a formula's right side. An empty text has none."""
    return _all_terms(Tokens(text, _FORM)) if text.strip() else []


def parse_offset(text: str) -> Offset:
    tokens = Tokens(text, _OFFSET_FORM)
    if is_logarithm := tokens.peek(1) == ("sign", "("):
        tokens.expect("log", "np.log")
        tokens.expect("(")
    column = tokens.column()
    if is_logarithm:
        tokens.expect(")")
    tokens.take("end")
    return Offset(column, is_logarithm)


def _all_terms(tokens: Tokens) -> list[Term]:
    terms = _sum(tokens, 0)
    tokens.take("end")
    return [term for term in terms if term]


def _sum(tokens: Tokens, depth: int) -> list[Term]:
    terms = _crossing(tokens, depth)
    while tokens.accept("+"):
        terms = _distinct(terms + _crossing(tokens, depth))
    return terms


def _crossing(tokens: Tokens, depth: int) -> list[Term]:
    terms = _interaction(tokens, depth)
    while tokens.accept("*"):
        others = _interaction(tokens, depth)
        terms = _distinct(terms + others + _products(terms, others))
    return terms


def _interaction(tokens: Tokens, depth: int) -> list[Term]:
    terms = _operand(tokens, depth)
    while tokens.accept(":"):
        terms = _products(terms, _operand(tokens, depth))
    return terms


def _operand(tokens: Tokens, depth: int) -> list[Term]:
    if tokens.accept("("):
        if depth == MOST_NESTING:
            raise InputError(f"a formula has at most {MOST_NESTING} levels of brackets")
        terms = _sum(tokens, depth + 1)
        tokens.expect(")")
        return terms
    if tokens.peek() == ("number", "1"):
        tokens.take("number")
        return [()]
    if not _opens_call(tokens, "c"):
        return [(Factor(*_column(tokens)),)]
    column, label = _column(tokens)
    reference = None
    if tokens.accept(","):
        if not _opens_call(tokens, "treatment"):
            raise tokens.error()
        keyword = "reference=" if tokens.accept("reference") and tokens.expect("==") else ""
        is_text = tokens.peek()[0] == "text"
        reference = tokens.accept("-") + tokens.take("number", "text", "word")
        label += f", Treatment({keyword}{repr(reference) if is_text else reference})"
        tokens.expect(")")
    tokens.expect(")")
    return [(Factor(column, f"C({label})", is_categorical=True, reference=reference),)]


def _column(tokens: Tokens) -> tuple[str, str]:
    """Read a column's name, and return it with its label. statsmodels quotes names with Q()."""
    if not _opens_call(tokens, "q"):
        name = tokens.column()
        return name, name
    name = tokens.take("text")
    tokens.expect(")")
    return name, f"Q({name!r})"


def _opens_call(tokens: Tokens, function: str) -> bool:
    return tokens.peek(1) == ("sign", "(") and bool(tokens.accept(function) and tokens.accept("("))


def _products(left: Sequence[Term], right: Sequence[Term]) -> list[Term]:
    if len(left) * len(right) > MOST_TERMS:
        raise InputError(f"a formula has at most {MOST_TERMS} terms")
    terms = [tuple(dict.fromkeys(a + b)) for a, b in product(left, right)]
    if max(map(len, terms)) > MOST_FACTORS:
        raise InputError(f"an interaction has at most {MOST_FACTORS} columns")
    return _distinct(terms)


def _distinct(terms: Sequence[Term]) -> list[Term]:
    first: dict[frozenset[Factor], Term] = {}
    for term in terms:
        first.setdefault(frozenset(term), term)
    if len(first) > MOST_TERMS:
        raise InputError(f"a formula has at most {MOST_TERMS} terms")
    return list(first.values())
