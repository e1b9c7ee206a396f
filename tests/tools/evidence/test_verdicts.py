"""Each claim of `mpcfed audit`. protocols/breaks.py shows that the checks can fail."""

import pytest

from mpcfed.errors import InputError
from mpcfed.protocol.messages import Vote
from mpcfed.tools.evidence import CHECKS, Ending, Trial, parameters_for
from mpcfed.tools.evidence.scripts import change
from mpcfed.tools.evidence.verdict import ClaimCheck, require


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.run.__name__)
def test_the_claim_holds(check):
    verdict = check.verdict()
    assert verdict.holds, verdict.detail


@pytest.mark.parametrize(
    ("run", "detail"),
    [(lambda: require(False, "it leaked"), "it leaked"), (lambda: 1 / 0, "ZeroDivisionError")],
)
def test_a_check_that_fails_or_crashes_gives_a_verdict_against_its_claim(run, detail):
    verdict = ClaimCheck("claim", run).verdict()
    assert not verdict.holds
    assert detail in verdict.detail


def test_a_script_cannot_name_a_party_that_does_not_exist():
    with pytest.raises(InputError, match="from 0 to 4"):
        Trial(parameters_for(4), {5})


def test_a_scripted_message_that_cannot_be_decoded_is_refused_as_on_a_real_link():
    trial = Trial(parameters_for(4), {3}, change(Vote, round=-1))
    assert trial.play() is Ending.RIGHT
    assert (0, 3, "the Vote has a number out of range") in trial.refusals
