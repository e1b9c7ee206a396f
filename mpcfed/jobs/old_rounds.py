"""Ends the rounds that were under way when a run's sites were upgraded.

A site deals and votes once a round, so a round cannot begin anew with another task. If any site has
stored it, all finish it as it began: with the job's former step, and with the first release's limbs
in place of residues. But if the job has retired that sum, all pass over the round and open nothing.

Each site names its stored tasks before it greets another, so the others can tell. They take its
word only in the rounds that were under way at the upgrade.
"""

from dataclasses import replace
from functools import partial

from mpcfed.jobs.job import RetiredSums
from mpcfed.jobs.step import Step
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import State
from mpcfed.runtime.driver import Driver
from mpcfed.runtime.store import Store


class OldRounds:
    """Chooses the form of each step. In a run that began later, every step stays as it is."""

    def __init__(self, driver: Driver[Site], store: Store, retired: RetiredSums) -> None:
        self._site, self._store, self._driver = driver.machine, store, driver
        self._retired = retired
        self._last: int | None = None  # no later round was begun by an earlier version

    def adapt(self, state: State, step: Step) -> Step:
        """Return the step for the round from this state, unless the site has left that by then."""
        if self._last is not None and state.round > self._last:
            return step
        site, call, chosen = self._site, self._driver.call, step
        is_passed_over = False

        def is_chosen() -> bool:
            nonlocal chosen
            choice = self._choose(state, step) if site.state is state else step
            site.awaits_greetings, chosen = choice is None, choice or step
            return choice is not None

        def pass_over_if_retired() -> None:
            nonlocal is_passed_over
            if is_passed_over := site.state is state and self._is_retired():
                site.pass_over(partial(self._retired.could_lead, state.arrays))

        call(until=is_chosen)
        call(pass_over_if_retired, until=lambda: site.state is not state or not is_passed_over)
        return chosen

    def _choose(self, state: State, step: Step) -> Step | None:
        """Choose in the driver's thread, or return None while more sites must be heard."""
        site, self._last = self._site, self._store.last_old_round()
        if self._last is not None and state.round > self._last:
            return step
        if not site.stored_task or self._is_retired():
            if not self._has_heard_enough(step):
                return None
            if self._last is None:
                # A few sites can be one round ahead of those that vouch for `round_reached`.
                self._store.set_last_old_round(site.round_reached + 1)
        former = step.formerly or step
        forms = [former]
        if former.aggregation.sections:
            forms.insert(0, replace(former, aggregation=former.aggregation.in_limbs()))
        return next((each for each in forms if each.task(site.binding) in site.tasks_begun), step)

    def _is_retired(self) -> bool:
        site = self._site
        is_old = self._last is None or site.state.round <= self._last
        return is_old and any(task.purpose in self._retired.purposes for task in site.tasks_begun)

    def _has_heard_enough(self, step: Step) -> bool:
        """Whether all sites have greeted, but for absent ones that the round can do without."""
        site, parameters = self._site, self._site.parameters
        needs_all = step.aggregation.least == parameters.sites and not step.optional
        spare = 0 if needs_all else parameters.dropouts
        return site.ungreeted <= site.away and len(site.ungreeted) <= spare
