import re

import pytest

from mpcfed.errors import InputError
from mpcfed.study import rehabilitation
from mpcfed.study.planning import plan_study
from mpcfed.tables.reading import read_table
from tests.helpers import ROOT, edit

EXAMPLES = sorted((ROOT / "examples" / "studies").glob("*.toml"))


def test_a_grid_combines_and_a_sweep_varies_one_setting_at_a_time(plan):
    planned = plan("""
        repeats = 2
        settings = { epochs = 1, lr = 0.1, seed = 7 }
        grid.sites = [3, 4]
        sweep = { epochs = [1, 2], lr = [0.1, 0.5] }
    """)
    (experiment,) = planned.index.experiments
    points = [tuple(case.settings[n] for n in experiment.varied) for case in experiment.cases]
    assert points == [(k, *step) for k in (3, 4) for step in [(1, 0.1), (2, 0.1), (1, 0.5)]]
    seeds = [task.plan.seed for task in planned.tasks.values()]
    assert seeds == [7] * 18 + [8] * 18  # so a study that is stopped has every case


def test_an_experiment_overrides_the_top_of_the_file(plan):
    first, second = plan("""
        methods = ["central"]
        repeats = 1
        settings.sites = 3
        grid.epochs = [1, 2]
        [[experiments]]
        name = "as above"
        [[experiments]]
        name = "by town"
        repeats = 2
        settings = { sites = "none", site_column = "town", epochs = 4 }
    """).index.experiments
    assert [case.settings["epochs"] for case in first.cases] == [1, 2]
    (case,) = second.cases
    assert case.settings["epochs"] == 4
    assert {method: len(keys) for method, keys in case.runs.items()} == {"central": 2}


def test_cases_share_the_baselines_that_their_differences_do_not_touch(plan):
    planned = plan("""
        repeats = 1
        settings = { sites = 3, rounds = 5 }
        grid = { dp = ["none", "local"], epsilon = [1, 2], strategy = ["fedavg", "fedprox"] }
    """)
    methods = [task.method for task in planned.tasks.values()]
    assert sorted(methods) == ["alone", "central", *["federated"] * 6]
    assert not any(t.plan.privacy for t in planned.tasks.values() if t.method != "federated")


def test_numbers_in_quotes_mean_the_same(plan):
    text = "settings = { dp = 'distributed', sites = '3', epsilon = '0.5', rounds = '200' }"
    bare = re.sub(r"'([\d.]+)'", r"\1", text)
    assert plan(text).tasks.keys() == plan(bare).tasks.keys()


def test_a_key_follows_the_table_and_not_its_place(write_study, patients, tmp_path):
    study = write_study("settings.sites = 3")
    before = plan_study(study).tasks.keys()
    (tmp_path / "data").mkdir()
    moved = patients.rename(tmp_path / "data" / patients.name)
    with pytest.raises(InputError, match="--data"):
        plan_study(study)
    assert plan_study(study, moved.parent).tasks.keys() == before
    edit(moved, "north", "south")
    assert not plan_study(study, moved.parent).tasks.keys() & before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("settings = { sites = 3, epoch = 2 }", "epoch: no such setting"),
        ("settings.sites = [3, 4]", "lists belong in grid"),
        ("grid.sites = []", "at least 1"),
        ("settings.sites = 3\ngrid.sites = [4]", "in the grid"),
        ("settings.rounds = 3", "either sites"),
        ("grid.sites = [3, 2]", "sites = 2: a federation needs at least 3"),
        ("settings = { sites = 3, epsilon = 1 }", "epsilon goes with dp"),
        ("settings = { sites = 3, dp = 'local' }", "give a target epsilon"),
        ("settings = { sites = 3, held_out = 0 }", "nothing to compare"),
        ("settings = { sites = 3, protocol = 'shamr' }", "unknown protocol"),
        ("settings = { sites = 3, partition = 'skewed:twon' }", "twon"),
        ("settings = { sites = 3, precision = 16 }", "limit"),
        ("settings = { sites = 3, precision = 3, protocol = 'plain' }", "adds floats"),
        ("settings = { sites = 3, precision = 3, dp = 'site', epsilon = 1 }", "its own scale"),
        ("settings = { sites = 3, strategy = 'scaffold', dp = 'site', epsilon = 1 }", "scaffold"),
        ("experiments = [{ name = 'a' }, { name = 'a' }]", "same name"),
        ("\n".join(f"grid.{n} = {list(range(1, 99))}" for n in "abcdefgh"), "20,000 runs"),
    ],
)
def test_a_mistake_is_named_before_any_run(plan, text, cause):
    with pytest.raises(InputError, match=cause):
        plan(text)


def test_the_rehabilitation_table_has_the_thesis_shape_and_says_that_it_is_synthetic(tmp_path):
    path = rehabilitation.write(tmp_path)
    label = rehabilitation.LABEL
    assert len(set(read_table(path).names) - {label}) == 27
    completed = rehabilitation.generate()[label]
    assert (len(completed), completed.sum()) == (1041, 494)
    facts = plan_study(ROOT / "examples/studies/thesis-rehabilitation.toml").index.table
    assert facts.synthetic
    assert all("synthetic" in text.lower() for text in (path.name, label, facts.name, facts.note))


@pytest.mark.slow
@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_the_examples_fit_their_tables(path, data):
    planned = plan_study(path, data)
    assert planned.index.table.note
    assert "federated" in {task.method for task in planned.tasks.values()}
