import json

from tests.helpers import mpcfed


def test_traffic_is_bounded_and_the_coordinators_does_not_grow():
    options = "--peers", 10, "--size", "10,200000", "--rounds", 1, "--protocol", "shamir,additive"
    cases = [json.loads(line) for line in mpcfed("bench", *options, "--json").stdout.splitlines()]
    assert len({case["coordinator_bytes"] for case in cases}) == 1
    assert all(case["cpu_s"] > 0 < case["max_abs_error"] < 1e-6 for case in cases)
    assert [round(case["sent_bytes_per_peer"] / 200_000) for case in cases[2:]] == [9, 7]
