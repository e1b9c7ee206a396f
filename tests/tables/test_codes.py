"""Codes stay text, identifiers stay out, and measurements stay measurements."""

import hashlib
import random

import pytest

from mpcfed.errors import InputError
from mpcfed.learning.plans.plan import ModelDesign, Plan
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode, labelled_rows
from mpcfed.tables.formats.parquet import as_parquet
from mpcfed.tables.reading import read_table
from mpcfed.tables.schema import Schema

CODES = [
    ("icd9_code", ["0389", "389", "042", "0042"]),
    ("x", ["0389", "389", "042", "0042"]),
    ("x", ["250.1", "250.10", "038.1", "V10"]),
    ("x", ["250.1", "250.10", "401.9"]),
    ("x", ["36.1", "36.10", "81.54"]),
    ("proc1", ["36.1", "39.95", "81.54"]),
    ("morphology", ["8140", "8500", "8070"] * 2),
    ("cause_of_death", ["4109", "1629", "4280"] * 2),
    ("itemid", ["220045", "220179", "50912"]),
    ("diag_1", ["250", "250.0", "250.00", "401.9"]),
    ("icd10", ["E11.9", "I10", "E11.90", "1E5"]),
    ("drug", ["A10BA02", "C09AA05", "N02BE01"]),
    ("ZIP", ["02155", "01890"]),
    ("postnr", ["8000", "2100", "9999"]),
    ("hospital", ["1301", "6620", "4202"]),
    ("kommune", ["101", "751", "0101"]),
    ("MunicipalityCode", ["101", "751", "461"]),
    ("REASONCODE", ["55822004", "72892002", "124171000119105"]),
    ("reason", ["55822004", "72892002", "124171000119105"]),
]


@pytest.mark.parametrize(
    ("name", "codes", "form"),
    [(*case, "csv") for case in CODES] + [(*c, f) for c in CODES[1:4] for f in ("xlsx", "parquet")],
)
def test_each_code_is_its_own_category(column_of, name, codes, form):
    table = column_of(codes * 6, name, form)
    schema = draft_schema(table, "y").schema
    listed = schema.categories[name]
    assert sorted(listed) == sorted(set(codes))
    assert [listed[index] for index in encode(table, schema).categories[:, 0]] == codes * 6


@pytest.mark.parametrize("form", ["xlsx", "parquet"])
def test_codes_stored_as_numbers_are_categories(column_of, form):
    table = column_of([8000.0, 2100.0, None] * 8, "postcode", form)
    assert draft_schema(table, "y").schema.categories == {"postcode": ("2100", "8000")}


def test_a_zero_far_down_the_file_survives_a_simulated_site(column_of, tmp_path):
    table = column_of(["389", "42"] * 150 + ["0389"] * 5)
    schema = draft_schema(table, "y").schema
    (tmp_path / "part.parquet").write_bytes(as_parquet(labelled_rows(table, schema)))
    indices = encode(read_table(tmp_path / "part.parquet"), schema).categories[:, 0]
    assert [schema.categories["x"][index] for index in indices[-7:-4]] == ["389", "42", "0389"]


def test_a_missing_code_does_not_take_a_padded_one_with_it(column_of):
    table = column_of(["999", "420"] * 150 + ["0999"] * 5, missing=[999])
    assert draft_schema(table, "y").schema.categories == {"x": ("420", "0999")}


def test_a_label_of_codes_keeps_its_classes_apart(column_of):
    schema = draft_schema(column_of(["0389", "389", "042"] * 6), "x", positive="0389").schema
    assert schema.label.indices == {"042": 0, "389": 0, "0389": 1}


def test_another_site_must_spell_a_code_alike(column_of):
    schema = Schema(categories={"x": ["02155", "8000"]}, codes=["x"])
    assert encode(column_of(["8000.0", "02155"]), schema).categories.tolist() == [[1], [0]]
    with pytest.raises(InputError, match=r"'2155' is not among .* zeros included"):
        encode(column_of([2155]), schema)


def test_a_list_with_two_spellings_of_a_number_is_one_of_codes(column_of):
    schema = Schema(categories={"x": ["0389", "389"]})
    assert encode(column_of(["389", "0389"]), schema).categories.tolist() == [[1], [0]]


def test_outside_codes_a_number_has_many_spellings_and_the_terms_are_as_before(column_of):
    table = column_of(["1", "1.0", "01", "2"] * 6, "ward_id")
    schema = draft_schema(table, "y").schema
    assert schema.categories == {"ward_id": ("1", "2")}
    assert encode(table, schema).categories[:4, 0].tolist() == [0, 0, 0, 1]
    assert "codes" not in schema.model_dump()
    assert not any("codes" in term for term in ModelDesign(plan=Plan(), schema=schema).terms)


