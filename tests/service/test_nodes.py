"""Served nodes on real links: asking, approving, restarting, and changing the federation."""

import json
import re
import shutil
import tomllib

import pytest
import tomlkit

from mpcfed.analysis import asking
from mpcfed.errors import InputError, LocalError, RunError
from mpcfed.federation.folder import Folder, read_agreement
from mpcfed.learning.check import check_folder
from mpcfed.runtime.node import Node
from mpcfed.service import client
from mpcfed.service.book import Book
from mpcfed.service.overview import read_overview
from mpcfed.service.records import BY_POLICY
from mpcfed.tools.audit.journals import audit_journals
from tests.helpers import edit, own_ports, write_patients
from tests.service.nodes import SCHEMA, command, status

COUNT = {"approve": ["count"]}


@pytest.fixture
def readers(monkeypatch):
    """The names of the sites that have read their tables, in order."""
    names, read = [], asking.read_rows_to_answer

    def watched(folder, schema):
        names.append(folder.settings.name)
        return read(folder, schema)

    monkeypatch.setattr(asking, "read_rows_to_answer", watched)
    return names


def test_no_table_is_read_until_all_approve_and_the_queue_survives_a_restart(federation, readers):
    nodes = federation().start()
    job = nodes.propose("a", kind="count", note="For the <b>annual</b> report")
    nodes.approve(job, "b")
    nodes.record("c", job)
    shown = " ".join(command("jobs", nodes["c"], job[:6]).split())
    assert re.search(r"at a, came .*annual.* reads the columns age.* exact.* State: waiting", shown)
    nodes.until(
        lambda: read_overview(nodes["a"]).jobs[job].waiting_for == ["c (has yet to approve)"]
    )
    nodes.until(lambda: status(nodes["a"])[0] == 0)
    with pytest.raises(LocalError, match="mpcfed serve"):
        Node(Folder.load(nodes["a"]))
    nodes.stop()
    assert (readers, status(nodes["a"])[0]) == ([], 1)

    command("approve", nodes["c"], job)  # while its node is down
    assert nodes.start().findings(job, "abc")["rows"] == 180
    assert sorted(readers) == ["a", "b", "c"]
    listed = json.loads(command("jobs", nodes["b"], "--json"))
    assert listed == {"job": job, "kind": "count", "state": "done"}
    command("jobs", nodes["b"], "--out", page := nodes["b"] / "officer.html")
    text = page.read_text()
    assert all(
        each in text for each in ("&lt;b&gt;annual", "a, c approved", "age", "1 by a person")
    )
    command("jobs", nodes["a"], job, "--out", nodes["a"] / "answer.csv")
    assert "180" in (nodes["a"] / "answer.csv").read_text()
    nodes.stop()
    assert audit_journals(list(nodes.folders.values())).findings == []


def test_a_site_with_a_cap_neither_proposes_nor_answers_an_exact_job(federation, readers):
    nodes = federation("abc", COUNT)
    edit(nodes["a"] / "site.toml", 'name = "a"', 'name = "a"\nepsilon_cap = 4')
    nodes.start()
    with pytest.raises(InputError, match="sets epsilon_cap"):
        nodes.propose("a", kind="count")
    job = nodes.propose("b", kind="count")
    assert "sets epsilon_cap" in nodes.record("a", job, "held").remark
    assert "a" not in readers
    assert [record.id for record in Book(nodes["c"]).records()] == [job]


