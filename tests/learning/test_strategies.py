"""Each strategy beside its paper's update rule, written out in float64 with autograd."""

import itertools

import numpy as np
import pytest
import torch
from pydantic import ValidationError
from torch.nn.functional import cross_entropy, linear

from mpcfed.errors import InputError, LocalError
from mpcfed.learning import strategies
from mpcfed.learning.federated.state import OwnMemory
from mpcfed.learning.local.local_work import LocalWork
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.strategies import STRATEGIES, parse_strategy
from mpcfed.learning.strategies.fedavg import FedAvg
from mpcfed.learning.strategies.fedma import match
from mpcfed.learning.strategies.fedsgd import FedSGD
from mpcfed.protocol.state import digest_arrays
from tests.helpers import ROOT, mostly_slow
from tests.learning.federations import SIZES, last_turn, make_jobs, turns
from tests.learning.privacy.plans import private_plan

NAMES = [name.lower() for name in STRATEGIES]
LR, STEPS, ROUNDS = 0.3, 3, 3
LATE = {2: 1}  # the second site misses the second round
SHAPES = (3, 3), (3,), (3, 3), (3,), (3, 3), (3,)


def layers(w):
    parts = w.split([int(np.prod(shape)) for shape in SHAPES])
    return [part.reshape(shape) for part, shape in zip(parts, SHAPES, strict=True)]


def vector(arrays):
    return torch.cat([torch.as_tensor(each).ravel() for each in arrays]).double()


def network(w, inputs):
    a, a0, b, b0, c, c0 = layers(w)
    return linear(linear(linear(inputs, a, a0).relu(), b, b0).relu(), c, c0)


class Case:
    """Full batches, so that the order of the rows does not matter."""

    def __init__(self, strategy, lr=LR, **settings):
        full = {"model": "mlp:3,3", "batch_size": 100, "epochs": STEPS, "rounds": ROUNDS}
        jobs = make_jobs(Plan(strategy=strategy, lr=lr, **full | settings))
        self.lr, self.first = lr, vector(jobs[0].workload.model.state_dict().values())
        turn = last_turn(jobs, late=LATE)
        jobs[0].load(turn)
        self.found = vector(jobs[0].workload.model.state_dict().values())
        self._data = [job.workload.examples(torch.arange(job.workload.rows)) for job in jobs]

    def rounds(self):
        return [[k for k in range(5) if k != LATE.get(t)] for t in range(1, ROUNDS + 1)]

    def gradient(self, k, w, extra_loss=lambda w: 0):
        inputs, targets = self._data[k]
        w = w.clone().requires_grad_()
        loss = cross_entropy(network(w, inputs.double()), targets) + extra_loss(w)
        return torch.autograd.grad(loss, w)[0]

    def descend(self, k, w, extra_loss=lambda w: 0, steps=STEPS):
        for _ in range(steps):
            w = w - self.lr * self.gradient(k, w, extra_loss)
        return w

    def require(self, expected):
        assert (expected - self.first).abs().max() > 0.01
        torch.testing.assert_close(self.found, expected, atol=1e-5, rtol=0)


def mean(members, of):
    return sum(SIZES[k] * of(k) for k in members) / sum(SIZES[k] for k in members)


def test_fedavg():
    case = Case("fedavg")
    w = case.first
    for members in case.rounds():
        w = mean(members, lambda k, w=w: case.descend(k, w))
    case.require(w)


def test_fedsgd():
    case = Case("fedsgd", batch_size=7)
    w = case.first
    for members in case.rounds():
        w = w - LR * mean(members, lambda k, w=w: case.gradient(k, w))
    case.require(w)


def test_fedprox_with_uneven_work(monkeypatch):
    train, taken = LocalWork.train, []

    def counted(work, **options):
        change = train(work, **options)
        taken.append(work.steps)
        return change

    monkeypatch.setattr(LocalWork, "train", counted)
    case = Case("fedprox:mu=0.8", stragglers=0.7)
    assert set(taken) == {1, 2, 3}
    w = case.first
    for members, steps in zip(case.rounds(), np.reshape(taken, (ROUNDS, 5)), strict=True):

        def local(k, w=w, steps=steps):
            return case.descend(k, w, lambda v: 0.8 / 2 * (v - w).square().sum(), steps[k])

        w = mean(members, local)
    case.require(w)


