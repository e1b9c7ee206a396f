"""No other row, no order and no site can move a row to the other side of a split."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from mpcfed.errors import InputError
from mpcfed.learning.federated.table_record import TableRecord
from mpcfed.tables.division import PARTITIONS, Division
from mpcfed.tables.drafting import draft_schema
from mpcfed.tables.encoding import encode
from mpcfed.tables.identity import hold_out, table_digest
from mpcfed.tables.schema import Rows, Schema

LABEL = {"name": "y", "kind": "binary", "classes": ["no", "yes"]}
SCHEMA = Schema(numbers=["x"], categories={"c": ["a", "b", "c"]}, label=LABEL)
# Small whole numbers recur and say little; fractions tell a row apart.
ROW = st.tuples(
    st.one_of(st.integers(0, 3), st.floats(-1e6, 1e6)),
    st.integers(-1, 2),
    st.integers(0, 1),
    st.integers(0, 30),
)
BALLAST = [(n + 0.5, 0, 0, 100 + n) for n in range(40)]  # so that some row is always trained on


def rows_of(records, with_persons=False):
    numbers, categories, labels, persons = map(np.array, zip(*records, strict=True))
    return Rows(
        numbers.astype(float)[:, None],
        categories.astype(np.int32)[:, None],
        labels,
        persons if with_persons else None,
    )


def sides(records, with_persons, fraction, seed):
    """How many copies of each row are trained on, and how many are held out."""
    parts = hold_out(rows_of(records, with_persons), SCHEMA, fraction, seed)
    return [
        Counter(zip(part.numbers[:, 0], part.categories[:, 0], part.labels, strict=True))
        for part in parts
    ]


@given(
    st.lists(ROW), st.lists(ROW), st.booleans(), st.floats(0, 0.6), st.integers(0, 9), st.randoms()
)
def test_adding_removing_or_reordering_rows_moves_no_other(
    kept, added, with_persons, fraction, seed, random
):
    fewer, more = [*BALLAST, *kept], [*BALLAST, *kept, *added]
    random.shuffle(more)
    before, after = (sides(records, with_persons, fraction, seed) for records in (fewer, more))
    assert before[0] <= after[0]
    assert before[1] <= after[1]
    assert after[0].total() + after[1].total() == len(more)


@given(st.lists(ROW), st.lists(ROW), st.integers(0, 9))
def test_a_person_is_on_one_side_at_all_sites(here, there, seed):
    splits = [
        hold_out(rows_of([*BALLAST, *site], True), SCHEMA, 0.4, seed) for site in (here, there)
    ]
    trained, held = ({*a.persons, *b.persons} for a, b in zip(*splits, strict=True))
    assert not trained & held


@pytest.mark.parametrize("form", ["010150{}", "10150{}", "010 150 {}"])
def test_a_person_is_on_one_side_however_a_site_writes_the_number(table_of, form):
    schema = Schema(numbers=["x"], person="who")

    def held(written):
        lines = [f"{written.format(n)},{n}" for n in range(1000, 1100)]
        rows = encode(table_of("\n".join(["who,x", *lines])), schema)
        return hold_out(rows, schema, 0.3, 0)[1].numbers.tolist()

    assert 0 < len(held(form)) < 50
    assert held(form) == held("010150-{}")


def test_the_fraction_and_the_seed_decide_and_copies_stay_together():
    records = [(n / 7, n % 3, n % 2, 0) for n in range(1, 14_000, 7)]
    trained, held = sides(records * 3, False, 0.2, 0)
    assert len(held) == pytest.approx(400, abs=60)
    assert not trained.keys() & held.keys()
    assert held <= sides(records * 3, False, 0.3, 0)[1]
    assert len(held & sides(records, False, 0.2, 1)[1]) == pytest.approx(80, abs=30)


def test_a_combination_that_many_people_share_is_on_both_sides():
    trained, held = sides([(n % 2, n % 3, int(n % 5 == 0), 0) for n in range(3000)], False, 0.2, 0)
    assert len(trained) == len(held) == 12
    assert held.total() == pytest.approx(600, abs=70)


@pytest.mark.parametrize(("flags", "chance", "sites"), [(10, 0.05, 3), (3, 0.4, 10)])
def test_a_few_flags_score_on_held_out_rows_as_they_do_on_all(flags, chance, sites):
    draw = np.random.default_rng(0)
    numbers = (draw.random((3000, flags)) < chance).astype(float)
    risk = 2 * numbers.sum(axis=1) - 3
    labels = (draw.random(3000) < 1 / (1 + np.exp(-risk))).astype(np.int64)
    rows = Rows(numbers, np.zeros((3000, 0), np.int32), labels)
    schema = Schema(numbers=[f"x{n}" for n in range(flags)], label=LABEL)
    parts, areas = [rows.take(part) for part in np.split(np.arange(3000), sites)], []
    for seed in range(20):
        held = [hold_out(part, schema, 0.2, seed)[1] for part in parts]
        found = np.concatenate([part.labels for part in held])
        assert len(found) == pytest.approx(600, abs=200)
        areas.append(roc_auc_score(found, np.concatenate([p.numbers.sum(axis=1) for p in held])))
    assert np.mean(areas) == pytest.approx(roc_auc_score(labels, risk), abs=0.025)
    assert np.std(areas) < 0.06  # copies that stay together make it vary more than a shuffle


def test_a_later_table_holds_out_only_rows_that_were_surely_not_trained_on():
    record = TableRecord(np.zeros(1), trained=np.array([1, 2, 3]), held_out=np.array([4]))
    assert record.is_unseen(np.array([1, 2, 3, 4, 5])).tolist() == [0, 0, 0, 1, 1]
    assert record.is_unseen(np.array([1, 2, 4, 5])).tolist() == [0, 0, 1, 0]


def test_impossible_splits_are_refused():
    with pytest.raises(InputError, match="fraction"):
        hold_out(rows_of(BALLAST), SCHEMA, 1, seed=0)
    with pytest.raises(InputError, match="every one of them was drawn to be held out"):
        hold_out(rows_of(BALLAST[:1]), SCHEMA, 0.9999, seed=0)


@pytest.mark.parametrize("person", [None, "who"])
def test_a_table_that_is_sorted_and_saved_again_is_the_same_table(table_of, person):
    schema = SCHEMA.model_copy(update={"person": person})
    records = [(n, n / 7, "abc"[n % 3], LABEL["classes"][n % 2]) for n in range(1, 60)]

    def read(header, line, records):
        return encode(table_of("\n".join([header, *(line.format(*r) for r in records)])), schema)

    first = read("who,x,c,y", "{:04},{!r},{},{}", records)
    again = read("Y;C;X;Who", "{3};{2};{1:.15g};{0}", records[::-1])
    assert (table_digest(first, schema) == table_digest(again, schema)).all()
    held, held_again = (hold_out(rows, schema, 0.3, 0)[1].numbers for rows in (first, again))
    assert held == pytest.approx(held_again[::-1])
    for other in records[1:], [*records, records[0]], [(1, 1 / 7, "b", "no"), *records[1:]]:
        changed = read("who,x,c,y", "{},{!r},{},{}", other)
        assert (table_digest(changed, schema) != table_digest(first, schema)).any()


@pytest.mark.parametrize("label", ["ill", "cost"])
@pytest.mark.parametrize("partition", [*PARTITIONS, "skewed:town", "skewed:age"])
def test_in_a_private_simulation_no_row_moves_another_to_a_new_site(table_of, partition, label):
    draw = np.random.default_rng(0)
    lines = [
        f"{draw.choice(list('pqrs'))},{draw.uniform(20, 90):.3f},{draw.uniform(0, 9):.3f},{n % 2}"
        for n in range(300)
    ]

    def site_of_line(lines):
        table = table_of("\n".join(["town,age,cost,ill", *lines]))
        bounds = {"age": (0, 100), "cost": (0, 10)}
        schema = draft_schema(table, label).schema.model_copy(update={"bounds": bounds})
        parts = Division(4, partition).divide(table, encode(table, schema), 0, schema)
        return {lines[row]: site for site, part in parts.items() for row in part}

    whole = site_of_line(lines)
    assert len(whole) == 300
    assert site_of_line(lines[:0:-1]).items() < whole.items()
    assert site_of_line(lines[::3]).items() < whole.items()


def test_sites_with_other_columns_of_the_same_people_are_refused(table_of):
    def divide(cells):
        lines = [f"{n},{site},{n % 2},{cells[site]}" for n in range(30) for site in cells]
        table = table_of("\n".join(["who,site,y,age,a,b", *lines]))
        schema = Schema(numbers=["age", "a", "b"], person="who", label={**LABEL, "classes": [0, 1]})
        return Division(column="site").divide(table, encode(table, schema), 0)

    assert len(divide({"gp": "50,1,2", "lab": "50,1,", "ward": "50,,2"})) == 3
    with pytest.raises(InputError, match="the sites hold different columns"):
        divide({"gp": "50,,", "lab": "50,1,", "ward": "50,,2"})
