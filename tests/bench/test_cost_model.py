import json

import pytest

from mpcfed.bench.case import BenchCase, count_work
from mpcfed.bench.model import CALIBRATION, CostModel, Network
from mpcfed.bench.saving import read_measurements
from mpcfed.errors import InputError
from tests.helpers import mpcfed


def made_up(case):
    """The figures of a machine with known prices."""
    work = count_work(case)
    at_a_site = 1e-4 + 3e-5 * work.messages + 2e-9 * work.payload + 4e-10 * work.expanded
    return case.describe() | {
        "relayed_links": 0,
        "cpu_s": case.peers * at_a_site,
        "sent_bytes_per_peer": round(work.payload + 150 * work.messages),
        "coordinator_bytes": 0 if case.protocol == "plain" else 300 * case.peers,
    }


LINES = [json.dumps(made_up(case)) for case in CALIBRATION]


@pytest.mark.parametrize(
    "case", [BenchCase("additive", 100, 10**6), BenchCase("shamir", 1000, 50_000)]
)
def test_known_prices_are_found_again_far_from_the_measured_cases(case):
    predicted = CostModel(list(map(made_up, CALIBRATION))).predict(case, Network(100, 10))
    for name in "cpu_s", "sent_bytes_per_peer", "coordinator_bytes":
        assert predicted[name] == pytest.approx(made_up(case)[name], rel=0.01)
    assert predicted["delay_s"] == pytest.approx(0.06)
    assert predicted["sending_s"] == pytest.approx(
        predicted["sent_bytes_per_peer"] * 8 / 100e6, rel=0.05
    )


def test_with_holders_a_further_site_costs_the_same_however_many_there_are():
    model = CostModel(list(map(made_up, CALIBRATION)))
    cases = [BenchCase("shamir", sites, 2000, "wide", holders=7) for sites in (100, 200, 300)]
    few, more, most = (model.predict(case, Network(100, 10))["cpu_s"] for case in cases)
    assert most - more == pytest.approx(more - few, rel=1e-3)
    assert 5 * few < model.predict(BenchCase("shamir", 100, 2000), Network(100, 10))["cpu_s"]


def test_a_prediction_says_whether_its_measurements_had_storage():
    for storage in True, False:
        model = CostModel([made_up(case) | {"storage": storage} for case in CALIBRATION])
        assert model.predict(BenchCase("shamir", 9, 9), Network(100, 10))["storage"] == storage


def test_a_site_sends_at_most_ten_bytes_a_value_among_up_to_100():
    for protocol in "shamir", "additive":
        cases = (BenchCase(protocol, sites, 10**7) for sites in range(3, 101))
        assert max(count_work(case).payload / case.size for case in cases) < 9.9


def test_the_model_refuses_what_it_has_not_learnt():
    with pytest.raises(InputError, match="two numbers of sites"):
        CostModel([made_up(BenchCase("shamir", 3, size)) for size in range(1, 20)])
    model = CostModel([made_up(case) for case in CALIBRATION if case.protocol != "plain"])
    with pytest.raises(InputError, match="measure that protocol too"):
        model.predict(BenchCase("plain", 10, 10), Network(100, 10))
    with pytest.raises(InputError, match="direct links"):
        model.predict(BenchCase("shamir", 10, 10, relay=True), Network(100, 10))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_measurements_are_read_as_windows_saves_them(tmp_path, encoding):
    (path := tmp_path / "bench.jsonl").write_text("\r\n".join(LINES) + "\r\n\r\n", encoding)
    assert [row["cpu_s"] for row in read_measurements([tmp_path])] == [
        made_up(case)["cpu_s"] for case in CALIBRATION
    ]
    path.write_text("\n".join([*LINES[:2], '{"cpu_s": 1}']), encoding)
    with pytest.raises(InputError, match="line 3 of"):
        read_measurements([path])


def test_predictions_are_labelled(tmp_path):
    (path := tmp_path / "bench.jsonl").write_text("\n".join(LINES))
    options = "--measurements", path, "--peers", 1000, "--protocol", "shamir"
    assert mpcfed("estimate", *options).stdout.startswith("Predictions, not measurements")
    assert json.loads(mpcfed("estimate", *options, "--json").stdout)["predicted"] is True
