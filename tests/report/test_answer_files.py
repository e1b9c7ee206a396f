import csv
import errno
import io
import os
import zipfile
from xml.etree import ElementTree

import pytest

from mpcfed.analysis.presentation import Presentation, ResultPlot, ResultTable
from mpcfed.errors import InputError, LocalError
from mpcfed.jobs.statement import Statement
from mpcfed.report.answer_files import require_writable, save

HOSTILE = ["=1+1", "0389", "https://example.org", "<script>x</script>", "<r><t>x&</t></r>", "Ærø"]
TABLES = [
    ResultTable("By ward: a/b?", ["ward", "mean"], [[text, 1 / 3] for text in HOSTILE], "A note."),
    ResultTable("By ward: a/b?", ["", "n", "p"], [["long", 1200, None]], is_printed=False),
]
PLOT = ResultPlot("A plot", "It rises.", lambda axes: axes.plot([0, 1], label="$x <"))
ANSWER = Presentation("An answer", ["12 rows."], TABLES, "By counting.", [PLOT])
STATEMENT = Statement("It counts.", ["ward"], ["It prints means."], {"v": "It opens verdicts."})


def test_a_csv_file_has_every_table_and_no_formula(tmp_path):
    save(ANSWER, STATEMENT, tmp_path / "a.CSV")
    rows = list(csv.reader(io.StringIO((tmp_path / "a.CSV").read_text("utf-8-sig"))))
    assert {len(row) for row in rows} == {3}
    assert rows[2] == ["'=1+1", str(1 / 3), ""]
    assert ["long", "1200", ""] in rows
    assert ["It opens verdicts.", "", ""] in rows


def test_in_a_workbook_text_stays_text_and_numbers_stay_numbers(tmp_path):
    save(ANSWER, STATEMENT, tmp_path / "a.xlsx")
    with zipfile.ZipFile(tmp_path / "a.xlsx") as book:
        strings = ElementTree.fromstring(book.read("xl/sharedStrings.xml"))  # noqa: S314
        sheet, names = book.read("xl/worksheets/sheet1.xml"), book.read("xl/workbook.xml")
    assert {text.strip() for text in strings.itertext()} >= {*HOSTILE, "It opens verdicts."}
    assert b"<f>" not in sheet
    assert b"hyperlink" not in sheet
    assert b"<v>0.3333333333333333</v>" in sheet
    assert names.count(b"<sheet ") == 3


def test_a_page_escapes_text_and_replaces_only_an_earlier_page(tmp_path):
    for _ in range(2):
        save(ANSWER, STATEMENT, tmp_path / "a.html")
    page = (tmp_path / "a.html").read_text()
    assert "<script" not in page
    for part in "&lt;script&gt;", "<td>1,200</td>", "image/svg+xml", "It opens verdicts.":
        assert part in page


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("a.pdf", "ends in .csv, .xlsx, .html or .json"),
        ("missing/a.csv", "no folder"),
        ("patients.csv", "never overwritten"),
        ("mine.html", "not a page from mpcfed"),
        ("x" * 300 + ".csv", "cannot write"),
    ],
)
def test_a_bad_name_is_refused_and_nothing_is_lost(tmp_path, name, cause):
    for kept in "patients.csv", "mine.html":
        (tmp_path / kept).write_text("kept")
    with pytest.raises(InputError, match=cause):
        require_writable(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"] * 2


def test_a_full_disk_leaves_no_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(LocalError, match="cannot write"):
        save(ANSWER, STATEMENT, tmp_path / "a.xlsx")
    assert not list(tmp_path.iterdir())
