import math
import runpy

import dp_accounting as oracle
import numpy as np
import pytest

import mpcfed
from tests.helpers import ROOT

EXAMPLE = ROOT / "examples" / "pate.py"
pate = runpy.run_path(EXAMPLE)


def test_only_winners_open_and_the_honest_sites_noise_meets_epsilon(monkeypatch):
    dealt, secure_compute = [], mpcfed.secure_compute

    def spy(program, values, bounds):
        dealt.extend(values)
        return secure_compute(program, values, bounds)

    monkeypatch.setattr(mpcfed, "secure_compute", spy)
    winners, epsilon = pate["noisy_winners"]([np.zeros((100, 10))] * 3, 2)
    assert winners.tolist() == sum(dealt).argmax(axis=1).tolist()
    assert 1.95 < epsilon <= 2
    needed = oracle.get_sigma_gaussian(epsilon, 1e-5) * math.sqrt(2 * 100)
    assert np.std(dealt) * math.sqrt(2) == pytest.approx(needed, rel=0.07)  # two are honest


def test_a_row_changes_at_most_one_teachers_vote():
    features = np.eye(300)
    votes = pate["teachers_votes"](features, np.arange(300) % 10, features[:5])
    assert (votes.sum(axis=1) <= pate["TEACHERS"]).all()
    assert pate["teachers_votes"](features[:1], np.array([3]), features[:5]).sum() == 5


@pytest.mark.slow
def test_the_student_learns_from_mnist(data, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["pate.py", str(data / "mnist_2k.csv.gz"), "8"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 0.6
