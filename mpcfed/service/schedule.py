"""The coordinator's choice of which job runs when. It does no I/O.

The coordinator is not trusted, and sees only the ids of jobs. A site follows a call only if it has
offered that very job among those very sites, so a false call can delay a job and nothing more.
"""

import secrets
from collections.abc import Callable, Mapping

from mpcfed.errors import InputError
from mpcfed.federation.configuration import Agreement
from mpcfed.service.documents import federation_id
from mpcfed.service.notes import Call, JobOffer, Readiness
from mpcfed.service.quorums import among


class JobSchedule:
    """Calls one job at a time. It stores nothing: after a restart it calls afresh."""

    def __init__(
        self, agreement: Agreement, new_attempt: Callable[[], str] = lambda: secrets.token_hex(16)
    ) -> None:
        self._agreement, self._federation = agreement, federation_id(agreement)
        self._new_attempt = new_attempt
        self.call = Call()
        self._present: dict[str, Readiness] = {}
        self._first_seen: dict[str, None] = {}  # the jobs on offer, oldest first

    def hear(self, site: str, readiness: Readiness | None) -> None:
        """Take in a site's word, or with None that it is away."""
        self._present.pop(site, None)
        if readiness and readiness.federation == self._federation:
            self._present[site] = readiness
        offered = dict.fromkeys(o.job for each in self._present.values() for o in each.offers)
        self._first_seen = {job: None for job in self._first_seen if job in offered} | offered

    def advance(self, *, may_call: bool = True) -> None:
        if self.call.offer:
            if not self._goes_on(self.call.offer):
                self.call = Call()
        elif may_call and not any(each.is_busy for each in self._present.values()):
            self._call_next()

    def _goes_on(self, offer: JobOffer) -> bool:
        """Whether the called attempt can still end well, or is ending well."""
        present = {site: self._present[site] for site in offer.sites if site in self._present}
        entered = {site for site, each in present.items() if each.attempt == self.call.attempt}
        busy = {site for site in entered if present[site].is_busy}
        offering = _offering(present, offer)
        if (entered - busy) & offering:  # it was restarted or cut short, so all must begin again
            return False
        if entered - busy:  # it has its result, or has stopped and told the other sites why
            return bool(busy)
        return self._can_do_with(busy | offering, offer, has_begun=bool(entered) or offer.has_begun)

    def _call_next(self) -> None:
        rank = {job: place for place, job in enumerate(self._first_seen)}
        offers = [offer for each in self._present.values() for offer in each.offers]
        distinct = {(offer.job, *offer.sites): offer for offer in offers}.values()
        for offer in sorted(distinct, key=lambda offer: rank[offer.job]):
            same = [each for each in offers if each.job == offer.job]
            has_begun = all(each.has_begun for each in same)
            if self._can_do_with(_offering(self._present, offer), offer, has_begun=has_begun):
                self.call = Call(attempt=self._new_attempt(), offer=offer)
                return

    def _can_do_with(self, ready: set[str], offer: JobOffer, *, has_begun: bool) -> bool:
        try:
            parameters = among(self._agreement, offer.sites).parameters
        except InputError:
            return False
        missing = [site for site, name in enumerate(parameters.names) if name not in ready]
        return not missing or (offer.is_stored and has_begun and parameters.can_spare(missing))


def is_offered(called: JobOffer, offers: list[JobOffer]) -> bool:
    return any((each.job, each.sites) == (called.job, called.sites) for each in offers)


def _offering(present: Mapping[str, Readiness], offer: JobOffer) -> set[str]:
    return {s for s in offer.sites if s in present and is_offered(offer, present[s].offers)}
