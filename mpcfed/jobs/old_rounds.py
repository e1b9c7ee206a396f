"""Finishes a round that the first release began, in which long numbers were sent as limbs.

A site deals and votes once a round, so the round cannot begin anew with residues: if any site has
stored it with limbs, all must use limbs. Each site names its stored tasks before it greets another,
so the others can tell. They take its word only in the rounds that were under way at the upgrade.
"""

from dataclasses import replace

from mpcfed.jobs.step import Step
from mpcfed.protocol.site import Site
from mpcfed.protocol.state import State
from mpcfed.runtime.driver import Driver
from mpcfed.runtime.store import Store


class OldRounds:
    """Chooses the encoding of each step. In a run that began later, that is always residues."""

    def __init__(self, driver: Driver[Site], store: Store) -> None:
        self._site, self._store, self._driver = driver.machine, store, driver
        self._last: int | None = None  # no later round is in limbs

    def adapt(self, state: State, step: Step) -> Step:
        """Return the step for the round from this state, in limbs if it was begun with them."""
        if self._last is not None and state.round > self._last:
            return step
        site, chosen = self._site, [step]

        def is_chosen() -> bool:
            choice = self._choose(state, step) if site.state is state else step
            site.awaits_greetings, chosen[0] = choice is None, choice or step
            return choice is not None

        self._driver.call(until=is_chosen)
        return chosen[0]

    def _choose(self, state: State, step: Step) -> Step | None:
        """Choose in the driver's thread, or return None while more sites must be heard."""
        site, self._last = self._site, self._store.last_old_round()
        if self._last is not None and state.round > self._last:
            return step
        if not site.stored_task:
            if not self._has_heard_enough(step):
                return None
            if self._last is None:
                # A few sites can be one round ahead of those that vouch for `round_reached`.
                self._store.set_last_old_round(site.round_reached + 1)
        old = replace(step, aggregation=step.aggregation.in_limbs())
        task = old.task(site.binding)
        is_old = site.stored_task == task if site.stored_task else site.is_begun_elsewhere(task)
        return old if is_old and step.aggregation.sections else step

    def _has_heard_enough(self, step: Step) -> bool:
        """Whether all sites have greeted, but for absent ones that the round can do without."""
        site, parameters = self._site, self._site.parameters
        needs_all = step.aggregation.least == parameters.sites and not step.optional
        spare = 0 if needs_all else parameters.dropouts
        return site.ungreeted <= site.away and len(site.ungreeted) <= spare
