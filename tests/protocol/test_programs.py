"""The guards of a round with a program, on the simulator. Its monitor watches every message."""

import copy
from dataclasses import replace

import pytest

from mpcfed import InputError, RunError
from mpcfed.protocol import messages as m
from mpcfed.protocol.machine import FOREVER
from mpcfed.tools.evidence import Ending
from mpcfed.tools.evidence.program_world import ProgramTrial
from mpcfed.tools.evidence.scripts import COORDINATOR, FOUR, change
from mpcfed.tools.evidence.world import DEADLINES
from tests.protocol.world import ProgramWorld, parameters_for

LAST_FLIGHT = 5


def one_step(sites=4, protocol="shamir", seed=0, lose=lambda sender, recipient, message: False):
    """A world that keeps what is sent, and loses the chosen messages."""

    def tamper(*sent):
        world.sent.append(sent)
        return None if world.lose(*sent) else sent[-1]

    world = ProgramWorld(parameters_for(sites, protocol), seed, steps=1, size=4)
    world.sent, world.lose, world.tamper = [], lose, tamper
    return world


def sent(world, kind, **fields):
    return [
        (sender, recipient)
        for sender, recipient, message in world.sent
        if isinstance(message, kind) and fields.items() <= vars(message).items()
    ]


def flight_from(site, number):
    return lambda a, b, message: a == site and getattr(message, "number", 0) == number


def mend(world):
    world.lose = lambda *_: False


def finish_promptly(world):
    """The run finishes, and not by waiting for the deadline `slow`."""
    start = world.now
    assert world.finished_everywhere()
    assert world.now - start < DEADLINES.slow
    assert not world.refusals


def test_an_observer_sees_where_the_computing_starts_and_stops():
    world, events = one_step(3), []
    world.run(lambda: 0 in world.machines)
    world.machines[0].observe = events.append
    assert world.finished_everywhere()
    assert " ".join(events) == "deal report vote win compute stop confirm open finish"


def test_nothing_is_stored_between_the_votes_but_the_share_of_the_outputs():
    world = one_step(lose=lambda a, b, message: isinstance(message, m.OutputReport))
    world.run(lambda: len(sent(world, m.OutputReport)) == 4)
    stored = {key: wire for key, wire in world.disks[1].records.items() if key[0] != FOREVER}
    assert {key[-1] for key in stored} == {m.ProgramTask, m.Deal, m.Vote, m.Piece}
    assert len(stored[0, 1, 1, m.Piece][1]) == 8 * world.circuit.output_size


@pytest.mark.parametrize("protocol", ["shamir", "additive"])
@pytest.mark.parametrize("party", [0, 4])
def test_a_program_finishes_after_a_restart_at_any_step(protocol, party):
    for send in range(1, 16 if party == 4 else 42):
        world = one_step(4, protocol, seed=send)
        world.crash_at[party] = send, (0.1, 10)[send % 2]
        finish_promptly(world)
        assert len(world.outputs) == 1


def test_a_holder_that_restarts_in_mid_program_makes_no_second_attempt():
    world = one_step(lose=flight_from(1, 2))
    world.run(lambda: (1, 0) in sent(world, m.Flight, number=2))
    mend(world)
    world.crash(1, 0.1)
    finish_promptly(world)
    assert (world.abandoned, list(world.outputs)) == ({0}, [1])


def test_a_holder_that_restarts_with_its_last_flight_lost_has_the_round_skipped():
    world = one_step(lose=flight_from(1, LAST_FLIGHT))
    world.run(lambda: sent(world, m.OutputReport))
    mend(world)
    world.crash(1, 0.1)
    finish_promptly(world)
    assert world.abandoned == {0}


def test_outputs_that_were_voted_for_survive_a_blackout():
    world = one_step(lose=lambda a, b, message: isinstance(message, m.Piece))
    world.run(lambda: sent(world, m.Piece))
    mend(world)
    for party in world.parties:
        world.crash(party, 1)
    finish_promptly(world)
    assert list(world.outputs) == [0]


@pytest.mark.parametrize("number", [1, 3, LAST_FLIGHT])
def test_a_flight_that_a_link_lost_is_sent_again(number):
    world = one_step(3, lose=lambda a, b, message: b == 0 and flight_from(1, number)(a, b, message))
    world.run(seconds=3)
    mend(world)
    world.partition(0, 1, 0)
    finish_promptly(world)
    assert list(world.outputs) == [0]


def test_a_holder_that_is_away_has_the_round_skipped_and_the_next_one_waits_for_it():
    world = one_step(lose=flight_from(1, 3))
    world.run(lambda: len(sent(world, m.Flight, number=3)) == 4 * 3)
    world.crash(1, 30)
    world.run(seconds=2)
    assert [site.waiting() for site in world.sites] == [("the program's messages from", {1})] * 3
    mend(world)
    world.run(seconds=20)
    assert [site.waiting() for site in world.sites] == [("the same call from", {1})] * 3
    finish_promptly(world)


def test_a_holder_that_withholds_a_flight_has_the_round_skipped_at_the_deadline():
    world = one_step(
        lose=lambda a, b, message: flight_from(1, 3)(a, b, message) and not message.round
    )
    assert world.finished_everywhere()
    assert world.abandoned == {0}


@pytest.mark.parametrize("withheld", ["away", "silent"])
def test_a_holder_that_never_reports_does_not_stall_a_bare_quorum(withheld):
    def lose(sender, recipient, message):
        return sender == 1 and isinstance(message, m.OutputReport) and not message.round

    world = one_step(3, lose=lose)
    world.run(lambda: len(sent(world, m.OutputReport)) == 3)
    if withheld == "away":
        world.partition(1, 3, 20)
        assert world.run(lambda: sent(world, m.OutputProposal, openers=b""), seconds=10)
    assert world.finished_everywhere()
    assert world.abandoned == {0}


