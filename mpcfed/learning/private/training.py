"""Federated training in which all that leaves a site is noised, and has a price in privacy."""

import secrets
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from mpcfed.analysis import noised_metrics
from mpcfed.analysis.scores import Scores
from mpcfed.arithmetic.field import Field
from mpcfed.errors import InputError
from mpcfed.jobs.aggregations import Aggregation, Average
from mpcfed.jobs.noised_sum import NoisedSum
from mpcfed.jobs.step import Step
from mpcfed.jobs.values import LONE
from mpcfed.learning.federated.state import TrainingState
from mpcfed.learning.federated.training import Training, TrainingTurn
from mpcfed.learning.local.table_workload import TableWorkload
from mpcfed.learning.local.workload import Gradients, Workload
from mpcfed.learning.models.weights import padding_rows
from mpcfed.learning.plans.budget import Budget
from mpcfed.learning.plans.plan import Plan, Privacy
from mpcfed.learning.plans.statement import NOISED_METRICS, NOISED_STATISTICS
from mpcfed.learning.private.scaling import PrivateScaling
from mpcfed.learning.private.sgd import PrivateSGD, clip_factors, require_no_leaks
from mpcfed.privacy.accounting import epsilon_of
from mpcfed.privacy.ledger import Charge, Ledger
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays


