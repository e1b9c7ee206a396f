/* The rest of a checked round once the first vote has won, for the model checker spin.
 * round.pml shows that only one first choice wins. evidence.md says how to run both.
 *
 * With LYING, the coordinator proposes anything to anyone at any time, T sites vote for every choice
 * and send any holder false check shares, and honest sites restart at will. Checked: at most one
 * second choice wins; no piece is sent before a quorum has voted to open; no round that has sent a
 * piece is skipped; and if T <= L, a dealer is left out exactly if its proof is false.
 *
 * Without it, all follow the protocol, CRASHES sites may die for good and there are up to RESTARTS
 * restarts. Checked besides: every living site gets the sum or skips the round, if the first vote has
 * named all sites. The deadline `slow` is left out, to show that this does not depend on it.
 *
 * One dealer stands for all. That false shares show unless they outnumber the spare ones is assumed
 * here, and is a fact about polynomials.
 */

#include "common.pml"

#ifndef L
#define L T /* liars */
#endif
#ifndef RESTARTS
#define RESTARTS 1
#endif

/* Each of these breaks one rule when it is set, to show that the checks can fail. */
#ifndef THRESHOLD
#define THRESHOLD (K - D - L) /* how many shares fix a polynomial */
#endif
#ifndef BLIND
#define BLIND 0 /* a witness votes without comparing its own verdict */
#endif
#ifndef EAGER
#define EAGER 0 /* a holder sends its piece as soon as it has voted to open */
#endif
#ifndef IMPATIENT
#define IMPATIENT 0 /* a holder skips the round if a piece is missing */
#endif
#ifndef UNSTORED
#define UNSTORED 0 /* a restart loses the verdict */
#endif

#define CHECK 0
#define VOTE 1
#define PIECE 2
#define KINDS 3

/* A choice is a set of witnesses, plus LEFT_OUT if it leaves the dealer out. */
#define LEFT_OUT BIT(K) /* so K is at most 6 */
#define WITNESSES(choice) ((choice) & ALL)
#define LEAVES_OUT(choice) (((choice) & LEFT_OUT) != 0)

byte sent[KINDS];       /* who has sent it */
byte lost[KINDS * K];   /* for each recipient: whose will never come */
byte voters[128];
byte holders;           /* those whom the first vote names */
byte judged, found_false; /* who has stored a verdict; whose is that the proof is false */
byte dead;
bit is_false, is_skipped;
byte winner = NONE;

#define IS_IN(set) (((set) & BIT(me)) != 0)
#define GOT(kind) (sent[kind] & ~lost[(kind) * K + me] | CORRUPT)
#define HAS_WON(choice) (SIZE(voters[choice] & GOT(VOTE) | CORRUPT) >= QUORUM)
#define MAY_CHECK (IS_IN(holders) && !HAS_SENT(CHECK))
#define MAY_JUDGE (IS_IN(holders & ~judged) && WITHIN(holders, GOT(CHECK)))
#define AGREES(choice) (IS_IN(judged) && IS_IN(found_false) == LEAVES_OUT(choice))
#define ACCEPTS(choice) ((choice) == SKIP || SIZE(WITNESSES(choice)) >= K - D && (BLIND || !IS_IN(choice) || AGREES(choice)))

inline judge(failed) { /* CheckAgreement.store_verdict */
    judged = judged | BIT(me);
    found_false = found_false | (failed) << me
}

inline vote_for(choice) { /* CheckAgreement._make_vote */
    voters[choice] = voters[choice] | BIT(me);
    SEND(VOTE)
}

inline confirm(choice) { /* TwoVoteRound._follow_second_vote */
    assert(winner == NONE || winner == choice);
    assert(choice == SKIP || T > L || LEAVES_OUT(choice) == is_false);
    winner = choice;
    is_skipped = is_skipped || choice == SKIP;
    assert(!(is_skipped && sent[PIECE]))
}

inline send_piece(choice) { /* CheckedRound._open */
    assert(SIZE(voters[choice] | CORRUPT) >= QUORUM);
    SEND(PIECE);
    assert(!is_skipped)
}

