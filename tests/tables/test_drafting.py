import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from mpcfed.errors import InputError
from mpcfed.tables import drafting
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode
from mpcfed.tables.identity import hold_out
from mpcfed.tables.reading import read_table

ROWS = range(600)


@pytest.fixture
def draft(table_of, save):
    def of(columns, **arguments):
        count = len(next(iter(columns.values())))
        columns = {"y": [i % 2 for i in range(count)]} | columns
        table = table_of(save.csv([columns, *zip(*columns.values(), strict=True)]))
        drafted = draft_schema(table, "Y", **arguments)
        assert len(encode(table, drafted.schema)) == count
        return drafted

    return of


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("row", list(ROWS), "identifier"),
        ("visit_nr", [i // 2 * 37 for i in ROWS], "identifier"),
        ("PatientID", [f"P{i}" for i in ROWS], "identifies a person"),
        ("Doctor name", ["Ann Holm", "Bo Dahl"] * 300, "identifies a person"),
        ("contact", [f"a{i}@example.org" for i in ROWS], "few of its values recur"),
        ("contact", ["Ann", "Bo", "Cy"], "few of its values recur"),
        ("remark", ["felt dizzy " * 9, "slept well " * 9] * 300, "free text"),
        ("diagnosis", [f"V{i % 9}" if i % 50 == 0 else i % 250 for i in ROWS], "at most 200"),
        ("blank", ["?"] * 600, "empty"),
    ],
)
def test_what_is_left_out_is_noted_and_not_published(draft, name, cells, reason):
    drafted = draft({name: cells})
    assert (drafted.schema.numeric_names, drafted.schema.categories) == ([], {})
    assert len(drafted.notes) == 1
    assert f"Left out '{name}'" in drafted.notes[0]
    assert reason in drafted.notes[0]


def test_kinds_of_column(draft):
    drafted = draft(
        {
            "zero": [0] * 600,
            "stamp": [1_700_000_000 + 977 * i for i in ROWS],
            "uric_acid": [i % 300 for i in ROWS],
            "ward_id": [10, 2, 1] * 200,
            "children": ["0", "1", "2", "3+"] * 150,
            "test": ["+", "-"] * 300,
            "serum": ["None", "High", "high", "High", "?"] * 119 + ["odd"] * 4 + [""],
            "seen": ["2024-01-31", ""] * 300,
            "skip": [1] * 600,
        },
        ignore=["SKIP"],
    )
    assert drafted.schema.numbers == ("stamp", "uric_acid", "zero")
    assert drafted.schema.dates == ("seen",)
    assert drafted.schema.categories == {
        "children": ("0", "1", "2", "3+"),
        "serum": ("High", "None", "odd"),
        "test": ("+", "-"),
        "ward_id": ("1", "2", "10"),
    }
    assert "'children' as categories" in drafted.notes[0]


def test_the_short_cut_for_plain_numbers_changes_no_draft(draft, monkeypatch):
    kinds = {
        "constant": [0] * len(ROWS),
        "few": [i % 7 for i in ROWS],
        "many": [i % 500 for i in ROWS],
        "serial": [2**60 + i for i in ROWS],
        "gaps": [i % 9 / 2 or "" for i in ROWS],
        "procedures": ["36.1", "36.10", "81.54"] * 200,
        "undefined": ["NaN"] * len(ROWS),
    }
    tails = "", " id", " code", " number", "id"
    columns = {name + tail: cells for name, cells in kinds.items() for tail in tails}
    columns["phone"] = kinds["few"]
    quick = draft(columns)
    monkeypatch.setattr(drafting, "_is_plain_quantity", lambda *_: False)
    assert draft(columns) == quick


