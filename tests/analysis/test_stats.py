import json
from dataclasses import replace

import numpy as np
import pytest

from mpcfed.analysis.asking import ask_cohorts, cohorts_of_table
from mpcfed.analysis.stats.question import StatsQuestion
from mpcfed.errors import InputError
from mpcfed.privacy.disclosure import Rule
from mpcfed.report.answer_files import save
from mpcfed.tables.cohort import Cohort
from mpcfed.tables.division import Division
from mpcfed.tables.source import Source
from mpcfed.tables.writing import write_csv
from mpcfed.tools.disclosure.trial import made_up_cohorts
from mpcfed.tools.disclosure.watching import watch_question
from tests.helpers import mpcfed

LEVELS = [0.05, 0.25, 0.5, 0.75, 0.95]


def ask(numbers, categories={}, sites=3, persons=None, schema={}, **settings):  # noqa: B006
    rows = len(next(iter((numbers | categories).values())))
    site = np.arange(rows) * sites // rows if isinstance(sites, int) else sites
    cohorts = made_up_cohorts(site, numbers, categories, persons)
    cohorts = [replace(each, schema=each.schema.model_copy(update=schema)) for each in cohorts]
    return ask_cohorts(StatsQuestion(**settings), cohorts).findings


def patients(rows=600):
    draw = np.random.default_rng(1)
    numbers = {"age": draw.normal(60, 9, rows).round(), "ill": draw.integers(0, 2, rows) * 1.0}
    numbers["dose"] = np.where(draw.random(rows) < 0.2, np.nan, draw.gamma(2, 5 + numbers["ill"]))
    return numbers, {"ward": draw.choice(["a", "b", "c", "d"], rows, p=[0.4, 0.3, 0.2, 0.1])}


@pytest.mark.parametrize("smallest", [0, 5])
def test_figures_equal_those_of_the_pooled_rows(smallest):
    draw = np.random.default_rng(0)
    z = draw.normal(size=(4, 3000))
    columns = {
        "tiny": 1e-6 + 1e-8 * z[0],
        "huge": 1e9 + z[0] + z[1],
        "stamp": (1.7e9 + 3e4 * (z[2] - z[0])).round(),
        "signed": (3 * z[3] + z[0]).round(),
        "skewed": np.exp(z[1]),
    }
    for name, share in ("huge", 0.2), ("signed", 0.9):
        columns[name][draw.random(3000) < share] = np.nan
    summary = ask(
        columns, sites=draw.choice(4, 3000, p=[0.1, 0.2, 0.3, 0.4]), smallest_cell=smallest
    )
    assert summary["rows"] == 3000
    for name, column in columns.items():
        found, values = summary["columns"][name], column[~np.isnan(column)]
        expected = [len(values), 1 - len(values) / 3000, values.mean(), values.std(ddof=1)]
        figures = [found[key] for key in ("count", "missing", "mean", "std")]
        assert figures == pytest.approx(expected, rel=1e-10, abs=0)
        exact = np.quantile(values, LEVELS, method="inverted_cdf")
        slack = np.minimum(values.std() / 2, 0.05 * abs(exact) + values.std() / 2000)
        assert (abs(list(found["quantiles"].values()) - exact) <= slack).all()
        counts = np.histogram(values, [-np.inf, *found["histogram"]["edges"], np.inf])[0]
        shown = found["histogram"]["counts"]
        assert all(a in (None, b) for a, b in zip(shown, counts, strict=True))
        assert shown.count(None) <= (counts < 3 * smallest).sum() + bool(smallest)
        for other, second in columns.items():
            both = ~np.isnan(column + second)
            r = np.corrcoef(column[both], second[both])[0, 1]
            assert summary["correlations"][name][other] == round(r, 2)


