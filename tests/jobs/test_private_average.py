"""`average` under `SitePrivacy`: its noise, its clipping, its ledger and what it refuses."""

import copy
import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

import mpcfed
from mpcfed import InputError, SitePrivacy
from mpcfed.privacy.ledger import Ledger
from mpcfed.protocol.messages import Deal, Hello, SitOut, Task
from tests.helpers import edit, in_threads, library_folders
from tests.jobs.test_library import results, wire  # noqa: F401

PRIVACY = SitePrivacy(epsilon=2, calls=3, clip=0.5)


def capped(root, cap):
    folders = library_folders(root)
    edit(folders[0] / "site.toml", "format = 1", f"epsilon_cap = {cap}\nweight = 1234")
    return folders


@pytest.mark.parametrize("privacy", [PRIVACY, SitePrivacy(epsilon=40, calls=50, clip=1)])
def test_the_noise_meets_epsilon_by_the_exact_formula_for_gaussians(privacy):
    def delta(noise):  # Balle and Wang, 2018
        mu, epsilon = math.sqrt(privacy.calls) / noise, privacy.epsilon
        far = math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
        return norm.cdf(mu / 2 - epsilon / mu) - far

    assert delta(privacy.noise) <= privacy.delta < delta(privacy.noise / 1.05)


def test_the_noise_is_as_promised_and_the_budget_outlasts_a_restart(tmp_path, wire):  # noqa: F811
    def work(index, folder):
        with mpcfed.connect(folder, privacy=PRIVACY) as federation:
            calls, _ = federation.resume()
            noise = [federation.average(np.zeros(50_000), start=0) for _ in range(calls, 3)[:2]]
            if calls:
                with pytest.raises(InputError, match="has made its 3 private averages"):
                    federation.average(1.0, start=0)
            return noise[0].std(), federation.spent()

    folders = capped(tmp_path, 2)
    (deviation, early), *_ = results(folders, work)
    # The noise of two honest sites must hide a change of twice the clip. Three sites add theirs.
    assert deviation == pytest.approx(PRIVACY.noise * 2 * 0.5 * math.sqrt(3 / 2) / 3, rel=0.02)
    assert all(early < 1.95 < spent <= 2 for _, spent in results(folders, work))
    assert Ledger(folders[1]).charges() == [(PRIVACY.noise, 1, 3)]
    assert {message.weight for message in wire if isinstance(message, Hello)} == {1}


def test_a_change_counts_up_to_the_clip_and_nan_as_none(tmp_path, monkeypatch, wire):  # noqa: F811
    monkeypatch.setattr("mpcfed.privacy.noise.SecureRandom.normal", lambda _, n: np.zeros(n))

    def work(index, folder):
        start = {"a": torch.tensor([10.0]), "b": [np.array([20.0])]}
        a, b = [(0.06, 0.08), (-3e9, 4e9), (np.nan, 1)][index]
        value = {"a": start["a"] + a, "b": [start["b"][0] + b]}
        with mpcfed.connect(folder, privacy=PRIVACY) as federation:
            result = federation.average(value, start=start)
        return result["a"].item(), result["b"][0].item()

    expected = pytest.approx((10 + (0.06 - 0.3) / 3, 20 + (0.08 + 0.4) / 3), abs=1e-3)
    assert results(library_folders(tmp_path), work) == [expected] * 3
    assert not any(isinstance(message, SitOut) for message in wire)


def test_a_run_that_would_pass_a_sites_cap_stops_before_any_charge(tmp_path):
    def work(index, folder):
        with mpcfed.connect(folder, privacy=PRIVACY) as federation:
            federation.average(1.0, start=0)

    folders = capped(tmp_path, 1.5)
    with pytest.raises(InputError, match="sets epsilon_cap"), mpcfed.connect(folders[0]):
        pass
    sites, _ = in_threads(folders, work)
    assert "past its cap of 1.5" in str(sites[0].exception())
    assert not any(Ledger(folder).charges() for folder in folders[:-1])


def test_what_would_give_less_than_it_seems_is_refused_and_nothing_is_sent(tmp_path, wire):  # noqa: F811
    def work(index, folder):
        state, norm = torch.nn.Linear(2, 1).state_dict(), torch.nn.BatchNorm1d(2).state_dict()
        with pytest.raises(InputError, match="takes no weight"):
            mpcfed.connect(folder, 100, privacy=PRIVACY).__enter__()
        with mpcfed.connect(folder, privacy=PRIVACY) as federation:
            for call, cause in [
                (lambda: federation.sum(1), "`sum` is exact"),
                (lambda: federation.compute(abs, 1), "`compute` is exact"),
                (lambda: federation.average(state), "needs `start`"),
                (lambda: federation.average(state, start=state), "shares its memory"),
                (lambda: federation.average(state, start=1.0), "is not like the value"),
                (lambda: federation.average(norm, start=copy.deepcopy(norm)), "real numbers only"),
            ]:
                with pytest.raises(InputError, match=cause):
                    call()
            return federation.spent()

    assert results(library_folders(tmp_path), work) == [0] * 3
    assert not any(isinstance(message, Task) for message in wire)


@pytest.mark.parametrize("other", ["start", "privacy.clip"])
def test_sites_with_another_start_or_other_settings_stop_before_any_share(tmp_path, wire, other):  # noqa: F811
    def work(index, folder):
        privacy = SitePrivacy(epsilon=2, calls=3, clip=1 + index * (other != "start"))
        with mpcfed.connect(folder, privacy=privacy) as federation:
            federation.average(np.ones(2), start=np.full(2, float(index)))

    sites, _ = in_threads(library_folders(tmp_path), work)
    assert all(isinstance(site.exception(), mpcfed.RunError) for site in sites)
    assert any(other in str(site.exception()) for site in sites)
    assert not any(isinstance(message, Deal) for message in wire)


@pytest.mark.parametrize(
    "wrong",
    [{"epsilon": 0}, {"epsilon": math.inf}, {"clip": math.nan}, {"calls": 1.5}, {"delta": 1}],
)
def test_settings_that_promise_nothing_are_refused(wrong):
    with pytest.raises(InputError, match=f"{next(iter(wrong))} must be"):
        SitePrivacy(**{"epsilon": 1, "calls": 1, "clip": 1} | wrong)
