"""Federated training as a sequence of secure sums: statistics, then training and metrics in turn.

The next step follows from the shared state alone, so a site that restarts or catches up simply
goes on from there.
"""

import hashlib
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import torch

from mpcfed.analysis import metrics
from mpcfed.errors import RunError
from mpcfed.jobs.aggregations import Average, Sum
from mpcfed.jobs.step import Step, sum_step
from mpcfed.jobs.values import Entry, describe, flatten
from mpcfed.learning import early_stopping
from mpcfed.learning.local.gradients import Gradients, trainable
from mpcfed.learning.local.local_work import LocalWork
from mpcfed.learning.local.own_memory import NEVER, OwnMemory
from mpcfed.learning.local.workload import Workload
from mpcfed.learning.models.weights import SharedWeights, change_since, model_digest
from mpcfed.learning.parts import part_of, with_part
from mpcfed.learning.plans.plan import CUSTOM, Plan
from mpcfed.learning.record import Metrics, Scores
from mpcfed.learning.strategies import parse_strategy
from mpcfed.learning.strategies.interface import Opened
from mpcfed.protocol.parameters import Parameters
from mpcfed.protocol.round import Outcome
from mpcfed.protocol.state import Arrays, State

# A model has diverged if its loss is above this, and this many times that of the first weights.
# Labels are scaled, so a model that has learnt nothing has a loss of about 1.
_DIVERGED = 10


class TrainingStep(Step):
    """Its `apply` is also told the members."""

    misfit_cause = "the weights have grown huge, as when training diverges: try a lower `lr`"

    def settle(self, outcome: Outcome) -> Arrays | None:
        apply = partial(self.apply, members=outcome.members)  # type: ignore[call-arg]
        return Step.settle(replace(self, apply=apply), outcome)


