import csv
import json
import os
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from mpcfed.bench.case import BenchCase, count_work, sweep
from mpcfed.bench.inputs import update_of, weight_of
from mpcfed.bench.local import measure
from mpcfed.bench.parties import PHASES, check_result
from mpcfed.bench.saving import Results, read_measurements
from mpcfed.bench.summary import summarise
from mpcfed.errors import InputError, RunError
from mpcfed.jobs.values import LONE
from mpcfed.simulation.loopback import write_folders
from tests.helpers import MPCFED, ROOT, library_folders, mpcfed

# Python runs this in every process, as if the schemes stood in the table of protocols.
NEW_SCHEMES = """
from dataclasses import replace
from mpcfed.protocol.parameters import PROTOCOLS
from mpcfed.sharing import additive

def faulty(*settings):
    scheme = additive.pairwise(*settings)
    right = scheme.share_in_place
    scheme.share_in_place = lambda elements, *rest: right(elements[::-1].copy(), *rest)
    return scheme

additive.faulty = faulty
PROTOCOLS["cautious"] = replace(PROTOCOLS["shamir"], thresholds=lambda sites: (sites - 2, 0))
PROTOCOLS["faulty"] = replace(PROTOCOLS["additive"], maker="additive:faulty")
"""


OWN_PROGRAMS = """
import numpy as np
from mpcfed.compute import within

def shares(total):
    return {"parts": within(total["counts"] / total["rows"], 0, 1), "rows": [total["rows"]]}

def case(site, size):
    return shares, {"counts": np.arange(size) + site, "rows": 70}, {"counts": 99, "rows": (0, 99)}

def no_bounds(site, size):
    return shares, np.arange(size)
"""


@pytest.fixture
def own_programs(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "own_programs.py").write_text(OWN_PROGRAMS)
    return tmp_path / "own_programs.py"


