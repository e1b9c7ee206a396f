"""What a page is made of. The template escapes all text, and the page can load nothing."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

import jinja2

from mpcfed.errors import InputError
from mpcfed.federation.files import replace_file
from mpcfed.tables.names import printable
from mpcfed.tables.writing import FOR_EXCEL, csv_of_lines

PAGE_SUFFIXES = ".html", ".htm"
_START = b'<!doctype html>\n<html lang="en" data-generator="mpcfed">'

Legend = Sequence[tuple[str, str]]  # names and colours


@dataclass(frozen=True)
class Mark:
    """A stretch of a table row's track, whose ends are 0 and 1. With no length it is a dot."""

    start: float
    end: float
    colour: str
    shape: Literal["bar", "range", "dot", "axis"] = "bar"
    lane: float = 0  # how far below the track's middle


@dataclass(frozen=True)
class FigureTable:
    """A table. With `marks`, each row ends in a small drawing."""

    heading: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    marks: Sequence[Sequence[Mark]] = ()
    scale: tuple[str, str] = ("", "")  # what the tracks' ends stand for
    shades: Sequence[Sequence[float]] = ()  # from 0 to 1, for each cell after a row's first
    legend: Legend = ()
    minor: Sequence[int] = ()  # the columns that a narrow screen leaves out
    title: str = ""
    half: bool = False  # it may stand beside another block
    folded: str = ""  # if given, the table opens with a click on these words


@dataclass(frozen=True)
class Picture:
    """A plot, with the words that go around it."""

    svg: str  # in base64
    title: str
    caption: str = ""
    legend: Legend = ()
    wide: bool = False


@dataclass(frozen=True)
class BulletList:
    """Sentences, each with a bullet."""

    sentences: Sequence[str]
    title: str = ""


Block = str | FigureTable | Picture | BulletList


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Conclusion:
    """A report's short answer to one question, and the figures behind it."""

    question: str
    answer: str
    detail: str
    tone: str = "unsure"  # or good, or bad


@dataclass(frozen=True)
class Page:
    """A whole page, which can be written as HTML and its results as CSV."""

    title: str
    subtitle: str
    sections: Sequence[Section]  # those without blocks are left out
    summary: str = ""
    findings: Sequence[Conclusion] = ()
    notices: Sequence[str] = ()
    results: Sequence[Mapping[str, Any]] = ()  # the lines of a CSV file

    def with_notices(self, notices: Sequence[str]) -> Self:
        return replace(self, notices=[*self.notices, *notices])

    def save(self, path: Path) -> None:
        replace_file(path, self.html().encode())

    def csv(self) -> bytes:
        return csv_of_lines(self.results).encode(FOR_EXCEL)

    def html(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            finalize=lambda value: printable(value) if type(value) is str else value,
        )
        results = base64.b64encode(self.csv()).decode() if self.results else ""
        return environment.get_template("page.html").render(page=self, results=results)


def require_page_name(path: Path) -> None:
    if path.suffix.lower() not in PAGE_SUFFIXES:
        raise InputError(f"the name of a page ends in .html, unlike {path}")


def require_free(path: Path) -> None:
    """Refuse a path that holds anything but an earlier page, which may be replaced."""
    if not path.parent.is_dir():
        raise InputError(f"there is no folder {path.parent} to write {path.name} in")
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(_START)) == _START:
                return
    raise InputError(f"{path} exists and is not a page from mpcfed: give another name with --out")
