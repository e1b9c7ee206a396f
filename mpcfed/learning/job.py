"""Federated averaging as a sequence of secure sums: statistics, training rounds, then metrics.

The next step follows from the shared state alone, so a site that restarts or catches up simply
goes on from there.
"""

import hashlib
import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch

from mpcfed.federation.aggregations import Average, Sum
from mpcfed.federation.step import Step, sum_step
from mpcfed.federation.values import describe, flatten
from mpcfed.learning import metrics
from mpcfed.learning.plan import Plan
from mpcfed.learning.training import score, train
from mpcfed.learning.weights import SharedWeights, model_digest
from mpcfed.learning.workload import Workload
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.state import Arrays, State


class Job:
    releases_metrics = True

    def __init__(self, plan: Plan, workload: Workload, parameters: Parameters, site: int) -> None:
        self.plan, self.workload, self._parameters, self._site = plan, workload, parameters, site
        self._shared = SharedWeights(workload.model)
        self._first_weights = self._shared.read()
        self._layout = flatten(self._first_weights)[1]
        self.terms = {f"tensor {name}": text for name, text in describe(self._layout).items()}
        self.terms["first weights"] = model_digest(workload.model.state_dict())
        self.terms["outputs"] = str(workload.classes)

    def next_step(self, state: State, weights: Sequence[float]) -> Step | None:
        arrays, sites = state.arrays, self._parameters.sites
        if step := self._statistics_step(state):
            return step
        if trained_rounds(state) < self.plan.rounds:
            return self._training_step(state, weights)
        if self.releases_metrics and "scored" not in arrays:
            scored = {**arrays, "scored": np.array(True)}
            return Step(
                "metrics",
                Sum(flatten(metrics.empty_tally(self.workload.classes))[1], sites),
                partial(self._tally, state),
                partial(with_part, scored, "metrics"),
                optional=True,
                if_skipped=scored,
            )
        return None

    def load(self, state: State) -> None:
        """Put the state's weights into the workload's model."""
        self._statistics_step(state)  # which sets the preprocessing, once it is known
        self._shared.write(self._weights(state))

    def epsilon(self, state: State) -> float | None:
        """What this run has spent, if the plan has privacy."""
        return None

    def _statistics_step(self, state: State) -> Step | None:
        tally = self.workload.wanted_sums(part_of(state.arrays, "statistics"))
        keep = partial(with_part, state.arrays, "statistics")
        return sum_step("statistics", tally(), self._parameters.sites, keep) if tally else None

    def _dealers(self, state: State) -> tuple[list[int], int]:
        """The sites that train in this round, and how many of them the sum needs."""
        parameters = self._parameters
        dealers = sample_sites(parameters, self.plan.sampling, state)
        return dealers, max(parameters.colluders + 2, len(dealers) - parameters.dropouts)

    def _training_step(self, state: State, weights: Sequence[float]) -> Step:
        dealers, least = self._dealers(state)
        return Step(
            "training",
            Average(self._layout, weights, least, state.wide, dealers),
            partial(self._update, state),
            partial(self._apply, state),
            optional=len(dealers) < self._parameters.sites,  # if too few deal, draw again
        )

    def _weights(self, state: State) -> Arrays:
        return part_of(state.arrays, "model") or self._first_weights

    def _update(self, state: State) -> Arrays:
        """The change in each real tensor, and the new value of each integer one."""
        self.load(state)
        before = self._shared.read()
        self._train_locally(state)
        update = self._shared.read()
        for name, new in update.items():
            if new.dtype.kind == "f":
                # An attention mask of -inf that stays as it is has not changed by NaN.
                changed = new != before[name]
                update[name] = np.subtract(new, before[name], np.zeros_like(new), where=changed)
        return update

    def _train_locally(self, state: State) -> None:
        plan, workload = self.plan, self.workload
        entropy = np.random.SeedSequence([plan.seed, self._site, trained_rounds(state)])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        batches = (batch for _ in range(plan.epochs) for batch in workload.epoch())
        train(workload.model, batches, workload.training_loss(), plan.lr)

    def _apply(self, state: State, average: Arrays) -> Arrays:
        # One IEEE addition for each value, which gives the same bits on every machine.
        model = {
            name: np.asarray(old + average[name]) if old.dtype.kind == "f" else average[name]
            for name, old in self._weights(state).items()
        }
        kept = with_part({}, "statistics", part_of(state.arrays, "statistics"))
        return with_part(kept, "model", model) | {"rounds": np.array(trained_rounds(state) + 1)}

    def _tally(self, state: State) -> Arrays:
        workload = self.workload
        self.load(state)
        tally = metrics.empty_tally(workload.classes)
        for outputs, targets in score(workload.model, workload.held_out()):
            tally["rows"] += len(targets)
            tally["loss"] += float(workload.loss(outputs, targets)) * len(targets)
            if workload.classes is not None:
                pair = (
                    workload.in_label_units(t.cpu().double().numpy()) for t in (outputs, targets)
                )
                metrics.add_batch(tally, *pair)
        return tally


def trained_rounds(state: State) -> int:
    return int(state.arrays.get("rounds", 0))


def pooled_metrics(state: State) -> dict[str, float | None] | None:
    tally = part_of(state.arrays, "metrics")
    return metrics.summarise(tally) if tally else None


def sample_sites(parameters: Parameters, fraction: float, state: State) -> list[int]:
    """The sites that train in this round: a public draw from the run id and the round."""
    count = max(math.ceil(round(fraction * parameters.sites, 9)), parameters.colluders + 2)
    if count >= parameters.sites:
        return list(range(parameters.sites))

    def lot(site: int) -> bytes:
        return hashlib.sha256(state.run + f"sampling {state.round} {site}".encode()).digest()

    return sorted(sorted(range(parameters.sites), key=lot)[:count])


def part_of(arrays: Arrays, group: str) -> dict[str, np.ndarray]:
    prefix = f"{group}/"
    return {n.removeprefix(prefix): array for n, array in arrays.items() if n.startswith(prefix)}


def with_part(arrays: Arrays, group: str, part: Arrays) -> dict[str, np.ndarray]:
    return {**arrays, **{f"{group}/{name}": array for name, array in part.items()}}