@pytest.mark.parametrize("kind", [m.OutputReport, m.OutputVote, m.Piece, m.Slice])
def test_the_rest_open_the_outputs_when_a_holder_dies_after_its_flights(kind):
    world = one_step(5, lose=lambda a, b, message: a == 1 and isinstance(message, kind))
    world.run(lambda: any(sender == 1 for sender, _ in sent(world, kind)) or world.outputs)
    world.run(seconds=0.5)
    world.crash(1, None)
    finish_promptly(world)
    assert list(world.outputs) == [0]


def test_a_site_that_does_not_compute_gets_the_outputs():
    trial = ProgramTrial(FOUR, {COORDINATOR}, change(m.Proposal, openers=m.to_bitmap([0, 1, 3])))
    assert trial.play() is Ending.RIGHT
    flights = [seen for seen in trial.honest_sends if isinstance(seen.message, m.Flight)]
    assert {seen.sender for seen in flights} == {seen.recipient for seen in flights} == {0, 1, 3}


@pytest.mark.parametrize("told_to_skip", [{0}, {0, 1}, {0, 1, 2}])
def test_outputs_never_open_in_a_round_that_some_site_skips(told_to_skip):
    def rewrite(sender, recipient, message):
        is_changed = isinstance(message, m.OutputProposal) and recipient in told_to_skip
        return replace(message, openers=b"") if is_changed and not message.round else message

    trial = ProgramTrial(FOUR, {COORDINATOR}, rewrite)
    assert trial.play() is (Ending.STALLED if len(told_to_skip) == 2 else Ending.RIGHT)
    opened = {seen.message.round for seen in trial.honest_sends if type(seen.message) is m.Piece}
    assert opened == [{0}, set(), {1}][len(told_to_skip) - 1]


def test_an_early_proposal_gets_no_vote_from_an_opener_without_outputs():
    def propose_at_once(sender, recipient, message):
        if isinstance(message, m.Report):
            yield sender, m.OutputProposal(message.run, message.round, m.to_bitmap(range(4)))

    trial = ProgramTrial(FOUR, {COORDINATOR}, react=propose_at_once)
    assert trial.play() is Ending.RIGHT
    assert list(trial.outputs) == [0]


def test_a_proposal_with_too_few_openers_is_refused():
    trial = ProgramTrial(FOUR, {COORDINATOR}, change(m.OutputProposal, openers=b"\3"))
    assert trial.play() is Ending.STALLED
    assert {cause for *_, cause in trial.refusals} == {"the outputs have too few openers"}


@pytest.mark.parametrize(
    ("number", "spoil", "cause"),
    [
        (1, lambda body: body[:-1], "wrong length"),
        (3, lambda body: body[:-8], "wrong length"),
        (3, lambda body: b"\xff" * len(body), "not below p"),
        (1, lambda body: bytes(33), "too long"),
        (3, lambda body: body + bytes(8), "too long"),
    ],
)
def test_a_malformed_flight_is_refused_and_the_round_done_afresh(number, spoil, cause):
    def rewrite(sender, recipient, message):
        if flight_from(3, number)(sender, recipient, message) and not (recipient or message.round):
            return replace(message, body=spoil(bytes(message.body)))
        return message

    trial = ProgramTrial(FOUR, {3}, rewrite)
    assert trial.play() is Ending.RIGHT
    ((site, sender, said),) = trial.refusals
    assert (site, sender, cause in said, list(trial.outputs)) == (0, 3, True, [1])


def test_flights_that_are_not_due_are_not_kept():
    world = one_step(lose=flight_from(1, 2))
    world.run(seconds=3)
    site = world.machines[0]
    for number in range(4, 100):
        site.receive(3, m.Flight(*site.binding, number, b""))
    assert site.take_effects().refusals == [(3, "the flight is not due yet")] * 96


def test_a_backup_that_forgot_the_second_vote_cannot_rejoin():
    world = one_step(lose=lambda a, b, message: isinstance(message, m.Piece))
    world.run(lambda: (3, COORDINATOR) in sent(world, m.OutputReport))
    backup = copy.deepcopy(world.disks[3])
    world.run(seconds=2)
    assert (3, 0) in sent(world, m.OutputVote)
    world.crash(3, 1)
    world.disks[3] = backup
    with pytest.raises(RunError, match="restored from a backup"):
        world.run()


def test_one_site_with_another_program_keeps_every_share_back():
    world = one_step(5)
    task = world.task
    world.task = lambda site: replace(task(site), program=bytes([site.index == 4]))
    world.begin = lambda site, its: world.later(site.index // 4 * 5, begin_and_turn, site, its)

    def begin_and_turn(site, its):
        site.begin(its, world.circuit)
        world.turn(site.index)

    with pytest.raises(RunError, match="made another call: 'program'"):
        world.run()
    assert not sent(world, m.Deal)


def test_a_site_that_has_withdrawn_stops_a_program_that_has_yet_to_begin():
    world = one_step(5, lose=lambda a, b, message: a == 4 and isinstance(message, m.Task))
    world.run(seconds=3)
    with pytest.raises(RunError, match="s4 has withdrawn"):
        world.deliver(4, 0, m.Leave(int(m.Reason.WITHDRAWN)))


def test_a_program_over_fewer_than_all_its_dealers_is_refused():
    world = one_step(5)
    task = world.task
    world.task = lambda site: replace(task(site), least=4)
    with pytest.raises(InputError, match="needs every site"):
        world.run()