def test_a_policy_answers_at_once_but_never_for_a_filter(federation, readers):
    nodes = federation("abcd", COUNT).start()
    (order := nodes["b"] / "count.toml").write_text('kind = "count"')
    assert json.loads(command("propose", nodes["b"], order, "--wait", "--json")) == {"rows": 240}
    filtered = nodes.propose("a", kind="count", where="age > 55")
    derived = nodes.propose("a", kind="count", derive={"decades": "age / 10"})
    assert {nodes.record("d", job).state for job in (filtered, derived)} == {"asked"}
    command("cancel", nodes["a"], derived)
    nodes.record("d", derived, "cancelled")

    readers.clear()
    nodes.approve(filtered, "bc")
    command("decline", nodes["d"], filtered, "--let-others-go-on")
    assert 0 < nodes.findings(filtered, "abc")["rows"] < 180
    assert sorted(readers) == ["a", "b", "c"]
    assert Book(nodes["d"]).result(filtered) is None

    refused = nodes.propose("a", kind="count", where="age > 56")
    nodes.record("d", refused)
    command("decline", nodes["d"], refused)
    with pytest.raises(RunError, match="d declined, and an exact answer"):
        client.await_result(nodes["a"], refused)
    nodes.stop()
    assert audit_journals(list(nodes.folders.values())).findings == []


@pytest.mark.slow
def test_the_analyses_answer_on_a_served_folder_as_on_the_pooled_table(
    federation, tmp_path, caplog
):
    nodes = federation("abc", {"approve": ["stats", "regress"]}).start()
    lines = ["place,town,age,smoker,cost,ill"]
    for name in "abc":
        lines += [f"{name},{row}" for row in (nodes[name] / "rows.csv").read_text().split()[1:]]
    (pooled := tmp_path / "pooled.csv").write_text("\n".join(lines))
    formula = "cost ~ age + smoker"
    job = nodes.propose("a", kind="regress", formula=formula)
    assert "invents many rows" in nodes.record("b", job).summary.on_trust[0]
    assert "regress, but such jobs still wait" in caplog.text
    assert "regress, but such jobs still wait" in " ".join(check_folder(nodes["b"], 0).statement)
    edit(nodes["c"] / "site.toml", "[policy]", "[policy]\ntrusts_other_sites = true")
    nodes.approve(job, "b")
    served = nodes.findings(job, "abc")
    assert [nodes.record(name, job).decided_by == BY_POLICY for name in "bc"] == [False, True]
    direct = json.loads(command("regress", pooled, formula, "--site-column", "place", "--json"))
    assert served["terms"]["age"] == pytest.approx(direct["terms"]["age"], rel=1e-4)
    assert json.loads(command("stats", nodes["b"], "--json"))["rows"] == 180


def test_a_bad_table_holds_the_job_until_it_is_mended_and_its_error_stays_home(federation):
    nodes = federation("abc", COUNT)
    edit(nodes["c"] / "rows.csv", ",yes,", ",sometimes,")
    job = nodes.start().propose("a", kind="count")
    assert "sometimes" in nodes.record("c", job, "held").remark
    nodes.until(lambda: status(nodes["c"])[0] == 3)
    nodes.until(lambda: "c (must mend" in str(status(nodes["a"])[1]["queue"]))
    edit(nodes["c"] / "rows.csv", ",sometimes,", ",yes,")
    nodes.approve(job, "c")
    assert nodes.findings(job, "abc")["rows"] == 180
    nodes.stop()  # or a file that is being replaced could vanish below
    for path in (each for name in ("a", "coordinator") for each in nodes[name].rglob("*.json*")):
        assert "sometimes" not in path.read_text()


def test_a_job_that_fails_tells_the_asker_why_and_the_next_one_runs(federation):
    nodes = federation("abc", COUNT).start()
    tables = [(nodes[name] / "rows.csv").read_text().splitlines()[1:] for name in "abc"]
    dearest = max(float(line.split(",")[3]) for lines in tables for line in lines)
    job = nodes.propose("a", kind="count", where=f"cost < {dearest}")
    nodes.approve(job, "bc")
    with pytest.raises(RunError, match="removes some people, but fewer than 5"):
        client.await_result(nodes["a"], job)
    assert nodes.findings(nodes.propose("c", kind="count"), "abc")["rows"] == 180
    with pytest.raises(InputError, match="no column"):
        nodes.propose("a", kind="count", where="height > 2")