def test_groups_of_filtered_rows_equal_those_of_the_pooled_rows():
    numbers, categories = patients(1500)
    found = ask(numbers, categories, by="ill", where="age >= 58", derive={"old": "age >= 65"})
    doses, shares = [], []
    for value, group in found["groups"].items():
        rows = (numbers["age"] >= 58) & (numbers["ill"] == int(value))
        doses.append(dose := numbers["dose"][rows & ~np.isnan(numbers["dose"])])
        cells = np.unique(categories["ward"][rows], return_counts=True)[1]
        shares.append(cells[1:] / cells.sum())
        assert group["rows"] == rows.sum()
        assert list(group["columns"]["ward"]["categories"].values()) == cells.tolist()
        assert group["columns"]["dose"]["std"] == pytest.approx(dose.std(ddof=1))
        assert group["columns"]["old"]["mean"] == pytest.approx((numbers["age"][rows] >= 65).mean())
    spread = np.sqrt(np.mean([each.var(ddof=1) for each in doses]))
    assert found["differences"]["dose"] == pytest.approx(
        abs(doses[0].mean() - doses[1].mean()) / spread
    )
    covariance = sum(np.diag(p) - np.outer(p, p) for p in shares) / 2
    gap = shares[0] - shares[1]
    assert found["differences"]["ward"] == pytest.approx(
        (gap @ np.linalg.solve(covariance, gap)) ** 0.5
    )
    assert found["columns"]["age"]["histogram"] is None
    first = StatsQuestion().present(found).tables[0]
    (line,) = [line for line in first.rows if line[0] == "old = 1, n (%)"]
    assert line[1].startswith(f"{(numbers['age'] >= 65).sum()} (")


@pytest.mark.parametrize(
    "settings",
    [{}, {"by": "site"}, {"by": "ill", "where": "age > 55", "derive": {"d": "age - dose"}}],
)
def test_all_that_a_peer_opens_is_in_the_answer_or_the_statement(settings):
    numbers, categories = patients(300)
    numbers["rare"], categories["ward"][7] = (np.arange(300) == 200) * 1.0, "e"
    cohorts, question = (
        made_up_cohorts(np.arange(300) % 3, numbers, categories),
        StatsQuestion(**settings),
    )
    view = watch_question(question, cohorts, Rule())
    statement = question.statement(Cohort.empty(cohorts[0].schema, cohorts[0].sites), Rule())
    assert view.unexplained(statement) == []
    assert ("site's own" in " ".join(statement.sentences())) == (settings.get("by") == "site")

    # What the statement names as another form of a printed figure is nothing more than that.
    parts = [view.answer, *view.answer.get("groups", {}).values()]
    columns = [c for part in parts for c in part["columns"].values() if "mean" in c]
    printed = sorted(c["std"] ** 2 for c in columns if c["std"])
    (variances,) = view.named("variances")
    assert sorted(variances[variances != 0]) == pytest.approx(printed)
    shown = [q for c in columns for q in c["quantiles"].values() if q is not None]
    assert sum(map(np.count_nonzero, view.named("places"))) == len(shown)
    (hundredths,) = view.named("hundredths")
    printed = {r for row in view.answer["correlations"].values() for r in row.values()}
    assert set(hundredths / 100) <= printed | {0}


def test_a_site_needs_its_own_people_and_cannot_subtract_itself_from_a_rest():
    sites = np.repeat(np.arange(5), [3, 20, 30, 40, 50])
    found = ask({"age": patients(143)[0]["age"]}, sites=sites, by="site")
    groups = list(found["groups"].values())
    assert [group["rows"] for group in groups] == [None, None, None, 40, 50]
    assert [group["columns"]["age"]["mean"] is None for group in groups] == [1, 1, 1, 0, 0]


def test_a_dominated_group_is_not_left_as_the_total_less_the_others():
    cost = np.random.default_rng(0).uniform(1, 2, 300)
    ward = np.resize(["a", "b", "c"], 300)
    cost[ward == "a"] *= 1e6
    cost[1] = 1e6  # alone in b, and no less dominant in b and c together
    groups = ask({"cost": cost}, {"ward": ward}, by="ward")["groups"]
    assert groups["b"]["columns"]["cost"]["mean"] is None
    assert groups["a"]["columns"]["cost"]["mean"] is None


