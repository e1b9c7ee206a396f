"""A site's running process, as blocking calls."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

from mpcfed.errors import InputError, LocalError, RunError
from mpcfed.federation.folder import SITE_FILE, Folder
from mpcfed.jobs.aggregations import Sum
from mpcfed.jobs.step import Offer, Step
from mpcfed.protocol.machine import StoredMessage
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.site import SECURE, Site
from mpcfed.protocol.state import State
from mpcfed.runtime.node import Party

log = logging.getLogger("mpcfed")

# In a row. Each takes room in the journal, and a coordinator can ask for any number.
MAX_SKIPS = 1000
# The sites must agree on these terms too, but may change them together in the course of a run.
ADJUSTABLE_TERMS = frozenset({"plan.rounds", "deadlines.silence"})


class Peer(Party[Site]):
    summation = SECURE

    def __init__(
        self,
        folder: Folder,
        terms: Mapping[str, str],
        weight: float,
        *,
        known_rosters: Iterable[Sequence[str]] = (),
        durable: bool = True,
        always_journal: bool = False,
    ) -> None:
        folder.require_role(coordinator=False)
        agreement = folder.agreement
        terms = agreement.terms | dict(terms)
        self._known_rosters = list(known_rosters)
        self._objection = ""  # to an exact sum
        self._sat_out: set[int] = set()  # since the last sum
        self._skips = 0  # since then, too
        self._decoded: int | None = None  # the last round whose total has been used up
        self.restored_steps = 0
        self.members: frozenset[int] = frozenset()  # of the last round that ended here

        def make(records: Sequence[StoredMessage], state: State | None) -> Site:
            self.restored_steps = state.step if state else 0
            make_site = partial(Site, adjustable=ADJUSTABLE_TERMS, summation=self.summation)
            return make_site(agreement.parameters, folder.index, terms, weight, records, state)

        super().__init__(folder, make, durable=durable, always_journal=always_journal)

    def start(self) -> State:
        """Wait until the run has started, which takes all sites the first time."""
        self.driver.call(until=lambda: self.machine.started)
        return self.machine.state

    def round(self, state: State, step: Step) -> State:
        """Take part in the round that starts from this state, and return the next one.

        That may be many steps on, if this site has fallen behind and caught up.
        """
        site, number, call = self.machine, state.round, self.driver.call

        def is_over() -> bool:
            return site.state is not state or site.outcome is not None

        def begin() -> None:
            if site.state is state:
                if isinstance(step.aggregation, Sum):
                    self._note_exact_sum(step)
                site.begin(step.task(site.binding))

        call(begin, until=lambda: site.may_deal or is_over())
        if not is_over():
            call(partial(self._offer(step).make, site, number), until=is_over)
        outcome = site.outcome
        if outcome and site.state is state:
            if self._decoded == number:
                raise LocalError("this call was interrupted as it ended: connect again")
            self._decoded, self.members = number, outcome.members
            call(partial(site.commit, number, step.settle(outcome)))
            self._stop_if_skips_recur(step, outcome)
        return site.state

    def agree(self) -> None:
        """Cast the closing vote, and wait for a quorum of equal ones."""
        self.driver.call(self.machine.close, until=lambda: self.machine.agreed)

    def linger(self) -> None:
        """Serve the result until every site has it, or the deadline passes."""
        self.driver.call(until=lambda: self.machine.finished)

    def _stop_if_skips_recur(self, step: Step, outcome: Outcome) -> None:
        """Stop if rounds are skipped for a cause that would only recur."""
        self._skips = 0 if outcome.members else self._skips + 1
        if self._skips >= MAX_SKIPS:
            raise RunError(
                f"the coordinator has had {MAX_SKIPS} rounds in a row skipped: either it is at"
                " fault, or the plan's sampling keeps drawing sites that are away",
                suspects={self.machine.parameters.coordinator},
            )
        if outcome.members or outcome.widens or step.if_skipped is not None:
            self._sat_out.clear()
            return
        self._sat_out |= outcome.sat_out
        parameters = self.machine.parameters
        if len(self._sat_out) > (parameters.dropouts if step.optional else 0):
            cause = step.misfit_cause or "the message there names them"
            raise RunError(
                f"the {step.purpose} needs more sites, and {parameters.name(*self._sat_out)} sat"
                f" out with values that are not finite or too large ({cause})",
                suspects=self._sat_out,
            )

    def _offer(self, step: Step) -> Offer:
        if isinstance(step.aggregation, Sum) and (objection := self._objection):
            log.warning("sitting out the %s: %s", step.purpose, objection)
            return Offer()
        offer = step.offer(self.folder.index)
        if offer.try_wide:
            log.info("asking for the wide field: %s", offer.problem)
        elif offer.problem:
            log.warning("sitting out this round of %s: %s", step.purpose, offer.problem)
        return offer

    def _note_exact_sum(self, step: Step) -> None:
        """Exact sums over two sets of sites show the figures of those that are in only one."""
        names = list(self.machine.parameters.names)
        earlier = [list(roster) for roster in (*self.store.rosters(), *self._known_rosters)]
        changed = {name for roster in earlier for name in set(roster) ^ set(names)}
        self._objection = ""
        if not changed or sorted(self.folder.settings.exact_sums_with) == names:
            self.store.add_roster(names)
            return
        self._objection = (
            "the sites have changed since an earlier exact sum, so a new one could show the"
            f" figures of {', '.join(sorted(changed))}. If they and you accept that, add"
            f" `exact_sums_with = {names}` to {SITE_FILE}"
        )
        if step.if_skipped is None:
            raise InputError(self._objection)
