"""The parts of a round on their own, its phases, and what a caller can learn from the core."""

import os
from dataclasses import replace

import numpy as np
import pytest

from mpcfed import Field, InputError, RunError
from mpcfed.arithmetic.field import fields_from
from mpcfed.protocol.agreement import Voting
from mpcfed.protocol.machine import Machine
from mpcfed.protocol.messages import Done, Leave, Piece, Reason, Slice, Task, encode
from mpcfed.protocol.opening import Opening
from mpcfed.protocol.site import Site
from mpcfed.protocol.start import stored_terms
from mpcfed.sharing.sections import SectionedScheme
from mpcfed.sharing.shamir import Shamir
from tests.protocol.world import World, parameters_for

BINDING = b"run", 0, b"state"


class Host(Machine):
    """A party that runs one part of a round and nothing else."""

    def _receive(self, sender, message):
        self.part.receive(sender, message)

    def waiting(self): ...
    def _resend(self, party): ...
    def _advance(self): ...


def hosts(make_part, sites=5):
    parties = [Host(parameters_for(sites), index) for index in range(sites)]
    for party in parties:
        party.part = make_part(party)
    return parties


def exchange(parties):
    for party in parties:
        for recipients, message in party.take_effects().sends:
            for recipient in recipients:
                parties[recipient].receive(party.index, message)


class AnyChoice(Voting):
    def _accept(self, vote, voters): ...


@pytest.mark.parametrize("dissenters", [0, 1, 2])
def test_a_vote_on_anything_is_won_only_by_a_quorum_of_first_votes(dissenters):
    usual, other = Done(*BINDING), Done(b"run", 0, b"other")
    parties = hosts(AnyChoice)
    for party in parties:
        party.part.cast(other if party.index < dissenters else usual)
        party.part.cast(usual)
        assert len(party.effects.records) == len(party.effects.sends) == 1
    exchange(parties)
    assert {party.part.winner for party in parties} == {usual if dissenters < 2 else None}


def test_an_opening_opens_any_shared_vector_and_keeps_pieces_that_come_early():
    scheme, secrets = Shamir(Field.WIDE, 5, colluders=1, seeded=False), list(range(11))
    parties = hosts(lambda party: Opening(party, BINDING, scheme, len(secrets)))
    for party, share in zip(parties, scheme.share(secrets), strict=True):
        assert not party.part.advance()
        party.part.start({0, 2, 3, 4})
        party.part.contribute(share.content)
        exchange(parties)
    assert not any(party.part.advance() for party in parties)
    exchange(parties)
    assert all(party.part.advance() for party in parties)
    assert all(party.part.take_total().tolist() == secrets for party in parties)


@pytest.mark.parametrize("absent", range(5))
def test_the_slice_of_an_absent_opener_is_taken_over_in_whatever_sections_it_lies(absent):
    fields, sizes = fields_from(Field.NARROW, 3), [13, 7, 4]
    scheme = SectionedScheme([parameters_for(5).scheme(field) for field in fields], sizes)
    secrets = [f.prime - 1 - k for f, size in zip(fields, sizes, strict=True) for k in range(size)]
    shares = scheme.share_in_place(np.array(secrets, np.uint32), 0, os.urandom)
    parties = hosts(lambda party: Opening(party, BINDING, scheme, len(secrets)))
    present = [party for party in parties if party.index != absent]
    for party in present:
        party.away = {absent}
        party.part.start(range(5))
        party.part.contribute(scheme.add_elements([shares[party.index]], len(secrets)))
    for _ in range(4):
        exchange(parties)
        are_complete = [party.part.advance() for party in present]
    assert all(are_complete)
    assert all(party.part.take_total().tolist() == secrets for party in present)


def test_an_observer_sees_the_events_of_a_round_in_order():
    world, events = World(parameters_for(3), steps=1), []
    world.run(lambda: 0 in world.machines)
    world.machines[0].observe = events.append
    assert world.finished_everywhere()
    assert events == ["deal", "report", "vote", "win", "open", "finish"]


def test_a_task_in_a_field_that_the_wire_cannot_name_is_not_encoded():
    with pytest.raises(ValueError, match="not in tuple"):
        encode(Task(*BINDING, "sum", 1, Field(7), b"\7", 3, False, b""))


def suspects(world):
    with pytest.raises(RunError) as raised:
        world.run()
    return raised.value.suspects


@pytest.mark.parametrize(("kind", "expected"), [(Piece, {0, 1, 2, 3, 4}), (Slice, {1})])
def test_a_false_message_makes_suspects_of_those_who_show_the_fault(kind, expected):
    def falsify(sender, recipient, message):
        if isinstance(message, kind) and (sender, recipient) == (0, 1):
            return replace(message, body=bytes(len(message.body)))
        return None if recipient == 1 and getattr(message, "round", 0) else message

    world = World(parameters_for(5))
    world.tamper, world.wrong_sum = falsify, lambda site: None
    assert suspects(world) == expected


def test_sites_that_have_withdrawn_are_the_suspects():
    world = World(parameters_for(5), steps=50)
    world.run(lambda: 0 in world.opened)
    for site in 2, 4:
        world.machines[0].receive(site, Leave(int(Reason.WITHDRAWN)))
    assert suspects(world) == {2, 4}


def test_the_stored_terms_can_be_read_and_only_adjustable_ones_changed():
    world = World(parameters_for(3))
    world.terms = lambda site: {"rounds": "2", "rate": "1"}
    world.run(lambda: 1 in world.machines)
    assert stored_terms(world.disks[1].load()[0]) is None
    world.run(world.started)
    records, state = world.disks[1].load()
    assert stored_terms(records) == world.terms(1)
    restart = world.parameters, 1, {"rounds": "3", "rate": "1"}, 1, records, state
    assert Site(*restart, adjustable={"rounds"}).started
    with pytest.raises(InputError, match="'rounds' is '2' there"):
        Site(*restart, adjustable={"rate"})
