import json
import sys

import pytest

from tests.helpers import ROOT, last_json, library_folders, mpcfed, python

EXAMPLES = ROOT / "examples"


def output(name, *arguments):
    return python(EXAMPLES / name, *arguments)


def test_sharing_by_hand():
    assert output("sharing_by_hand.py") == "[1.625, -0.25]\n"


def test_median():
    secure, joined = (line.split()[1] for line in output("median.py").splitlines())
    assert secure == joined


def test_multiplying_by_hand():
    assert output("multiplying_by_hand.py") == "[42, 1000]\n"


def test_analysis(tmp_path, launch):
    *folders, hub = library_folders(tmp_path)
    launch(hub)
    sites = [
        launch(folder, [sys.executable, EXAMPLES / "analysis.py", folder, *ages])
        for folder, ages in zip(folders, [[34, 51, 80], [45, 47], [29, 62, 91]], strict=True)
    ]
    assert [site.result() for site in sites] == [float(output("analysis.py"))] * 3 == [3 / 8] * 3


def test_pooled_statistics():
    secure, joined = (line.split()[1:] for line in output("pooled_statistics.py").splitlines())
    assert secure == joined


@pytest.mark.slow
def test_own_loop(tmp_path, launch):
    *folders, hub = library_folders(tmp_path)
    launch(hub)
    sites = [
        launch(folder, [sys.executable, EXAMPLES / "own_loop.py", folder]) for folder in folders
    ]
    (weights,) = {json.dumps(site.result()) for site in sites}
    assert json.loads(weights) == pytest.approx([2, -1, 0.5], abs=0.05)


@pytest.mark.slow
def test_cnn(tmp_path):
    options = "--factory", "examples/cnn.py:make", "--sites", 3, "--rounds", 10, "--json"
    summary = last_json(mpcfed("simulate", *options, "--out", tmp_path, cwd=ROOT).stdout)
    assert summary["metrics"]["accuracy"] > 0.88


@pytest.mark.slow
def test_four_hospitals(tmp_path, data):
    assert float(output("four_hospitals.py", data / "heart.csv", tmp_path).split()[1]) > 0.8
    assert len((tmp_path / "scores.csv").read_text().splitlines()) == 921


@pytest.mark.slow
def test_readmission(tmp_path, data):
    options = "--schema", EXAMPLES / "readmission.toml", "--sites", 10, "--json"
    done = mpcfed("simulate", data / "diabetes130.csv.gz", *options, "--out", tmp_path)
    assert last_json(done.stdout)["metrics"]["auc"] >= 0.66


@pytest.mark.slow
def test_inversion(tmp_path):
    _, *lines = output("inversion.py", tmp_path / "digits.png").splitlines()
    plain, shared = (float(line.split()[0]) for line in lines)
    assert plain > 0.999
    assert abs(shared) < 0.35  # by chance its deviation is about 0.05
    assert (tmp_path / "digits.png").read_bytes().startswith(b"\x89PNG")
