import random

import numpy as np
import pytest

from mpcfed.arithmetic.field import Field
from mpcfed.compute import Evaluator, kernels, masks, matrices, trace
from mpcfed.compute.secret import Secret
from mpcfed.compute.wires import Builder
from mpcfed.errors import InputError, MessageError
from mpcfed.protocol.parameters import PROTOCOLS
from mpcfed.sharing.additive import Additive
from mpcfed.sharing.shamir import Shamir
from tests.compute.driver import compute, fly, opened, start

P = Field.WIDE.prime


def values_of(sites):
    return list(np.random.default_rng(sites).integers(-9, 10, (sites, 2, 7)))


def larger_product(total):
    return np.maximum(total[0] * total[1], 10)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("sites", [3, 4, 7, 12])
def test_every_listed_scheme(protocol, sites):
    values = values_of(sites)
    assert (compute(larger_product, values, protocol=protocol) == larger_product(sum(values))).all()


def test_a_scheme_added_by_the_guide():
    class Sparse(Additive):
        def random_sites(self, dealer):
            return [(dealer + step) % self.sites for step in (1, 2)]

    values = values_of(7)
    result = compute(larger_product, values, scheme=Sparse(Field.WIDE, 7))
    assert (result == larger_product(sum(values))).all()


def test_a_quorum_computes_without_the_other_holders():
    values, scheme = values_of(10), Shamir(Field.WIDE, 10, 3, packing=4)
    result = compute(larger_product, values, scheme=scheme, holders=[0, 2, 3, 5, 6, 8, 9])
    assert (result == larger_product(sum(values))).all()


def test_vectors_longer_than_a_block():
    values = list(np.random.default_rng(0).integers(-99, 99, (5, 2, 17_000)))

    def function(total):
        return total[0] * total[1], total[0, :1500] < total[1, :1500]

    for got, expected in zip(compute(function, values), function(sum(values)), strict=True):
        assert (got == expected).all()


@pytest.mark.parametrize("like", [np.zeros((2, 1), int), np.zeros((2, 20_000), int), np.zeros(2)])
@pytest.mark.parametrize("sites", [3, 100])
def test_a_comparison_takes_at_most_15_flights(like, sites):
    widest = 2**33 if like.dtype == float else 2**50
    assert trace(lambda total: total[0] < total[1], like, sites, widest).circuit.flights <= 12
    assert trace(lambda total: total[0] * total[1] > 10, like, 3).circuit.flights <= 15


def test_each_squaring_of_a_matrix_takes_two_flights():
    def flights(condition):
        def solution(total):
            return Secret(matrices.solve(total.number, total[0].number, condition, None))

        return trace(solution, np.eye(9), 3).circuit.flights

    assert flights(2**12) - flights(2**8) == 4 * 2


def test_operations_of_equal_depth_share_their_flights():
    one = trace(lambda total: total[0] < total[1], np.zeros(9, int), 3)
    many = trace(lambda total: [total[0] < each for each in total[1:]], np.zeros(9, int), 3)
    assert many.circuit.flights == one.circuit.flights


def test_an_inner_product_costs_one_element_and_lengths_are_known_beforehand():
    values = values_of(5)
    program = trace(lambda total: (total[0] * total[1]).sum(), values[0], 5)
    evaluators, _ = start(program, values)
    flights = range(1, program.circuit.flights + 1)
    pairs = [(a, b) for a in range(5) for b in range(5) if a != b]
    lengths = [{(a, b): evaluators[b].length(flight, a) for a, b in pairs} for flight in flights]
    for expected in lengths:
        sent = fly(evaluators)
        assert {(a, b): len(sent[a][b]) for a, b in pairs} == expected
    assert set(lengths[-1].values()) == {0, 8}