class PrivateTraining(Training):
    """One site's part in training with differential privacy.

    Each of its steps names its charge, which the runner enters in the ledger.
    """

    def __init__(
        self,
        plan: Plan,
        privacy: Privacy,
        ledger: Ledger,
        workload: Workload,
        parameters: Parameters,
        site: int,
        began_with: float | None = None,
    ) -> None:
        if plan.class_weights:
            raise InputError("class weights need exact counts, which a private plan never opens")
        require_no_leaks(workload.model, workload.loss)
        super().__init__(plan, workload, parameters, site)
        self._privacy, self._ledger = privacy, ledger
        # A holder without data is never charged, and needs only the noise, which all sites share.
        name = parameters.names[min(site, parameters.dealers - 1)]
        self.budget = Budget(plan, privacy, name, began_with)
        self.terms["noise"] = str(self.budget.noise)
        self._sizes = [self._layout[name].size for name in self._trained]
        if privacy.mode != "site":
            self._sgd = PrivateSGD(workload, privacy.clip)
        if isinstance(workload, TableWorkload) and workload.preprocessing is None:
            self._scaling = PrivateScaling(workload.schema, workload.training)

    def epsilon(self, turn: TrainingTurn) -> float:
        return epsilon_of(self._ledger.charges(of=turn.shared.run), self._privacy.delta)

    def answer(self, turn: TrainingTurn) -> Scores | None:
        if (total := turn.state.figures.get("noised")) is None:
            return super().answer(turn)
        outcomes = self._outcomes(turn)
        return noised_metrics.scores_of(total, outcomes.classes or 0, outcomes.unit)

    def is_scored(self, state: TrainingState) -> bool:
        return self.has_ended(state) if self._privacy.metrics_noise else super().is_scored(state)

    def awaits_metrics(self, turn: TrainingTurn) -> bool:
        if self._privacy.metrics_noise:
            return self.has_ended(turn.state) and not turn.state.scored
        return super().awaits_metrics(turn)

    def _scoring_step(self, turn: TrainingTurn) -> Step | None:
        """Return the one noised sum for metrics, if the plan pays for it."""
        if not ((noise := self._privacy.metrics_noise) and self.awaits_metrics(turn)):
            return super()._scoring_step(turn)
        scored = replace(turn.state, scored=True)
        part, sensitivity = noised_metrics.own_part(self._outcomes(turn))
        return Step(
            NOISED_METRICS,
            self._sum_over_all(len(part), noise * sensitivity),
            lambda: {LONE: part},
            lambda total, _: replace(scored, figures={"noised": total[LONE]}),
            Charge(noise, 1, 1),
            optional=True,
            if_skipped=scored,
        )

    def _sum_over_all(self, size: int, deviation: float) -> NoisedSum:
        sites, colluders = self.parameters.dealers, self.parameters.corrupt_dealers
        return NoisedSum(size, deviation, range(sites), sites, colluders)

    def _statistics_step(self, turn: TrainingTurn) -> Step | None:
        workload, noise = self.workload, self._privacy.statistics_noise
        if not isinstance(workload, TableWorkload) or workload.preprocessing:
            return None
        known, scaling = turn.state.statistics, self._scaling
        if not noise or "second" in known:
            workload.preprocessing = (
                scaling.from_sums(known, noise) if noise else scaling.from_bounds()
            )
            return None
        name = "second" if known else "first"
        sums, sensitivity = scaling.second_sums(known["first"]) if known else scaling.first_sums()
        return Step(
            NOISED_STATISTICS,
            self._sum_over_all(len(sums), noise * sensitivity),
            lambda: {LONE: sums},
            lambda total, _: replace(turn.state, statistics={**known, name: total[LONE]}),
            Charge(noise, 1, 1),
        )

    def _training_step(self, turn: TrainingTurn) -> Step:
        step = super()._training_step(turn)

        def contribute() -> Arrays | None:
            torch.manual_seed(secrets.randbits(64))  # for the dropout of a site's own model
            return step.contribute()

        return replace(step, contribute=contribute, charge=self.budget.round_charge)

    def _training_sum(
        self, turn: TrainingTurn, dealers: Sequence[int], least: int
    ) -> tuple[Aggregation, Callable[[], Arrays], Callable[[Arrays], Arrays]]:
        privacy, parameters = self._privacy, self.parameters
        if privacy.mode == "local":
            average = Average(self._layout, turn.weights, least, Field.WIDE, dealers)
            return average, partial(self._update, turn), dict
        deviation = self.budget.noise * privacy.clip
        if privacy.mode == "site":
            vector, factor = self._clipped_update, 1 / len(dealers)
            deviation *= 2  # other data can turn a clipped update right round
        else:
            expected_rows = privacy.rate * sum(privacy.rows[parameters.names[d]] for d in dealers)
            vector, factor = self._clipped_gradients, -self.plan.lr / expected_rows
        return (
            NoisedSum(sum(self._sizes), deviation, dealers, least, parameters.corrupt_dealers),
            lambda: {LONE: vector(turn)},
            lambda total: self._by_name(total[LONE] * factor),
        )

    def _seed(self, rounds: int) -> np.random.Generator:
        if self._privacy.mode == "site":
            return super()._seed(rounds)
        return np.random.default_rng([self.plan.seed, self.site, rounds])  # torch's stays secret

    def _planned_gradients(self) -> tuple[Iterator[Gradients], int]:
        """Return noised gradients in the local mode, so that any use of them costs no more."""
        if self._privacy.mode == "site":
            return super()._planned_gradients()
        noise, rate, steps = self.budget.round_charge
        expected_rows = rate * self._privacy.rows[self.parameters.names[self.site]]
        return (self._sgd.noised_mean(rate, noise, expected_rows) for _ in range(steps)), steps

    def _clipped_gradients(self, turn: TrainingTurn) -> np.ndarray:
        self.load(turn)
        return self._sgd.clipped_sum(self._privacy.rate).cpu().numpy().copy()

    def _clipped_update(self, turn: TrainingTurn) -> np.ndarray:
        update = self._update(turn)
        vector = np.concatenate([update[name].ravel() for name in self._trained], dtype=np.float64)
        factor = clip_factors(np.linalg.norm(vector), self._privacy.clip)
        return vector * factor if factor else np.zeros_like(vector)

    def _by_name(self, vector: np.ndarray) -> Arrays:
        parts = zip(self._trained, np.split(vector, np.cumsum(self._sizes)[:-1]), strict=True)
        arrays = {
            n: p.reshape(self._layout[n].shape).astype(self._layout[n].storage) for n, p in parts
        }
        for name, row in padding_rows(self.workload.model).items():
            arrays[name][row] = 0  # which is all noise
        return arrays
