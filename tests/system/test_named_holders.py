"""Federations that name their holders, on real links."""

import json
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import mpcfed
from mpcfed.analysis.asking import ask_federation
from mpcfed.analysis.regression.compare import CompareQuestion
from mpcfed.analysis.regression.regress import RegressQuestion
from mpcfed.analysis.stats.question import StatsQuestion
from mpcfed.analysis.survival.question import SurvivalQuestion
from mpcfed.federation.folder import Folder
from mpcfed.federation.models import file_digest
from mpcfed.learning.evaluation import EvaluateQuestion
from mpcfed.learning.explain.explainer import importance_of_federation
from mpcfed.learning.models.continuation import continued_thresholds
from mpcfed.learning.models.model_file import ModelFile
from mpcfed.learning.plans.new_plan import plan_settings
from mpcfed.learning.site_run import train_site
from mpcfed.network import relay
from mpcfed.simulation.loopback import write_folders
from mpcfed.tables.schema import Schema
from mpcfed.tools.audit.journals import audit_journals
from mpcfed.tools.audit.lines import bits
from tests.helpers import QUICK, in_threads, wait_until, write_patients
from tests.tools.audit.journalled import read_lines

REGIONS = ["h0", "h1", "h2", "h3"]
PATIENT = QUICK | {"silence": 60, "give_up": 900}
SCHEMA = {
    "numbers": ["age"],
    "categories": {"smoker": ["no", "yes"]},
    "label": {"name": "ill", "kind": "binary", "classes": ["no", "yes"]},
}


def federation(
    root, sites, plan=None, regions=REGIONS, holders=REGIONS, schema=SCHEMA, **deadlines
):
    """The folders of the sites with data, of the regions, and of the coordinator."""
    names = [f"s{index}" for index in range(sites)]
    tables = {
        name: {"rows.csv": write_patients(root / "rows.csv", 150, seed).read_bytes()}
        for seed, name in enumerate(names)
    }
    settings = {"holders": holders, "deadlines": PATIENT | deadlines}
    if plan:
        settings |= plan_settings(plan, Schema.model_validate(schema), dict.fromkeys(names, 150))
    own = {name: {"data": "rows.csv"} for name in names}
    return list(
        write_folders(root, own, settings, without_data=regions, site_files=tables).values()
    )


def at_every_site(folders, work):
    sites, hub = in_threads(folders, lambda _, path: work(Folder.load(path)))
    hub.result()
    return [site.result() for site in sites]


def ask_all(folders, question):
    return at_every_site(folders, lambda folder: ask_federation(question, folder).findings)


def require_no_alarm(folders):
    audit = audit_journals(folders)
    assert (audit.findings, audit.absent) == ([], [])
    return {party["party"]: party for party in audit.parties}


def test_sums_averages_and_programs_reach_sites_that_link_only_to_the_holders(tmp_path):
    folders = federation(tmp_path, 5, regions=REGIONS[:3], holders=["s1", *REGIONS[:3]])

    def work(index, folder):
        with mpcfed.connect(folder, weight=index + 1) as joined:
            value = np.full(3, float(index) if index < 5 else np.nan)  # a region's is never read
            average, total = joined.average(value), joined.sum(np.array([index, 2**60]))
            square = joined.compute(lambda own: own * own, np.array(index), bounds=10)
        return average.tolist(), total.tolist(), int(square)

    sites, hub = in_threads(folders, work)
    hub.result()
    for site in sites:
        average, total, square = site.result()
        assert average == pytest.approx([40 / 15] * 3, abs=1e-6)
        assert (total, square) == ([10, 5 * 2**60], 100)
    dealer = require_no_alarm(folders)["s0"]
    assert {each["party"] for each in dealer["sent"]} == {"s1", *REGIONS[:3], "coordinator"}
    assert Folder.load(folders[0]).agreement.sites[0].address is None


PRIVATE = {"privacy": {"mode": "distributed", "noise": 1.0}}
BOUNDED = SCHEMA | {"bounds": {"age": [0, 120]}}


@pytest.mark.parametrize(
    ("plan", "schema"),
    [({"fine_tune": 1}, SCHEMA), pytest.param(PRIVATE, BOUNDED, marks=pytest.mark.slow)],
)
def test_holders_without_data_take_part_in_training(tmp_path, plan, schema):
    plan = {"model": "logistic", "rounds": 3, "score_every": 0} | plan
    folders, summaries = federation(tmp_path, 3, plan, REGIONS[:3], REGIONS[:3], schema), []
    sites, hub = in_threads(
        folders, lambda _, path: train_site(Folder.load(path), lambda _: None, summaries.append)
    )
    for each in *sites, hub:
        each.result()
    assert len(summaries) == 6
    assert len({summary["model_digest"] for summary in summaries}) == 1
    assert {(summary["rounds"], summary["sites"]) for summary in summaries} == {(3, 3)}
    model = ModelFile.read(Path(summaries[0]["model"]))
    assert model.description.sites == ["s0", "s1", "s2"]
    kept = continued_thresholds(model, model.description.sites, {})
    assert (kept["holders"], kept["colluders"], kept["least"]) == (REGIONS[:3], 1, 3)
    require_no_alarm(folders)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(sys.platform != "linux", reason="it forks after importing torch")
