"""An exact sum that the first release left unfinished goes on, with the limbs that it began with.

Each archive in `1-mid-sum/` holds the folders of three sites that have added up `value` once, and
were stopped while doing so again. Never change them. The keys guard nothing.

- dealing: s0 has dealt in a call of `sum`, and the others have stored nothing of it.
- unannounced: the same, in a step that is not announced, as are those of statistics and metrics.
- opening: all have opened the sum, and only s0 has stored the result.
"""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest

import mpcfed
from mpcfed.jobs.aggregations import Sum
from mpcfed.jobs.one_sum import OneSum
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import flatten
from tests import helpers

TOTAL = {"count": [3 * 2**60 + 3, -3], "real": pytest.approx([0.6, 1e-20], rel=3e-16, abs=0)}


def value(site):
    reals = [0.1 * (site + 1), (1e30, 1e-20, -1e30)[site]]
    return {"count": np.array([2**60 + site, -site]), "real": np.array(reals)}


def as_lists(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def extract(case, root, folder):
    with tarfile.open(Path(__file__).parent / folder / f"{case}.tar.xz") as archive:
        for member in filter(tarfile.TarInfo.isfile, archive):
            (root / member.name).parent.mkdir(parents=True, exist_ok=True)
            (root / member.name).touch(0o600)
            (root / member.name).write_bytes(archive.extractfile(member).read())


def unpack(case, root, folder="1-mid-sum"):
    extract(case, root, folder)
    address = re.compile(r"127[\d.]+:\d+")
    stored = address.findall((root / "coordinator" / "federation.toml").read_text())
    ports = dict(zip(stored, helpers.own_ports(), strict=False))
    for path in root.rglob("*.toml"):
        path.write_text(address.sub(lambda old: f"127.0.0.1:{ports[old[0]]}", path.read_text()))
    return [*sorted((root / "sites").iterdir()), root / "coordinator"]


def run(folders, work):
    sites, hub = helpers.in_threads(folders, work)
    results = [site.result() for site in sites]
    hub.result()
    return results


@pytest.fixture
def opened(monkeypatch):
    """For each sum that a site decodes, its elements and whether they are residues."""
    sums, settle = [], Step.settle

    def record(step, outcome):
        sums.append((tuple(outcome.total.tolist()), bool(step.aggregation.sections)))
        return settle(step, outcome)

    monkeypatch.setattr(Step, "settle", record)
    return sums


@pytest.mark.parametrize("case", ["dealing", "unannounced", "opening"])
def test_the_sum_is_opened_once_and_the_next_has_no_carries(tmp_path, opened, case):
    def work(site, folder):
        with mpcfed.connect(folder) as federation:
            call, total = federation.resume()
            # A site that has dealt must use its stored shares, whatever it is given now.
            own = value(2) if site == 0 or case == "opening" else value(site)
            if case == "unannounced":
                total = federation._run.answer(OneSum(own, step=1, purpose="statistics")).arrays
                federation.resume()
            elif call == 1:
                total = federation.sum(own)
            return as_lists(total), as_lists(federation.sum(value(site))), federation.next_call

    folders = unpack(case, tmp_path)
    assert run(folders, work) == [(TOTAL, TOTAL, 3)] * 3
    assert sorted(are_residues for _, are_residues in set(opened)) == [False, True]
    audit = helpers.mpcfed("audit", *folders, "--json")
    assert helpers.last_json(audit.stdout)["holds"]


@pytest.mark.parametrize("is_upgraded", [True, False])
def test_no_site_can_bring_limbs_back_in_a_later_round(tmp_path, opened, is_upgraded):
    def work(site, folder):
        with mpcfed.connect(folder) as federation:
            for _ in range(federation.resume()[0], 4 if is_upgraded else 0):
                federation.sum(value(site))
            peer, old = federation._peer, Sum(flatten(value(site))[1], 3).in_limbs()
            step = Step("sum", old, dict, dict, announce=True)
            if site == 0:
                peer.round(peer.state, step)
            task = step.task(peer.site.binding)
            peer.driver.call(until=lambda: task in peer.site.tasks_begun)
            federation.sum(value(site))

    folders = unpack("dealing", tmp_path) if is_upgraded else helpers.library_folders(tmp_path)
    sites, _ = helpers.in_threads(folders, work)
    assert all(isinstance(site.exception(), mpcfed.RunError) for site in sites)
    assert any("s0 made another call" in str(site.exception()) for site in sites)
    assert len({elements for elements, are_residues in opened if not are_residues}) == is_upgraded
