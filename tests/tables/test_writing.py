import csv
import io

import numpy as np
import pytest

from mpcfed.tables.encoding import encode
from mpcfed.tables.formats.parquet import as_parquet
from mpcfed.tables.reading import read_table
from mpcfed.tables.schema import Schema
from mpcfed.tables.writing import write_csv


def test_a_part_that_is_ambiguous_alone_encodes_as_in_the_whole(table_of, tmp_path):
    table = table_of("x;seen;c;y\n1.234;01/02/2024;1,5;0\n2,5;13/02/2024;NA;1\n")
    label = {"name": "y", "kind": "regression"}
    schema = Schema(numbers=["x"], dates=["seen"], categories={"c": ["a", "1.5"]}, label=label)
    (tmp_path / "part[0].parquet").write_bytes(as_parquet(table.take(np.array([0]))))
    part = encode(read_table(tmp_path / "part[0].parquet"), schema)
    assert part.numbers.tolist() == encode(table, schema).numbers[:1].tolist()
    assert part.numbers.tolist() == [[1234, 1_706_745_600]]
    assert (part.categories.tolist(), part.labels.tolist()) == ([[1]], [0])


def written(columns):
    file = io.StringIO()
    write_csv(columns, file)
    return list(csv.reader(io.StringIO(file.getvalue())))


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("=1+1", "'=1+1"),
        ("+A1", "'+A1"),
        ("-2+3", "'-2+3"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("a;=1", "a;'=1"),
        ("\t=1\r\n\x1b[2J", r"\t=1\r\n\x1b[2J"),
        ('Køge, "by"', 'Køge, "by"'),
        ("-1", "-1"),
    ],
)
def test_text_stays_text(text, safe):
    assert written({text: [text], "n": [1]}) == [[safe, "n"], [safe, "1"]]


def test_numbers_and_gaps():
    columns = {"p": np.array([-1e-9, np.nan]), "n": [None, np.int64(-3)]}
    assert written(columns) == [["p", "n"], ["-1e-09", ""], ["", "-3"]]


def test_a_column_name_is_never_a_pattern(table_of, tmp_path):
    (tmp_path / "part.parquet").write_bytes(as_parquet(table_of("*,^a$\n1,x\n,y\n")))
    part = read_table(tmp_path / "part.parquet")
    assert (part.text("*"), part.text("^a$")) == (["1", None], ["x", "y"])
