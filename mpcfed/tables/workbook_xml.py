"""What calamine leaves out of a workbook's XML: errors, formulas, formats and merged cells."""

import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from pathlib import PurePosixPath
from xml.etree import ElementTree

from mpcfed.tables.times import clock_text

UNCALCULATED = "#UNCALCULATED"
"""The text that takes the place of a formula whose result the file does not hold."""

Format = Callable[[float], str | None]

_FILLED_CELL = re.compile(rb' r="([A-Z]{1,7})(\d{1,10})"[^<>/]*><(?!/)')
_VALUE_CELL = re.compile(
    rb"<(?P<space>(?:\w+:)?)c(?P<attributes> [^<>/]*)>\s*"
    rb"(?P<formula><(?P=space)f\b[^<>]*(?:/>|>[^<]*</(?P=space)f>))?\s*"
    rb"(?:<(?P=space)v(?: ?/>|>(?P<value>[^<]*)</(?P=space)v>))?\s*</(?P=space)c>"
)
_ATTRIBUTE = re.compile(rb'(\w+)="([^"]*)"')
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})"')
_BUILT_IN_FORMATS = {"46": "[h]:mm:ss"} | dict.fromkeys(
    ("18", "19", "20", "21", "45", "47"), "h:mm"
)
_LONGEST_CLOCK_DAYS = 366  # a greater number that is shown as a time of day has a date in it


def extent(sheet: bytes) -> tuple[int, int]:
    """The last row and the last column that hold a value."""
    rows, letters = 0, {b"A"}
    for cell in _FILLED_CELL.finditer(sheet):
        letters.add(cell[1])
        rows = max(rows, int(cell[2]))
    return rows, max(map(_column_number, letters))


def merged_rows(book: zipfile.ZipFile, sheet_name: str) -> list[tuple[int, int, int]]:
    """For each merged cell of several rows: its first column, first row and last row, from 0."""
    links = _elements(book, "xl/_rels/workbook.xml.rels", "Relationship")
    files = {link.get("Id"): PurePosixPath(link.get("Target", "")).name for link in links}
    parts = [
        f"worksheets/{files.get(link)}"
        for sheet in _elements(book, "xl/workbook.xml", "sheet")
        for key, link in sheet.items()
        if sheet.get("name") == sheet_name and key.endswith("}id")
    ]
    return [
        (_column_number(letters) - 1, int(first) - 1, int(last) - 1)
        for name in book.namelist()
        if name.endswith(tuple(parts))
        for letters, first, last in _MERGED.findall(book.read(name))
        if int(last) > int(first) > 0
    ]


class CellRewriter:
    """Turns the cells that calamine would misread into the text that a spreadsheet shows."""

    def __init__(self, book: zipfile.ZipFile) -> None:
        self._formats = _text_formats(book)
        # A program that writes formulas without calculating them asks the spreadsheet to do so.
        self._results_pending = any(
            settings.get("fullCalcOnLoad") in ("1", "true")
            for settings in _elements(book, "xl/workbook.xml", "calcPr")
        )

    def rewrite(self, sheet: bytes) -> bytes:
        if b't="e"' in sheet:  # calamine reads an error such as #REF! as an empty cell
            sheet = re.sub(rb'(<(?:\w+:)?c [^<>]*)t="e"', rb'\1t="str"', sheet)
        formulas = any(tag in sheet for tag in (b"<f>", b"<f ", b":f>", b":f "))
        if not (formulas or self._formats):
            return sheet
        calculated = {
            _letters(cell)
            for cell in _VALUE_CELL.finditer(sheet if formulas else b"")
            if cell["formula"] and cell["value"] not in (None, b"", b"0")
        }
        return _VALUE_CELL.sub(partial(self._cell, calculated), sheet)

    def _cell(self, calculated: set[bytes], cell: re.Match[bytes]) -> bytes:
        """`calculated` holds the columns in which some formula has a result other than 0."""
        attributes, value = dict(_ATTRIBUTE.findall(cell["attributes"])), cell["value"]
        text = None
        if attributes.get(b"t", b"n") == b"n":
            stand_in = value == b"0" and self._results_pending and _letters(cell) not in calculated
            if cell["formula"] and (stand_in or not value):
                text = UNCALCULATED
            elif value and (shown := self._formats.get(attributes.get(b"s", b"0"))):
                with suppress(ValueError, OverflowError):  # calamine judges a damaged value
                    text = shown(float(value))
        if text is None:
            return cell[0]
        place = b' r="%s"' % attributes[b"r"] if b"r" in attributes else b""
        return b'<c%s t="str"><v>%s</v></c>' % (place, text.encode())


def _letters(cell: re.Match[bytes]) -> bytes:
    found = re.search(rb' r="([A-Z]+)', cell["attributes"])
    return found[1] if found else b""


def _column_number(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - 64, letters, 0)


def _elements(book: zipfile.ZipFile, part: str, path: str) -> list[ElementTree.Element]:
    if part not in book.namelist():
        return []
    # expat limits the expansion of entities, and ElementTree fetches no external ones.
    root = ElementTree.fromstring(book.read(part))  # noqa: S314
    return root.findall(".//" + "/".join(f"{{*}}{tag}" for tag in path.split("/")))


def _text_formats(book: zipfile.ZipFile) -> dict[bytes, Format]:
    """By a cell's style, how to write it, for the styles of times and of codes such as `02155`."""
    codes = _BUILT_IN_FORMATS | {
        entry.get("numFmtId", ""): entry.get("formatCode", "")
        for entry in _elements(book, "xl/styles.xml", "numFmts/numFmt")
    }
    formats: dict[bytes, Format] = {}
    for place, style in enumerate(_elements(book, "xl/styles.xml", "cellXfs/xf")):
        code = codes.get(style.get("numFmtId", ""), "").lower().split(";")[0]
        bare = re.sub(r'"[^"]*"|\\.|am/pm|\[(?![hms]+\])[^\]]*\]', "", code)
        if re.search(r"[hs]|\[m", bare) and not re.search(r"[dy#]", bare):
            formats[b"%d" % place] = partial(_time_text, "[" in bare)
        elif re.fullmatch("0{2,20}", code):
            formats[b"%d" % place] = partial(_padded_text, len(code))
    return formats


def _time_text(elapsed: bool, days: float) -> str | None:
    return clock_text(days * 86_400) if elapsed or abs(days) < _LONGEST_CLOCK_DAYS else None


def _padded_text(width: int, number: float) -> str | None:
    return f"{number:0{width}.0f}" if number >= 0 and number.is_integer() else None
