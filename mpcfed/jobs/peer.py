"""One site's side of a run on real links, as blocking calls."""

import logging
from collections.abc import Callable
from functools import partial

from mpcfed.errors import Error, LocalError, RunError
from mpcfed.jobs.call_counts import extra_call, has_parted, missing_call
from mpcfed.jobs.job import RunSetup
from mpcfed.jobs.old_rounds import OldRounds
from mpcfed.jobs.step import Step
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import State
from mpcfed.runtime.driver import Driver
from mpcfed.runtime.store import Store

log = logging.getLogger("mpcfed")

# In a row. Each takes room in the journal, and a coordinator can ask for any number.
MAX_SKIPS = 1000
# Each attempt at a program costs its whole time, and adds to the statistical error of its masks.
MAX_ATTEMPTS = 32


class Peer:
    """Takes a site through the rounds of one run.

    The site's state machine runs in the driver's thread. Contributions are computed and sums are
    applied in the caller's thread, so the links stay served however long that takes.
    """

    def __init__(self, driver: Driver[Site], store: Store, setup: RunSetup) -> None:
        self.driver, self.site = driver, driver.machine
        self._old_rounds = OldRounds(driver, store, setup.retired)
        self._has_free_calls = setup.has_free_calls
        self.members: frozenset[int] = frozenset()  # of the last round that ended here
        self._sat_out: set[int] = set()  # since the last sum
        self._skips = self._attempts = 0  # since then, too
        self._decoded: int | None = None  # the last round whose total has been used up

    @property
    def state(self) -> State:
        return self.site.state

    @property
    def weights(self) -> list[float]:
        return self.site.weights

    def start(self) -> None:
        """Wait until the run has started, which takes all sites the first time."""
        self.driver.call(until=lambda: self.site.started)

    def round(self, state: State, step: Step) -> None:
        """Take part in the round that starts from this state.

        The site may then be many steps on, if it has fallen behind and caught up.
        """
        site, number, call = self.site, state.round, self.driver.call
        step = self._old_rounds.adapt(state, step)
        if site.state is not state:
            return

        def is_over() -> bool:
            return site.state is not state or site.outcome is not None

        def begin() -> None:
            if site.state is state:
                step.begin(site, step.task(site.binding))

        def may_go_on() -> bool:
            return site.may_deal or is_over()

        def miscount() -> Error | None:
            # After a catch-up, the others have closed on a state that includes this call.
            return extra_call(site, step) if site.state is state else None

        self._call_unless(begin, may_go_on, miscount)
        if not is_over():
            offer = step.offer(site.index)
            if offer.try_wide:
                log.info("asking for the wide field: %s", offer.problem)
            elif offer.problem:
                log.warning("sitting out this round of %s: %s", step.purpose, offer.problem)
            self._call_unless(partial(offer.make, site, number), is_over, miscount)
        outcome = site.outcome
        if outcome and site.state is state:
            if self._decoded == number:
                raise LocalError("this call was interrupted as it ended: connect again")
            self._decoded, self.members = number, outcome.members
            call(partial(site.commit, number, step.settle(outcome)))
            self._stop_if_skips_recur(step, outcome)

    def agree(self) -> None:
        """Cast the closing vote, and wait for a quorum of equal ones."""
        if not self.site.agreed:
            self._call_unless(self.site.close, self._has_agreed, partial(missing_call, self.site))

    def linger(self, *, for_absent: bool) -> None:
        """Serve the result until every site has it, or the deadline passes."""

        def is_done() -> bool:
            wait = None if for_absent else self.site.waiting()
            is_unneeded = bool(wait and wait.parties <= self.site.away) or self._has_parted()
            return self.site.finished or is_unneeded

        self.driver.call(until=is_done)

    def _has_agreed(self) -> bool:
        return self.site.agreed or self._has_parted()

    def _has_parted(self) -> bool:
        return self._has_free_calls and has_parted(self.site)

    def _call_unless(
        self,
        action: Callable[[], object],
        until: Callable[[], bool],
        miscount: Callable[[], Error | None],
    ) -> None:
        """Act and wait, but raise if the sites turn out to make different numbers of calls."""
        error: Error | None = None

        def is_over() -> bool:
            nonlocal error
            error = miscount() if self._has_free_calls else None
            return bool(error) or until()

        self.driver.call(action, until=is_over)
        if error:
            raise error

    def _stop_if_skips_recur(self, step: Step, outcome: Outcome) -> None:
        """Stop if rounds are skipped for a cause that would only recur."""
        parameters = self.site.parameters
        # Under `liars`, a lying holder can have rounds skipped too.
        suspects = () if parameters.liars else {parameters.coordinator}
        self._skips = 0 if outcome.members else self._skips + 1
        self._attempts = 0 if outcome.members else self._attempts + outcome.is_abandoned
        if self._attempts >= MAX_ATTEMPTS:
            raise RunError(
                f"the {step.purpose} was cut short {MAX_ATTEMPTS} times in a row: either a site"
                " keeps losing its links, or a site or the coordinator is at fault",
                suspects=suspects,
            )
        if self._skips >= MAX_SKIPS:
            raise RunError(
                f"the coordinator has had {MAX_SKIPS} rounds in a row skipped: either it is at"
                " fault, or the plan's sampling keeps drawing sites that are away",
                suspects=suspects,
            )
        if outcome.members or outcome.widens or step.if_skipped is not None:
            self._sat_out.clear()
            return
        self._sat_out |= outcome.sat_out
        if len(self._sat_out) > (parameters.dealers - parameters.least if step.optional else 0):
            cause = step.misfit_cause or "the message there names them"
            raise RunError(
                f"the {step.purpose} needs more sites, and {parameters.name(*self._sat_out)} sat"
                f" out with values that are not finite or too large ({cause})",
                suspects=self._sat_out,
            )
