"""The models in protocols/ under spin: they hold, and they fail when a rule is broken."""

import re
import shutil
import subprocess

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(
    not (shutil.which("spin") and shutil.which("cc")), reason="it needs spin and a C compiler"
)
TWO_SETS, LONE_SITE, STALL = "opened==choice", "choice==0", "finished|dead"
TWO_WINNERS, TWO_ATTEMPTS = "winner==choice", "opened_attempt"
NO_QUORUM, NO_OUTPUTS, TWO_RESULTS = "voters[choice]", "stored", "taken==result"
FALSE_VERDICT, SECOND_SUM = "==is_false", "is_skipped&&sent"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def search(settings, folder):
    model, *settings = settings.split()
    defines = [f"-D{setting}" for setting in settings]
    for command in (
        ["spin", *defines, "-a", ROOT / f"protocols/{model}.pml"],
        ["cc", "-DSAFETY", "-DCOLLAPSE", "-DMEMLIM=1000", "-o", "pan", "pan.c"],
    ):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    command = ["./pan", "-E", "-n", "-w22"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    "settings",
    [
        "round LYING K=4 T=1 D=1",
        "round K=4 D=1",
        slow("round LYING K=3 T=1 D=0"),
        slow("round LYING K=5 T=2 D=1"),
        slow("round LYING K=6 T=3 D=1"),
        slow("round LYING K=6 T=2 D=1"),
        slow("round K=5 D=1"),
        "outputs LYING K=4 T=1 D=1",
        "outputs K=4 D=1 RESTARTS=0",
        slow("outputs LYING K=3 T=1 D=0"),
        slow("outputs LYING K=5 T=2 D=1"),
        slow("outputs LYING K=6 T=3 D=1"),
        slow("outputs K=3 D=0 RESTARTS=3"),
        slow("outputs K=4 D=1 RESTARTS=1"),
        "checks LYING K=3 T=1 D=0",
        slow("checks LYING K=4 T=1 D=1"),
        slow("checks K=4 D=1 RESTARTS=1"),
        "result K=4 T=1 D=1",
        slow("result K=7 T=2 D=1"),
    ],
)
def test_the_model_holds(settings, tmp_path):
    output = search(settings, tmp_path)
    assert "errors: 0" in output
    assert not re.search("not completed|too small|MEMLIM bound", output)


@pytest.mark.parametrize(
    ("settings", "assertion"),
    [
        ("round LYING QUORUM=2", TWO_SETS),
        ("round CRASHES=2", STALL),
        slow("round LYING K=5 T=1 D=2", TWO_SETS),
        slow("round LYING FORGETFUL=1", TWO_SETS),
        slow("round LYING LEAST=2", LONE_SITE),
        slow("round IMPATIENT=1", STALL),
        slow("round NO_TAKEOVER=1", STALL),
        ("outputs LYING RETRY=1", TWO_ATTEMPTS),
        slow("outputs LYING EAGER=1", NO_QUORUM),
        slow("outputs LYING UNREADY=1", NO_OUTPUTS),
        slow("outputs LYING QUORUM=2", TWO_WINNERS),
        slow("outputs LYING FORGETFUL=1", TWO_WINNERS),
        slow("outputs CRASHES=2", STALL),
        slow("outputs K=3 D=0 UNSTORED=1", STALL),
        slow("outputs K=3 D=0 STILL_READY=1", STALL),
        slow("checks LYING THRESHOLD=3", FALSE_VERDICT),
        slow("checks LYING BLIND=1", FALSE_VERDICT),
        slow("checks LYING EAGER=1", NO_QUORUM),
        slow("checks LYING IMPATIENT=1", SECOND_SUM),
        slow("checks LYING FORGETFUL=1", TWO_WINNERS),
        slow("checks UNSTORED=1", STALL),
        slow("checks CRASHES=2", STALL),
        slow("result QUORUM=2", TWO_RESULTS),
        slow("result FORGETFUL=1", TWO_RESULTS),
        slow("result HASTY=1", TWO_RESULTS),
        slow("result VOUCHERS=1", TWO_RESULTS),
    ],
)
def test_the_model_fails_when_a_rule_is_broken(settings, assertion, tmp_path):
    violated = re.search("assertion violated (.*)", search(settings, tmp_path))
    assert violated
    assert assertion in violated[1]