def bench(*options, **settings):
    done = mpcfed("bench", *options, "--json", **settings)
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.slow
def test_traffic_is_as_counted_and_the_coordinators_does_not_grow(tmp_path):
    options = "--peers", 5, "--size", "10,200000", "--protocol", "plain,shamir", "--rounds", 1
    cases = bench(*options, "--out", tmp_path)
    assert [case["protocol"] for case in cases] == ["plain", "shamir"] * 2
    assert cases[1]["coordinator_bytes"] == cases[3]["coordinator_bytes"] > 0
    for case in cases:
        work = count_work(BenchCase(case["protocol"], 5, case["size"]))
        assert 0 < case["sent_bytes_per_peer"] - work.payload < 400 * work.messages
        assert 0 < case["max_abs_error"] < 1e-6
        parts = sum(case[f"{phase}_cpu_s"] for phase in (*PHASES, "coordinator"))
        assert case["cpu_s"] == pytest.approx(parts, abs=1e-5)
    assert all(case["storage"] for case in cases)
    assert all(cases[3][f"{phase}_cpu_s"] > 0 for phase in PHASES if phase != "compute")

    saved = (tmp_path / "bench.jsonl").read_text().splitlines()
    assert list(map(json.loads, saved)) == cases
    with (tmp_path / "bench.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [float(row["cpu_s"]) for row in rows] == [case["cpu_s"] for case in cases]
    assert rows[0]["numpy"] == np.__version__
    assert {path.stem for path in tmp_path.glob("*.svg")} == {"sizes", "phases"}
    with pytest.raises(InputError, match="never overwritten"):
        Results(tmp_path)


@pytest.mark.slow
def test_with_holders_the_busiest_site_sends_what_is_counted():
    (case,) = bench("--peers", 6, "--holders", 4, "--size", 100_000, "--rounds", 1)
    assert (case["variant"], case["colluders"], case["dropouts"]) == ("shamir holders=4", 1, 1)
    work = count_work(BenchCase("shamir", 6, 100_000, holders=4))
    assert 0 < case["sent_bytes_per_peer"] - work.payload < 400 * work.messages


@pytest.mark.slow
def test_a_program_counts_what_lies_between_the_votes(tmp_path):
    options = "--peers", 3, "--size", 40, "--protocol", "plain,additive", "--rounds", 1
    cases = bench(*options, "--operation", "multiply,compare", "--out", tmp_path)
    assert [case["variant"] for case in cases] == ["additive multiply", "additive compare"]
    for case in cases:
        counted = case["compute_cpu_s"] + case["coordinator_cpu_s"]
        assert case["cpu_s"] == pytest.approx(counted, abs=1e-5)
        left_out = sum(case[f"{phase}_cpu_s"] for phase in PHASES if phase != "compute")
        assert case["round_cpu_s"] == pytest.approx(counted + left_out, abs=1e-5)
        assert min(case["compute_cpu_s"], left_out) > 0
    assert cases[1]["sent_bytes_per_peer"] > 40 * 61 * 8  # the bits of the masks are made too
    assert read_measurements([tmp_path]) == []  # the cost model is one of sums


@pytest.mark.parametrize(("operation", "bits"), [("multiply", 30), ("compare", 32)])
def test_one_wrong_result_of_a_program_fails_the_case(operation, bits):
    case = BenchCase("shamir", 3, 5000, operation=operation)
    x, y = case.program.operands(3, case.size)
    assert int(abs(x).max()).bit_length() == bits - 1
    result = x * y if operation == "multiply" else x < y
    assert check_result(case, SimpleNamespace(arrays={LONE: result})) == 0
    result[-1] ^= True
    with pytest.raises(RunError, match="1 of the results"):
        check_result(case, SimpleNamespace(arrays={LONE: result}))


def test_the_error_of_a_users_program_is_its_distance_from_numpys_result(own_programs):
    case = BenchCase("shamir", 3, 2, operation=f"{own_programs}:case")
    result = np.array([3 / 210, 6 / 210 + 0.25, 210])
    assert check_result(case, SimpleNamespace(arrays={LONE: result})) == pytest.approx(0.25)


@pytest.mark.parametrize(
    ("name", "cause"),
    [("shares", "not the program itself"), ("no_bounds", "must return"), ("x", "no function x")],
)
def test_a_wrong_factory_of_a_program_is_refused(own_programs, name, cause):
    with pytest.raises(InputError, match=cause):
        measure(BenchCase("shamir", 3, 2, operation=f"{own_programs}:{name}"))


@pytest.mark.slow
def test_a_users_program_is_measured_with_and_without_holders(own_programs):
    options = "--operation", "own_programs.py:case", "--size", 3, "--rounds", 1
    cases = bench(*options, "--peers", 4, "--holders", "0,3", cwd=own_programs.parent)
    assert [case["holders"] for case in cases] == [0, 3]
    assert all(0 < case["max_abs_error"] < 1e-6 < case["compute_cpu_s"] for case in cases)


def test_sites_that_only_deal_do_not_shorten_a_programs_wall_time():
    names = [f"{phase}_{clock}" for phase in PHASES for clock in ("wall_s", "cpu_s")]
    names += ["sent", "messages", "relayed", "written", "idle_memory", "peak_memory"]
    dealer = {name: [0.0] for name in names}
    logs = [dealer | {"compute_wall_s": [2.0]}] * 3 + [dealer] * 7
    case = BenchCase("shamir", 10, 1, operation="multiply", holders=3)
    figures = summarise(case, logs, None, 0)
    assert figures["wall_s"] == 2


def test_each_operation_has_a_usual_size():
    choices = {"protocol": ["shamir"], "peers": [3], "size": [None], "field": ["narrow", "wide"]}
    cases, _ = sweep(choices | {"operation": ["sum", "multiply", "compare"]})
    assert sorted(case.size for case in cases) == [2000, 100_000, 118_282, 118_282]


@pytest.mark.slow
def test_a_new_scheme_is_measured_and_a_wrong_one_is_caught(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NEW_SCHEMES)
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, ROOT)))}
    options = "--peers", 4, "--size", 50, "--rounds", 1, "--protocol", "cautious,faulty", "--json"
    done = mpcfed("bench", *options, env=environment, check=False)
    case = json.loads(done.stdout)
    assert (case["protocol"], case["colluders"], case["dropouts"]) == ("cautious", 2, 0)
    assert "the average of faulty with 4 sites and 50 values is wrong" in done.stderr


@pytest.mark.parametrize("flaw", [2e-6, np.nan])
def test_one_wrong_value_in_the_last_block_fails_the_case(flaw):
    case = BenchCase("shamir", 3, 70_000)
    updates = [update_of(site, case.size).astype(np.float64) for site in range(3)]
    average = np.average(updates, axis=0, weights=[weight_of(site) for site in range(3)])
    state = SimpleNamespace(arrays={LONE: average})
    assert check_result(case, state) < 1e-12
    average[-1] += flaw
    with pytest.raises(RunError, match="is wrong by"):
        check_result(case, state)


