/* The settings and the notation that the models share. */

#ifndef K
#define K 4 /* sites, at most 7 */
#endif
#ifndef T
#define T 1 /* colluders */
#endif
#ifndef D
#define D 1 /* dropouts */
#endif
#ifndef CRASHES
#define CRASHES D
#endif

/* Each of these breaks one rule when it is set, to show that the checks can fail. */
#ifndef QUORUM
#define QUORUM (K - D)
#endif
#ifndef FORGETFUL
#define FORGETFUL 0 /* a restart loses the site's vote */
#endif

#define BIT(site) (1 << (site))
#define ALL (BIT(K) - 1)
#define SIZE(s) (((s) & 1) + ((s) >> 1 & 1) + ((s) >> 2 & 1) + ((s) >> 3 & 1) + ((s) >> 4 & 1) + ((s) >> 5 & 1) + ((s) >> 6 & 1))
#define WITHIN(part, whole) (((part) & ~(whole)) == 0)
#define SKIP 0
#define NONE 255

/* The rules treat all sites alike, so the last may stand for the corrupt and the first for the dead. */
#ifdef LYING
#define HONEST (K - T)
#else
#define HONEST K
#endif
#define CORRUPT (ALL & ~(BIT(HONEST) - 1))

#define me _pid
#define ALIVE (!(dead & BIT(me)))
#define HAS_SENT(kind) (sent[kind] & BIT(me))
#define SEND(kind) sent[kind] = sent[kind] | BIT(me)
