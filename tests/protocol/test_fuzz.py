"""Whatever a corrupt party sends, it meets a refusal or a RunError, and breaks no rule."""

import contextlib
import dataclasses
import json
import math
import tracemalloc
from collections import defaultdict

import msgpack
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from mpcfed import Field
from mpcfed.errors import MessageError
from mpcfed.protocol import messages as m
from mpcfed.protocol.state import State
from mpcfed.tools.evidence import CheckedTrial, Ending, Trial, parameters_for
from mpcfed.tools.evidence.program_world import ProgramTrial
from mpcfed.tools.evidence.scripts import change
from mpcfed.tools.evidence.simulator import to_wire

KINDS = [
    kind
    for kind in vars(m).values()
    if isinstance(kind, type) and issubclass(kind, m.Message) and kind not in (m.Message, m.Bound)
]
BYTES = st.binary(max_size=40) | st.integers(0, 40).map(lambda n: b"\xff" * 4 * n)
JUNK = {
    tuple[int, ...]: st.lists(st.integers(0, 9), max_size=3).map(tuple),
    int: st.integers(0, 5) | st.integers(0, m.MAX_COUNT - 1),
    float: st.floats(),
    bool: st.booleans(),
    str: st.text(max_size=5),
    bytes: st.sets(st.integers(0, 5)).map(m.to_bitmap) | BYTES,
    m.Body: BYTES,
    Field: st.sampled_from(m.FIELDS),
}
MESSAGES = st.one_of(
    st.builds(kind, **{field.name: JUNK[field.type] for field in dataclasses.fields(kind)})
    for kind in KINDS
).filter(lambda message: type(message) is m.Task or not getattr(message, "sections", ()))
MESSAGES = MESSAGES.filter(lambda message: len(to_wire(message)[0]) <= m.MAX_HEAD_BYTES)
EDITS = st.lists(st.tuples(st.integers(0, 200), st.integers(0, 3), st.binary(max_size=5)))


def edited(data, edits):
    for place, removed, added in edits:
        place %= len(data) + 1
        data = data[:place] + added + data[place + removed :]
    return data


@contextlib.contextmanager
def within_memory(limit):
    tracemalloc.start()
    try:
        yield
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < limit


@settings(max_examples=200)
@given(MESSAGES, EDITS)
def test_a_damaged_message_is_refused_or_is_a_well_formed_one(message, edits):
    head, body = to_wire(message)
    try:
        decoded = m.decode(edited(head, edits), body)
    except MessageError:
        assert edits
        return
    for field in dataclasses.fields(decoded):
        value = getattr(decoded, field.name)
        if field.name == "sections":
            assert all(type(length) is int for length in value)
        else:
            assert isinstance(value, field.type)
    assert edits or to_wire(decoded) == (head, body)


@settings(max_examples=200)
@given(EDITS)
def test_damaged_terms_and_states_raise_only_the_documented_error(edits):
    state = State(b"run", 1, 1, arrays={"w": np.arange(3.0)})
    with contextlib.suppress(MessageError):
        assert State.from_bytes(edited(state.to_bytes(), edits)).digest
    with contextlib.suppress(MessageError):
        terms = m.unpack_terms(edited(m.pack_terms({"plan.lr": "0.1", "å": "b"}), edits))
        assert m.differences({}, terms).isprintable()


@settings(max_examples=200)
@given(
    st.sampled_from(["U8", "I64", "F16", "BF16", "F8_E4M3", "F4", "C64", "BOOL", "other"]),
    st.lists(st.sampled_from([0, 1, 2, 2**31, 2**62, 2**63, 2**64 - 1]), max_size=3)
    | st.integers(30, 70).map(lambda rank: [1] * rank),
    st.sampled_from([0, 1, 2, 8, 16]),
)
def test_a_state_with_any_array_in_it_raises_only_the_documented_error(dtype, shape, size):
    head = msgpack.packb([b"run", 1, 1, False])
    entries = {
        "w": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]},
        "": {"dtype": "U8", "shape": [len(head)], "data_offsets": [size, size + len(head)]},
    }
    header = json.dumps(entries).encode()
    with contextlib.suppress(MessageError):
        data = len(header).to_bytes(8, "little") + header + bytes(size) + head
        assert State.from_bytes(data).digest


@pytest.mark.parametrize("prefix", [b"\xdd", b"\xdf", b"\xc6", b"\xdb", b"\xc9", b"\x92\xdd"])
def test_a_length_that_a_message_only_claims_costs_no_memory(prefix):
    data = prefix + b"\x7f\xff\xff\xff" + b"\x90" * 500
    for read in m.unpack_terms, State.from_bytes, lambda head: m.decode(head, b""):
        with within_memory(2_000_000), pytest.raises(MessageError):
            read(data)


EXTREMES = {
    int: [0, 4, m.MAX_COUNT - 1],
    float: [0.0, math.nan],
    bool: [False, True],
    str: [""],
    tuple[int, ...]: [(0,), (m.MAX_COUNT - 1,) * 100],
    Field: m.FIELDS,
    bytes: [b"", b"\1", b"\xff" * 32],
    m.Body: [b"", b"\xff" * 32],
}


@pytest.mark.parametrize(
    "kind", [m.Hello, m.Task, m.Deal, m.Report, m.Proposal, m.Vote, m.Piece, m.Slice, m.Done]
)
def test_no_extreme_value_in_any_field_crashes_a_party(kind):
    for field in dataclasses.fields(kind):
        for value in EXTREMES[field.type]:
            rewrite = change(kind, to=range(5), **{field.name: value})
            trial = Trial(parameters_for(4), {4 if kind is m.Proposal else 3}, rewrite)
            trial.layout = b"\x90"
            assert trial.play() is not Ending.BREACH, (field.name, value, trial.errors)