def test_a_sweep_measures_plain_once_and_says_what_it_skips():
    choices = {"protocol": ["plain", "additive", "shamir"], "peers": [7], "size": [9]}
    cases, skipped = sweep(choices | {"dropouts": [0, 2]})
    assert [case.variant for case in cases] == ["plain", "additive D=0", "shamir D=0", "shamir D=2"]
    assert [case.variant for case in skipped] == ["additive D=2"]


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"protocol": "rot13"}, "unknown protocol"),
        ({"peers": 2}, "from 3 to 1,000 sites"),
        ({"size": 0}, "at least 1"),
        ({"size": 10**12}, "has at most"),
        ({"field": "huge"}, "unknown field"),
        ({"colluders": 3}, "colluders = 3 and dropouts"),
        ({"absent": 1}, "goes on without 0 sites"),
        ({"holders": 4}, "more than its 3 sites"),
        ({"holders": 2}, "3 to 100 holders"),
        ({"peers": 10, "holders": 3, "absent": 3}, "goes on without 2 sites"),
        ({"operation": "divide"}, "unknown operation"),
        ({"operation": "multiply", "protocol": "plain"}, "no shares to compute on"),
        ({"operation": "multiply", "peers": 7, "absent": 1}, "values of every site"),
        ({"operation": "multiply", "size": 10**12}, "pairs of operands"),
        ({"operation": "compare", "size": 500_001}, "more than 500,000 comparisons"),
        ({"operation": "compare", "size": 500_000, "peers": 10}, "GB of memory"),
        ({"rounds": 0}, "number of rounds"),
        ({"peers": 500, "size": 10**7}, "GB of memory"),
    ],
)
def test_what_cannot_run_is_refused(monkeypatch, settings, cause):
    monkeypatch.setattr("mpcfed.bench.case.free_memory", lambda: 8 << 30)
    settings = {"protocol": "shamir", "peers": 3, "size": 10, "rounds": 9} | settings
    rounds = settings.pop("rounds")
    with pytest.raises(InputError, match=cause):
        measure(BenchCase(**settings), rounds)


@pytest.mark.slow
def test_dropouts_the_relay_and_storage_each_show_in_their_figures():
    usual = {"protocol": "shamir", "peers": 4, "size": 100_000}
    payload = count_work(BenchCase("shamir", 4, 100_000)).payload
    relayed = measure(BenchCase(**usual, relay=True), 1)
    assert relayed["relayed_links"] == 6
    assert relayed["sent_bytes_per_peer"] == pytest.approx(payload, rel=0.4)
    assert relayed["coordinator_bytes"] > 4 * payload
    assert (
        measure(BenchCase(**usual, absent=1), 1)["max_abs_error"] < 1e-6
    )  # against the other three
    without, stored = bench("--peers", 3, "--size", 9, "--protocol", "shamir", "--storage")
    assert stored["storage_cpu_s"] == pytest.approx(stored["cpu_s"] - without["cpu_s"], abs=1e-5)
    assert stored["coordinator_bytes"] > without["coordinator_bytes"]  # the journal's stamps


@pytest.mark.slow
@pytest.mark.parametrize("protocol", ["shamir", "plain"])
def test_on_a_federations_folders_all_sites_agree_and_nothing_is_left(tmp_path, launch, protocol):
    folders = library_folders(tmp_path, deadlines={"silence": 60})
    before = set(tmp_path.rglob("*"))
    options = "--size", "10,3000", "--rounds", 2, "--protocol", protocol, "--storage"
    hub = launch(folders[-1], [*MPCFED, "bench", folders[-1], *options])
    sites = [launch(own, [*MPCFED, "bench", own, *options, "--json"]) for own in folders[:-1]]
    assert len({(site.result()["wall_s"], site.result()["cpu_s"]) for site in sites}) == 1
    assert [case["size"] for case in sites[0].events] == [10, 3000]
    assert sites[0].result()["sent_bytes_per_peer"] > 3000 * 5
    assert hub.popen.wait(200) == 0, hub.log
    assert ("coordinator B" in (hub.folder / "out").read_text()) == (protocol == "shamir")
    assert {path.name for path in set(tmp_path.rglob("*")) - before} == {"out", "err"}


@pytest.mark.slow
def test_a_federation_with_named_holders_is_measured_on_its_folders(tmp_path, launch):
    settings = {"holders": ["b", "c", "region"], "least": 3, "deadlines": {"silence": 60}}
    sites = {name: {} for name in "abc"}
    folders = write_folders(tmp_path, sites, settings, without_data=["region"]).values()
    options = "--operation", "sum,multiply", "--size", 3000, "--rounds", 1, "--json"
    *sites, hub = [launch(own, [*MPCFED, "bench", own, *options]) for own in folders]
    assert len({(site.result()["wall_s"], site.result()["cpu_s"]) for site in sites}) == 1
    shapes = [(case["peers"], case["holders"], case["relayed_links"]) for case in sites[0].events]
    assert shapes == [(4, 3, 0)] * 2
    assert hub.result()["coordinator_bytes"] > 0
