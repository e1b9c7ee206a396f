"""Who has approved what, among whom a job runs, and in which order: all in memory."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpcfed.errors import InputError, MessageError
from mpcfed.federation.configuration import COORDINATOR, ApprovalPolicy
from mpcfed.service.allowance import DAILY_ALLOWANCE
from mpcfed.service.consent import cautions, take_in
from mpcfed.service.differences import DIFFERENCE, LEFT_OUT
from mpcfed.service.notes import (
    MOST_OPEN,
    MOST_RECENT,
    Listing,
    Position,
    Stance,
    decode_note,
    encode_note,
)
from mpcfed.service.progress import advance
from mpcfed.service.quorums import among
from mpcfed.service.records import BY_POLICY, MOST_ATTEMPTS, JobOutcome, Summary
from tests.service.desks import CHANGE, EXACT, NOISED, TRAINING, Desks, agreement_of, document_of

COUNT = {"approve": ["count"]}
TRUSTING = COUNT | {"trusts_other_sites": True}


def test_nothing_runs_until_every_site_has_approved():
    world = Desks()
    job = world.propose("a")
    world.act("approve", job, "bcd")
    assert world.run_called() is None
    assert world["a"].verdict(world["a"].jobs[job]).waiting_for == ["e"]
    world.act("approve", job, "e")
    assert world.run_called() == (job, "abcde")
    assert world.states(job) == {"done"}
    assert world["c"].jobs[job].answers == dict.fromkeys("abde", Stance.APPROVED)


def test_jobs_run_oldest_first_and_one_that_waits_holds_up_no_other():
    world = Desks(policy=COUNT)
    waiting = world.propose("c", kind="regress")
    jobs = [world.propose(name) for name in "eab"]
    assert [world.run_called()[0] for _ in jobs] == jobs
    assert world.states(waiting) == {"asked", "approved"}


@pytest.mark.parametrize(
    ("policy", "summary", "is_approved"),
    [
        ({}, EXACT, False),
        (COUNT, EXACT, True),
        (COUNT, Summary(cautions=["It has a filter."]), False),
        (TRUSTING, Summary(cautions=["It has a filter."]), False),
        (COUNT, Summary(on_trust=["It has groups."]), False),
        (TRUSTING, Summary(on_trust=["It has groups."]), True),
        ({"approve": ["count"], "proposers": ["c"]}, EXACT, False),
        ({"approve": ["count"], "columns": ["sex"]}, EXACT, False),
        ({"approve": ["count"], "columns": ["sex", "age"]}, EXACT, True),
        ({"approve": ["count"], "most_epsilon": 2}, EXACT, False),
        ({"approve": ["count"], "most_epsilon": 0.5}, NOISED, False),
        ({"approve": ["count"], "most_epsilon": 2}, NOISED, True),
        (COUNT | {"most_epsilon": 2}, Summary(epsilon=1, has_larger_delta=True), False),
        (COUNT, Summary(epsilon=100), False),
        (COUNT | {"most_epsilon": 100}, Summary(epsilon=100), True),
        (COUNT, CHANGE, False),
    ],
)
def test_what_a_policy_approves(policy, summary, is_approved):
    world = Desks(policy=policy)
    job = world.propose("a", summary)
    assert (world["b"].jobs[job].decided_by == BY_POLICY) == is_approved


def test_a_policy_that_names_no_epsilon_cannot_have_noise_averaged_away():
    world = Desks("abc", policy=COUNT)
    for _ in range(3):
        assert world.propose("a", NOISED) == world.run_called()[0]
    world.restart("b")
    assert world["b"].memory.epsilon_by_policy == 3
    fourth, exact = world.propose("a", NOISED), world.propose("a")
    assert world["b"].jobs[fourth].stance is Stance.ASKED
    assert world.run_called() == (exact, "abc")


def test_a_policy_that_is_taken_back_no_longer_covers_a_queued_job():
    world = Desks(policy=COUNT)
    job = world.propose("a")
    world["b"].policy = ApprovalPolicy()
    world.settle()
    assert world["b"].jobs[job].stance is Stance.ASKED
    assert world.run_called() is None


@pytest.mark.parametrize("how", ["declines", "is away", "is silent"])
def test_a_job_with_noise_goes_on_without_a_site(how):
    world = Desks()
    world.away = {"e"} if how == "is away" else set()
    job = world.propose("a", NOISED)
    world.act("approve", job, "bcd")
    if how == "declines":
        world.act("decline", job, "e")
    elif how == "is silent":
        assert world.run_called() is None
        world.now += 73 * 3600
        world.settle()
    assert world.run_called() == (job, "abcd")


def test_an_exact_job_goes_on_without_a_site_only_by_that_sites_consent():
    world = Desks()
    refused, allowed = world.propose("a"), world.propose("a")
    world.act("decline", refused, "e")
    assert world.states(refused) == {"declined"}
    for name in "ab":
        assert world[name].jobs[refused].remark.startswith("e declined, and an exact answer")
    world.act("approve", allowed, "bcd")
    world.away = {"e"}
    world.now += 1e6
    world.settle()
    assert world.run_called() is None
    world.away = set()
    world.act("decline", allowed, "e", let_others_go_on=True)
    assert world.run_called() == (allowed, "abcd")


def test_a_standing_consent_holds_while_the_site_is_away_and_after_restarts():
    world = Desks(policy=COUNT)
    world["e"].policy = ApprovalPolicy(others_may_go_on=True)
    world.settle()
    world.away = {"e"}
    for name in "abcd":
        world.restart(name)
    job = world.propose("a")
    assert world.run_called() == (job, "abcd")


def test_a_site_that_was_left_out_of_the_first_answer_must_accept_the_difference_itself():
    world = Desks(has_history=False)
    first = world.propose("a")
    world.act("approve", first, "bcd")
    world.act("decline", first, "e")
    assert world.run_called() == (first, "abcd")
    for name in world.names:
        world[name].policy = ApprovalPolicy(**COUNT)
    second = world.propose("a")
    assert cautions(world["e"], world["e"].jobs[second]) == [DIFFERENCE]
    world.act("approve", second, "e")  # by one who was not shown that caution
    assert world.run_called() is None
    world.act("approve", second, "e", accepts_difference=True)
    assert world.run_called() == (second, "abcde")
    third = world.propose("a")
    assert world.run_called() == (third, "abcde")


def test_an_exact_job_that_names_fewer_sites_needs_the_consent_of_the_rest():
    world = Desks(policy=COUNT)
    job = world.propose("a", sites=list("abcd"))
    assert world.run_called() is None
    assert cautions(world["e"], world["e"].jobs[job]) == [LEFT_OUT]
    world.act("approve", job, "e")
    assert world.run_called() == (job, "abcd")


def test_two_first_jobs_cannot_show_a_site_that_is_in_only_one():
    world = Desks("abcd", has_history=False, policy=COUNT)
    with_it, without = world.propose("a"), world.propose("a", sites=list("abc"))
    world.restart("d")
    world.settle()
    assert world.run_called() == (without, "abc")
    assert world.run_called() is None
    assert cautions(world["d"], world["d"].jobs[with_it]) == [DIFFERENCE]


def test_declining_a_first_job_that_cannot_go_on_leaves_the_policy_in_force():
    world = Desks("abc", has_history=False, policy=COUNT)
    world.act("decline", world.propose("a", kind="regress"), "c")
    assert world.propose("a") == world.run_called()[0]


def test_a_site_that_declines_its_own_job_ends_it_everywhere():
    world = Desks(policy=COUNT)
    job = world.propose("a", NOISED)
    world.act("decline", job, "a")
    assert world.states(job) == {"declined"}


def test_a_wait_that_no_record_could_hold_is_refused():
    with pytest.raises(ValueError, match="wait_hours"):
        document_of(agreement_of("abc"), "a", wait_hours=1e308)


def test_fewer_sites_never_stand_fewer_colluders():
    agreement = agreement_of("abcdefg", colluders=2, dropouts=1)
    cut = among(agreement, "abcd").parameters
    assert (cut.colluders, cut.dropouts) == (2, 0)
    world = Desks("abcde", colluders=3, dropouts=0)
    job = world.propose("a", NOISED)
    world.act("decline", job, "e")
    assert "too few" in world["a"].jobs[job].remark


@pytest.mark.parametrize("sites", ["abcde", "abc", "abcd", "bbcd", "ab", "abcz"])
def test_a_lying_proposer_cannot_choose_sites_that_have_not_agreed(sites):
    world = Desks()
    job = world.propose("a")
    world.act("approve", job, "bcd")
    listing = Listing(federation=world["a"].federation, sites=list(sites))
    world["b"].hear("a", world["a"].position().model_copy(update={"proposals": {job: listing}}))
    advance(world["b"], 0)
    assert world["b"].offers() == []


def test_a_cancelled_job_ends_everywhere_even_at_a_site_that_was_away():
    world = Desks()
    job = world.propose("a")
    with pytest.raises(InputError, match="only a can cancel"):
        world.act("cancel", job, "b")
    world.away = {"e"}
    world.act("cancel", job, "a")
    world.away = set()
    world.settle()
    assert world.states(job) == {"cancelled"}
    with pytest.raises(InputError, match="already ended"):
        world.act("approve", job, "b")


@pytest.mark.parametrize(("summary", "tries"), [(NOISED, 1), (EXACT, MOST_ATTEMPTS)])
def test_a_coordinator_cannot_have_a_question_tried_again_and_again(summary, tries):
    world = Desks(policy=COUNT)
    job = world.propose("a", summary)
    desk, made = world["b"], 0
    while desk.offers():
        desk.begin(desk.jobs[job], f"{made:032}")
        desk.stop(desk.jobs[job], has_started=True)
        advance(desk, 0)
        made += 1
    assert (made, desk.jobs[job].outcome) == (tries, JobOutcome.FAILED)


def test_a_training_survives_a_restart_and_is_handed_to_a_site_that_missed_its_end():
    world = Desks(policy={"approve": ["train"]})
    job, later = (world.propose("a", TRAINING, kind="train") for _ in range(2))
    first = world.schedule.call.attempt
    for name in world.names:
        world[name].begin(world[name].jobs[job], first)
        world[name].note_started(world[name].jobs[job])
        world.restart(name)
    world.away = {"e"}
    world.settle()
    assert world.schedule.call.attempt != first
    assert [offer.job for offer in world["a"].offers()] == [job]
    assert world.run_called() == (job, "abcd")
    assert world.run_called() is None  # nobody waits to hand it to a site that is away
    world.away = set()
    world.settle()
    assert world.run_called() == (job, "abcde")
    assert world.run_called() == (later, "abcde")


def test_a_training_that_a_site_has_left_holds_up_no_other_there():
    world = Desks()
    left, later = (world.propose(name, Summary(is_stored=True, epsilon=1)) for name in "ea")
    world.act("approve", left, "b")
    world["b"].jobs[left].attempts = 1
    world.away = {"e"}  # so nobody ends it
    world.act("decline", left, "b")
    world.act("approve", later, "bcd")
    assert world.run_called() == (later, "abcd")


@pytest.mark.parametrize("remedy", [{"excused": "a"}, {"leaver": "a"}])
def test_a_change_whose_proposer_is_gone_does_not_keep_it_from_being_replaced(remedy):
    world = Desks()
    orphan = world.propose("a", CHANGE)
    world.act("approve", orphan, "bcd")
    too_early = world.propose("b", Summary(is_change=True, **remedy))
    assert "must end before" in world["b"].jobs[too_early].remark
    world.away, world.now = {"a"}, 1
    world.act("approve", orphan, "e")
    job = world.propose("b", Summary(is_change=True, **remedy))
    world.act("approve", job, "cde")
    world["c"].jobs[orphan].sites = world.names  # as if its proposer had come back just now
    assert {world[name].due_change().id for name in [*"bcde", COORDINATOR]} == {job}


def test_a_change_needs_everybody_and_only_one_is_approved_at_a_time():
    world = Desks()
    first, second = world.propose("a", CHANGE), world.propose("b", CHANGE)
    with pytest.raises(InputError, match="must end before"):
        world.act("approve", first, "b")
    world.act("cancel", second, "b")
    world.act("approve", first, "bcd")
    assert not any(desk.due_change() for desk in world.desks.values())
    world.act("approve", first, "e")
    assert all(desk.due_change().id == first for desk in world.desks.values())
    with pytest.raises(InputError, match="no longer"):
        world.act("cancel", first, "a")


@pytest.mark.parametrize("consents", [True, False])
def test_a_site_cannot_block_its_removal_but_its_figures_stay_protected(consents):
    world = Desks(policy=COUNT)
    world.propose("a")
    world.run_called()
    job = world.propose("a", Summary(is_change=True, leaver="e"))
    world.act("approve", job, "bcd")
    world.act("approve" if consents else "decline", job, "e")
    world["b"].end_change(world["b"].due_change())
    assert world["b"].differences.unsettled() == ([] if consents else [tuple("abcde")])


def test_the_coordinator_hears_of_changes_only():
    world = Desks()
    world.propose("a")
    change = world.propose("a", CHANGE)
    assert list(world[COORDINATOR].jobs) == [change]


def test_a_flood_of_proposals_is_cut_off_and_other_sites_are_still_heard():
    world = Desks("abc")
    victim, taken = world["b"], 0
    listing = Listing(federation=victim.federation)
    for wave in range(3 * DAILY_ALLOWANCE // MOST_OPEN):
        jobs = [f"{wave:032x}{n:032x}" for n in range(2 * MOST_OPEN)]
        stances = dict.fromkeys(jobs, Stance.APPROVED)
        proposals = dict.fromkeys(jobs, listing)
        victim.hear("a", Position(federation="", proposals=proposals, stances=stances))
        advance(victim, 0)
        while unknown := victim.unknown_jobs():
            victim.allowance.use("a", 100)
            take_in(victim, next(iter(unknown)), document_of(world.agreement, "a"), EXACT)
            taken += 1
        assert len(victim.jobs) <= MOST_OPEN + MOST_RECENT
    assert taken == DAILY_ALLOWANCE
    assert world.propose("c") in victim.jobs
    too_many = {f"{n:064x}": listing for n in range(1000)}
    with pytest.raises(MessageError, match="too many"):
        decode_note(encode_note(Position.model_construct(federation="", proposals=too_many)))


@given(st.binary(max_size=200) | st.binary(max_size=50).map(lambda b: b'{"note":%s}' % b))
def test_a_malformed_note_is_refused(content):
    with pytest.raises(MessageError):
        decode_note(content)


@settings(max_examples=12)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["propose", "approve", "approve", "decline", "away", "restart", "run"]),
            st.sampled_from("abcd"),
            st.integers(0, 3),
        ),
        min_size=10,
        max_size=30,
    )
)
def test_in_any_order_of_events_a_site_runs_only_what_it_has_approved(events):
    world, jobs, approved = Desks("abcd", dropouts=0), [], set()
    world["d"].policy = ApprovalPolicy(others_may_go_on=True)
    for verb, name, number in [("propose", "a", 0), *events]:
        job = jobs[number % len(jobs)] if jobs else None
        if verb == "propose":
            jobs.append(world.propose(name, [EXACT, NOISED][number % 2]))
            approved.add((jobs[-1], name))
        elif verb == "away":
            world.away = set() if world.away else {name}
        elif verb == "restart":
            world.restart(name)
        elif verb in ("approve", "decline"):
            for site in "abcd"[: number + 1] if verb == "approve" else name:
                record = world[site].jobs.get(job)
                if record and record.state == "asked":
                    world.act(verb, job, site)
                    approved |= {(job, site)} if verb == "approve" else set()
        world.settle()
        if ran := world.run_called():
            assert {(ran[0], site) for site in ran[1]} <= approved
            if world.documents[ran[0]][1].is_exact:
                assert set(ran[1]) >= set("abc")
