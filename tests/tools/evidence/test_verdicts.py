"""Each claim of `mpcfed audit`. protocols/breaks.py shows that the checks can fail."""

import pytest

from mpcfed.errors import InputError
from mpcfed.tools.evidence import CHECKS, Trial, parameters_for
from mpcfed.tools.evidence.verdict import Check, require


@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.run.__name__)
def test_the_claim_holds(check):
    verdict = check.verdict()
    assert verdict.holds, verdict.detail


@pytest.mark.parametrize(
    ("run", "detail"),
    [(lambda: require(False, "it leaked"), "it leaked"), (lambda: 1 / 0, "ZeroDivisionError")],
)
def test_a_check_that_fails_or_crashes_gives_a_verdict_against_its_claim(run, detail):
    verdict = Check("claim", run).verdict()
    assert not verdict.holds
    assert detail in verdict.detail


def test_a_script_cannot_name_a_party_that_does_not_exist():
    with pytest.raises(InputError, match="from 0 to 4"):
        Trial(parameters_for(4), {5})