def test_scaffold():
    case = Case("scaffold")
    x, c, own = case.first, torch.zeros_like(case.first), [0] * 5
    for members in case.rounds():
        dy, dc = {}, {}
        for k in members:
            y = x
            for _ in range(STEPS):
                y = y - LR * (case.gradient(k, y) - own[k] + c)
            new = own[k] - c + (x - y) / (STEPS * LR)
            dy[k], dc[k], own[k] = y - x, new - own[k], new
        x = x + mean(members, dy.get)
        c = c + sum(SIZES[k] for k in members) / sum(SIZES) * mean(members, dc.get)
    case.require(x)


def test_fedavgm():
    case = Case("fedavgm:momentum=0.9,server_lr=0.5")
    w, v = case.first, 0
    for members in case.rounds():
        v = 0.9 * v + mean(members, lambda k, w=w: w - case.descend(k, w))
        w = w - 0.5 * v
    case.require(w)


def test_fedadam():
    case = Case("fedadam:server_lr=0.05,beta1=0.8,beta2=0.95,tau=0.01")
    x, m, v = case.first, 0, 0.01**2
    for members in case.rounds():
        delta = mean(members, lambda k, x=x: case.descend(k, x) - x)
        m = 0.8 * m + 0.2 * delta
        v = 0.95 * v + 0.05 * delta**2
        x = x + 0.05 * m / (v.sqrt() + 0.01)
    case.require(x)


def test_fedatt():
    case, distances = Case("fedatt:server_lr=0.8,limit=2"), []
    w = case.first
    for members in case.rounds():
        changes = torch.stack([case.descend(k, w) - w for k in members])
        distances += changes.norm(dim=1).tolist()
        scores = changes.norm(dim=1).clamp(max=np.log(2)) + torch.tensor(SIZES)[members].log()
        w = w + 0.8 * scores.softmax(dim=0) @ changes
    assert min(distances) < np.log(2) < max(distances)
    case.require(w)


def test_fedma():
    case, orders = Case("fedma", lr=1.5, seed=1), set()

    def matched(k, w):
        ours, shared = layers(case.descend(k, w)), layers(w)
        for n in 0, 2:

            def distance(order, n=n):
                return sum((ours[i][list(order)] - shared[i]).square().sum() for i in (n, n + 1))

            order = list(min(itertools.permutations(range(3)), key=distance))
            ours[n : n + 3] = ours[n][order], ours[n + 1][order], ours[n + 2][:, order]
            orders.add(tuple(order))
        return vector(ours)

    w = case.first
    for members in case.rounds():
        w = mean(members, lambda k, w=w: matched(k, w))
    assert len(orders) > 1  # or this would only be FedAvg
    case.require(w)


def test_matching_undoes_a_shuffle_of_every_layer():
    draw = np.random.default_rng(0)
    shapes = (6, 4), (6,), (5, 6), (5,), (2, 5), (2,)
    shared = {str(n): draw.normal(size=shape) for n, shape in enumerate(shapes)}
    (a, a0, b, b0, c, c0), p, q = shared.values(), draw.permutation(6), draw.permutation(5)
    shuffled = dict(zip(shared, (a[p], a0[p], b[q][:, p], b0[q], c[:, q], c0), strict=True))
    np.testing.assert_equal(match(shuffled, shared), shared)


def small_batches(strategy, **settings):
    return Plan(strategy=strategy, model="mlp:8,8", dropout=0.2, batch_size=8, **settings)


@pytest.mark.parametrize("strategy", mostly_slow(NAMES, quick=["fedavg", "fedma"]))
def test_sharing_gives_the_model_of_a_plain_sum(strategy):
    plan = small_batches(strategy, rounds=2, score_every=0)
    plain = last_turn(make_jobs(plan), plain=True).state.model
    first = make_jobs(plan)[0].workload.model.state_dict()
    assert (vector(plain[name] for name in first) - vector(first.values())).abs().max() > 0.01
    for protocol in "shamir", "additive":
        shared = last_turn(make_jobs(plan, protocol)).state.model
        assert max(abs(shared[name] - plain[name]).max() for name in plain) <= 1e-5


