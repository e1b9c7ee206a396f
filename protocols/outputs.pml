/* The rest of a program's round once the first vote has won, for the model checker spin.
 * round.pml shows that only one first choice wins. evidence.md says how to run both.
 *
 * With LYING, the coordinator proposes anything to anyone at any time, T sites vote for every choice,
 * and honest sites restart at will. Checked: at most one second choice wins, so no round is both
 * opened and done afresh; no piece is sent before a quorum has voted to open; all pieces are of one
 * attempt; and a choice to open wins only once enough shares of the outputs are stored.
 *
 * Without it, all follow the protocol, CRASHES sites may die for good and there are up to RESTARTS
 * restarts. Checked besides: every living site gets the outputs or skips the round. The deadline
 * `slow` is left out, to show that this does not depend on it.
 *
 * One flight stands for all of them, and the slices of the opening are left to round.pml.
 */

#include "common.pml"

#ifndef RESTARTS
#define RESTARTS 1
#endif

/* Each of these breaks one rule when it is set, to show that the checks can fail. */
#ifndef RETRY
#define RETRY 0 /* a holder that has restarted makes a second attempt */
#endif
#ifndef EAGER
#define EAGER 0 /* a holder sends pieces as soon as it has voted to open */
#endif
#ifndef UNREADY
#define UNREADY 0 /* an opener votes to open before it has stored outputs */
#endif
#ifndef UNSTORED
#define UNSTORED 0 /* a restart loses the share of the outputs */
#endif
#ifndef STILL_READY
#define STILL_READY 0 /* a holder that has restarted with outputs reports that it is ready */
#endif

#define DEGREE (T < (K - D - 1) / 2 -> T : (K - D - 1) / 2)

#define FLIGHT 0
#define VOTE 1
#define PIECE 2
#define KINDS 3

byte sent[KINDS];     /* who has sent it */
byte lost[KINDS * K]; /* for each recipient: whose was under way when they died or restarted */
byte voters[128];     /* for each choice of openers */
byte holders;         /* those who compute, once the first vote has won */
byte over, ready;     /* whose attempt has ended; whose has ended with outputs since it was started */
byte stored;          /* who has a share of the outputs on disk */
byte retried;         /* who has begun a second attempt */
byte attempt[K];      /* what a stored share was computed from: `retried` at that time */
byte dead;
byte proposal = NONE, winner = NONE, opened_attempt = NONE;

#define IS_IN(set) ((set) & BIT(me))
#define GOT(kind) (sent[kind] & ~lost[(kind) * K + me] | CORRUPT)
#define HAS_WON(openers) (SIZE(voters[openers] & GOT(VOTE) | CORRUPT) >= QUORUM)
#define IS_COMPUTING (IS_IN(holders) && !IS_IN(over))
#define MAY_START (IS_COMPUTING && !HAS_SENT(FLIGHT))
#define MAY_FINISH (IS_COMPUTING && HAS_SENT(FLIGHT) && WITHIN(holders, GOT(FLIGHT)))
#define ACCEPTS(openers) ((openers) == SKIP || SIZE(openers) >= K - D && (UNREADY || !IS_IN(openers) || IS_IN(stored)))

inline choose_holders() { /* any quorum or more */
    select(holders : 1 .. ALL);
    if
    :: SIZE(holders) < K - D -> holders = ALL
    :: else
    fi
}

inline stop(party) {
    over = over | BIT(party);
    lost[FLIGHT * K + party] = 0 /* it no longer matters, and fewer states are searched */
}

inline finish() { /* ProgramRound._compute */
    stop(me);
    ready = ready | BIT(me);
    stored = stored | BIT(me);
    attempt[me] = retried
}

inline restart(party) { /* ProgramRound.__init__. A restart before the first vote changes nothing */
    stop(party);
    ready = (STILL_READY -> ready : ready & ~BIT(party));
    stored = (UNSTORED -> stored & ~BIT(party) : stored)
}

inline vote_for(openers) { /* OutputAgreement.vote */
    voters[openers] = voters[openers] | BIT(me);
    SEND(VOTE)
}

inline confirm(openers) { /* ProgramRound._open_outputs */
    assert(winner == NONE || winner == openers);
    assert(openers == SKIP || SIZE(stored | CORRUPT) > DEGREE);
    winner = openers;
    stop(me)
}

