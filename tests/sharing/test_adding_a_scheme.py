"""The manual's new scheme takes one file and one line, and flawed ones are found out."""

import re
import subprocess
import sys

import pytest

from mpcfed import Field, InputError, secure_average, secure_sum, sharing
from mpcfed.protocol import parameters
from mpcfed.protocol.parameters import PROTOCOLS, Parameters
from mpcfed.tools.evidence import secrecy
from tests.helpers import ROOT

GUIDE = (ROOT / "docs" / "library.md").read_text("utf-8").split("### Adding a scheme")[1]
MODULE, LINE = re.findall(r"```\w+\n(.*?)```", GUIDE, re.DOTALL)[:2]


@pytest.fixture
def add_scheme(tmp_path, monkeypatch):
    def add(module):
        (tmp_path / "sparse.py").write_text(module)
        monkeypatch.setattr(sharing, "__path__", [str(tmp_path), *sharing.__path__])
        sys.modules.pop("mpcfed.sharing.sparse", None)  # a reader may have followed the manual
        entry = eval("{" + LINE + "}", vars(parameters))  # noqa: S307
        monkeypatch.setitem(PROTOCOLS, "sparse", entry["sparse"])
        monkeypatch.setattr(secrecy, "PROTOCOLS", entry)  # the others have their own tests

    yield add
    sys.modules.pop("mpcfed.sharing.sparse", None)


def refutations():
    verdicts = [check.verdict() for check in secrecy.CHECKS]
    return [verdict.detail for verdict in verdicts if not verdict.holds]


def test_the_manuals_scheme_adds_up_and_passes_the_audit(add_scheme):
    add_scheme(MODULE)
    for sites in 3, 4, 12:
        average = secure_average(map(float, range(sites)), protocol="sparse")
        assert average == pytest.approx((sites - 1) / 2, abs=1e-6)
        total = secure_sum([{"real": -0.5, "integer": 2**59}] * sites, protocol="sparse")
        assert total == {"real": -0.5 * sites, "integer": 2**59 * sites}
    assert refutations() == []


def test_the_audit_finds_a_ring_that_two_colluders_can_cut(add_scheme):
    add_scheme(MODULE.replace("colluders // 2 + 1", "1"))
    assert refutations() == ["in sparse (p=3, K=4, t=2), sites [0, 2] see more than the sum"]


@pytest.mark.parametrize("threshold", [2, 7])
def test_a_scheme_that_opens_from_too_few_shares_or_too_many_is_refused(add_scheme, threshold):
    add_scheme(MODULE.replace("self.reach =", f"self.threshold = {threshold}; self.reach ="))
    with pytest.raises(InputError, match=rf"sparse opens a sum from {threshold} .*\(3\).*\(6\)"):
        Parameters.choose(["site"] * 6, "sparse").scheme(Field.NARROW)


def test_a_coordinator_loads_no_kernels():
    program = (
        "import sys, mpcfed.protocol.coordinator, mpcfed.protocol.parameters as p\n"
        "for name in p.PROTOCOLS: p.Parameters.choose('abc', name)\n"
        "sys.exit('numba' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
