"""Five municipalities live a year by the runbook's commands, each on a host of its own."""

import json
import os
import re
import shlex
import shutil
import signal
from contextlib import chdir

import numpy as np
import pytest

from mpcfed.federation.folder import read_agreement
from mpcfed.service.book import Book
from mpcfed.service.documents import federation_id
from mpcfed.service.overview import read_overview
from tests import helpers
from tests.helpers import MPCFED, ROOT, Process
from tests.service.nodes import command
from tests.system.namespaces import Network

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        os.geteuid() != 0 or not all(map(shutil.which, ["ip", "nft"])),
        reason="needs root, iproute2 and nftables",
    ),
]
PATIENCE = 600  # seven nodes may share a busy core or two
RUNBOOK = (ROOT / "peers" / "README.md").read_text()
SITES = "aalborg", "esbjerg", "kolding", "odense", "viborg"
HUB, NEWCOMER, CAUTIOUS, BEHIND_FIREWALL = "coordinator", "randers", "kolding", "esbjerg"
# How some sites' exports differ, and the lines in site.toml that map that.
SPELLINGS = {
    "odense": ({"Female": "K", "Male": "M"}, 'values.sex = { K = "Female", M = "Male" }'),
    "viborg": (
        {"age": "Alder", "yes": "Ja", "no": "Nej", ",": ";"},
        'columns.age = "Alder"\nvalues.disease = { Ja = "yes", Nej = "no" }',
    ),
}


def wait_until(condition):
    return helpers.wait_until(condition, PATIENCE)


