from dataclasses import replace

import numpy as np
import pytest

from mpcfed.analysis.asking import ask_federation, site_job
from mpcfed.analysis.stats.noised_description import NoisedDescription
from mpcfed.analysis.stats.presenting import _category_lines
from mpcfed.analysis.stats.question import StatsQuestion
from mpcfed.analysis.stats.strata import Strata
from mpcfed.errors import InputError, RunError
from mpcfed.federation.folder import Folder
from mpcfed.jobs.gate import Gate
from mpcfed.jobs.runner import Run
from mpcfed.privacy.disclosure import Rule
from mpcfed.protocol.parameters import Parameters
from mpcfed.simulation.loopback import write_folders
from mpcfed.tables.expressions import Condition
from mpcfed.tools.disclosure.trial import made_up_cohorts
from tests.helpers import in_threads, write_patients


def cohorts_of(rows, persons=None, sites=3, wards=3):
    draw = np.random.default_rng(0)
    numbers = {"age": draw.normal(60, 15, rows), "dose": draw.choice([-1e9, 1e9, np.nan], rows)}
    ward = {"ward": draw.integers(wards, size=rows).astype(str)}
    cohorts = made_up_cohorts(np.arange(rows) % sites, numbers, ward, persons)
    schema = cohorts[0].schema.model_copy(update={"bounds": {"age": (0, 120), "dose": (0, 1)}})
    return [replace(each, schema=schema, colluders=1) for each in cohorts]


def test_no_person_and_no_row_moves_the_sums_by_more_than_the_sensitivity():
    persons = np.random.default_rng(1).geometric(0.1, 80)
    (cohort,) = cohorts_of(80, persons, sites=1)

    def description(part):
        return NoisedDescription(
            part, Strata(Rule(), part.persons, part.rows.categories[:, 0], 3), {}, 1
        )

    whole = description(cohort)
    without = [persons != each for each in set(persons)] + list(~np.eye(80, dtype=bool))
    moves = [np.linalg.norm(whole.own() - description(cohort.take(k)).own()) for k in without]
    assert 0.8 * whole.sensitivity < max(moves) <= whole.sensitivity


@pytest.mark.slow
def test_the_figures_have_the_stated_noise_and_each_site_pays():
    cohorts, gates = cohorts_of(60_000, wards=400), [Gate() for _ in range(3)]
    question = StatsQuestion(epsilon=1, where="age > 0")
    run = Run.in_process(Parameters.choose(cohorts[0].sites), gates=gates)
    found = run.answer(*(question.job(cohort, Rule()) for cohort in cohorts))
    assert [gate.spent() for gate in gates] == pytest.approx([0.995] * 3, abs=0.005 + 0.002)
    assert found["noise"] == pytest.approx(3.73 * (10 * 3 / 2) ** 0.5, rel=0.03)
    exact = sum(np.bincount(each.rows.categories[:, 0]) for each in cohorts)
    counts = np.array(list(found["columns"]["ward"]["categories"].values()), float)
    assert np.nanstd(counts - exact) == pytest.approx(found["noise"], rel=0.25)
    age = found["columns"]["age"]
    assert [age["mean"], age["std"], age["quantiles"]["0.5"]] == pytest.approx([60, 15, 60], abs=1)
    assert not question.statement(cohorts[0].take(np.zeros(0, bool)), Rule()).cautions


def test_noise_makes_no_missing_values_and_no_digits_of_a_quantile():
    made = {"old": Condition("age", ">", "52")}
    cohort = cohorts_of(9000, sites=1)[0].with_derived(made)
    strata = Strata(Rule(), None, np.zeros(9000, int))
    description = NoisedDescription(replace(cohort, sites="abc"), strata, made, 1)
    sums = description.own()
    sums[0, 0] += description.deviation(3)
    next(script := description.script())
    with pytest.raises(StopIteration) as end:
        script.send({"sums": sums})
    found = end.value.value.findings(cohort.schema, None, [])["columns"]
    assert found["age"]["missing"] is None
    assert found["dose"]["missing"] == pytest.approx(1 / 3, abs=0.02)
    assert list(found["old"]["quantiles"].values()) == [0, 0, 1, 1, 1]
    assert found["age"]["quantiles"]["0.5"] == 60


def test_a_number_without_public_bounds_is_refused():
    with pytest.raises(InputError, match="'decades' has none"):
        StatsQuestion(epsilon=1, derive={"decades": "age / 10"}).job(cohorts_of(9)[0], Rule())


@pytest.mark.slow
def test_sites_with_a_cap_answer_on_real_links_until_it_is_reached(tmp_path):
    schema = {"numbers": ["age"], "bounds": {"age": [0, 120]}, "categories": {"ill": ["no", "yes"]}}
    sites = {
        f"s{n}": {"data": str(write_patients(tmp_path / f"{n}.csv", seed=n)), "epsilon_cap": 4.5}
        for n in range(3)
    }
    folders = list(write_folders(tmp_path, sites, {"schema": schema}).values())
    question = StatsQuestion(epsilon=4, by="ill")

    def ask(_, path):
        return ask_federation(question, Folder.load(path)).findings

    answers, _ = in_threads(folders, ask)
    first, *others = [each.result() for each in answers]
    assert others == [first, first]
    assert first["rows"] == pytest.approx(720, abs=60)
    gate = Gate(Folder.load(folders[0]))
    assert gate.spent() == pytest.approx(4, abs=0.06)
    job = site_job(question, Folder.load(folders[0]))
    state = Run.in_process(Parameters.choose(list(sites))).rounds.state
    step = gate.admit(job.next_step(job.turn_at(state, [1] * 3)), state, lambda: None)
    with pytest.raises(RunError, match="past its cap"):
        step.contribute()


def test_noised_categories_add_up_to_no_more_than_the_whole():
    columns = {"smoker": {"count": 96, "categories": {"no": 94, "yes": 68, "former": None}}}
    assert [share for *_, share in _category_lines(columns)] == ["58.0", "42.0", None]
