"""How much noise a private plan needs, and what the plan then costs one site."""

from mpcfed.errors import InputError
from mpcfed.learning.plans.plan import Plan
from mpcfed.learning.plans.privacy import Privacy
from mpcfed.privacy.accounting import calibrate, epsilon_of
from mpcfed.privacy.ledger import Charge


class Budget:
    """The noise is the same at every site: enough for the one whom the plan costs the most."""

    def __init__(self, plan: Plan, privacy: Privacy, site: str) -> None:
        self._plan, self._privacy = plan, privacy
        self.noise = privacy.noise or calibrate(self._worst_cost, privacy.epsilon or 0)
        if privacy.epsilon and (cost := self._worst_cost(self.noise)) > privacy.epsilon:
            raise InputError(f"the plan's noise gives epsilon = {cost:.3g}, above its own target")
        self.round_charge = self._round_charge(self.noise, privacy.rows[site])
        self.charges = self._whole_run(self.round_charge)

    @property
    def plan_cost(self) -> float:
        return epsilon_of(self.charges, self._privacy.delta)

    def _round_charge(self, noise: float, rows: int) -> Charge:
        return self._privacy.round_charge(noise, rows, self._plan.batch_size, self._plan.epochs)

    def _whole_run(self, each: Charge) -> list[Charge]:
        statistics = [] if self._plan.start_from else self._privacy.statistics_charges()
        return [*statistics, each._replace(steps=each.steps * self._plan.rounds)]

    def _worst_cost(self, noise: float) -> float:
        charges = {self._round_charge(noise, rows) for rows in self._privacy.rows.values()}
        return max(epsilon_of(self._whole_run(each), self._privacy.delta) for each in charges)