def test_a_filter_may_remove_many_zeros_but_not_one_person_of_a_category():
    numbers, categories = patients()
    numbers["age"][::10], categories["ward"][::10] = 0, "a"
    categories["ward"][300] = "b"
    found = ask(numbers, categories, where="age > 0")["columns"]
    assert found["age"]["mean"] == pytest.approx(numbers["age"][numbers["age"] > 0].mean())
    # The partner of b must have lost enough people too, or the two would give b's one away.
    assert [v for v, count in found["ward"]["categories"].items() if count is None] == ["a", "b"]


def test_one_person_with_many_rows_is_one_person():
    persons = np.where(np.arange(300) < 40, 0, np.arange(300))
    ward, cost = np.where(persons == 0, "x", np.resize(["a", "b"], 300)), (persons == 0) * 5.0
    age = np.where(persons == 0, 99.0, 40 + np.arange(300) % 30)
    sites = np.arange(300) % 3
    found = ask({"cost": cost, "age": age}, {"ward": ward}, sites, persons)["columns"]
    assert found["ward"]["categories"]["x"] is None
    assert found["cost"]["mean"] is None
    assert found["age"]["quantiles"]["0.95"] is None
    assert found["age"]["quantiles"]["0.5"] is not None


def test_a_correlation_needs_enough_people_who_differ_among_those_with_both_values():
    flag, age = (np.arange(300) % 10 == 0) * 1.0, patients(300)[0]["age"]
    age[np.flatnonzero(flag)[1:]] = np.nan
    found = ask({"flag": flag, "age": age})
    assert found["correlations"]["flag"] == {"flag": 1, "age": None}


def test_a_mean_and_a_deviation_do_not_give_away_a_rare_third_value():
    stage = np.arange(300) % 2 * 1.0
    stage[150] = 2
    found = ask({"stage": stage}, schema={"levels": {"stage": ("0", "1")}})["columns"]["stage"]
    assert (found["count"], found["mean"], found["std"]) == (300, None, None)


@pytest.mark.parametrize("rare", [16, 17, 19])
def test_a_rare_value_is_noticed_at_a_site_that_has_only_one_other(rare):
    sites, dose = np.arange(200) // 50, np.resize([0.0, 5, 0], 200)
    dose[150:] = 0
    assert ask({"dose": dose}, sites=sites)["columns"]["dose"]["mean"] is not None
    dose[-1] = rare
    assert ask({"dose": dose}, sites=sites)["columns"]["dose"]["mean"] is None


def test_derived_columns_do_not_count_what_is_hidden():
    age, ward = np.resize([40.0, 50, 70], 150), np.resize(["a", "a", "b", "c"], 150)
    age[75], ward[76] = 61, "x"
    derive = {"old": "age > 60", "older": "age > 61", "young": "age < 45"}
    derive |= {"in a": "ward == a", "in b": "ward == b"}
    found = ask({"age": age}, {"ward": ward}, derive=derive)["columns"]
    assert found["ward"]["categories"]["b"] is found["age"]["histogram"] is None
    assert [name for name in derive if found[name]["mean"] is None] == ["older", "in b"]


def test_a_site_may_have_no_rows():
    numbers, categories = patients(400)
    sites, persons = np.resize([0, 2, 3], 400), np.arange(400) // 6 * 3 + np.arange(400) % 3
    found = ask(numbers, categories, sites, persons, by="ill", where="age > 55")
    assert found["rows"] == (numbers["age"] > 55).sum()
    assert found["correlations"]["dose"]["age"] is not None