def test_training_ends_with_a_tenth_killed_in_each_round_and_a_holder_for_good(tmp_path, launch):
    plan = {"model": "logistic", "rounds": 5, "score_every": 0}
    folders = federation(tmp_path, 10, plan, silence=6, linger=45)
    script = Path(__file__).with_name("failing_sites.py")
    driver = launch(tmp_path, [sys.executable, script, tmp_path, "h2"])
    try:
        assert sorted(driver.result(seconds=800)["killed"]) == ["h2", "s0", "s1", "s2", "s3", "s4"]
    finally:
        driver.stop(signal.SIGTERM)  # which ends the parties too
    living = [folder for folder in folders[:-1] if folder.name != "h2"]
    summaries = [json.loads((folder / "summary").read_text()) for folder in living]
    assert {summary["rounds"] for summary in summaries} == {5}
    assert len({summary["model_digest"] for summary in summaries}) == 1
    lines = [line for line in read_lines(tmp_path / "sites" / "h0") if line["event"] != "received"]
    training = {line["round"] for line in lines if line.get("purpose") == "training"}
    votes = [line for line in lines if line.get("kind") == "Vote" and line["round"] in training]
    assert len(votes) >= 5
    assert all(bits(vote["members"]).bit_count() <= 9 for vote in votes)
    require_no_alarm(folders)


def test_a_site_that_only_deals_is_neither_dialled_nor_relayed_for(tmp_path, caplog):
    folders = [Folder.load(path) for path in federation(tmp_path, 3)]
    dealer, other, holder, hub = (folders[index] for index in (0, 1, 3, -1))
    links = [folder.open_links() for folder in (dealer, holder, hub)]

    def poll_until(condition):
        wait_until(lambda: [each.poll(0) for each in links] and condition())

    try:
        poll_until(lambda: {links[0].describe(p) for p in (holder.index, hub.index)} == {"direct"})
        assert not links[1]._links[dealer.index].ways
        assert other.index not in links[0]._links
        links[0].send(hub.index, holder.key.public + bytes(8) + relay.OPEN, b"", relayed=True)
        poll_until(lambda: "the relay is only for holders" in caplog.text)
    finally:
        for each in links:
            each.close()


@pytest.mark.parametrize(
    "question",
    [
        StatsQuestion(by="site", where="age > 50"),
        pytest.param(RegressQuestion(formula="age ~ C(smoker) + site"), marks=pytest.mark.slow),
        pytest.param(
            SurvivalQuestion(time="age", event="ill", by="smoker", time_unit=10),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_holders_without_data_get_the_same_answer_to_a_question(tmp_path, question):
    folders = federation(tmp_path, 3, {"model": "logistic"}, REGIONS[:3], REGIONS[:3])
    first, *others = ask_all(folders, question)
    assert 300 < first["rows"] <= 450
    assert others == [first] * 5


@pytest.mark.slow
def test_holders_without_data_have_no_ratio_of_their_own(tmp_path):
    folders = federation(tmp_path, 3, {"model": "logistic"}, REGIONS[:3], REGIONS[:3])
    answers = ask_all(folders, question := CompareQuestion(formula="ill ~ smoker"))
    assert [list(each["sites"]) for each in answers] == [["s0"], ["s1"], ["s2"], [], [], []]
    assert {each["rows"] for each in answers} == {450}
    assert question.present(answers[-1]).tables[0].rows == []


@pytest.mark.slow
def test_holders_without_data_evaluate_and_explain_a_model(tmp_path):
    plan = {"model": "logistic", "rounds": 2, "score_every": 0}
    folders = federation(tmp_path, 3, plan, REGIONS[:3], REGIONS[:3])
    at_every_site(folders, lambda folder: train_site(folder, lambda _: None, lambda _: None))
    (model,) = (folders[0] / "models").glob("*.safetensors")
    question = EvaluateQuestion(model=file_digest(model.read_bytes()), by="site")
    first, *others = ask_all(folders, question)
    assert (first["metrics"]["rows"], list(first["groups"])) == (450, ["s0", "s1", "s2"])
    assert others == [first] * 5
    first, *others = at_every_site(folders, importance_of_federation)
    assert (first.rows, first.sites, set(first.importance)) == (450, 3, {"age", "smoker"})
    assert others == [first] * 5
