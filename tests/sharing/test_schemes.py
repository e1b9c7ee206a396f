import itertools
from collections import Counter

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given
from hypothesis import strategies as st

from mpcfed import Additive, Field, InputError, RunError, Shamir
from mpcfed.arithmetic.seeds import expand
from mpcfed.protocol.parameters import PROTOCOLS, Parameters
from mpcfed.sharing.scheme import Share
from tests.arithmetic.elements import vectors


@given(
    st.sampled_from([Field.NARROW, Field.WIDE, Field(101)]),
    st.sampled_from(list(PROTOCOLS)),
    st.integers(3, 30),
    st.data(),
)
def test_any_quorum_reconstructs_a_sum(field, protocol, sites, data):
    parameters = Parameters.choose(["site"] * sites, protocol)
    scheme, size = parameters.scheme(field), data.draw(st.integers(0, 25))
    a, b = data.draw(vectors(field, size)), data.draw(vectors(field, size))
    dealings = [scheme.share(v, data.draw(st.integers(0, sites - 1))) for v in (a, b)]
    present = data.draw(st.permutations(range(sites)))[
        : data.draw(st.integers(parameters.quorum, sites))
    ]
    shares = {site: scheme.add([dealing[site] for dealing in dealings], size) for site in present}
    assert scheme.reconstruct(shares, size).tolist() == field.add(a, b).tolist()


def test_shares_lie_on_the_documented_polynomial():
    scheme, x = Shamir(Field.NARROW, 7, 2, packing=3, seeded=False), sympy.Symbol("x")
    shares = [int(share.content[0]) for share in scheme.share([10, 20, 30], dealer=6)]
    curve = sympy.interpolate(list(enumerate(shares[:5], 1)), x)
    p = Field.NARROW.prime
    values = [curve.subs(x, point) for point in (-1, -2, -3, 6, 7)]
    assert [int(v.p) * pow(int(v.q), -1, p) % p for v in values] == [10, 20, 30, *shares[5:]]


@pytest.mark.parametrize(
    "scheme",
    [Shamir(Field(11), 5, 2, packing=2, seeded=False), Additive(Field(11), 3, seeded=False)],
)
def test_any_two_shares_are_uniform_whatever_the_secrets(scheme):
    seed_for = {
        int(expand(scheme.field, bytes([n]) * 32, 1)[0]): bytes([n]) * 32 for n in range(256)
    }
    for secrets in [0, 0], [3, 10]:
        dealings = []
        for draws in itertools.product(range(11), repeat=2):
            seeds = map(seed_for.get, draws)
            shares = scheme.share(secrets[: scheme.packing], 0, lambda _, seeds=seeds: next(seeds))
            dealings.append([int(share.content[0]) for share in shares])
        for a, b in itertools.combinations(range(scheme.sites), 2):
            assert len(Counter((d[a], d[b]) for d in dealings)) == 11**2


@pytest.mark.parametrize(
    "scheme", [Shamir(Field.NARROW, 4, 1, packing=2), Additive(Field.NARROW, 4)]
)
def test_shares_differ_though_numpy_and_torch_are_seeded_alike(scheme):
    def deal():
        np.random.seed(1)
        torch.manual_seed(1)
        return [bytes(share.content) for share in scheme.share(np.arange(8))]

    assert not set(deal()) & set(deal())


def test_too_few_shares_open_nothing():
    scheme = Shamir(Field.NARROW, 5, 1, packing=3)
    with pytest.raises(InputError, match="needs 4 shares"):
        scheme.reconstruct(dict(enumerate(scheme.share([1, 2, 3])[:3])), 3)


@pytest.mark.parametrize("liar", range(5))
def test_a_spare_share_exposes_a_false_one(liar):
    scheme = Shamir(Field.NARROW, 5, 1, packing=3, seeded=False)
    shares = dict(enumerate(scheme.share([1, 2, 3])))
    shares[liar] = Share(Field.NARROW.add(shares[liar].content, 1))
    with pytest.raises(RunError, match="false"):
        scheme.reconstruct(shares, 3)


def test_a_share_does_not_print():
    assert {repr(share) for share in Shamir(Field.NARROW, 3, 1).share([7])} == {"Share(<redacted>)"}