def lines_in(language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```", RUNBOOK, re.DOTALL | re.MULTILINE)
    return "".join(blocks).splitlines()


class Country:
    """Each party's machine is a folder and a network namespace. Files move only by `post`."""

    def __init__(self, root, network):
        self.root, self._network = root, network
        self.hosts, self.nodes, self.waiting = {}, {}, []
        self.typed, self.commands, self.posted = set(), 0, 0

    def folder(self, party):
        return self.root / party / party

    def words(self, party, start, **names):
        """Return the runbook's first line that begins so, as this party would type it."""
        lines = lines_in("sh") + lines_in("shell")
        line = next(line for line in lines if f"{line}\n".startswith(f"mpcfed {start}"))
        self.typed.add(line)
        self.commands += 1
        line = re.sub(r"[\w.]+\.example", self.hosts[party][0], line)
        for old, new in ({"aalborg": party, "patients.xlsx": "export.csv"} | names).items():
            line = line.replace(old, str(new))
        here = self.root / party
        return [
            str(each)
            for word in shlex.split(line)[1:]
            for each in (sorted(here.glob(word)) if "*" in word else [word])
        ]

    def type(self, party, start, **names):
        with chdir(self.root / party):
            return command(*self.words(party, start, **names))

    def launch(self, party, start, **names):
        (logs := self.root / party / f"command-{self.commands}").mkdir()
        words = self.words(party, start, **names)
        with chdir(self.root / party):
            self.waiting.append(Process(logs, [*self.hosts[party][1], *MPCFED, *words]))
        return self.waiting[-1]

    def post(self, sender, file, recipient, into=""):
        self.posted += 1
        shutil.copy(self.root / sender / file, self.root / recipient / into)

    def add(self, party):
        self.hosts[party] = self._network.add_host(blocked=party == BEHIND_FIREWALL)
        (self.root / party).mkdir()
        if party != HUB:
            self.export(party, quarter=0)
        self.type(party, f"keygen {HUB if party == HUB else 'aalborg'}")

    def export(self, site, quarter, services=("home", "clinic")):
        draw = np.random.default_rng([quarter, *site.encode()])
        lines = ["age,sex,service,disease"]
        for age in draw.integers(40, 90, 100):
            ill = "yes" if age + draw.normal(0, 8) > 65 else "no"
            lines.append(f"{age},{draw.choice(['Female', 'Male'])},{draw.choice(services)},{ill}")
        text = "\n".join(lines)
        for usual, own in SPELLINGS.get(site, [{}])[0].items():
            text = text.replace(usual, own)
        (self.root / site / "export.csv").write_text(text)

    def configure(self, site):
        with (self.folder(site) / "site.toml").open("a") as file:
            if site != CAUTIOUS:
                print(*lines_in("toml"), sep="\n", file=file)
            if site in SPELLINGS:
                print("[table]", SPELLINGS[site][1], sep="\n", file=file)
        assert "Problems found: 0" in self.type(site, "check")

    def serve(self, *parties):
        for party in parties:
            self.nodes[party] = self.launch(party, "serve")
        for party in self.nodes:
            wait_until(lambda party=party: read_overview(self.folder(party)))
            wait_until(lambda party=party: self._is_well(party))

    def newest_job(self, site, known):
        """Wait for the one job that the site does not have among those that are `known`."""
        book = Book(self.folder(site))
        return wait_until(lambda: next((j.id for j in book.records() if j.id not in known), None))

    def jobs(self, site):
        return {job.id for job in Book(self.folder(site)).records()}

    def propose(self, site, start, approvers, **names):
        """Type a command that proposes a job, and approve it. Return the job and the command."""
        known = self.jobs(site)
        process = self.launch(site, start, **names)
        job = self.newest_job(site, known)
        for each in approvers:
            wait_until(lambda each=each: job in self.jobs(each))
            if each == NEWCOMER:
                wait_until(lambda: job in read_overview(self.folder(NEWCOMER)).jobs)
            self.type(each, "approve", JOB=job[:12])
        return job, process

    def ask(self, site, start, approvers=(CAUTIOUS,), **names):
        """Return what the command printed, having checked what it took."""
        commands, posted = self.commands, self.posted
        _, process = self.propose(site, start, approvers, **names)
        assert process.popen.wait(PATIENCE) == 0, process.log
        assert (self.commands - commands, self.posted) == (1 + len(approvers), posted)
        return (process.folder / "out").read_text()

    def change(self, site, start, leaver=None, **names):
        before = self._federation(site)
        self.propose(site, start, [each for each in self.nodes if each not in (site, HUB)], **names)
        if leaver:
            assert self.nodes.pop(leaver).popen.wait(PATIENCE) == 0
        for party in self.nodes:
            wait_until(lambda party=party: self._federation(party) != before)

    def _federation(self, party):
        return federation_id(read_agreement(self.folder(party) / "federation.toml"))

    def _is_well(self, party):
        seen = read_overview(self.folder(party))
        return seen and seen.parties and not seen.troubles


@pytest.fixture
def country(tmp_path):
    with Network() as network:
        yield (made := Country(tmp_path, network))
        for process in made.waiting:
            process.stop()
    assert not [process.log for process in made.waiting if "Traceback" in process.log]


def model_in(printed):
    return re.search(r"^Model: +(.*)", printed, re.MULTILINE)[1]


@pytest.mark.timeout(1800)
def test_five_sites_live_a_year_by_the_runbook(country):
    # Set-up, with aalborg as the organiser.
    for party in *SITES, HUB:
        country.add(party)
        country.post(party, f"{party}/{party}.card", "aalborg")
    for site in SITES:
        country.type(site, "describe")
        country.post(site, f"{site}/{site}.columns", "aalborg")
    country.type("aalborg", "init *.card *.columns")
    for party in *SITES, HUB:
        country.post("aalborg", "federation.toml", party, into=party)
    for site in SITES:
        country.configure(site)
    country.serve(*SITES, HUB)
    assert "Link to esbjerg" in country.type("aalborg", "status")

    # Statistics, and a model.
    assert re.search(r"\b500\b", country.ask("odense", "stats"))
    first = model_in(country.ask("aalborg", "train aalborg --label"))

    # One site declines a question, and nothing is opened.
    job, refused = country.propose("viborg", "stats", [])
    wait_until(lambda: job in country.jobs(CAUTIOUS))
    assert job[:12] in country.type(CAUTIOUS, "jobs aalborg\n")
    assert "at viborg" in country.type(CAUTIOUS, "jobs aalborg JOB", JOB=job[:12])
    country.type(CAUTIOUS, "decline", JOB=job[:12])
    assert refused.popen.wait(PATIENCE) == 1
    assert "kolding declined" in refused.log

    # The next quarter's rows have a new category.
    for site in SITES:
        country.export(site, quarter=1, services=("home", "clinic", "video"))
    country.type("aalborg", "describe")
    country.type("aalborg", "merge")
    country.change("aalborg", "propose aalborg --schema")
    retrained = model_in(country.ask("aalborg", "train aalborg --start-from", MODEL=first))
    scores = command("predict", retrained, country.root / "aalborg" / "export.csv", "--json")
    assert len(scores.splitlines()) == 100

    # A site joins, and another leaves.
    country.add(NEWCOMER)
    country.post(NEWCOMER, "randers/randers.card", "odense")
    country.change("odense", "propose aalborg --join")
    country.post("odense", "odense/federation.toml", NEWCOMER, into=NEWCOMER)
    country.configure(NEWCOMER)
    country.serve(NEWCOMER)
    assert re.search(r"\b600\b", country.ask("aalborg", "stats", [CAUTIOUS, NEWCOMER]))
    country.change("viborg", "propose aalborg --leave", leaver="viborg")

    # A site loses its key.
    country.type("odense", "backup")
    country.nodes.pop("odense").stop()
    (country.folder("odense") / "secret.key").unlink()
    country.type("odense", "rekey")
    country.post("odense", "odense/odense.card", "aalborg")
    country.change("aalborg", "propose aalborg --key")
    country.serve("odense")

    # All machines go down in the middle of a training, with the analyst's command.
    more = {"--rounds 20": "--rounds 30"}
    job, waiting = country.propose(NEWCOMER, "train aalborg --label", [CAUTIOUS], **more)
    history, rounds = country.folder("aalborg") / "history", f"risk-{job[:8]}-*.jsonl"
    wait_until(lambda: any(path.read_text().count("\n") > 1 for path in history.glob(rounds)))
    for process in waiting, *country.nodes.values():
        process.popen.kill()
    for process in country.nodes.values():
        process.stop()
    sites = [party for party in country.nodes if party != HUB]
    assert {Book(country.folder(site)).record(job).state for site in sites} == {"approved"}
    country.serve(*country.nodes)
    results = [wait_until(lambda s=s: Book(country.folder(s)).result(job)) for s in sites]
    assert len({result["findings"]["model_digest"] for result in results}) == 1
    shown = country.type(NEWCOMER, "jobs aalborg JOB", JOB=job[:12])
    assert "5 sites trained for 30 rounds" in shown
    assert re.search(r"\b500\b", country.ask("esbjerg", "stats"))

    country.type(CAUTIOUS, "jobs aalborg --out")
    assert "6 by a person, 0 by policy" in (country.root / CAUTIOUS / "jobs.html").read_text()
    listed = command("jobs", country.folder(CAUTIOUS), "--json").splitlines()
    assert [json.loads(line)["state"] for line in listed].count("done") == 10
    assert country.typed >= set(lines_in("shell"))
    for node in country.nodes.values():
        assert node.stop(signal.SIGTERM) == 130
    assert "Passed" in command("audit", *map(country.folder, country.hosts))
