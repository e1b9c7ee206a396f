"""The systemd units and the image, as far as they can be checked without running them."""

import configparser
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.helpers import ROOT

UNITS = {
    "mpcfed-site@aalborg.service": "mpcfed-site@.service",
    "mpcfed-site@odense.service": "mpcfed-site@.service",
    "mpcfed-coordinator.service": "mpcfed-coordinator.service",
}


def text_of(unit):
    return (ROOT / "peers" / "systemd" / UNITS[unit]).read_text()


def service(unit):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(text_of(unit).replace("%i", unit.partition("@")[2].split(".")[0]))
    return parser["Service"]


@pytest.mark.parametrize("setting", ["User", "StateDirectory", "CacheDirectory", "Environment"])
def test_no_two_parties_share_a_user_or_a_folder(setting):
    assert len({service(unit)[setting] for unit in UNITS}) == len(UNITS)


@pytest.mark.parametrize("unit", UNITS)
def test_a_unit_restarts_only_after_a_crash_or_an_error_that_may_pass(unit):
    settings = service(unit)
    assert settings["Restart"] == "on-abnormal"
    assert settings["ExecStart"].endswith(f" --retry-status {settings['RestartForceExitStatus']}")
    assert settings["RestartForceExitStatus"] not in ("1", "2")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="it comes with systemd")
def test_systemd_accepts_the_units(tmp_path):
    for unit in UNITS:
        (tmp_path / unit).write_text(
            text_of(unit).replace("/opt/mpcfed/bin/mpcfed", sys.executable)
        )
    command = ["systemd-analyze", "verify", *(tmp_path / unit for unit in UNITS)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "mpcfed" not in done.stdout + done.stderr  # a misspelt setting is only a warning


def test_the_image_has_what_explain_needs():
    (extra,) = re.findall(r"/source\[(\w+)\]", (ROOT / "peers" / "Containerfile").read_text())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert any(each.startswith("shap") for each in project["optional-dependencies"][extra])
