"""The one place where a site's policy and its ledger are applied to what a job wants to send."""

import logging
from collections.abc import Callable
from dataclasses import replace

from mpcfed.errors import InputError, RunError
from mpcfed.federation.configuration import DEFAULT_DELTA
from mpcfed.federation.folder import Folder
from mpcfed.federation.policy import require_exact_release
from mpcfed.jobs.aggregations import Average
from mpcfed.jobs.noised_sum import NoisedSum
from mpcfed.jobs.step import Step
from mpcfed.privacy.ledger import Charge, Ledger
from mpcfed.protocol.state import Arrays, State
lazy from mpcfed.privacy.accounting import epsilon_of

log = logging.getLogger("mpcfed")


class Gate:
    """Every step passes through its site's gate before it reaches the protocol.

    Making one checks the site's ledger. A simulated site has no folder, and so no policy.
    """

    def __init__(self, folder: Folder | None = None) -> None:
        self._folder = folder
        self.ledger = Ledger(folder.path if folder else None)

    def require_exact_release(self) -> None:
        if self._folder:
            require_exact_release(self._folder)

    def admit(self, step: Step, state: State, objection: Callable[[], str | None]) -> Step:
        """Return the step as this site may take it, or raise if it may not.

        `objection` gives the site's reason against an exact sum with the present sites, if any.
        """
        # An average is noised by the job itself, as local DP-SGD does. Anything else is exact,
        # whatever charge it names.
        if (charge := step.charge) and isinstance(step.aggregation, NoisedSum | Average):

            def pay_and_contribute() -> Arrays | None:
                self._pay(charge, state)
                return step.contribute()

            return replace(step, contribute=pay_and_contribute)
        self.require_exact_release()
        if step.aggregation.is_exact and (reason := objection()):
            if step.if_skipped is None:
                raise InputError(reason)
            log.warning("sitting out the %s: %s", step.purpose, reason)
            return replace(step, contribute=lambda: None)
        return step

    def spent(self, *more: Charge, but_for: bytes | None = None) -> float:
        """Return the epsilon of all the site's runs and of further charges, at the site's delta."""
        delta = self._folder.settings.delta if self._folder else DEFAULT_DELTA
        return epsilon_of([*self.ledger.charges(but_for=but_for), *more], delta)

    def _pay(self, charge: Charge, state: State) -> None:
        """Enter the charge before anything that depends on the rows is computed."""
        folder, ledger = self._folder, self.ledger
        ledger.refresh()
        # If the round was paid for before a crash, what was computed then was never sent.
        is_paid, cap = ledger.has(state.run, state.round), folder and folder.settings.epsilon_cap
        if cap and not is_paid and (total := self.spent(charge)) > cap:
            raise RunError(
                f"another round would bring this site's epsilon to {total:.3g}, past its cap of"
                f" {cap:g} (epsilon_cap in site.toml)"
            )
        ledger.charge(state.run, state.round, folder.agreement.run if folder else "", charge)