def test_the_manuals_new_strategy_takes_one_file_and_one_name(tmp_path, monkeypatch):
    manual = (ROOT / "docs" / "training.md").read_text()
    (tmp_path / "fedsign.py").write_text(manual.split("```python")[1].split("```")[0])
    monkeypatch.setattr(strategies, "__path__", [*strategies.__path__, str(tmp_path)])
    monkeypatch.setattr(strategies, "STRATEGIES", (*STRATEGIES, "FedSign"))
    turn = last_turn(make_jobs(Plan(strategy="fedsign:step=0.25", rounds=1)))
    assert abs(turn.shared.arrays["model/0.weight"]).max() == pytest.approx(0.25)  # where all agree


def restart(jobs, folder):
    jobs[:] = make_jobs(jobs[0].plan)
    for job in jobs:
        job.own_memory = OwnMemory(folder / str(job.site))


@pytest.mark.parametrize("strategy", mostly_slow(NAMES, quick=["fedadam", "scaffold"]))
def test_a_restart_after_every_step_changes_no_bit(tmp_path, strategy):
    plan = small_batches(strategy, rounds=4, score_every=2)
    jobs = make_jobs(plan)
    restart(jobs, tmp_path)
    for turn in turns(jobs, late=LATE):  # noqa: B007
        restart(jobs, tmp_path)
    unbroken = last_turn(make_jobs(plan), late=LATE)
    assert digest_arrays(turn.shared.arrays) == digest_arrays(unbroken.shared.arrays)


def test_a_site_that_has_lost_its_own_memory_stops(tmp_path):
    jobs = make_jobs(small_batches("scaffold"))
    restart(jobs, tmp_path)
    run = turns(jobs)
    next(turn for turn in run if turn.state.rounds == 2)
    (tmp_path / "3").write_bytes(b"damaged")
    restart(jobs, tmp_path)
    with pytest.raises(LocalError, match="3 is missing, damaged"):
        list(run)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"strategy": "fedbest"}, "use fedavg, fedsgd"),
        ({"strategy": "fedprox:nu=1"}, "no setting 'nu'; it has mu"),
        ({"strategy": "fedprox:mu=-1"}, "greater than or equal to 0"),
        ({"strategy": "fedprox:mu=inf"}, "finite"),
        ({"strategy": "fedprox:mu"}, "valid number"),
        ({"strategy": "fedma"}, "needs a model such as"),
        ({"strategy": "scaffold", "optimizer": "adam"}, "no other optimizer"),
        ({"strategy": "fedsgd", "stragglers": 0.5}, "no local steps"),
        ({"patience": 2, "held_out": 0}, "needs held_out"),
    ],
)
def test_a_plan_that_cannot_work_is_refused(settings, cause):
    with pytest.raises(ValidationError, match=cause):
        Plan(**settings)


@pytest.mark.parametrize(
    ("mode", "settings", "cause"),
    [
        ("local", {"strategy": "fedsgd"}, "works with: distributed, site"),
        ("site", {"strategy": "scaffold"}, "works with: local"),
        ("distributed", {"strategy": "scaffold"}, "works with: local"),
        ("distributed", {"strategy": "fedprox"}, "works with: local, site"),
        ("distributed", {"strategy": "fedma", "model": "mlp:4"}, "works with: local, site"),
        ("distributed", {"optimizer": "adam"}, "use the strategy fedadam"),
        ("local", {"patience": 1}, "exact loss"),
        ("local", {"fine_tune": 1}, "without noise"),
    ],
)
def test_what_would_void_a_privacy_mode_is_refused(mode, settings, cause):
    with pytest.raises(ValidationError, match=cause):
        private_plan(mode, privacy={"epsilon": 1}, **settings)


@pytest.mark.parametrize("name", NAMES)
def test_no_strategy_claims_a_privacy_mode_that_would_bypass_it(name):
    """The distributed mode never calls `update`, and both shared modes sum parameters alone."""
    strategy = parse_strategy(name)
    if "distributed" in strategy.privacy_modes:
        assert type(strategy).update in (FedAvg.update, FedSGD.update)
    if strategy.counts or strategy.has_own_memory:
        assert set(strategy.privacy_modes) <= {"local"}


def test_the_local_mode_keeps_the_exact_gradient_from_a_strategy():
    workload = make_jobs(Plan())[0].workload
    with pytest.raises(InputError, match="no noise"):
        LocalWork(private_plan("local", privacy={"epsilon": 1}), workload, [], {}).gradient()
