from types import SimpleNamespace

from mpcfed.protocol.machine import Wait
from mpcfed.protocol.parameters import Parameters
from mpcfed.runtime.status import Status, read_status


def shown_each_second(folder, waits):
    """Return what the file says after each look, for a party with these waits in turn."""
    parameters = Parameters.choose(["a", "b", "c"], "shamir", None, None)
    remaining = (Wait(what, frozenset({1})) for what in waits)
    machine = SimpleNamespace(parameters=parameters, index=0, left={}, waiting=remaining.__next__)
    status = Status(folder, machine, SimpleNamespace(describe=lambda _: "direct"))
    shown = ""
    for second in range(len(waits)):
        status.update(second)
        shown += read_status(folder)["waiting_for"][0]
    return shown


def test_waits_that_pass_quickly_are_written_only_every_few_seconds(tmp_path):
    assert shown_each_second(tmp_path, "ABCDEFGHI") == "AAAAEEEEI"


def test_a_wait_that_lasts_is_written_at_the_next_look(tmp_path):
    assert shown_each_second(tmp_path, "ABBCC") == "AABBC"
