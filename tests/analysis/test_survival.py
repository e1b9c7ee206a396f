"""`survival` against statsmodels on the pooled rows, and what it opens."""

import importlib.util
import json
import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from statsmodels.duration.hazard_regression import PHReg
from statsmodels.duration.survfunc import SurvfuncRight, survdiff

import mpcfed
from mpcfed.analysis.asking import ask_cohorts, ask_federation
from mpcfed.analysis.survival import risk_sets
from mpcfed.analysis.survival.question import SurvivalQuestion
from mpcfed.errors import InputError
from mpcfed.federation.folder import Folder
from mpcfed.privacy.disclosure import Rule
from mpcfed.simulation.loopback import write_folders
from mpcfed.tables.cohort import Cohort
from mpcfed.tools.disclosure.trial import made_up_cohorts
from mpcfed.tools.disclosure.watching import watch_question
from tests import helpers


def made_up(rows=240, seed=0, scale=12):
    """Returns a trial at three sites, with whole times that are often tied."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"at": np.arange(rows) % 3, "age": random.normal(60, 9, rows)})
    table["arm"] = random.choice(["a", "b"], rows)
    hazard = np.exp(0.04 * (table.age - 60) + 0.5 * (table.arm == "b"))
    event, censoring = random.exponential(scale / hazard), random.uniform(0, 3 * scale, rows)
    return table.assign(t=np.ceil(np.minimum(event, censoring)), d=1.0 * (event <= censoring))


def cohorts_of(table):
    columns = table.drop(columns=["at", "person"], errors="ignore")
    numbers = {name: cells.to_numpy() for name, cells in columns.select_dtypes("number").items()}
    words = {name: list(cells) for name, cells in columns.items() if name not in numbers}
    persons = table.person.to_numpy() if "person" in table else None
    return made_up_cohorts(table["at"].to_numpy(), numbers, words, persons)


def ask(table, **settings):
    question = SurvivalQuestion(**{"time": "t", "event": "d"} | settings)
    return ask_cohorts(question, cohorts_of(table)).findings


def as_rounded(table, findings):
    unit = findings["time_unit"]
    return table.assign(t=np.round(np.ceil(np.round(table.t / unit, 8)) * unit, 10))


def check_curve(curve, rows):
    oracle = SurvfuncRight(rows.t, rows.d)
    for point in curve:
        place = np.searchsorted(oracle.surv_times, point["time"], side="right") - 1
        survival, error = oracle.surv_prob[place], oracle.surv_prob_se[place]
        assert point["survival"] == pytest.approx(survival, abs=5.01e-5)
        assert point["se"] == pytest.approx(error, abs=0.016 * error + 5e-5)  # 5 bits, 4 decimals
        power = math.exp(1.96 * error / survival / -math.log(survival))
        assert [point["low"], point["high"]] == pytest.approx(
            [survival**power, survival ** (1 / power)], abs=0.05 * error + 2e-4
        )


def check_model(terms, table, formula, strata=None):
    """Returns the greatest misses, of an estimate and of an error, in standard errors."""
    model = PHReg.from_formula(f"t ~ {formula}", table, status=table.d, strata=strata)
    start = [terms[name]["estimate"] for name in model.exog_names]  # it has no line search
    fit = model.fit(start_params=start, tol=1e-8)
    assert terms.keys() == set(model.exog_names)
    misses = np.abs(
        np.array([start - fit.params, [terms[n]["se"] for n in model.exog_names] - fit.bse])
    )
    assert (misses / fit.bse).max() < 1e-4
    return (misses / fit.bse).max(axis=1)


def check_all(table, by, adjust="", **settings):
    found = ask(table, by=by, adjust=adjust, **settings)
    table = as_rounded(table, found)
    strata = table["at"].to_numpy() if settings.get("strata") else None
    assert found["rows"] == len(table)
    assert found["events"] in (table.d.sum(), None)
    for name, rows in table.groupby(by):
        check_curve(found["curves"][str(name)], rows)
    chi2, p = survdiff(table.t, table.d, table[by], strata=strata)
    assert found["logrank"]["chi2"] == pytest.approx(chi2, rel=1e-4)
    assert found["logrank"]["p"] == pytest.approx(p, rel=1e-3, abs=1e-15)
    group = f"C({by})" if table[by].dtype.kind in "if" else by
    check_model(found["terms"], table, " + ".join(filter(None, [group, adjust])), strata)
    return found


@pytest.mark.parametrize("strata", [None, pytest.param("site", marks=pytest.mark.slow)])
def test_everything_equals_the_pooled_analysis(strata):
    found = check_all(made_up(), "arm", "age", strata=strata)
    assert found["time_unit"] == 1
    assert all(len(curve) >= 2 for curve in found["curves"].values())


def awkward(seed):
    """Has skewed scales, ties, late deaths, and sites that lack a level, events or any row."""
    random = np.random.default_rng(seed)
    rows = int(random.integers(250, 700))
    at = random.choice([0, 1, 3, 4], rows, p=[0.45, 0.25, 0.2, 0.1])
    cost = random.lognormal(0, random.uniform(0.5, 1.3), rows)
    stage = np.where(
        at == 1, random.choice(["i", "ii"], rows), random.choice(["i", "ii", "x"], rows)
    )
    dose = random.normal(size=rows)
    linear = (
        random.choice([-1, 1]) * cost / cost.std() + random.uniform(0, 3) * dose + (stage == "x")
    )
    times = np.ceil(random.choice([3, 20, 60]) * random.exponential(np.exp(-linear)) ** 0.3).clip(
        1, 150
    )
    events = (random.random(rows) < 0.7) & (at != 4)
    times[:2], events[:2], at[:2] = times.max() + np.array([1, 2]), True, [0, 1]
    scaled = {"cost": cost * 10.0 ** random.integers(-6, 9), "dose": 5e4 + dose}
    return pd.DataFrame({"at": at, "stage": stage, "t": times, "d": 1.0 * events} | scaled)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_awkward_tables_equal_the_pooled_analysis(seed):
    check_all(awkward(seed), "stage", "cost + dose", strata="site" if seed % 3 == 2 else None)


@pytest.mark.slow
def test_a_rare_and_strong_exposure_does_not_make_newton_overshoot():
    table = made_up(900, scale=60)
    table["exposed"] = 1.0 * (table.index < 18)
    table.loc[:17, "t"], table.loc[:17, "d"] = 1 + np.arange(18) % 2, 1
    check_model(ask(table, adjust="exposed + age")["terms"], table, "exposed + age")


PUBLIC = {
    "rossi": ("week", "arrest", "fin", "age + race + wexp + paro + prio"),  # the rule hides `mar`
    "lung": ("time", "status", "sex", "age + ph_karno + wt_loss"),
    "gbsg2": ("time", "cens", "horTh", "age + tsize + tgrade + pnodes + progrec + estrec"),
    "larynx": ("time", "death", "Stage_III", "age"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLIC)
def test_public_data_equal_the_pooled_analysis(name):
    if (package := importlib.util.find_spec("lifelines")) is None:
        pytest.skip("lifelines, which has the data, is not installed")
    time, event, by, adjust = PUBLIC[name]
    table = pd.read_csv(Path(package.origin).parent / "datasets" / f"{name}.csv")
    table = table.rename(columns=lambda c: {time: "t", event: "d"}.get(c, c.replace(".", "_")))
    table = table[["t", "d", by, *adjust.split(" + ")]].dropna().reset_index(drop=True)
    unit = {"gbsg2": 7}.get(name)  # weeks, to keep the test short
    check_all(table.assign(at=table.index % 3), by, adjust, time_unit=unit)


@pytest.mark.parametrize(
    ("spread", "holds"), [((-43, 60), True), ((-60, 0), False), ((0, 70), False), ((0, 800), False)]
)
def test_risk_sets_keep_their_digits_over_their_range_and_are_flagged_beyond_it(spread, holds):
    random = np.random.default_rng(1)
    x, steps = random.normal(size=(60, 2)) * [1, 3], np.arange(60) // 2
    linear, events = np.linspace(*spread[::-1], 60), np.ones(60, bool)
    risk = risk_sets.PooledRisk(rows=60, sites=3, largest=11)
    parts = [slice(site, None, 3) for site in range(3)]
    sums = [risk_sets.RiskSums.at(linear[p], x[p], steps[p], events[p], 35) for p in parts]
    score, information, verdict = mpcfed.secure_compute(
        lambda total: risk.moments(total, 6), list(map(risk.deal, sums)), bounds=risk.bounds
    )
    assert verdict == holds
    if holds:
        oracle = PHReg(steps, x, offset=linear)
        assert score * 64 == pytest.approx(oracle.score(np.zeros(2)), abs=1e-7)
        assert information * 64 == pytest.approx(-oracle.hessian(np.zeros(2)), abs=1e-6)


def outside_the_largest_site(rows):
    people = rows.groupby("at").person.nunique()
    return people.sum() - max(people, default=0)


@pytest.mark.parametrize("rows_each", [1, 3])
def test_each_step_and_each_rest_is_nobody_or_enough_people(rows_each):
    table = made_up(450, seed=3)
    table["person"] = table["at"] + 3 * (table.index // (3 * rows_each))
    curve = ask(table)["curves"]["all"]
    assert len(curve) >= 5
    edges = [-1, *(point["time"] for point in curve), math.inf]
    for start, end in pairwise(edges):
        events = table[(table.d == 1) & table.t.between(start, end, "right")]
        censored = table[(table.d == 0) & table.t.between(start, end, "left")]
        assert outside_the_largest_site(events) >= 5 or (events.empty and end == math.inf)
        assert outside_the_largest_site(censored) >= 5 or censored.empty


def test_a_curve_goes_on_to_the_latest_point_that_passes():
    weeks = np.arange(90) // 3 + 1.0  # three events a week, so a step takes three weeks
    table = pd.DataFrame(
        {"at": np.arange(90) % 3, "t": weeks.clip(max=20), "d": 1.0 * (weeks < 20)}
    )
    curve = ask(table)["curves"]["all"]
    assert [point["time"] for point in curve] == [3, 6, 9, 12, 15, 20]
    check_curve(curve, table)


def test_a_curve_goes_on_after_a_large_site_has_ended_its_follow_up():
    table = made_up(450)
    short = pd.DataFrame({"at": 0, "t": np.full(2000, 5.0), "d": 0.0, "age": 60.0, "arm": "a"})
    table = pd.concat([table, short], ignore_index=True)
    curve = ask(table)["curves"]["all"]
    assert sum(point["time"] > 5 for point in curve) >= 4
    check_curve(curve, table)


def test_the_band_is_too_coarse_to_give_a_risk_set():
    def first_point(rows):
        times = np.where(np.arange(rows) % 10 == 0, 1.0, 2.0)
        table = pd.DataFrame({"at": np.arange(rows) % 3, "t": times, "d": 2 - times})
        view = watch_question(SurvivalQuestion(time="t", event="d"), cohorts_of(table), Rule())
        return view.answer["curves"], view.named("greenwood")

    assert first_point(400) == first_point(410)


def test_all_that_opens_is_in_the_answer_or_the_statement():
    cohorts = cohorts_of(made_up().assign(arm=lambda table: 1.0 + (table.arm == "b")))
    question = SurvivalQuestion(time="t", event="d", by="arm", adjust="age")
    view = watch_question(question, cohorts, Rule())
    statement = question.statement(Cohort.empty(cohorts[0].schema, cohorts[0].sites), Rule())
    assert view.answer["terms"].keys() == {"C(arm)[T.2]", "age"}
    assert view.unexplained(statement) == []
    assert statement.columns == ["t", "d", "arm", "age"]


def test_nothing_that_opens_follows_the_latest_event():
    def opened(latest):
        table = made_up()
        table.loc[0, ["t", "d"]] = latest, 1
        view = watch_question(SurvivalQuestion(time="t", event="d"), cohorts_of(table), Rule())
        return [(name, values.tolist()) for _, name, values in view.opened]

    assert opened(33) == opened(44)


@pytest.mark.slow
def test_a_group_of_a_few_is_named_and_no_count_gives_it_away():
    table = made_up()
    table.loc[:1, "arm"] = "c"
    found = ask(table, by="arm")
    assert found["curves"]["c"] is found["events"] is found["groups"]["a"]["rows"] is None
    assert found["terms"]["arm[T.c]"]["estimate"] is None
    rest = table[2:]
    assert found["logrank"]["chi2"] == pytest.approx(survdiff(rest.t, rest.d, rest.arm)[0], 1e-4)
    shown = SurvivalQuestion(time="t", event="d", by="arm").present(found)
    assert "Too few events for a curve or the log-rank test: c." in shown.summary
    assert "arm[T.c] were left out" in shown.methods


@pytest.mark.slow
def test_a_site_has_its_own_curve():
    table = made_up()
    found = ask(table, by="site")
    for site, curve in enumerate(found["curves"].values()):
        assert curve
        check_curve(curve, table[table["at"] == site])


@pytest.mark.parametrize(
    ("times", "unit"),
    [
        (lambda t: t * 30, 1),
        (lambda t: t / 10, 0.1),
        (lambda t: t - 1, 1),  # some are 0
        (lambda t: t * 86_400, 1000),
        (lambda t: t / math.pi, 0.005),
        (lambda t: np.where(np.arange(len(t)) == 0, 900, t), 1),
    ],
)
def test_the_default_unit_keeps_ordinary_times_exact(times, unit):
    table = made_up()
    table["t"], table.loc[0, "d"] = times(table.t), 1
    found = ask(table)
    assert found["time_unit"] == unit
    assert len(found["curves"]["all"]) >= 4
    check_curve(found["curves"]["all"], as_rounded(table, found))


def test_rows_with_gaps_or_negative_times_are_left_out_and_counted():
    table = made_up().assign(d=lambda table: np.where(table.d, "Yes", "no"))
    table.loc[0, "t"], table.loc[1, "t"], table.loc[2, "d"] = np.nan, -9, ""
    found = ask(table)
    assert (found["rows"], found["left_out"]) == (237, 3)
    assert found["events"] == (table.d[3:] == "Yes").sum()


def test_groups_that_all_end_at_once_have_no_test():
    found = ask(made_up().assign(t=1.0, d=1.0), by="arm")
    assert found["logrank"] == {"chi2": None, "p": None}
    assert found["curves"] == {"a": [], "b": []}
    summary = SurvivalQuestion(time="t", event="d", by="arm").present(found).summary
    assert any("No point of the curve can be shown for: a, b" in line for line in summary)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"d": lambda table: table.d + (table["at"] == 1)}, {}, "Say which value is the event"),
        ({}, {"event": "arm"}, "holds 'a'"),
        ({"d": lambda table: table.d * (table["at"] == 0)}, {}, "too few people have an event"),
        ({}, {"time_unit": 0.001}, "such as 0.01"),
        ({"t": lambda table: table.t.mask(table.index < 3, 1e9)}, {}, "so much later"),
        ({}, {"adjust": "age + t"}, "has no other use"),
        ({}, {"by": "site", "strata": "site"}, "cannot be compared"),
    ],
)
def test_bad_input_gets_its_cause(change, settings, message):
    with pytest.raises(InputError, match=message):
        ask(made_up().assign(**change), **settings)


@pytest.mark.slow
def test_separation_is_named():
    table = made_up().assign(early=lambda table: 1.0 * (table.t <= 4), d=1.0)
    with pytest.raises(InputError, match=r"separation.*early"):
        ask(table, adjust="early + age")


@pytest.mark.slow
def test_real_peers_give_the_pooled_answer(tmp_path):
    table, names = made_up(), ["s0", "s1", "s2"]
    schema = {"numbers": ["t", "d", "age"], "categories": {"arm": ["a", "b"]}}
    files = {names[at]: {"rows.csv": rows.to_csv().encode()} for at, rows in table.groupby("at")}
    sites = {name: {"data": "rows.csv"} for name in names}
    settings = {"deadlines": helpers.QUICK, "schema": schema}
    folders = list(write_folders(tmp_path, sites, settings, site_files=files).values())
    question = SurvivalQuestion(time="t", event="d", by="arm", adjust="age")
    peers, _ = helpers.in_threads(folders, lambda _, f: ask_federation(question, Folder.load(f)))
    first, *others = (peer.result().findings for peer in peers)
    assert others == [first, first]
    check_curve(first["curves"]["a"], table[table.arm == "a"])
    check_model(first["terms"], table, "arm + age")


@pytest.mark.slow
def test_the_command_prints_json_and_saves_a_page(tmp_path):
    table, page = made_up().replace({"b": r"$\b<i>$"}), tmp_path / "survival.html"
    table.to_csv(tmp_path / "trial.csv", index=False)
    options = f"--site-column at --time t --event d --by arm --json --out {page}"
    found = json.loads(helpers.mpcfed("survival", tmp_path / "trial.csv", *options.split()).stdout)
    assert (found["rows"], found["events"]) == (len(table), table.d.sum())
    check_model(found["terms"], table, "arm")
    text = page.read_text()
    assert all(part in text for part in ("Survival curves", "Forest plot", "Breslow"))
    assert "<i>" not in text