@pytest.mark.parametrize(
    "kind", [m.ProgramTask, m.Flight, m.OutputReport, m.OutputProposal, m.OutputVote, m.Piece]
)
def test_no_extreme_value_in_a_programs_round_crashes_a_party(kind):
    for field in dataclasses.fields(kind):
        for value in EXTREMES[field.type]:
            rewrite = change(kind, to=range(5), **{field.name: value})
            trial = ProgramTrial(parameters_for(4), {4 if kind is m.OutputProposal else 3}, rewrite)
            assert trial.play(100) is not Ending.BREACH, (field.name, value, trial.errors)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [m.CheckedTask, m.Deal, m.Check, m.CheckReport, m.CheckProposal, m.CheckVote, m.Piece]
)
def test_no_extreme_value_in_a_checked_round_crashes_a_party(kind):
    for field in dataclasses.fields(kind):
        for value in EXTREMES[field.type]:
            rewrite = change(kind, to=range(5), **{field.name: value})
            corrupt = {4 if kind is m.CheckProposal else 3}
            trial = CheckedTrial(parameters_for(4, liars=1), corrupt, rewrite)
            assert trial.play(20) is not Ending.BREACH, (field.name, value, trial.errors)
            assert not trial.took_a_wrong_sum


class Federation(RuleBasedStateMachine):
    """Any other error than those that `Trial` takes for a party's stop fails the test."""

    @initialize(
        protocol=st.sampled_from(["shamir", "shamir", "additive", "shamir-textbook"]),
        corrupt=st.sampled_from([{3, 4}, {0, 4}, {3}, {4}]),
        layout=st.sampled_from([b"", b"\x90"]),
        seed=st.integers(0, 99),
        events=st.integers(0, 150),
        kind=st.sampled_from([Trial, ProgramTrial, CheckedTrial]),
    )
    def start(self, protocol, corrupt, layout, seed, events, kind):
        self.muted, self.distorted = set(), {}
        chosen = parameters_for(4, liars=1) if kind is CheckedTrial else parameters_for(4, protocol)
        self.trial = kind(chosen, corrupt, self.pass_on, steps=3, seed=seed)
        self.trial.layout = layout
        self.go_on(events if kind is Trial else 3 * events)

    def pass_on(self, sender, recipient, message):
        distorted = dataclasses.replace(message, **self.distorted.get(type(message), {}))
        return None if type(message) in self.muted else distorted

    @rule(events=st.integers(1, 40))
    def go_on(self, events):
        countdown = iter(range(events))
        self.trial.run(lambda: next(countdown, None) is None, seconds=100)

    @rule(kind=st.sampled_from(KINDS))
    def withhold(self, kind):
        self.muted ^= {kind}

    @rule(data=st.data(), junk=MESSAGES)
    def distort(self, data, junk):
        name = data.draw(st.sampled_from([field.name for field in dataclasses.fields(junk)]))
        self.distorted[type(junk)] = {name: getattr(junk, name)}

    @rule(party=st.integers(0, 4), downtime=st.sampled_from([0, 1, 10]))
    def restart(self, party, downtime):
        self.trial.crash(party, downtime)

    @rule(pair=st.permutations(range(5)), seconds=st.sampled_from([0, 10]))
    def cut_a_link(self, pair, seconds):
        self.trial.partition(*pair[:2], seconds)

    @rule(data=st.data(), junk=MESSAGES)
    def forge(self, data, junk):
        """Mostly from the latest true values, so that it gets past the first guards."""
        trial, latest = self.trial, defaultdict(dict)
        for _, _, message in trial.honest_sends:
            for field in dataclasses.fields(message):
                value = getattr(message, field.name)
                latest[None][field.name] = latest[type(message)][field.name] = value
        true = latest[None] | latest[type(junk)]
        names = [field.name for field in dataclasses.fields(junk)]
        false = data.draw(st.sets(st.sampled_from(names), max_size=2))
        kept = {name: true[name] for name in names if name in true and name not in false}
        message = dataclasses.replace(junk, **kept)
        sender = data.draw(st.sampled_from(sorted(trial.corrupt)))
        for recipient in data.draw(st.sets(st.integers(0, 4), min_size=1)) - trial.corrupt:
            if recipient in trial.machines:
                before = trial.sends[recipient]
                trial.deliver(sender, recipient, m.decode(*to_wire(message)))
                assert trial.sends[recipient] - before <= 5 * len(trial.parties)

    def teardown(self):
        if hasattr(self, "trial"):
            self.muted.clear()
            self.go_on(150)


@pytest.mark.parametrize("runs", [40, pytest.param(160, marks=pytest.mark.slow)])
def test_the_state_machines_bear_any_messages_restarts_and_cuts(runs):
    unshrunk = settings(max_examples=runs, phases=[Phase.generate])  # shrinking takes minutes
    run_state_machine_as_test(Federation, settings=unshrunk)


@pytest.mark.parametrize("started", [False, True])
def test_a_flood_of_messages_for_later_rounds_does_not_pile_up(started):
    trial = Trial(parameters_for(4), {3})
    trial.run(lambda: trial.honest_sent(m.Deal) if started else 0 in trial.machines)
    site, size = trial.machines[0], 10_000
    with within_memory(30 * size):
        for number in range(1, 500):
            binding = site.state.run, number, number.to_bytes(32)
            site.receive(3, m.Deal(*binding, b"", b"", False, bytes(size)))
            site.receive(3, m.Piece(*binding, number % 2 * number, bytes(size)))
            site.receive(3, m.Flight(*binding, number, bytes(size)))
            site.receive(3, m.Snapshot(*binding, bytes(size)))
            site.advance(trial.now)
            site.take_effects()
