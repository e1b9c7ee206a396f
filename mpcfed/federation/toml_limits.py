"""Refuses TOML that would exhaust the parser, whose cost grows with the square of a key's parts."""

import re
from itertools import accumulate

MAX_MARKS = 2_000_000  # line breaks, commas, quotes, backslashes and comment signs
MAX_KEYS = 250_000  # each part of a key, each table and each list counts, as does a decimal point
MAX_DEPTH = 16  # the parts of one key, and lists or tables within each other
MAX_WORD = 1000  # the characters of a number, or of a key without quotes

# A closing quote is optional, so that nothing is ever tried twice. The parser reports a lost one.
_TEXT_OR_COMMENT = re.compile(
    r'''"""(?:[^"\\]+|\\.|"(?!""))*"{0,5}'''
    r"""|'''(?:[^']+|'(?!''))*'{0,5}"""
    r"""|"(?:[^"\\\n]+|\\.)*"?"""
    r"""|'[^'\n]*'?"""
    r"|#[^\n]*",
    re.DOTALL,
)
_LONG_KEY = re.compile(rf"(?:\.[\w \t-]*){{{MAX_DEPTH}}}")
_LONG_WORD = re.compile(rf"(?<!\w)\w{{{MAX_WORD + 1}}}")


def limit_passed(text: str) -> str | None:
    """What the text holds too much of, if anything. The time is linear in its length."""
    if sum(map(text.count, "\n,\"'\\#")) > MAX_MARKS:
        return f"more than the limit of {MAX_MARKS:,} line breaks, commas and quotes"
    bare = _TEXT_OR_COMMENT.sub(" ", text)
    if sum(map(bare.count, ".=[]{}")) > MAX_KEYS:
        return f"more than the limit of {MAX_KEYS:,} keys and brackets"
    if _LONG_WORD.search(bare):
        return f"a key or a number of more than the limit of {MAX_WORD:,} characters"
    if _LONG_KEY.search(bare):
        return f"a key of more than the limit of {MAX_DEPTH} parts"
    depths = accumulate(1 if mark in "[{" else -1 for mark in re.findall(r"[][{}]", bare))
    if max(depths, default=0) > MAX_DEPTH:
        return f"lists or tables nested deeper than the limit of {MAX_DEPTH} levels"
    return None
