/* One round of the protocol, for the model checker spin. evidence.md says how to run it.
 *
 * With LYING, the coordinator and T sites do as they please, and honest sites restart at will.
 * Checked: at most one choice wins, and a sum covers two honest sites.
 *
 * Without it, all follow the protocol and CRASHES sites may die for good. Checked besides: every
 * other site gets the sum. No step can repeat, so a round that never ends shows as a deadlock.
 *
 * A set of sites is a bitmap. A message that was sent can be read at any later time, which stands
 * for every delay and repetition. Shares have no values here: their secrecy is checked elsewhere.
 */

#include "common.pml"

/* Each of these breaks one rule when it is set, to show that the checks can fail. */
#ifndef LEAST
#define LEAST (K - D)
#endif
#ifndef IMPATIENT
#define IMPATIENT 0 /* the coordinator proposes on the first quorum of reports */
#endif
#ifndef NO_TAKEOVER
#define NO_TAKEOVER 0 /* nobody opens the slice of a dead opener */
#endif

/* What a site sends, in the order in which its links carry it. */
#define DEAL 0
#define VOTE 1
#define PIECE 2
#define SLICE 3
#define KINDS 4

byte sent[KINDS];     /* who has sent it */
byte lost[KINDS * K]; /* for each recipient: whose was under way when they died */
byte voters[128];     /* for each choice of members */
byte report[K];       /* whose shares each site holds */
byte reported, dead, openers;
byte proposal = NONE, opened = NONE;

/* A corrupt site may have sent anything, so it counts as having dealt, and voted for each choice. */
#define GOT(kind) (sent[kind] & ~lost[(kind) * K + me] | CORRUPT)
#define HAS_WON(members) (SIZE(voters[members] & GOT(VOTE) | CORRUPT) >= QUORUM)
#define HELD (report[me] | GOT(DEAL))
#define ACCEPTS(members) ((members) == SKIP || SIZE(members) >= LEAST && WITHIN(members, HELD))

inline vote_for(members) { /* Voting.cast */
    voters[members] = voters[members] | BIT(me);
    SEND(VOTE)
}

inline decide(members) { /* Voting.count. From here on, the site sends pieces of this sum */
    assert(opened == NONE || opened == members);
    assert(members == SKIP || SIZE(members & ~CORRUPT) >= 2);
    opened = members
}

#ifdef LYING

active [HONEST] proctype site() {
    byte choice;
end:
    do
    :: atomic { !HAS_SENT(DEAL) && !HAS_SENT(VOTE) -> SEND(DEAL) }
    :: atomic {
        select(choice : 0 .. ALL); /* proposed to this site alone, and anew after each restart */
        if
        :: (!HAS_SENT(VOTE) || FORGETFUL) && ACCEPTS(choice) -> vote_for(choice)
        :: HAS_WON(choice) -> decide(choice)
        :: true
        fi;
        choice = 0
    }
    od
}

#else

byte finished;

active [K] proctype site() {
    bool decided;
    do
    :: atomic { ALIVE && !HAS_SENT(DEAL) && !HAS_SENT(VOTE) && !decided -> SEND(DEAL) }
    :: atomic { /* MemberAgreement.report */
        ALIVE && !(reported & BIT(me)) && proposal == NONE && (GOT(DEAL) | dead) == ALL ->
        report[me] = GOT(DEAL);
        reported = reported | BIT(me)
    }
    :: atomic {
        ALIVE && !HAS_SENT(VOTE) && proposal != NONE && ACCEPTS(proposal) -> vote_for(proposal)
    }
    :: atomic {
        ALIVE && !decided && proposal != NONE && HAS_WON(proposal) ->
        decide(proposal);
        decided = true
    }
    :: atomic { ALIVE && decided && !HAS_SENT(PIECE) && WITHIN(opened, HELD) -> SEND(PIECE) }
    :: atomic { /* Opening.advance, for its own slice */
        ALIVE && decided && (openers & BIT(me)) && !HAS_SENT(SLICE) &&
        SIZE(GOT(PIECE)) >= K - D && WITHIN(openers, GOT(PIECE) | dead) -> SEND(SLICE)
    }
    :: atomic { /* and for those of the dead, whose pieces only the living send again */
        ALIVE && decided && !(finished & BIT(me)) && (
            WITHIN(openers, GOT(SLICE)) ||
            !NO_TAKEOVER && WITHIN(openers, GOT(SLICE) | dead) && SIZE(sent[PIECE] & ~dead) >= K - D
        ) -> finished = finished | BIT(me)
    }
    od
}

/* It has missed some of the dead, and counts the reports of the rest. See Coordinator._advance. */
#define PRESENT (reported & ~away)

active proctype coordinator() {
    byte away, members, i;
end:
    do
    :: atomic { proposal == NONE && (dead & ~away) -> away = dead }
    :: atomic {
        proposal == NONE && SIZE(PRESENT) >= K - D && (IMPATIENT || (reported | away) == ALL) ->
        members = ALL;
        for (i : 0 .. K - 1) {
            if
            :: PRESENT & BIT(i) -> members = members & report[i]
            :: else
            fi
        }
        if
        :: SIZE(members) >= LEAST -> proposal = members; openers = PRESENT
        :: else -> break
        fi;
        away = 0; members = 0; i = 0
    }
    od
}

active proctype crashes() {
    byte victim, i, kind;
    do
    :: atomic {
        victim < CRASHES ->
        dead = dead | BIT(victim);
        for (i : victim + 1 .. K - 1) { /* each link loses the tail of what it carried */
            select(kind : 0 .. KINDS);
            do
            :: kind < KINDS ->
                lost[kind * K + i] = lost[kind * K + i] | sent[kind] & BIT(victim);
                kind++
            :: else -> break
            od
        }
        victim++; i = 0; kind = 0
    }
    :: break
    od
}

active proctype end_of_round() {
    timeout -> assert((finished | dead) == ALL)
}

#endif