def test_sites_with_no_link_to_each_other_agree_through_the_holders(federation):
    holders = ["a", "b", "region"]
    nodes = federation("abcd", COUNT, ["region"], holders=holders).start()
    job = nodes.propose("c", kind="count")
    nodes.approve(job, ["region"])
    assert nodes.findings(job, "abcd")["rows"] == 240
    assert status(nodes["d"])[1]["links"]["c"] == "through the holders"


@pytest.mark.slow
def test_joining_leaving_a_new_key_and_a_new_schema_keep_every_other_setting(federation, tmp_path):
    nodes = federation("abc", COUNT, smallest_cell=6)
    edit(nodes["b"] / "federation.toml", "format = 1", "format = 1  # a remark of b's")
    before = tomllib.loads((nodes["b"] / "federation.toml").read_text())
    nodes.start().findings(nodes.propose("a", kind="count"), "abc")

    def change(proposer, approvers, *options):
        job = json.loads(command("propose", nodes[proposer], *options, "--json"))["job"]
        nodes.approve(job, approvers)
        for name in (proposer, *approvers, "coordinator"):
            nodes.record(name, job, "done")
            if name != options[1]:
                old = nodes.record(name, job).federation
                nodes.until(lambda n=name, old=old: client.federation_id(agreement(n)) != old)

    def agreement(name):
        return read_agreement(nodes[name] / "federation.toml")

    nodes.folders["d"] = tmp_path / "d"
    command("keygen", nodes["d"], "--address", f"127.0.0.1:{next(own_ports())}")
    write_patients(nodes["d"] / "rows.csv", 60, 9)
    with (nodes["d"] / "site.toml").open("a") as file:
        file.write("data = 'rows.csv'\n[policy]\napprove = ['count']\n")
    outdated = nodes.propose("b", kind="count", where="age > 50")
    change("a", "bc", "--join", nodes["d"] / "d.card")
    assert "propose it again" in nodes.record("b", outdated, "cancelled").remark
    shutil.copy(nodes["a"] / "federation.toml", nodes["d"])
    job = nodes.start("d").propose("a", kind="count")
    nodes.until(lambda: (seen := read_overview(nodes["d"]).jobs.get(job)) and seen.cautions)
    nodes.approve(job, "d")
    assert nodes.findings(job, "abcd")["rows"] == 240

    with_all = (nodes["a"] / "federation.toml").read_bytes()
    change("a", "bcd", "--leave", "a")
    assert nodes.stop("a") == [False]
    # If it joins again, the file says what it did before, and the site must not leave once more.
    (nodes["a"] / "federation.toml").write_bytes(with_all)
    assert nodes.start("a").stop("a") == [True]
    nodes.stop("c")
    (nodes["c"] / "secret.key").unlink()
    command("rekey", nodes["c"])
    change("b", "d", "--key", nodes["c"] / "c.card")
    nodes.start("c")
    schema = tmp_path / "schema.toml"
    content = SCHEMA | {"categories": {"smoker": ["former", "no", "yes"]}}
    schema.write_text(tomlkit.dumps({"schema": content}))
    change("c", "bd", "--schema", schema)
    assert nodes.findings(nodes.propose("d", kind="count"), "bcd")["rows"] == 180

    text = (nodes["b"] / "federation.toml").read_text()
    after = tomllib.loads(text)
    assert "a remark of b's" in text
    assert {key for key in before | after if before.get(key) != after.get(key)} == {
        "sites",
        "schema",
    }
    nodes.stop()
    assert audit_journals(list(nodes.folders.values())).findings == []


def test_a_result_outlasts_a_crash_just_after_it_was_saved(federation):
    nodes = federation("abc", COUNT).start()
    job = nodes.propose("a", kind="count")
    answer = nodes.findings(job, "abc")
    nodes.stop()
    book = Book(nodes["a"])
    book.save(book.record(job).model_copy(update={"outcome": None}))
    assert nodes.start("a").findings(job, "a") == answer