def test_bad_messages_are_refused_and_change_nothing():
    values = values_of(3)
    program = trace(larger_product, values[0], 3)
    evaluators, scheme = start(program, values)
    for flight in range(1, program.circuit.flights + 1):
        sent = {site: evaluator.send() for site, evaluator in evaluators.items()}
        for site, evaluator in evaluators.items():
            # As they might lie in a frame, at an odd address.
            good = {s: memoryview(b"x" + bytes(sent[s][site]))[1:] for s in sent if s != site}
            sender = max(good, key=lambda s: len(good[s]))
            bad = [{sender: good[sender]}, good | {sender: bytes(good[sender]) + bytes(8)}]
            if flight > 1 and len(good[sender]):
                bad.append(good | {sender: bytes(good[sender][:-8]) + P.to_bytes(8, "little")})
            for messages in bad:
                with pytest.raises(MessageError):
                    evaluator.receive(messages)
            evaluator.receive(good)
    outputs = scheme.open({site: evaluator.outputs for site, evaluator in evaluators.items()})
    assert (program.decode(outputs) == larger_product(sum(values))).all()


def test_misuse_is_refused():
    program = trace(larger_product, values_of(3)[0], 3)
    evaluator = start(program, values_of(3))[0][0]
    with pytest.raises(InputError, match="sent before"):
        evaluator.receive({1: b"", 2: b""})
    evaluator.send()
    with pytest.raises(InputError, match="sent once"):
        evaluator.send()
    with pytest.raises(InputError, match="last flight"):
        _ = evaluator.outputs
    share, randomness = np.zeros(14, np.uint64), random.Random(0).randbytes
    with pytest.raises(InputError, match="5 holders"):
        Evaluator(program.circuit, range(4), 0, 2, Shamir(Field.WIDE, 4, 2), share, randomness)
    with pytest.raises(InputError, match="field"):
        Evaluator(program.circuit, range(3), 0, 1, Shamir(Field.NARROW, 3, 1), share, randomness)


def test_even_constant_outputs_get_fresh_shares():
    values = values_of(3)
    program = trace(lambda total: 5, values[0], 3)
    evaluators, _ = start(program, values)
    for _ in range(program.circuit.flights):
        fly(evaluators)
    assert len({int(evaluator.outputs[0]) for evaluator in evaluators.values()}) == 3
    assert program.decode(opened(program, values)) == 5


def test_kernels_equal_python_integers():
    draw = random.Random(0)
    a = [0, 1, P - 1, P - 2, 2**31 - 1, 2**31, 2**60] + [draw.randrange(P) for _ in range(600)]
    b = [P - 1] * 7 + [draw.randrange(P) for _ in range(600)]
    x, y = np.array(a, np.uint64), np.array(b, np.uint64)
    assert kernels.multiply(Field.WIDE, x, y).tolist() == [
        i * j % P for i, j in zip(a, b, strict=True)
    ]
    assert kernels.inverse_roots(Field.WIDE, x).tolist() == [pow(i, (P - 3) // 4, P) for i in a]
    assert kernels.running_sums(Field.WIDE, x[:, None])[-1] == sum(a) % P
    totals = np.array([b], np.uint64)
    kernels.accumulate(Field.WIDE, totals, x[2:3], x)
    assert totals[0].tolist() == [(j - i) % P for i, j in zip(a, b, strict=True)]


@pytest.mark.parametrize("prime", [31, 127])
def test_digits_are_exact_for_every_value_and_many_masks_in_a_small_field(prime):
    """Here a mask is often all ones, or made from a random value of zero."""
    field, width = Field(prime), prime.bit_length()
    x = np.tile(np.arange(-(2 ** (width - 2)), 2 ** (width - 2)), 20)
    builder, scheme = Builder(field, x.size), Shamir(field, 3, 1)
    rows = [masks.floor(builder.input, places).reshape(1, -1) for places in range(width)]
    circuit = builder.finish(masks.concatenate([*rows, masks.digits(builder.input, width - 2)]))
    share, randomness = field.from_signed(x), random.Random(0).randbytes
    holders = {s: Evaluator(circuit, range(3), s, 1, scheme, share, randomness) for s in range(3)}
    for _ in range(circuit.flights):
        fly(holders)
    outputs = field.to_signed(scheme.open({site: each.outputs for site, each in holders.items()}))
    expected = [x >> k for k in range(width)] + [x >> k & 1 for k in range(width - 2)]
    assert (outputs.reshape(-1, x.size) == expected).all()
