"""The end of a run: each site votes on its last state, and serves it until the others have it."""

from collections.abc import Collection

from mpcfed.protocol.machine import Machine, Wait
from mpcfed.protocol.messages import Binding, Done


class Closing:
    """The closing vote on one state. A site that moves on to another makes a new one."""

    def __init__(self, site: Machine) -> None:
        self._site = site
        self._voters: set[int] = set()
        self.closed: set[int] = set()  # those of the others that have not been restarted since
        self.vote: Done | None = None  # this site's, once it is closing
        self._times: tuple[float, float] | None = None  # when it began, and when its wait did

    @property
    def has_quorum(self) -> bool:
        parameters = self._site.parameters
        return len(self._voters & parameters.holders) >= parameters.quorum

    def cast(self, binding: Binding) -> None:
        self.vote = Done(*binding)
        self._voters.add(self._site.index)
        self._site.send(self._site.others, self.vote)

    def receive(self, sender: int) -> None:
        self._voters.add(sender)
        self.closed.add(sender)

    def resend(self, party: int) -> None:
        self.closed.discard(party)
        if self.vote:
            self._site.send([party], self.vote)

    def has_heard_all_but(self, gone: Collection[int]) -> bool:
        return set(self._site.others) <= self._voters.union(gone)

    def is_late(self) -> bool:
        """Return whether the site has waited long enough for the others' votes."""
        # A site on a slow line may still be receiving the result, so the wait starts after that.
        site, deadlines = self._site, self._site.parameters.deadlines
        if self._times is None:
            self._times = site.now, site.now
        elif site.transferring - self._voters:
            self._times = self._times[0], min(site.now, self._times[0] + deadlines.slow)
        # The others need this long to find a site away, and to ask for help in its place.
        return site.passed(self._times[1] + max(deadlines.linger, 2 * deadlines.silence))

    def waiting(self) -> Wait | None:
        unheard = frozenset(self._site.others) - self._voters
        return Wait("the closing vote from", unheard) if unheard else None
