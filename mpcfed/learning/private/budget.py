"""What a private plan costs at one site, and whether the site can afford it."""

from mpcfed.errors import InputError, RunError
from mpcfed.federation.configuration import SiteSettings
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.plans.privacy import Charge, Privacy
from mpcfed.privacy.accounting import calibrate, epsilon_of
from mpcfed.privacy.ledger import Ledger
from mpcfed.protocol.state import State


class Budget:
    def __init__(
        self, plan: Plan, privacy: Privacy, ledger: Ledger, site: SiteSettings, run: str
    ) -> None:
        self._plan, self._privacy, self._site = plan, privacy, site
        self._ledger, self._run = ledger, run
        self.noise = privacy.noise or calibrate(self._worst_cost, privacy.epsilon or 0)
        if privacy.epsilon and (cost := self._worst_cost(self.noise)) > privacy.epsilon:
            raise InputError(f"the plan's noise gives epsilon = {cost:.3g}, above its own target")
        self.round_charge = self._round_charge(self.noise, privacy.rows[site.name])

    @property
    def plan_cost(self) -> float:
        return epsilon_of(self._whole_run(self.round_charge), self._privacy.delta)

    def run_cost(self, state: State) -> float:
        return epsilon_of(self._ledger.charges(of=state.run), self._privacy.delta)

    def spent(self, *more: Charge) -> float:
        """Over all of this site's runs, at the site's own delta."""
        return epsilon_of([*self._ledger.charges(), *more], self._site.delta)

    def spent_at_the_end(self, run: bytes | None) -> float:
        """`run` is the id of this run, if it has begun."""
        others = self._ledger.charges(but_for=run)
        return epsilon_of([*others, *self._whole_run(self.round_charge)], self._site.delta)

    def charge(self, state: State, charge: Charge) -> None:
        """Call it before anything that depends on the rows is handed to the round."""
        self._ledger.refresh()
        # If it was charged before a crash, what was computed then was never sent.
        is_paid, cap = self._ledger.has(state.run, state.round), self._site.epsilon_cap
        if cap is not None and not is_paid and (total := self.spent(charge)) > cap:
            raise RunError(
                f"another round would bring this site's epsilon to {total:.3g}, past its cap of"
                f" {cap:g} (epsilon_cap in site.toml)"
            )
        self._ledger.charge(state.run, state.round, self._run, charge)

    def _round_charge(self, noise: float, rows: int) -> Charge:
        return self._privacy.round_charge(noise, rows, self._plan.batch_size, self._plan.epochs)

    def _whole_run(self, each: Charge) -> list[Charge]:
        statistics = [] if self._plan.start_from else self._privacy.statistics_charges()
        return [*statistics, each._replace(steps=each.steps * self._plan.rounds)]

    def _worst_cost(self, noise: float) -> float:
        charges = {self._round_charge(noise, rows) for rows in self._privacy.rows.values()}
        return max(epsilon_of(self._whole_run(each), self._privacy.delta) for each in charges)
