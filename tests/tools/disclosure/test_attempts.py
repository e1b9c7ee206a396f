import numpy as np
import pytest

from mpcfed.jobs.statement import Statement
from mpcfed.tools.disclosure import _try_approved, _try_both, checks
from mpcfed.tools.disclosure.trial import Attempt, Limit
from mpcfed.tools.disclosure.watching import OpenedArray, SiteView
from mpcfed.tools.evidence.verdict import RefutedError


def each_check(start):
    chosen = [check for check in checks() if check.claim.startswith(start)]
    return pytest.mark.parametrize("check", chosen, ids=lambda c: c.claim.split(": ", 1)[1][:60])


@each_check("A curious site fails")
def test_a_curious_site_finds_the_person_only_when_the_rule_is_broken(check):
    assert check.run().startswith("It succeeds when the rule is broken")


@pytest.mark.slow
@each_check("It takes an operator")
def test_no_policy_approves_what_the_rule_cannot_stop(check):
    assert check.run().startswith("The rule does not stop it")


@pytest.mark.parametrize(("cautions", "succeeds"), [([], True), (["It has a filter."], False)])
def test_a_limit_must_succeed_and_need_an_operator(cautions, succeeds):
    statement = Statement("", [], [], cautions=cautions)
    with pytest.raises(RefutedError):
        _try_approved(Limit("any", lambda approve: approve(statement) or succeeds))


@pytest.mark.parametrize("succeeds", [True, False])
def test_an_attempt_that_the_rule_does_not_decide_is_no_evidence(succeeds):
    with pytest.raises(RefutedError):
        _try_both(Attempt("any", lambda rule: succeeds))


def test_an_opened_value_must_be_printed_or_stated():
    opened = [
        OpenedArray("counts", "shown", np.array([12, 0])),
        OpenedArray("counts", "extra", np.array([12, 3])),
        OpenedArray("rule", "verdicts", np.array([True, False])),
    ]
    view = SiteView(opened, {"columns": {"age": [12, 1, None]}})
    assert view.unexplained(Statement("", [], [])) == ["counts: extra", "rule: verdicts"]
    assert view.unexplained(Statement("", [], [], {"rule": "", "extra": ""})) == []