inline begin() { /* the first vote names any quorum or more, and the proof is true or false */
    select(holders : 1 .. ALL);
    if
    :: SIZE(holders) < K - D -> holders = ALL
    :: else
    fi;
    if
    :: is_false = 1
    :: is_false = 0
    fi
}

#ifdef LYING

active [HONEST] proctype site() {
    byte choice;
end:
    do
    :: atomic { !holders -> begin() }
    :: atomic { MAY_CHECK -> SEND(CHECK) }
    :: atomic { MAY_JUDGE -> judge(is_false) } /* a false share that shows stops it, and it does no more */
    :: atomic {
        MAY_JUDGE && SIZE(holders & CORRUPT) > SIZE(holders) - THRESHOLD -> judge(!is_false)
    }
    :: atomic { IMPATIENT && winner != NONE -> is_skipped = 1; assert(!(is_skipped && sent[PIECE])) }
    :: atomic {
        holders ->
        select(choice : 0 .. 2 * LEFT_OUT - 1); /* proposed to this site alone, and anew after a restart */
        if
        :: (!HAS_SENT(VOTE) || FORGETFUL) && ACCEPTS(choice) -> vote_for(choice)
        :: HAS_WON(choice) || EAGER && IS_IN(voters[choice]) ->
            if
            :: HAS_WON(choice) -> confirm(choice)
            :: else
            fi;
            if
            :: choice != SKIP && IS_IN(holders) && !(IMPATIENT && is_skipped) -> send_piece(choice)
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
byte proposal = NONE, confirmed, finished;

active [K] proctype site() {
    do
    :: atomic { ALIVE && MAY_CHECK -> SEND(CHECK) }
    :: atomic { ALIVE && MAY_JUDGE -> judge(is_false) }
    :: atomic { /* TwoVoteRound._vote_again */
        ALIVE && IS_IN(holders & ~reported) && proposal == NONE &&
        (IS_IN(judged) || holders & dead & ~GOT(CHECK)) ->
        reported = reported | BIT(me);
        reported_ready = reported_ready | judged & BIT(me)
    }
    :: atomic {
        ALIVE && !HAS_SENT(VOTE) && proposal != NONE && ACCEPTS(proposal) -> vote_for(proposal)
    }
    :: atomic {
        ALIVE && !IS_IN(confirmed) && proposal != NONE && HAS_WON(proposal) ->
        confirm(proposal);
        confirmed = confirmed | BIT(me);
        if
        :: proposal != SKIP -> send_piece(proposal)
        :: else
        fi
    }
    od
}

active proctype coordinator() {
    atomic { holders = ALL; is_false = 1 }
end:
    atomic { /* CheckProposer */
        reported && (
            SIZE(reported_ready) >= K - D || reported != reported_ready ||
            SIZE(reported_ready | holders & ~dead) < K - D
        ) ->
        proposal = (SIZE(reported_ready) >= K - D -> reported_ready | LEFT_OUT : SKIP);
        reported = 0; reported_ready = 0
    }
}

active proctype faults() {
    byte victim, restarts, who, kinds;
end:
    do
    :: atomic { /* each link loses any tail of the victim's messages */
        holders && victim < CRASHES ->
        dead = dead | BIT(victim);
        for (who : victim + 1 .. K - 1) {
            select(kinds : 0 .. 2);
            lost[VOTE * K + who] = lost[VOTE * K + who] | (kinds > 0) << victim;
            lost[CHECK * K + who] = lost[CHECK * K + who] | (kinds > 1) << victim
        }
        victim++; who = 0; kinds = 0
    }
    :: atomic { /* the living send their check shares again, and the dead do not */
        holders && restarts < RESTARTS ->
        select(who : victim .. K - 1);
        lost[CHECK * K + who] = lost[CHECK * K + who] | dead;
        judged = (UNSTORED -> judged & ~BIT(who) : judged);
        reported = reported & ~BIT(who);
        reported_ready = reported_ready & ~BIT(who);
        restarts++; who = 0
    }
    :: holders -> break
    od
}

active proctype end_of_round() {
    timeout -> /* no piece of a dead site is counted on */
    finished = (winner == SKIP || SIZE(sent[PIECE] & ~dead) >= K - D -> confirmed : 0);
    assert((finished | dead) == ALL)
}

#endif
