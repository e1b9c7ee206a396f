"""What a private plan costs."""

from mpcfed.errors import InputError
from mpcfed.learning.plans.plan import Plan, Privacy
from mpcfed.privacy.accounting import calibrate, epsilon_of
from mpcfed.privacy.ledger import Charge


class Budget:
    """How much noise a private plan needs, and what the plan then costs one site.

    The noise is the same at every site, and is enough for the one whom the plan costs the most.
    A run that is under way keeps the noise that it `began_with`, which another accountant may have
    chosen.
    """

    def __init__(
        self, plan: Plan, privacy: Privacy, site: str, began_with: float | None = None
    ) -> None:
        self._plan, self._privacy, target = plan, privacy, privacy.epsilon or 0
        if privacy.noise and target and (cost := self._worst_cost(privacy.noise)) > target:
            raise InputError(f"the plan's noise gives epsilon = {cost:.3g}, above its own target")
        self.noise = privacy.noise or began_with or calibrate(self._worst_cost, target)
        self.round_charge = self._round_charge(self.noise, privacy.rows[site])
        self.charges = self._whole_run(self.round_charge)

    @property
    def plan_cost(self) -> float:
        """Return the epsilon that the whole run costs this site."""
        return epsilon_of(self.charges, self._privacy.delta)

    def _round_charge(self, noise: float, rows: int) -> Charge:
        """Return the cost of one round. The sampling of sites is public, so it earns nothing."""
        plan, privacy = self._plan, self._privacy
        if privacy.mode == "local":
            steps = plan.epochs * max(1, round(rows / plan.batch_size))
            return Charge(noise, min(1, plan.batch_size / rows), steps)
        return Charge(noise, privacy.rate if privacy.mode == "distributed" else 1, 1)

    def _whole_run(self, each: Charge) -> list[Charge]:
        noise = self._privacy.statistics_noise
        statistics = [Charge(noise, 1, 1)] * 2 if noise and not self._plan.start_from else []
        metrics = [Charge(noise, 1, 1)] if (noise := self._privacy.metrics_noise) else []
        return [*statistics, each._replace(steps=each.steps * self._plan.rounds), *metrics]

    def _worst_cost(self, noise: float) -> float:
        """Return the greatest epsilon that the whole run costs any site, with this noise."""
        charges = {self._round_charge(noise, rows) for rows in self._privacy.rows.values()}
        return max(epsilon_of(self._whole_run(each), self._privacy.delta) for each in charges)