class Job:
    releases_metrics = True
    unscored: str | None = None  # why no score is reported, if none is

    def __init__(self, plan: Plan, workload: Workload, parameters: Parameters, site: int) -> None:
        self.plan, self.workload, self.parameters, self.site = plan, workload, parameters, site
        self.own_memory = OwnMemory()
        self._strategy = parse_strategy(plan.strategy)
        self._shared = SharedWeights(workload.model)
        self._first_weights = self._shared.read()
        self._trained = list(trainable(workload.model))
        self._layout = flatten(self._first_weights)[1]
        self._last_tally: tuple[object, Arrays] = None, {}
        self.terms = {f"tensor {name}": text for name, text in describe(self._layout).items()}
        self.terms["first weights"] = model_digest(workload.model.state_dict())
        self.terms["outputs"] = str(workload.classes)
        self.terms["strategy"] = repr(self._strategy)  # with its defaults
        self._layout |= dict.fromkeys(self._strategy.counts, Entry("int64", ()))

    def next_step(self, state: State, weights: Sequence[float]) -> Step | None:
        if step := self._statistics_step(state):
            return step
        if _awaits_ranks(state):
            return self._ranks_step(state)
        if self.awaits_metrics(state):
            return self._metrics_step(state)
        if not self._has_ended(state):
            return self._training_step(state, weights)
        if best := early_stopping.back_to_best(state.arrays):
            return self._metrics_step(replace(state, arrays=best))
        return None

    def is_finished(self, state: State) -> bool:
        """Returns whether all training is done, though its scoring may not be."""
        return self._has_ended(state)

    def require_no_divergence(self, state: State) -> None:
        """Loads the state's model, and refuses it if it fits far worse than an untrained one."""
        self.load(state)
        loss = self.workload.training_loss()
        # Clipped steps cannot run away, and what noise does to a model is for its user to judge.
        if self.plan.privacy or loss <= _DIVERGED:
            return
        self._shared.write(self._first_weights)
        first_loss = self.workload.training_loss()
        self.load(state)
        if not loss <= _DIVERGED * first_loss:
            raise RunError(
                f"the training diverged: the loss on a site's own training rows has risen from"
                f" {first_loss:.3g} to {loss:.3g}, so no model is saved. Begin a new run with a"
                f" lower lr than {self.plan.lr:g}"
            )

    def pooled_metrics(self, state: State) -> Metrics | None:
        return None if self.unscored else pooled_metrics(state)

    def load(self, state: State) -> None:
        """Put the state's weights into the workload's model."""
        self._statistics_step(state)  # which sets the preprocessing, once it is known
        self._shared.write(self._weights(state))

    def epsilon(self, state: State) -> float | None:
        """What this run has spent, if the plan has privacy."""
        return None

    def is_scored(self, state: State) -> bool:
        """Whether the plan asks for the metrics of this state's model."""
        plan, rounds = self.plan, trained_rounds(state)
        every = plan.score_every if plan.held_out or plan.model == CUSTOM else 0
        on_the_way = bool(rounds and every and rounds % every == 0)
        return self.releases_metrics and (on_the_way or self._has_ended(state))

    def awaits_metrics(self, state: State) -> bool:
        # They need every site, so one that has just missed a round is waited for only at the end.
        hopeful = "missed" not in state.arrays or self._has_ended(state)
        is_due = hopeful and "scored" not in state.arrays and self.is_scored(state)
        return is_due or _awaits_ranks(state)

    def own_tally(self, state: State) -> Arrays:
        """Of the state's model on this site's held-out rows. It never enters a sum whole."""
        key = next(iter(self._weights(state).values()))
        if key is not self._last_tally[0]:
            self.load(state)
            self._last_tally = key, self.workload.tally(self._empty_tally())
        return self._last_tally[1]

    def fine_tune(self, state: State) -> Scores:
        """Train the workload's model on from the state's, on this site's rows alone."""
        workload = self.workload
        self.load(state)
        self._seed(trained_rounds(state))
        LocalWork(self.plan, workload, workload.gradients(self.plan.fine_tune), {}).train()
        return metrics.scores_of(workload.tally(self._empty_tally()))

    def _has_ended(self, state: State) -> bool:
        impatient = 0 < self.plan.patience <= early_stopping.failures(state.arrays)
        return impatient or trained_rounds(state) >= self.plan.rounds

    def _statistics_step(self, state: State) -> Step | None:
        tally = self.workload.wanted_sums(part_of(state.arrays, "statistics"))
        if tally is None:
            return None
        return sum_step(
            "statistics",
            tally(),
            self.parameters.sites,
            lambda sums: with_part(
                state.arrays, "statistics", part_of(state.arrays, "statistics") | dict(sums)
            ),
        )

    def _empty_tally(self) -> dict[str, np.ndarray]:
        return metrics.empty_tally(self.workload.classes)

    def _metrics_step(self, state: State) -> Step:
        scored = {**state.arrays, "scored": np.array(True)}

        def apply(tally: Arrays) -> Arrays:
            arrays = with_part(scored, "metrics", tally)
            watches = self.plan.patience and "kept round" not in arrays
            return early_stopping.after_scoring(arrays) if watches else arrays

        def own() -> Arrays:
            return part(self.own_tally(state))

        part = partial(metrics.first_sum, rough=not self._has_ended(state))
        total = Sum(flatten(part(self._empty_tally()))[1], self.parameters.sites)
        return Step("metrics", total, own, apply, optional=True, if_skipped=scored)

    def _ranks_step(self, state: State) -> Step:
        """The second sum of a scoring. If a site misses it, the first one's metrics stand."""
        opened = part_of(state.arrays, "metrics")
        is_kept = self._has_ended(state) and early_stopping.back_to_best(state.arrays) is None
        own = metrics.second_sum(self.own_tally(state), opened, curves=is_kept)
        del opened["scores"]  # which marks the scoring as done

        def apply(sums: Arrays) -> Arrays:
            return with_part(state.arrays, "metrics", opened | dict(sums))

        step = sum_step("ranks", own, self.parameters.sites, apply)
        return replace(step, optional=True, if_skipped=apply({}))

    def _dealers(self, state: State) -> tuple[list[int], int]:
        """The sites that train in this round, and how many of them the sum needs."""
        parameters = self.parameters
        dealers = sample_sites(parameters, self.plan.sampling, state)
        return dealers, max(parameters.colluders + 2, len(dealers) - parameters.dropouts)

    def _training_step(self, state: State, weights: Sequence[float]) -> Step:
        dealers, least = self._dealers(state)
        return TrainingStep(
            "training",
            Average(self._layout, weights, least, state.field, dealers),
            partial(self._update, state),
            partial(self._apply, state, weights, dealers),
            optional=len(dealers) < self.parameters.sites,  # if too few deal, draw again
        )

    def _weights(self, state: State) -> Arrays:
        return part_of(state.arrays, "model") or self._first_weights

    def _update(self, state: State) -> Arrays:
        """The strategy's update, the change in each real buffer, and each integer one's value."""
        self.load(state)
        buffers = self._shared.read(but_for=self._trained)
        memory = part_of(state.arrays, "memory")
        work = LocalWork(self.plan, self.workload, self._gradients(state), memory)
        last = int(state.arrays["member in"][self.site]) if "member in" in state.arrays else NEVER
        work.own = own = self.own_memory.read(state.run, last)
        with np.errstate(all="ignore"):  # an update that is not finite gets its own message
            update = {name: np.asarray(each) for name, each in self._strategy.update(work).items()}
        if self._strategy.has_own_memory:
            self.own_memory.write(state.run, {last: own, state.round: work.own})
        return update | change_since(buffers, self._shared.read(but_for=self._trained))

    def _gradients(self, state: State) -> Iterator[Gradients]:
        """One for each local step of this round."""
        draw = self._seed(trained_rounds(state))
        gradients, steps = self._planned_gradients()
        straggles = draw.random() < self.plan.stragglers
        return islice(gradients, int(draw.integers(steps)) + 1 if straggles else None)

    def _planned_gradients(self) -> tuple[Iterator[Gradients], int]:
        plan, workload = self.plan, self.workload
        steps = plan.epochs * math.ceil(workload.rows / plan.batch_size)
        return workload.gradients(plan.epochs), steps

    def _seed(self, rounds: int) -> np.random.Generator:
        """Seeds torch for shuffling and dropout. Nothing that these two draw is a secret."""
        entropy = np.random.SeedSequence([self.plan.seed, self.site, rounds])
        torch.default_generator.manual_seed(int(entropy.generate_state(1)[0]))
        if not next(self.workload.model.parameters()).is_cpu:
            torch.manual_seed(torch.initial_seed())  # for every device, which is slow
        return np.random.default_rng(entropy)

    def _apply(
        self,
        state: State,
        weights: Sequence[float],
        dealers: Sequence[int],
        average: Arrays,
        members: Collection[int] | None = None,
    ) -> Arrays:
        """Only correctly rounded operations, which give the same bits on every machine."""
        old, members = state.arrays, members or dealers
        part = math.fsum(weights[site] for site in members) / math.fsum(weights)
        update = {name: average[name] for name in (*self._trained, *self._strategy.counts)}
        change, memory = self._strategy.apply(
            Opened(update, part_of(old, "memory"), part, self.plan.lr)
        )
        model = {
            name: each + change.get(name, average[name])
            if each.dtype.kind == "f"
            else average[name]
            for name, each in self._weights(state).items()
        }
        arrays = {name: old[name] for name in old if name.startswith(("statistics/", "best/"))}
        arrays = with_part(with_part(arrays, "model", model), "memory", memory)
        arrays["rounds"] = np.array(trained_rounds(state) + 1)
        if len(members) < len(dealers):
            arrays["missed"] = np.array(True)
        if self._strategy.has_own_memory:
            arrays["member in"] = np.full(len(weights), old.get("member in", NEVER), np.int64)
            arrays["member in"][list(members)] = state.round
        return arrays


def _awaits_ranks(state: State) -> bool:
    return metrics.needs_second_sum(part_of(state.arrays, "metrics"))


def trained_rounds(state: State) -> int:
    return int(state.arrays.get("rounds", 0))


def model_round(state: State) -> int:
    """The round that made the state's model: the last, unless early stopping has gone back."""
    return int(state.arrays.get("kept round", trained_rounds(state)))


def pooled_metrics(state: State) -> Metrics | None:
    tally = part_of(state.arrays, "metrics")
    return metrics.summarise(tally) if tally else None


def pooled_scores(state: State) -> Scores | None:
    tally = part_of(state.arrays, "metrics")
    return metrics.scores_of(tally) if tally else None


def sample_sites(parameters: Parameters, fraction: float, state: State) -> list[int]:
    """The sites that train in this round: a public draw from the run id and the round."""
    count = max(math.ceil(round(fraction * parameters.sites, 9)), parameters.colluders + 2)
    if count >= parameters.sites:
        return list(range(parameters.sites))

    def lot(site: int) -> bytes:
        return hashlib.sha256(state.run + f"sampling {state.round} {site}".encode()).digest()

    return sorted(sorted(range(parameters.sites), key=lot)[:count])
