"""Exact answers over two sets of sites show the figures of those that are in only one.

So a site remembers the sets behind its exact answers, and who has consented to their differences.
"""

from collections.abc import Collection, Iterable, Sequence

from mpcfed.service.notes import Position
from mpcfed.service.records import Memory

DIFFERENCE = (
    "The others have given exact answers without this site, or may do so. Beside those, an exact"
    " answer with it shows this site's own totals. Approving this job accepts that, for later jobs"
    " too."
)
LEFT_OUT = (
    "It leaves this site out. Beside an exact answer with this site, its answer shows this site's"
    " own totals. Approving it accepts that."
)


class Differences:
    """Keeps track of the sets of sites behind this site's exact answers.

    `everyone` lists the sites with data, and `rosters` the sets behind the exact sums so far.
    """

    def __init__(
        self, everyone: Sequence[str], rosters: Iterable[Sequence[str]], memory: Memory
    ) -> None:
        self._everyone, self._memory = list(everyone), memory
        self.rosters = {tuple(roster) for roster in rosters}

    def note_standing_consent(self, site: str, *, is_given: bool) -> None:
        others = set(self._memory.may_be_left_out) - {site}
        self._memory.may_be_left_out = sorted(others | {site} if is_given else others)

    def note_answer(self, sites: Collection[str]) -> None:
        """An exact job begins among these sites, which the missing ones have consented to."""
        roster = [name for name in self._everyone if name in sites]
        self.rosters.add(tuple(roster))
        self._settle(roster)

    def note_change(self, unwilling_leaver: str | None) -> None:
        """Approving a change was each site's consent to what the new roster shows."""
        if unwilling_leaver is None:
            self._settle(self._everyone)
        else:  # the next exact answer would show a site that has not consented to that
            settled = self._memory.settled
            self._memory.settled = [each for each in settled if unwilling_leaver not in each]

    def unsettled(self) -> list[Sequence[str]]:
        return [roster for roster in self.rosters if list(roster) not in self._memory.settled]

    def missing_sites(self) -> list[str]:
        """Return the sites that were missing from one of this site's exact answers."""
        return [n for n in self._everyone if any(n not in roster for roster in self.rosters)]

    def would_show(self, own_name: str, others: Iterable[Position]) -> bool:
        """Whether an exact answer with this site would show it, against its operator's will."""
        is_missed = any(own_name in each.summed_without for each in others)
        return (is_missed or self._memory.has_stood_aside) and not self._memory.accepts_difference

    def _settle(self, roster: list[str]) -> None:
        if roster not in self._memory.settled:
            self._memory.settled = [*self._memory.settled, roster]