def test_a_median_is_shown_where_one_person_dominates_the_mean():
    found = ask({"cost": np.append(np.arange(1000, 1299.0), 1e9)})["columns"]["cost"]
    assert (found["mean"], found["quantiles"]["0.5"]) == (None, 1100)


def test_a_table_too_small_to_describe_shows_nothing(tmp_path):
    cohorts = made_up_cohorts(np.arange(4) % 3, {"age": np.arange(4.0)}, {"ward": "abab"})
    question = StatsQuestion(by="ward")
    findings, statement = ask_cohorts(question, cohorts)
    assert findings["rows"] is findings["columns"]["age"]["count"] is None
    save(question.present(findings), statement, tmp_path / "a.html")
    assert "Too few rows" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("by", [None, "ill", "ward"])
def test_a_saved_table_does_not_name_a_rare_category(tmp_path, by):
    numbers, categories = patients(300)
    wards = ["Huntington", *categories["ward"][1:]]
    cohorts = made_up_cohorts(np.arange(300) % 3, {"ill": numbers["ill"]}, {"ward": wards})
    findings, statement = ask_cohorts(question := StatsQuestion(by=by), cohorts)
    save(question.present(findings), statement, tmp_path / "a.csv")
    text = (tmp_path / "a.csv").read_text()
    assert "Huntington" not in text
    assert "ward: a" in text
    assert "ward: (hidden values)" in text


def test_groups_of_other_numbers_are_refused_with_the_way_to_make_them():
    with pytest.raises(InputError, match=r"cut\(age"):
        ask(*patients(90), by="age")


def test_a_small_tables_two_commonest_ages_are_not_taken_for_its_levels(tmp_path):
    (path := tmp_path / "t.csv").write_text("age\n" + "".join(f"{50 + n % 7}\n" for n in range(30)))
    found = ask_cohorts(StatsQuestion(), cohorts_of_table(Source(path), Division(3))).findings
    assert found["columns"]["age"]["mean"] == pytest.approx(50 + 85 / 30)


def test_heart_by_disease(data):
    cohorts = cohorts_of_table(Source(data / "heart.csv"), Division(None, column="hospital"))
    groups = ask_cohorts(StatsQuestion(by="disease"), cohorts).findings["groups"].values()
    assert [group["rows"] for group in groups] == [411, 509]
    ages = [group["columns"]["age"][key] for group in groups for key in ("mean", "std")]
    assert ages == pytest.approx([50.55, 9.43, 55.90, 8.72], abs=0.005)


@pytest.mark.slow
def test_the_command_hides_small_cells_and_text_stays_text(tmp_path):
    columns = {
        "ward": ["a", "a", "\x1b[2Jb"] * 29 + ["rare"] * 3,
        "sparse": [1.5, 2.5, 9.5] + [None] * 87,
        "seen": [f"2024-{1 + n % 12:02}-{1 + n % 28:02}" for n in range(90)],
        "age": np.arange(90) / 4,
    }
    path = tmp_path / "t.csv"
    with path.open("w") as file:
        write_csv(columns, file)
    path.write_text(path.read_text().replace("\\x1b", "\x1b"))
    options = "--sites", 3, "--json", "--out", tmp_path / "t.xlsx"
    summary = json.loads(mpcfed("stats", path, *options).stdout)
    found = summary["columns"]
    assert found["ward"]["categories"] == {"\x1b[2Jb": None, "a": 58, "rare": None}
    assert [found["sparse"][key] for key in ("count", "mean", "std", "histogram")] == [None] * 4
    assert [q is None for q in found["age"]["quantiles"].values()] == [1, 0, 0, 0, 1]
    assert summary["correlations"]["age"]["sparse"] is None
    assert (tmp_path / "t.xlsx").exists()
    shown = mpcfed("stats", path, "--sites", 3, "--out", tmp_path / "t.json").stdout
    assert json.loads((tmp_path / "t.json").read_text()) == summary
    assert "2024-0" in shown
    assert "\x1b" not in shown