def drawn(low, high, count=120):
    draw = random.Random(0)
    return [draw.randrange(low, high) for _ in range(count)]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("PATIENT", [f"{i:08}-aaaa-bbbb-cccc-dddddddddddd" for i in range(25)]),
        ("ref", [f"{i:08}-aaaa-bbbb-cccc-dddddddddddd" for i in range(4)]),
        ("ref", [hashlib.sha256(bytes([i])).hexdigest()[:16] for i in range(12)]),
        ("ref", [f"p{i}@example.org" for i in range(12)]),
        ("ref", [f"0101{i}-1234" for i in range(50, 62)]),
        ("ref", [f"+45 2012 34{i}" for i in range(50, 62)]),
        ("ref", [f"MRN{i}" for i in drawn(10**5, 10**6, 12)]),
        ("ref", [f"P{i:03}" for i in range(30)]),
        ("ref", [f"{i:010}" for i in drawn(10**8, 3 * 10**9, 40)]),
        ("ref", list(range(50_001, 50_041))),
        ("who", [f"{a} {b}sen" for a in ("Ann", "Bo", "Cy") for b in "ABCDEFGHIJ"]),
        ("ref", drawn(10**9, 2 * 10**9, 12)),
        ("ref", [f"AB{i}C" for i in drawn(10**5, 10**6, 30)]),
        ("ref", [f"2023-{i:05}" for i in range(30)]),
        ("doctor", ["Ann Holm", "Bo Dahl", "Cy Berg"]),
        ("borger", list(range(40))),
        ("lopnr", drawn(1, 90_000, 30)),
        ("Fallnummer", drawn(10**6, 10**7, 30)),
        ("SEQN", drawn(83_732, 93_702, 30)),
    ],
)
def test_a_recurring_identifier_is_left_out(column_of, name, values):
    drafted = draft_schema(column_of(values * 6, name), "y")
    assert (drafted.schema.numbers, drafted.schema.categories) == ((), {})
    assert "identifie" in drafted.notes[0]


@pytest.mark.parametrize(
    "values",
    [
        [f"{i} Oak Street" for i in range(1, 5)] * 9,
        [f"Vestergade {i}, 2. th" for i in range(1, 5)] * 9,
        [f"Calle Mayor {i}" for i in range(1, 30)],
        [a + b + "ja" for a in "bcdfg" for b in "aeiou"],
        [f"{a}.{b}" for a in ("ann", "bo", "cy") for b in ("holm", "dahl")] * 9,
    ],
)
def test_addresses_and_logins_are_not_listed(column_of, values):
    drafted = draft_schema(column_of(values * 4), "y")
    assert drafted.schema.categories == {}
    assert "may identify people" in drafted.notes[0]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("index", [i / 7 for i in drawn(1, 900)]),
        ("index", drawn(0, 9)),
        ("age", list(range(40, 70))),
        ("age", [f"{i:03}" for i in drawn(1, 99)]),
        ("age_at_diagnosis", drawn(20, 90)),
        ("diag_bp", drawn(60, 110)),
        ("chlorid", drawn(90, 115)),
        ("x", [1000, 1250, 2000] * 20),
        ("x", [2011, 2015, 2023] * 20),
        ("x", drawn(2500, 4200, 40) * 3),
        ("number_diagnoses", drawn(1, 9)),
        ("zip_population", drawn(10**4, 10**5, 5) * 9),
        ("uric_acid", list(range(100, 400, 7))),
        ("cell_number", drawn(10**3, 10**6)),
        ("income", drawn(10**7, 10**8)),
        ("x", drawn(10**5, 10**6)),
        ("sbp", [f"{i:03}" for i in drawn(60, 220)]),
        ("x", ["1.1", "1.10", "2.5"] * 9),
        ("x", [f"{i / 10:05}" for i in drawn(100, 1500)]),
        ("code", [i / 1000 for i in drawn(1, 90_000)]),
    ],
)
def test_a_measurement_stays_a_number(column_of, name, cells):
    assert draft_schema(column_of(cells, name), "y").schema.numbers == (name,)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("cpr", ["yes", "no"]),
        ("address", ["urban", "rural"]),
        ("patient", ["inpatient", "outpatient", "day case"]),
        ("subject", ["maths", "art", "history"]),
        ("ward", ["W101", "W102", "W205"]),
        ("band", ["<30", ">30", "NO"]),
        ("band", ["<5", "5-10", "10+"]),
        ("titre", ["1:20", "1:40", "1:80"]),
        ("titre", ["1:10", "1:20", "1:40"]),
        ("decade", ["20s", "30s"]),
        ("band", ["<30", "30", ">30"]),
        ("unit", ["Internal Medicine", "General Surgery"]),
    ],
)
def test_a_category_stays_a_category(column_of, name, values):
    listed = draft_schema(column_of(values * 12, name), "y").schema.categories[name]
    assert sorted(listed) == sorted(values)
