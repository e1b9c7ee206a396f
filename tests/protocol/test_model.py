"""protocols/round.pml under spin: it holds, and it fails when a rule is broken."""

import re
import shutil
import subprocess

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.skipif(
    not (shutil.which("spin") and shutil.which("cc")), reason="it needs spin and a C compiler"
)
TWO_SETS, LONE_SITE, STALL = "opened==choice", "choice==0", "finished|dead"


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def search(settings, folder):
    defines = [f"-D{setting}" for setting in settings.split()]
    for command in (
        ["spin", *defines, "-a", ROOT / "protocols/round.pml"],
        ["cc", "-DSAFETY", "-DCOLLAPSE", "-DMEMLIM=1000", "-o", "pan", "pan.c"],
    ):
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    command = ["./pan", "-E", "-n", "-w22"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    "settings",
    [
        "LYING K=4 T=1 D=1",
        "K=4 D=1",
        slow("LYING K=3 T=1 D=0"),
        slow("LYING K=5 T=2 D=1"),
        slow("LYING K=6 T=3 D=1"),
        slow("LYING K=6 T=2 D=1"),
        slow("K=5 D=1"),
    ],
)
def test_the_model_holds(settings, tmp_path):
    output = search(settings, tmp_path)
    assert "errors: 0" in output
    assert not re.search("not completed|too small|MEMLIM bound", output)


@pytest.mark.parametrize(
    ("settings", "assertion"),
    [
        ("LYING QUORUM=2", TWO_SETS),
        ("CRASHES=2", STALL),
        slow("LYING K=5 T=1 D=2", TWO_SETS),
        slow("LYING FORGETFUL=1", TWO_SETS),
        slow("LYING LEAST=2", LONE_SITE),
        slow("IMPATIENT=1", STALL),
        slow("NO_TAKEOVER=1", STALL),
    ],
)
def test_the_model_fails_when_a_rule_is_broken(settings, assertion, tmp_path):
    violated = re.search("assertion violated (.*)", search(settings, tmp_path))
    assert violated
    assert assertion in violated[1]