inline send_pieces(openers) { /* Opening.contribute */
    assert(SIZE(voters[openers] | CORRUPT) >= QUORUM);
    assert(opened_attempt == NONE || opened_attempt == attempt[me]);
    opened_attempt = attempt[me]
}

#ifdef LYING

active [HONEST] proctype site() {
    byte choice;
end:
    do
    :: atomic { !holders -> choose_holders() }
    :: atomic { MAY_START -> SEND(FLIGHT) }
    :: atomic { MAY_FINISH -> finish() }
    :: atomic { IS_COMPUTING -> restart(me) } /* giving up on a flight has the same effect */
    :: atomic {
        RETRY && HAS_SENT(FLIGHT) && !IS_IN(retried) ->
        retried = retried | BIT(me);
        over = over & ~BIT(me)
    }
    :: atomic {
        holders ->
        select(choice : 0 .. ALL); /* proposed to this site alone, and anew after each restart */
        if
        :: (!HAS_SENT(VOTE) || FORGETFUL) && ACCEPTS(choice) -> vote_for(choice)
        :: HAS_WON(choice) || EAGER && IS_IN(voters[choice]) ->
            if
            :: HAS_WON(choice) -> confirm(choice)
            :: else
            fi;
            if
            :: choice != SKIP && IS_IN(stored) -> send_pieces(choice)
            :: else
            fi
        :: true
        fi;
        choice = 0
    }
    od
}

#else

byte reported, reported_ready; /* as the coordinator has them */
byte confirmed, finished;

active [K] proctype site() {
    do
    :: atomic { ALIVE && MAY_START -> SEND(FLIGHT) }
    :: atomic { ALIVE && MAY_FINISH -> finish() }
    :: atomic { ALIVE && IS_COMPUTING && (holders & dead & ~GOT(FLIGHT)) -> stop(me) }
    :: atomic { /* OutputAgreement.report */
        ALIVE && IS_IN(holders & over & ~reported) && proposal == NONE ->
        reported = reported | BIT(me);
        reported_ready = reported_ready | ready & BIT(me)
    }
    :: atomic {
        ALIVE && !HAS_SENT(VOTE) && proposal != NONE && ACCEPTS(proposal) -> vote_for(proposal)
    }
    :: atomic {
        ALIVE && !IS_IN(confirmed) && proposal != NONE && HAS_WON(proposal) ->
        confirm(proposal);
        confirmed = confirmed | BIT(me);
        if
        :: proposal != SKIP && IS_IN(stored) -> send_pieces(proposal); SEND(PIECE)
        :: else
        fi
    }
    od
}

active proctype coordinator() {
    atomic { choose_holders() }
end:
    atomic { /* OutputProposer._choose */
        reported && (
            SIZE(reported_ready) >= K - D || reported != reported_ready ||
            SIZE(reported_ready | holders & ~dead) < K - D
        ) ->
        proposal = (SIZE(reported_ready) >= K - D -> reported_ready : SKIP);
        reported = 0; reported_ready = 0
    }
}

#define AWAITS(kind) ((kind) == FLIGHT -> holders & ~over : ~confirmed)

inline lose_tails(party, kinds) { /* each link loses some of the last messages, of the first `kinds` */
    for (i : 0 .. K - 1) {
        select(kind : 0 .. kinds);
        do
        :: kind < kinds && i != party ->
            if
            :: AWAITS(kind) & ~dead & BIT(i) ->
                lost[kind * K + i] = lost[kind * K + i] | sent[kind] & BIT(party)
            :: else
            fi;
            kind++
        :: else -> break
        od
    }
    i = 0; kind = 0
}

active proctype faults() {
    byte victim, restarts, who, i, kind;
end:
    do
    :: atomic {
        holders && victim < CRASHES ->
        dead = dead | BIT(victim);
        lose_tails(victim, PIECE); /* no piece of a dead site is counted on */
        victim++
    }
    :: atomic {
        holders && restarts < RESTARTS ->
        select(who : victim .. K - 1);
        restart(who);
        lose_tails(who, VOTE); /* it sends its vote and its pieces again, but no flight */
        reported = reported & ~BIT(who);
        reported_ready = reported_ready & ~BIT(who);
        restarts++; who = 0
    }
    :: holders -> break
    od
}

active proctype end_of_round() {
    timeout ->
    finished = (winner == SKIP || SIZE(sent[PIECE] & ~dead) > DEGREE -> confirmed : 0);
    assert((finished | dead) == ALL)
}

#endif
