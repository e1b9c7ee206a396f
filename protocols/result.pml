/* The vote on a round's result among K named holders, for spin. evidence.md says how to run it.
 *
 * T holders do as they please, so each honest one may open any of three results, and another after
 * each restart. Checked: no two sites take different results, whether they are holders or not, and
 * whether they count votes or catch up.
 */

#define LYING
#include "common.pml"

/* Each of these breaks one rule when it is set, to show that the checks can fail. */
#ifndef HASTY
#define HASTY 0 /* a holder takes the result that it has opened, without the vote */
#endif
#ifndef VOUCHERS
#define VOUCHERS (T + 1)
#endif

#define RESULTS 3
#define VOTE 0

byte sent[1];
byte voters[RESULTS];
byte vouchers[RESULTS]; /* the holders whose next state comes from this result */
byte taken = NONE;

/* A corrupt holder votes and vouches for every result. */
#define HAS_WON(result) (SIZE(voters[result] | CORRUPT) >= QUORUM)
#define IS_VOUCHED(result) (SIZE(vouchers[result] | CORRUPT) >= VOUCHERS)

inline take(result) {
    assert(taken == NONE || taken == result);
    taken = result
}

active [HONEST] proctype holder() {
    byte result;
end:
    do
    :: atomic {
        select(result : 0 .. RESULTS - 1);
        if
        :: !HAS_SENT(VOTE) || FORGETFUL -> /* HolderRound._vote_for */
            voters[result] = voters[result] | BIT(me);
            SEND(VOTE)
        :: HAS_WON(result) || IS_VOUCHED(result) || HASTY -> /* take_outcome, or CatchUp */
            take(result);
            vouchers[result] = vouchers[result] | BIT(me)
        :: true
        fi;
        result = 0
    }
    od
}

/* One process stands for all the sites that are no holders, since they only listen. */
active proctype dealers() {
    byte result;
end:
    do
    :: atomic {
        select(result : 0 .. RESULTS - 1);
        if
        :: HAS_WON(result) || IS_VOUCHED(result) -> take(result)
        :: true
        fi;
        result = 0
    }
    od
}