@pytest.mark.parametrize(
    "name", ["patient_id", "Borger", "hospital_patient_id", "pid", "study_id", "lopnr"]
)
def test_a_recurring_identifier_of_people_becomes_the_person(draft, name):
    columns = {name: [1 + i // 3 * 37 for i in ROWS], "doctor_id": [i % 30 for i in ROWS]}
    drafted = draft(columns)
    assert drafted.schema.person == name
    assert f"'{name}' as the person" in drafted.notes[-1]
    assert draft(columns, ignore=[name]).schema.person is None


@pytest.mark.parametrize("name", ["visit_id", "doctor_id", "ward_id", "Fallnummer", "address"])
def test_other_identifiers_are_no_person(draft, name):
    schema = draft({name: [10_000 + i // 3 * 37 for i in ROWS]}).schema
    assert (schema.person, schema.numbers) == (None, ())


def test_a_doubt_about_the_person_is_put_to_the_user(draft, column_of):
    people = [i // 3 for i in ROWS]
    with pytest.raises(InputError, match=r"recur in 'mrn', 'patient_id'.*--person"):
        draft({"patient_id": people, "mrn": people})
    assert draft({"patient_id": people, "mrn": people}, person="mrn").schema.person == "mrn"
    with pytest.raises(InputError, match=r"recur in 'patient_id'.*Fill its gaps.*--ignore"):
        draft({"patient_id": ["", *people[1:]]})
    assert "--person" in draft({"surname": [f"Holm{'m' * (i % 9)}" for i in ROWS]}).notes[-1]
    assert draft_schema(column_of(people, "patient_id"), None).schema.person == "patient_id"


@pytest.mark.parametrize(
    ("values", "kept"),
    [
        (["DK", "NA", "US"], True),
        (["Cl", "HCO3", "Na"], True),
        (["F", "M", "NA"], False),
        (["NA", "NO", "YES"], False),
    ],
)
def test_na_is_a_category_where_it_is_spelled_like_one(column_of, values, kept):
    table = column_of(values * 9)
    schema, notes = draft_schema(table, "y")
    assert (list(schema.categories["x"]) == values) == kept
    assert (encode(table, schema).categories >= 0).all() == kept
    assert any("missing_in.x=NA" in note for note in notes) == kept
    declared = draft_schema(column_of(values * 9, missing_in={"x": "NA"}), "y").schema
    assert len(declared.categories["x"]) == 2


@pytest.mark.parametrize(
    "form",
    ["{}JAN2023:10:30:00", "2023-01-{} 11:30:00 CET", "2023-01-{} 12:30 CEST", "202301{}103000"],
)
def test_other_forms_of_time_are_dates(column_of, form):
    table = column_of([form.format(day) for day in (24, 25)] * 9)
    schema = draft_schema(table, "y").schema
    assert (schema.dates, encode(table, schema).numbers[1, 0]) == (("x",), 1_674_642_600)


def test_a_zone_that_could_be_several_is_named(draft):
    with pytest.raises(InputError, match="write the zone as an offset"):
        draft({"x": ["2023-01-25 10:30:00 CST"] * 9})


def test_text_that_follows_the_person_is_left_out(draft):
    columns = {"who": [i % 60 for i in ROWS], "alias": [f"x{i % 60}y" for i in ROWS]}
    drafted = draft(columns, person="WHO")
    assert (drafted.schema.person, drafted.schema.categories) == ("who", {})


@pytest.mark.parametrize(
    "cells",
    [
        [1, 2, 3, "l2", *[1] * 50],
        [1.5, 2.5, 3.5, *["<0.1"] * 40, *ROWS],
        ["2024-01-01"] * 3 + ["soon"],
        ["", "", "", "31/01/24"],
    ],
)
def test_a_stray_cell_is_named(draft, cells):
    with pytest.raises(InputError, match=f"row 5, column 'x': '{cells[3]}'"):
        draft({"x": cells})


@pytest.mark.parametrize(
    ("cells", "positive", "kind", "classes"),
    [
        (["1.0", "0"] * 9, None, "binary", ("0", "1")),
        (["ja", "nej"] * 9, None, "binary", ("nej", "ja")),
        (["ill", "well"] * 9, "ILL", "binary", ("well", "ill")),
        (["<30", ">30", "NO"] * 9, "<30", "binary", ("not <30", "<30")),
        ([10, 9, 1] * 9, None, "multiclass", ("1", "9", "10")),
        ([0.5, 1, 2] * 9, None, "regression", ()),
        ([i % 40 for i in ROWS], None, "regression", ()),
    ],
)
def test_kinds_of_label(draft, cells, positive, kind, classes):
    label = draft({"y": cells}, positive=positive).schema.label
    assert (label.name, label.kind, label.classes) == ("y", kind, classes)


@pytest.mark.parametrize(
    ("cells", "arguments", "cause"),
    [
        ([1, 1], {}, "fewer than two"),
        ([f"t{i}" for i in ROWS], {}, "too many"),
        (["a", "b"], {"positive": "c"}, "is never 'c'; it holds 'a', 'b'"),
        ([0, 1], {"ignore": ["z"]}, "no column is named 'z'"),
        ([0, 1], {"person": "y"}, "both the label and"),
    ],
)
def test_a_wrong_request_is_refused(draft, cells, arguments, cause):
    with pytest.raises(InputError, match=cause):
        draft({"y": cells}, **arguments)


@pytest.mark.slow
def test_the_diabetes_data_as_it_is_can_be_learned(data):
    table = read_table(data / "diabetes130.csv.gz")
    schema = draft_schema(table, "readmitted", positive="<30").schema
    assert not {"encounter_id", "patient_nbr"} & {*schema.numbers, *schema.categories}
    assert schema.person == "patient_nbr"
    assert "None" in schema.categories["A1Cresult"]
    assert "?" not in schema.categories["race"]

    def features(rows):
        sizes = map(len, schema.categories.values())
        one_hot = [
            c[:, None] == np.arange(n) for c, n in zip(rows.categories.T, sizes, strict=True)
        ]
        return np.hstack([np.log1p(rows.numbers), *one_hot], dtype=np.float32)

    train, held = hold_out(encode(table, schema), schema, 0.7, seed=0)
    model = LogisticRegression(alpha=10, tol=1e-3).fit(features(train), train.labels)
    assert roc_auc_score(held.labels, model.decision_function(features(held))) > 0.63


@pytest.mark.parametrize(
    ("file", "label", "classes", "numbers"),
    [("mnist_2k.csv.gz", "digit", 10, 784), ("mhealth.csv.gz", "activity", 12, 24)],
)
def test_pixels_and_sensors_stay_numbers(data, file, label, classes, numbers):
    schema = draft_schema(read_table(data / file), label).schema
    assert (len(schema.label.classes), len(schema.numbers)) == (classes, numbers)
