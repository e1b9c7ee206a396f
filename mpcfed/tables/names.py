"""Decides when two names or values are the same, and how they are shown in a message."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import islice

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]\d+)?", re.ASCII)
_HARMLESS = "\xa0\u202f\u3000\u200c\u200d"  # other spaces, and the joiners that scripts need
EXACT_INTEGERS = 2**53  # beyond it, float64 would merge neighbouring identifiers

MISSING = ["", "?", "-", "--", "\u2013", "\u2014", ".", "\\n", "null", "(null)", "nan", "nat"]
MISSING += ["na", "n/a", "n.a.", "<na>", "#n/a", "#i/t", "#nv"]
# Missing in place of a number or a date; among categories, these words are categories.
MISSING_QUANTITY = [*MISSING, "none", "missing", "unknown", "ukendt", "uoplyst"]


def tidy_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).strip("\0\ufeff").split())


@lru_cache(1 << 14)
def name_key(name: str) -> str:
    """Return a key that is equal for column names which differ only in case, padding or `_`."""
    return " ".join(tidy_name(name).casefold().replace("_", " ").split())


def value_key(value: str) -> tuple[float, str]:
    """Return a key that is equal for the same category, such as `Yes` and `yes`, or `1` and `1.0`.

    Numbers sort before text.
    """
    text = tidy_name(value).casefold()
    if _PLAIN_NUMBER.fullmatch(text) and abs(float(text)) < EXACT_INTEGERS:
        return float(text), ""
    return float("inf"), text


def code_key(value: str) -> tuple[float, str]:
    """Return a key like `value_key`, by which `0389` differs from `389`."""
    return value_key(value)[0], tidy_name(value).casefold()


def find_value(typed: str, values: Sequence[str]) -> int | None:
    """Return the place of a typed value among categories, and prefer the one spelled as it is."""
    for key in code_key, value_key:
        if key(typed) in (keys := [key(value) for value in values]):
            return keys.index(key(typed))
    return None


def printable(text: str) -> str:
    """Escape the text's control characters, so that it cannot steer a terminal."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or c in _HARMLESS else c.encode("unicode_escape").decode()
        for c in text
    )


def quoted(text: str, length: int = 60) -> str:
    return f"'{printable(text[:length])}{'...' if len(text) > length else ''}'"


def listed(texts: Iterable[str], most: int = 8) -> str:
    first = [quoted(text) for text in islice(texts, most + 1)]
    return ", ".join(first[:most] + ["..."] * (len(first) > most))


def numbered_names(count: int) -> list[str]:
    """Return names for that many sites, padded so that they sort in the order of their numbers."""
    return [f"site-{number:0{len(str(count))}}" for number in range(1, count + 1)]


def left_out_name(place: int) -> str:
    """Return what a model's file has in place of a category that fails the disclosure rule."""
    return f"(left out {place + 1})"


def has_left_out(values: Iterable[str]) -> bool:
    return any(value == left_out_name(place) for place, value in enumerate(values))
