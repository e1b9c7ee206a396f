"""One table, saved in every ordinary way, gives one schema and the same bits."""

import csv
import datetime
import gzip
import io
import random

import pytest

from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode

TITLE = [["Patients, spring 2024"], ["Exported by", "K. Holm"], ["# do not edit"], []]


def clinic():
    draw = random.Random(1)
    rows = [["town", "born", "income", "dose", "stage", "smoker", "disease"]]
    for _ in range(260):
        born = datetime.date(1940, 1, 1) + datetime.timedelta(draw.randrange(25_000))
        income = draw.choice([None, draw.randrange(2_000_000), draw.randrange(1000, 9000)])
        dose = round(draw.uniform(-2000, 2000), draw.choice([1, 3, 11]))
        town = draw.choice(["Køge", "Århus Syd", "Næstved, by", None])
        rows.append([town, born, income, dose, draw.randrange(4), draw.random() < 0.3, dose > 0])
    return rows


def heart(data):
    def typed(cell):
        return None if cell == "?" else cell if cell.isalpha() else float(cell)

    header, *rows = csv.reader(io.StringIO((data / "heart.csv").read_text()))
    return [header, *([typed(cell) for cell in row] for row in rows)]


def spelled(rows, number=str, date=str, missing="", text=str):
    def cell(value):
        if value is None:
            return missing
        if isinstance(value, bool | str):
            return text(str(value))
        return date(value) if isinstance(value, datetime.date) else number(value)

    return [rows[0], *([cell(value) for value in row] for row in rows[1:])]


def marks(thousands, decimal):
    return lambda number: f"{number:,}".translate({ord(","): thousands, ord("."): decimal})


def dated(layout):
    return lambda rows, save: save.csv(spelled(rows, date=lambda day: day.strftime(layout)))


def danish(rows):
    return spelled(rows, marks(".", ","), lambda day: f"{day:%d-%m-%Y}", "#I/T")


WAYS = {
    "tabs": lambda rows, save: save.csv(rows, delimiter="\t"),
    "bars": lambda rows, save: save.csv(rows, delimiter="|"),
    "windows line ends": lambda rows, save: save.csv(rows, lineterminator="\r\n"),
    "old mac line ends": lambda rows, save: save.csv(rows, lineterminator="\r"),
    "all quoted": lambda rows, save: save.csv(rows, quoting=csv.QUOTE_ALL),
    "space before quotes": lambda rows, save: save.csv(rows, quoting=csv.QUOTE_ALL).replace(
        '","', '", "'
    ),
    "byte order mark": lambda rows, save: save.csv(rows).encode("utf-8-sig"),
    "utf-16": lambda rows, save: save.csv(rows, delimiter="\t").encode("utf-16"),
    "danish excel": lambda rows, save: save.csv(danish(rows), delimiter=";").encode("cp1252"),
    "excel's separator line": lambda rows, save: "sep=;\n" + save.csv(rows, delimiter=";"),
    "quoted decimal commas": lambda rows, save: save.csv(spelled(rows, marks("", ","))),
    "thousands commas": lambda rows, save: save.csv(spelled(rows, marks(",", "."))),
    "thousands spaces": lambda rows, save: save.csv(spelled(rows, marks("\xa0", ","))),
    "exponents": lambda rows, save: save.csv(spelled(rows, "{:.17E}".format)),
    "NA": lambda rows, save: save.csv(spelled(rows, missing="NA")),
    "NULL": lambda rows, save: save.csv(spelled(rows, missing="NULL")),
    "upper case": lambda rows, save: save.csv(rows).upper(),
    "padding": lambda rows, save: save.csv([[f" {c}  " for c in row] for row in spelled(rows)]),
    "reversed columns": lambda rows, save: save.csv([row[::-1] for row in rows]),
    "title": lambda rows, save: save.csv(TITLE + rows),
    "padded title": lambda rows, save: save.csv(
        [row + [""] * (len(rows[0]) - len(row)) for row in TITLE] + danish(rows), delimiter=";"
    ),
    "empty rows": lambda rows, save: save.csv([*rows[:9], [], ["  "], *rows[9:], [""] * 7, []]),
    "trailing separators": lambda rows, save: save.csv([rows[0], *([*r, ""] for r in rows[1:])]),
    "header's trailing separator": lambda rows, save: save.csv([[*rows[0], ""], *rows[1:]]),
    "row index": lambda rows, save: save.csv([[i or "", *row] for i, row in enumerate(rows)]),
    "31/01/2024": dated("%d/%m/%Y"),
    "01/31/2024 12:00 AM": dated("%m/%d/%Y %I:%M %p"),
    "31.01.2024": dated("%d.%m.%Y"),
    "31-Jan-2024": dated("%d-%b-%Y"),
    "January 31, 2024": dated("%B %d, %Y"),
    "gzip": lambda rows, save: gzip.compress(save.csv(rows).encode()),
    "xlsx": lambda rows, save: save.xlsx(data=rows),
    "xlsx with a title": lambda rows, save: save.xlsx(
        (2, 1), about=[["Hi"]], data=TITLE[:2] + rows
    ),
    "xlsx of text": lambda rows, save: save.xlsx(data=spelled(rows, marks(".", ","), missing="?")),
    "xlsx with ? among numbers": lambda rows, save: save.xlsx(
        data=[["?" if cell is None else cell for cell in row] for row in rows]
    ),
    "parquet": lambda rows, save: save.parquet(rows),
    "gzipped parquet": lambda rows, save: gzip.compress(save.parquet(rows)),
}


def outcome(table):
    schema = draft_schema(table, "disease").schema
    rows = encode(table, schema)
    arrays = [array.tobytes() for array in (rows.numbers, rows.categories, rows.labels)]
    return schema.model_dump_json().lower(), arrays


@pytest.mark.parametrize("way", WAYS)
def test_a_table_with_dates_and_large_numbers(way, table_of, save):
    rows = clinic()
    saved = table_of(WAYS[way](rows, save))
    assert outcome(saved) == outcome(table_of(save.csv(rows)))


@pytest.mark.parametrize("way", WAYS)
def test_the_heart_data(way, data, table_of, save):
    saved = table_of(WAYS[way](heart(data), save))
    assert outcome(saved) == outcome(table_of((data / "heart.csv").read_bytes()))


def test_the_reference_itself_is_read_rightly(table_of, save):
    _, *rows = clinic()
    table = table_of(save.csv(clinic()))
    schema = draft_schema(table, "disease").schema
    encoded = encode(table, schema)
    assert schema.numeric_names == ["dose", "income", "stage", "born"]
    assert encoded.numbers[:, 0].tolist() == [row[3] for row in rows]
    epoch = datetime.date(1970, 1, 1)
    assert encoded.numbers[:, 3].tolist() == [(row[1] - epoch).total_seconds() for row in rows]
    towns = [*schema.categories["town"], None]
    assert [towns[index] for index in encoded.categories[:, 1]] == [row[0] for row in rows]
    assert encoded.labels.tolist() == [row[6] for row in rows]
